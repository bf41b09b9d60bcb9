"""A saved model in use: predicting, from a stopped run too, and as ONNX."""

import json
from pathlib import Path

import pytest

pytest.importorskip("onnx")

import numpy as np
import onnx
import torch
from helpers import photo, photo_folder, rows_of, run
from PIL import Image, ImageOps
from pytorch_lightning import Callback

from noisylab.errors import UserError
from noisylab.models import load_model
from noisylab.models.onnx_files import session_for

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
    for own in (*model.predict(pictures), *map(model.predict, pictures)):
        assert list(own.probabilities.values()) == expected
        assert (own.label, str(own.off_topic)) == (rows[0]["label"], rows[0]["off_topic"])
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
        torch.rand(7, 1, 8, 8),
        load_model("run"),
    )
    (logits,) = session_for(content, 1).run(["logits"], {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(images), rtol=1e-4, atol=1e-4)
    notes = {own.key: own.value for own in onnx.load("model.onnx").metadata_props}
    assert json.loads(notes["classes"]) == model.classes and b".py" not in content
