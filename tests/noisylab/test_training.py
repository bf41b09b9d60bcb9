import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    QUICK,
    VARIED,
    assert_same_run,
    clothing_layout,
    finish,
    free_port,
    json_of,
    photo_folder,
    rows_of,
    run,
    start,
)
from PIL import Image
from pytorch_lightning import Callback

from datamodules.sources import digits
from noisylab.config.loading import SHIPPED, load
from noisylab.errors import UserError
from noisylab.models import load_model
from noisylab.run import progress
from noisylab.run.resolution import load_run

PHOTOS = "model.name=small_cnn", "data.size=20", "data.batch_size=8", "data.workers=0"


@pytest.mark.parametrize("config", sorted(path.name for path in SHIPPED.glob("*.yaml")))
def test_every_config_runs(config, caplog):
    caplog.set_level("INFO")
    result = run(*["model.name=small_cnn"] * (config == "probe.yaml"), config=config)
    accuracies = [float(row["test_acc"]) for row in rows_of("run/metrics.csv")]
    assert (result["best_acc"], result["last_acc"]) == (max(accuracies), accuracies[-1])
    assert result["last10_acc"] == pytest.approx(np.mean(accuracies))
    assert len(accuracies) == len(result["epoch_seconds"]) == result["epochs"] == 4
    assert json_of("run/result.json") | {"output_dir": "run"} == result
    assert Path("run/train.log").read_text().count(" epoch ") == 4
    assert 0.38 < result["realised_noise_rate"] <= result["nominal_noise_rate"] == 0.5


def test_output_is_free_of_library_noise_and_needs_no_wandb():
    program = "import sys; sys.modules['wandb'] = None; from noisylab.cli import main; main()"
    lines = finish(start("-c", program, "train", *QUICK)).splitlines()
    starts = (
        "Data: Noise: Model: Method: Optimizer: Augment: Step: epoch epoch epoch epoch Best Run"
    )
    assert [line.split()[0] for line in lines] == starts.split()


def test_the_log_says_how_long_is_left(monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(progress, "EARLY_ESTIMATE_SECONDS", 0)
    run()
    log = Path("run/train.log").read_text()
    assert log.index("At the pace of the first steps, about") < log.index("epoch 0")
    assert log.count(" left") == 4
    assert [progress.duration(s) for s in (90, 600, 9000, 2e6)] == [
        "90 s",
        "10 min",
        "2 h",
        "23 days",
    ]


def test_an_unreachable_hub_is_reported_at_once():
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": "empty"}
    closed |= {"HF_HUB_CACHE": "empty", "no_proxy": "127.0.0.1"}
    output = finish(start("-m", "train", *QUICK, "model.name=resnet18.a1_in1k", env=closed), 1)
    assert "Downloading the weights" in output and "cannot be fetched" in output
    assert "Traceback" not in output and "Retrying" not in output


def test_noisy_validation_stops_before_the_noise_is_learnt():
    whole = "data.subset=null", "data.batch_size=64", "trainer.max_epochs=40", "data.validation=0.2"
    # At the usual rate, accuracy swings so widely that a processor's rounding decides the epoch.
    whole += ("optimizer.lr=0.002",)
    result = run(*whole, "trainer.patience=8")
    rows = rows_of("run/metrics.csv")
    first, chosen = (max(own, key=lambda row: float(row["val_acc"])) for own in (rows, rows[::-1]))
    assert result["stopped_early"] and result["epochs"] == int(first["epoch"]) + 9
    assert result["selected_epochs"] == [int(chosen["epoch"])]
    # Its labels are as noisy as the training set's, and still find a good epoch.
    assert float(chosen["val_acc"]) < 65 < result["selected_acc"] > result["best_acc"] - 5
    assert result["selected_acc"] > result["last_acc"] + 5
    # A run that stopped early and broke in its ending only ends again.
    Path("run/result.json").unlink()
    assert run(*whole, "trainer.patience=8")["epochs"] == result["epochs"]

    early, late = (
        {k: float(r[k]) for k in ("memorised", "corrected", "neither")} for r in (chosen, rows[-1])
    )
    assert sum(late.values()) == pytest.approx(100)
    assert early["corrected"] > 70 and late["memorised"] > 2 * early["memorised"]
    losses = rows_of("run/losses.csv")
    assert [sum(int(row[key]) for row in losses) for key in ("right", "wrong")] == [64, 64]


def test_evaluate_gives_the_metrics_of_the_run_and_of_other_data(cli):
    result = run()
    assert cli("evaluate", "run", "digits", "--output", "again")[0] == 0
    again = json_of("again/evaluation.json")
    assert (again["accuracy"], again["calibration_error"]) == pytest.approx(
        (result["last_acc"], result["calibration_error"]), abs=1e-3
    )
    assert rows_of("again/confusion.csv") == rows_of("run/confusion.csv")
    assert sum(int(row["images"]) for row in rows_of("run/classes.csv")) == 450

    sevens = digits.load(Path()).test
    Path("set/7").mkdir(parents=True)
    for number, image in enumerate(sevens.images[sevens.labels == 7]):
        Image.fromarray(image[..., 0]).save(f"set/7/{number}.png")
    assert cli("evaluate", "run", "set", "--output", "sevens")[0] == 0
    expected = float(rows_of("run/classes.csv")[7]["accuracy"])
    assert json_of("sevens/evaluation.json")["accuracy"] == pytest.approx(expected, abs=2.5)
    Path("list.csv").write_text("path,label,split\nset/7/0.png,7,test")
    assert "(% of 1 images)" in cli("evaluate", "run", "list.csv")[1]
    Path("set/7").rename("set/seven")
    assert "does not know" in cli("evaluate", "run", "set")[1]
    assert "holds a run's own" in cli("evaluate", "run", "digits", "--output", "run")[1]


def test_a_long_tailed_subset():
    run("data.subset=null", "data.imbalance=10", "noise.kind=none", "trainer.max_epochs=1")
    counts = np.bincount([int(row["label"]) for row in rows_of("run/labels.csv")])
    assert counts.tolist() == [int(134 * 10 ** (-c / 9)) for c in range(10)]


def test_a_pretrained_network_keeps_its_own_normalisation_on_built_in_data():
    config, _ = load_run(
        load(None, ["data.name=digits", "model.name=vit_tiny_patch16_224.augreg_in21k"])
    )
    assert (config.data.mean, config.data.std) == ([0.5], [0.5])
    with pytest.raises(UserError, match=r"(?s)cannot take images of 8 × 8.*model\.input_size"):
        run("model.name=test_vit")
    assert run("model.name=test_vit", "model.input_size=32", "trainer.max_epochs=1")["epochs"] == 1


def test_augmix_consistency():
    run("augment=[crop,{augmix: {jsd: true}}]")
    assert all(float(row["loss_consistency"]) > 0 for row in rows_of("run/metrics.csv"))


def test_saved_labels_repeat_the_run_and_the_noise_has_its_own_seed():
    first, other_seed = run(), run("seed=1", "output_dir=other")
    assert first["labels_fingerprint"] == other_seed["labels_fingerprint"]
    assert (
        first["labels_fingerprint"] != run("noise.seed=1", "output_dir=third")["labels_fingerprint"]
    )
    run("noise.kind=file", "noise.path=run/labels.csv", "output_dir=again")
    assert_same_run("run", "again")


def test_without_a_test_set_a_part_is_held_out_and_called_noisy():
    result = run("data.name=folder", f"data.root={photo_folder('set', each=20)}", *PHOTOS)
    assert (result["train_samples"], result["test_samples"]) == (49, 6)
    assert result["selected_on"] == "noisy labels held out from training"
    assert (result["accuracy_against"], result["realised_noise_rate"]) == (
        "noisy held-out labels",
        None,
    )


@pytest.mark.parametrize("method", VARIED)
def test_streamed_and_resident_images_train_alike(method):
    own = (
        "data.name=folder",
        f"data.root={photo_folder('set', wrong=2)}",
        *PHOTOS,
        f"method.name={method}",
    )
    run(*own, "data.size=70", "augment=[crop,flip,cutmix]")
    run(
        *own,
        "data.size=70",
        "augment=[crop,flip,cutmix]",
        "data.resident_gib=0",
        "data.workers=1",
        "output_dir=streamed",
    )
    assert_same_run("run", "streamed")
    assert not multiprocessing.active_children()


def test_clothing1m_protocol():
    class Watch(Callback):
        def __init__(self):
            self.passes, self.weights = [], []

        def on_train_epoch_start(self, trainer, method):
            self.passes.append(method.data.passes)

        def on_train_epoch_end(self, trainer, method):
            self.weights.append([network.body[0].weight.clone() for network in method.networks])

    root, watch = clothing_layout("set"), Watch()
    sizes = "method.epoch_samples=24", "method.scored_samples=18"
    result = run(
        "data.name=clothing1m",
        f"data.root={root}",
        *PHOTOS,
        *sizes,
        config="dividemix.yaml",
        callbacks=[watch],
    )
    assert [np.bincount(walk.labelled % 3).tolist() for walk in watch.passes[0]] == [[8, 8, 8]] * 2
    subsets = [
        {*w.labelled, *w.unlabelled}
        for epoch in watch.passes[1:]
        for w in epoch
        if w.unlabelled is not None
    ]
    assert len(subsets) >= 4 and len(set(map(frozenset, subsets))) == len(subsets)
    assert all(len(subset) <= 18 for subset in subsets)
    assert {float(row["loss_u"] or 0) for row in rows_of("run/metrics.csv")} == {0}
    assert result["selected_acc"] is not None
    assert result["selected_on"] == "clean validation labels"
    for number, network in enumerate(load_model("run").networks):
        assert any(torch.equal(network.body[0].weight, epoch[number]) for epoch in watch.weights)


def test_validation_chooses_the_deployed_model():
    """Validation labels that contradict training make the first epoch the best one."""
    photo_folder("set/train")
    photo_folder("set/val", seed=1, wrong=10)
    photo_folder("set/test", seed=2)
    result = run(
        "data.name=folder", "data.root=set", *PHOTOS, "trainer.max_epochs=8", "optimizer.lr=0.001"
    )
    rows = rows_of("run/metrics.csv")
    chosen = max(rows[::-1], key=lambda row: float(row["val_acc"]))
    assert result["selected_acc"] == pytest.approx(float(chosen["test_acc"]))
    assert result["selected_acc"] < result["last_acc"]


def test_unreadable_streamed_images_are_counted_and_limited():
    root = clothing_layout("set", each=40)
    for key in ("07", "27"):
        (root / f"images/0/{key},77.jpg").write_bytes(b"junk")
    clothing = "data.name=clothing1m", f"data.root={root}", *PHOTOS, "trainer.max_epochs=1"
    result = run(*clothing)
    assert (result["skipped_samples"], result["train_samples"], result["test_samples"]) == (
        2,
        119,
        119,
    )
    assert [row["path"] for row in rows_of("run/skipped.csv")] == [
        "images/0/07,77.jpg",
        "images/0/27,77.jpg",
    ]
    for key in range(5):
        (root / f"images/0/0{key},77.jpg").write_bytes(b"junk")
    with pytest.raises(UserError, match="6 of 120"):
        run(*clothing, "output_dir=second")


def test_demo_shows_three_runs(cli):
    status, output = cli("demo", "trainer.max_epochs=2")
    assert status == 0 and "Standard training + crop" in output
    assert len(list(Path("runs").glob("demo-*/result.json"))) == 3
    assert Image.open("runs/demo.png").width > 500


def test_preview(cli):
    assert cli("preview", "--config", "dividemix_weak_strong.yaml", "data.name=digits")[0] == 0
    assert np.asarray(Image.open("preview.png")).std() > 30
