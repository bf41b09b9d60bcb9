"""A saved model in use: predicting, from a stopped run too, and as ONNX."""

import json
from pathlib import Path

import pytest

pytest.importorskip("onnx")

import numpy as np
import onnx
import torch
from helpers import photo, photo_folder, rows_of, run, scene
from PIL import Image, ImageOps
from pytorch_lightning import Callback

from datamodules.decoding import Decoding, decode
from noisylab.errors import UserError
from noisylab.models import load_model, scoring
from noisylab.models.backends import InferenceBackend
from noisylab.models.onnx_files import session_for
from noisylab.models.resizing import folded

PHOTOS = "data.name=folder", "data.root=set", "data.size=70", "model.name=small_cnn"


@pytest.mark.parametrize("method", ["dividemix", "probe"])
def test_predict_prepares_images_as_the_run_did(method, cli):
    photo_folder("set/train", wrong=3)
    photo_folder("set/test", seed=1, wrong=2)
    result = run(*PHOTOS, f"method.name={method}", "data.validation=0")
    Path("broken.jpg").write_bytes(b"junk")
    status, output = cli("predict", "run", "set/test", "broken.jpg", "--output", "said.csv")
    assert status == 1 and "broken.jpg" in output
    rows = rows_of("said.csv")
    right = [row["label"] == Path(row["path"]).parent.name for row in rows]
    assert 100 * np.mean(right) == pytest.approx(result["last_acc"])
    model, file = load_model("run"), Path(rows[0]["path"])
    expected = pytest.approx([float(rows[0][f"p({name})"]) for name in model.classes], abs=1e-4)
    for form in (model.read(file), model.read(file) / 255):
        assert model(form).softmax(1)[0].tolist() == expected
    pictures = [file, str(file), file.read_bytes(), Image.open(file)]
    for prediction in (*model.predict(pictures), *map(model.predict, pictures)):
        assert list(prediction.probabilities.values()) == expected
        assert prediction.label == rows[0]["label"]
        # A network that was trained as a whole cannot tell what is off topic.
        verdict = (False, "False") if method == "probe" else (None, "")
        assert (prediction.off_topic, rows[0]["off_topic"]) == verdict
    with pytest.raises(UserError, match="Image 1 cannot be read"):
        model.predict([file, b"junk"])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "1", "CMYK", "I;16"])
def test_an_open_image_is_read_as_its_file_is(mode):
    photo_folder("set")
    run(*PHOTOS, "trainer.max_epochs=1")
    image, exif = (
        photo("red", 0).convert("L" if mode == "I;16" else mode).convert(mode),
        Image.Exif(),
    )
    exif[0x0112] = 6  # The camera was held on its side.
    options = {"transparency": 3} if mode == "P" else {}
    image.save(name := "photo.jpg" if mode == "CMYK" else "photo.png", exif=exif, **options)
    model = load_model("run")
    assert model.read(name).equal(model.read(Image.open(name)))
    assert model.read(name).equal(model.read(ImageOps.exif_transpose(Image.open(name))))


@pytest.mark.parametrize("method", ["sieve", "probe"])
def test_a_stopped_run_predicts_from_its_last_checkpoint(method, cli):
    class Stop(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 2:
                raise InterruptedError

    photo_folder("set/train", wrong=3)
    photo_folder("set/test", seed=1, wrong=2)
    with pytest.raises((InterruptedError, UserError)):
        run(*PHOTOS, f"method.name={method}", callbacks=[Stop()])
    status, output = cli("evaluate", "run", "set")
    assert status == 0 and "after 2 epoch" in output
    assert f"Accuracy {float(rows_of('run/metrics.csv')[-1]['test_acc']):.2f}" in output
    assert load_model("run").predict(photo("red", 0)).off_topic is None


def test_export_gives_torchs_logits_and_replaces_only_its_own_file(cli):
    run("method.name=dividemix", "trainer.max_epochs=1", "model.input_size=12")
    Path("theirs.onnx").write_bytes(b"mine")
    assert (
        cli("export", "run", "theirs.onnx")[0] == 1 and Path("theirs.onnx").read_bytes() == b"mine"
    )
    assert cli("export", "run", "model.onnx")[0] == 0 == cli("export", "run", "model.onnx")[0]
    content, images, model = (
        Path("model.onnx").read_bytes(),
        torch.randint(256, (7, 1, 8, 8)) / 255,
        load_model("run"),
    )
    (logits,) = session_for(content, 1).run(["logits"], {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(images), rtol=1e-4, atol=1e-4)
    notes = {note.key: note.value for note in onnx.load("model.onnx").metadata_props}
    assert json.loads(notes["classes"]) == model.classes and b".py" not in content

    edited = onnx.load("model.onnx")
    edited.doc_string = "For the kiosk."
    onnx.save(edited, "model.onnx")
    assert cli("export", "run", "model.onnx")[0] == 0
    assert onnx.load("model.backup1.onnx").doc_string == "For the kiosk."


@pytest.mark.parametrize("fit", ["fold", "stretch", "crop"])
def test_the_onnx_file_takes_a_picture_of_any_size(fit, cli):
    photo_folder("set")
    run(*PHOTOS, f"data.fit={fit}", "trainer.max_epochs=2")
    assert cli("export", "run", "model.onnx")[0] == 0
    session, model = session_for(Path("model.onnx").read_bytes(), 1), load_model("run")
    sizes = np.random.default_rng(0).integers(2, 700, (8, 2)).tolist()
    for seed, size in enumerate([(1, 1), (80, 80), (70, 70), (300, 90), (41, 200), *sizes]):
        picture = scene("red", seed).resize(size)
        images = np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255
        (logits,) = session.run(None, {"images": images})
        assert logits == pytest.approx(model(model.read(picture)).detach().numpy(), abs=2e-3)


@pytest.mark.parametrize("size", [(24, 24), (23, 31)])
@pytest.mark.parametrize("shape", [(40, 40), (80, 40), (81, 40), (10, 300), (300, 1)])
def test_folding_by_matrices_gives_pillows_pixels(size, shape):
    picture = scene("red", 0).resize(shape)
    pixels = torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None].float()
    expected = decode(picture, *size, Decoding("fold"))
    assert np.abs(folded(pixels, size)[0].permute(1, 2, 0).numpy() - expected).max() <= 1


def test_export_says_that_it_cannot_hold_a_squeeze(cli):
    photo_folder("set")
    run(*PHOTOS, "data.fit=squeeze", "trainer.max_epochs=1")
    status, output = cli("export", "run", "model.onnx")
    assert status == 0 and "cannot hold the resizing" in " ".join(output.split())
    (images,) = session_for(Path("model.onnx").read_bytes(), 1).get_inputs()
    assert images.shape == ["batch", 3, 70, 70]


def test_a_coarse_backend_changes_no_label(cli, monkeypatch):
    def coarse(trunk, *_):
        def features(images):
            exact = trunk(images)
            return exact + 0.1 * exact.std(0) * torch.randn_like(exact)

        return InferenceBackend("coarse", features)

    photo_folder("set")
    run(*PHOTOS, "method.name=probe")
    Path("new").mkdir()
    for number in range(200):  # They shade from one class into another, so many are close calls.
        blend = Image.blend(photo("red", number), photo("blue", number), number / 200)
        blend.save(f"new/{number}.png")
    monkeypatch.setattr(scoring, "fastest_backend", coarse)
    assert cli("predict", "run", "new", "--output", "fast.csv")[0] == 0
    assert cli("predict", "run", "new", "--output", "exact.csv", "--exact")[0] == 0
    fast, exact = rows_of("fast.csv"), rows_of("exact.csv")
    assert fast != exact
    for column in ("path", "label", "off_topic"):
        assert [row[column] for row in fast] == [row[column] for row in exact]
