from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import json_of, photo, photo_folder, rows_of, run
from sklearn.metrics import roc_auc_score

from datamodules.label_files import file as from_file
from datamodules.sources import arrays, folder
from noisylab.audit import features
from noisylab.audit.probe import fit_probe
from noisylab.models import load_model

# A tiny network with random weights tells these colours apart, and needs no download.
LOCAL = "model.name=test_resnet", "trainer.accelerator=cpu", "output_dir=audit"
CLASS = "=SUM(1) <img src=x onerror=alert(1)> é"
FILE = '"<b>, & $(x).png'


def flagged(audit="audit"):
    return sorted(row["path"] for row in rows_of(f"{audit}/issues.csv") if row["flagged"] == "True")


def planted(prefix="", seed=0, wrong=3):
    return [
        f"{prefix}{name}/{seed}-{index:03}.png"
        for name in ("blue", "green", "red")
        for index in range(wrong)
    ]


def test_audit_finds_planted_errors_in_every_split_and_gives_a_model(cli, monkeypatch):
    photo_folder("set/train", each=30, wrong=3)
    photo_folder("set/test", seed=1, wrong=1)
    status, output = cli("audit", "set", *LOCAL)
    assert status == 0 and "Flagged 12 of 120" in output
    assert flagged() == planted("test/", 1, 1) + planted("train/")
    probabilities = [float(row["clean_probability"]) for row in rows_of("audit/issues.csv")]
    assert probabilities == sorted(probabilities) and len(probabilities) == 120
    summary = json_of("audit/audit.json")
    assert summary["estimated_noise_rate"] == pytest.approx(0.1, abs=0.02)
    assert {"given": "red", "suggested": "green", "images": 4} in summary["confusions"]

    assert cli("predict", "audit", "set/test/red", "--output", "said.csv")[0] == 0
    assert [row["label"] for row in rows_of("said.csv")] == ["green"] + ["red"] * 9
    monkeypatch.setattr(features, "outputs_for", None)  # The features are cached by now.
    assert cli("audit", "set", *LOCAL)[0] == 0


@pytest.mark.parametrize("source", ["finetune", "run"])
def test_audit_through_sieve(source, cli):
    photo_folder("set", each=60, wrong=6)
    own = "model.name=small_cnn", "trainer.max_epochs=10", "augment=[crop]"
    if source == "run":
        run("data.name=folder", "data.root=set", "data.size=16", "method.name=sieve", *own)
        assert cli("audit", "run")[0] == 0
    else:
        assert cli("audit", "set", "--method", "finetune", *LOCAL, *own)[0] == 0
        assert load_model("audit").classes == ["blue", "green", "red"]
    assert flagged("run/audit" if source == "run" else "audit") == planted(wrong=6)


def test_audit_overwrites_nothing_else_and_spares_tiny_classes(cli):
    photo_folder("set", each=20)
    Path("set/rare").mkdir()
    photo("red", 9).save("set/rare/only.png")
    run()
    assert "files of something else" in cli("audit", "set", *LOCAL, "output_dir=run")[1]
    assert "too few to judge" in cli("audit", "set", *LOCAL)[1]
    assert flagged() == []


@pytest.mark.parametrize("rate", [0, 0.2])
def test_small_classes_are_not_flagged_wholesale(rate):
    draws = np.random.default_rng(0)
    true = np.repeat(np.arange(4), [500, 250, 100, 50])
    inputs = 3 * np.eye(4, 32)[true] + draws.normal(size=(900, 32))
    given = np.where(draws.random(900) < rate, (true + draws.integers(1, 4, 900)) % 4, true)
    clean = (
        fit_probe(torch.tensor(inputs).float(), torch.tensor(given), 4)
        .beliefs[range(900), given]
        .numpy()
    )
    assert (clean[(true == 3) & (given == 3)] < 0.5).mean() < 0.2
    assert 1 - clean.mean() == pytest.approx((true != given).mean(), abs=0.04)
    assert rate == 0 or roc_auc_score(true == given, clean) > 0.98


def export(page):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as("downloads/corrected.csv")
    return Path("downloads/corrected.csv")


def test_reviewing_in_a_browser(cli, page):
    root = photo_folder("set", each=30, wrong=4)
    (root / "red/0-000.png").rename(root / "red" / FILE)
    (root / "red").rename(root / CLASS)
    assert cli("audit", "set", *LOCAL)[0] == 0
    assert f"'{CLASS}/{FILE}" in flagged()
    page.goto(Path("audit/review.html").resolve().as_uri())
    page.select_option("#filter", label=CLASS)
    paths = page.locator("article .path").all_inner_texts()[:4]
    assert f"{CLASS}/{FILE}" in paths
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for key in "krdku":
        page.keyboard.press(key)
    page.select_option("#other", label="blue")

    page.reload()
    page.select_option("#filter", label=CLASS)
    choices = page.locator("article .choice").all_inner_texts()[:4]
    assert choices == ["kept", "now green", "dropped", "now blue"]
    data = folder.load(export(page), side=8)
    labels = {
        path: data.classes[label]
        for path, label in zip(data.train.paths, data.train.labels, strict=True)
    }
    assert [labels.get(str(root.resolve() / path)) for path in paths] == [
        CLASS,
        "green",
        None,
        "blue",
    ]
    assert len(labels) == 89


def test_reviewing_arrays_gives_a_label_file(cli, page):
    images = folder.load(photo_folder("set", each=30, wrong=2), side=16).train
    np.savez("set.npz", train_images=images.images, train_labels=images.labels)
    assert cli("audit", "set.npz", *LOCAL, "model.input_size=32")[0] == 0
    page.goto(Path("audit/review.html").resolve().as_uri())
    for key in "drrrrrr":  # An array's rows cannot be dropped.
        page.keyboard.press(key)
    corrected = from_file(arrays.load(Path("set.npz")), None, export(page))
    assert np.flatnonzero(corrected != images.labels).tolist() == [0, 1, 30, 31, 60, 61]


def test_rows_that_a_run_held_out_are_reviewed_as_training_rows(cli, page):
    train = folder.load(photo_folder("set", each=60, wrong=6), side=16).train
    parts = {"train": train, "val": train.take(np.arange(10, 180, 20))}
    keys = "images", "labels"
    np.savez("set.npz", **{f"{n}_{k}": getattr(p, k) for n, p in parts.items() for k in keys})
    own = "data.name=arrays", "data.root=set.npz", "data.holdout=0.3", "model.name=small_cnn"
    run(*own, "method.name=sieve", "trainer.max_epochs=20", "augment=[crop]")
    assert cli("audit", "run")[0] == 0
    page.goto(Path("run/audit/review.html").resolve().as_uri())
    exported = from_file(arrays.load(Path("set.npz")), None, export(page))
    assert np.array_equal(exported, train.labels)
    assert [row["split"] for row in rows_of("run/audit/issues.csv")].count("train") == 180


def test_predict_prepares_images_as_the_run_did(cli):
    photo_folder("set/train", wrong=3)
    photo_folder("set/test", seed=1, wrong=2)
    result = run(
        "data.name=folder",
        "data.root=set",
        "data.size=70",
        "model.name=small_cnn",
        "method.name=dividemix",
    )
    Path("broken.jpg").write_bytes(b"junk")
    status, output = cli("predict", "run", "set/test", "broken.jpg", "--output", "said.csv")
    assert status == 1 and "broken.jpg" in output
    rows = rows_of("said.csv")
    assert 100 * np.mean(
        [row["label"] == Path(row["path"]).parent.name for row in rows]
    ) == pytest.approx(result["last_acc"])
    model = load_model("run")
    image = model.read(rows[0]["path"])
    for form in (image, image / 255):
        expected = [float(rows[0][f"p({name})"]) for name in model.classes]
        assert model(form).softmax(1)[0].tolist() == pytest.approx(expected, abs=1e-4)
