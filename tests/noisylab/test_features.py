"""Frozen features, and the probe as a run."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LOCAL, issues_of, json_of, photo_folder, rows_of, run
from pytorch_lightning import Callback
from sklearn.datasets import load_sample_images
from torch import nn

from datamodules.sources import digits
from lightning_modules.networks import Classifier
from lightning_modules.registry import METHODS
from noisylab.config.audit import with_more_pixels
from noisylab.config.data_presets import DataSummary
from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.errors import UserError
from noisylab.models import backends, load_model


def wide_trunk():
    torch.manual_seed(0)
    return Classifier(nn.Sequential(nn.Flatten(), nn.Linear(192, 6000)), [0.5], [0.3]).eval()


def test_int8_features_do_not_depend_on_batch_mates(monkeypatch):
    monkeypatch.setattr(backends, "has_native_bfloat16", lambda: False)
    images = torch.randint(100, 150, (6, 3, 8, 8), dtype=torch.uint8)
    form = backends.fastest_backend(wide_trunk(), images, "wide")
    mates = torch.cat([images[:1], torch.full_like(images, 255)])
    assert form.name.startswith("int") and form.features(mates)[0].equal(form.features(images)[0])


@pytest.mark.parametrize(("has_amx", "first"), [(True, "bfloat16"), (False, "int")])
def test_bfloat16_comes_before_int8_only_with_amx(has_amx, first, monkeypatch):
    monkeypatch.setattr(backends, "has_native_bfloat16", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: has_amx)
    offered = backends.candidates(wide_trunk(), torch.rand(64, 3, 8, 8), "wide", exact=False)
    assert next(offered)[0].startswith(first)


def test_the_exact_form_gives_the_trunks_own_features():
    trunk, images = wide_trunk(), torch.randint(0, 255, (3, 3, 8, 8), dtype=torch.uint8)
    form = backends.fastest_backend(trunk, images, "wide", exact=True)
    assert form.features is not trunk
    torch.testing.assert_close(form.features(images), trunk(images))


@pytest.mark.parametrize("fault", ["strays", "fails"])
def test_a_form_that_does_not_agree_is_not_used(fault, monkeypatch):
    def faulty(trunk, *_):
        return lambda images: -trunk(images) if fault == "strays" else 1 / 0

    monkeypatch.setattr(backends, "in_onnx", faulty)
    monkeypatch.setattr(backends, "has_native_bfloat16", lambda: False)
    assert backends.fastest_backend(wide_trunk(), torch.rand(2, 3, 8, 8), "wide").name == "float32"


@pytest.mark.download
def test_with_the_real_weights(caplog):
    """The one test that downloads: DINOv2 tells crops of two photos apart, under wrong labels."""
    caplog.set_level("INFO")
    draws, photos = np.random.default_rng(0), load_sample_images().images
    true, corners = np.arange(240) % 2, draws.integers(0, 100, (240, 2)) * [1, 3]
    crops = [
        photos[n][y : y + 320 : 5, x : x + 320 : 5] for n, (y, x) in zip(true, corners, strict=True)
    ]
    parts = {"train": slice(200), "test": slice(200, None)}
    np.savez(
        "set.npz",
        **{
            f"{n}_{k}": np.array(v[own])
            for n, own in parts.items()
            for k, v in (("images", crops), ("labels", true))
        },
    )
    own = "data.name=arrays", "data.root=set.npz", "data.subset=null", "noise.rate=0.4"
    result = run(*own, config="probe.yaml")
    assert re.search("train images, in (int|bfloat16)", caplog.text)
    assert "test images, in float32" in caplog.text
    assert result["estimated_noise_rate"] == pytest.approx(result["realised_noise_rate"], abs=0.02)
    logits = load_model("run")(torch.tensor(np.array(crops[200:])).permute(0, 3, 1, 2))
    assert 100 * (logits.argmax(1).numpy() == true[200:]).mean() == result["last_acc"] == 100


@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        ("data.name=cifar100", (None, 140)),
        ("data.name=folder", (182, 140)),
        ("data.name=folder data.subset=5000", (182, None)),
        ("data.name=folder data.size=64", (64, 140)),
        ("data.name=folder data.size=182", (182, None)),
        ("data.name=folder data.size=112", (112, None)),
        ("data.name=folder data.size=230", (230, 224)),
        ("data.name=folder model.name=resnet50.a1_in1k", (224, None)),
    ],
)
def test_the_backbone_is_given_a_size_that_it_takes(overrides, sizes):
    config = resolve(load("probe.yaml", overrides.split()), DataSummary(5, 6000))
    assert (config.data.size, config.model.input_size) == sizes and config.model.pretrained


@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        ("data.name=folder", (224, None)),
        ("data.name=arrays", (None, 224)),
        ("data.name=folder data.size=154", (154, None)),
    ],
)
def test_an_audit_on_a_gpu_uses_more_pixels(overrides, sizes):
    config = resolve(with_more_pixels(load("probe.yaml", overrides.split())), DataSummary(5, 6000))
    assert (config.data.size, config.model.input_size) == sizes


def test_the_probe_takes_no_augmentation():
    with pytest.raises(UserError, match="augment has no effect"):
        resolve(load("probe.yaml", ["augment=[crop]"]))


def test_unreadable_streamed_images_are_left_out():
    (photo_folder("set", each=20, wrong=2) / "blue/0-005.png").write_bytes(b"junk")
    own = "data.name=folder", "data.root=set", "data.size=16", "data.resident_gib=0"
    result = run(
        *own, "model.name=small_cnn", "data.holdout=0", "noise.rate=0", config="probe.yaml"
    )
    assert (result["train_samples"], result["skipped_samples"]) == (59, 1)
    doubted = [
        r["path"][-7:] for r in rows_of("run/samples.csv") if float(r["clean_probability"]) < 0.5
    ]
    assert doubted == ["000.png", "001.png"] * 3
    assert "too small" in json_of("run/result.json")["noise_caution"]


@pytest.mark.gpu
def test_the_probe_gives_on_a_gpu_what_it_gives_on_a_cpu():
    own = "model.name=resnet18", "model.stem=cifar", "data.subset=400", "trainer.max_epochs=2"
    on_cpu = run(*own, "accelerate=false", config="probe.yaml")
    on_gpu = run(*own, "trainer.accelerator=gpu", "output_dir=gpu", config="probe.yaml")
    assert on_gpu["hardware"]["step"] == "not compiled, in a CUDA graph"
    assert on_gpu["last_acc"] == pytest.approx(on_cpu["last_acc"], abs=3)


FROZEN = "model.frozen=true", "model.name=resnet18", "model.stem=cifar", "noise.rate=0.2"


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_from_frozen_features(method):
    """The saved model, which takes pixels, scores what the heads scored on features."""
    result = run(*FROZEN, f"method.name={method}", "trainer.max_epochs=8", "data.subset=600")
    test = digits.load(Path()).test
    logits = load_model("run")(torch.from_numpy(test.images).permute(0, 3, 1, 2))
    accuracy = 100 * (logits.argmax(1).numpy() == test.labels).mean()
    assert accuracy == pytest.approx(result["last_acc"], abs=0.25) and accuracy > 60


@pytest.mark.parametrize("method", ["gce", "dividemix", "sieve", "sop_plus"])
def test_frozen_features_are_dinov2s_unless_a_network_is_named(method):
    config = resolve(load(f"{method}.yaml", ["model.frozen=true"]))
    assert "dinov2" in config.model.name and config.model.input_size == 140
    assert config.model.pretrained and "cutmix" not in config.augment


def test_a_mixer_of_pixels_is_refused_by_name():
    with pytest.raises(UserError, match="cutmix mixes pixels"):
        resolve(load("dividemix_cutmix.yaml", ["model.frozen=true"]))
    with pytest.raises(UserError, match=r"needs model\.frozen=true"):
        resolve(load("probe.yaml", ["model.frozen=false"]))


def test_weak_views_are_the_features_and_strong_ones_drop_some():
    class Watch(Callback):
        def on_train_batch_start(self, trainer, method, batch, index):
            plain = method.data.features[batch.indices]
            at_mean = batch.images.flatten(1) == method.data.features.mean(0)
            varies = method.data.features.var(0) > 0
            seen[trainer.current_epoch] = batch.images.flatten(1).equal(plain), at_mean[:, varies]

    seen, later = {}, "{from_epoch: 1}"
    augment = f"augment=[crop,flip,{{autoaugment: {later}}},{{cutout: {later}}}]"
    run(*FROZEN, augment, "trainer.max_epochs=2", callbacks=[Watch()])
    assert seen[0][0] and not seen[1][0]
    assert float(seen[1][1].float().mean()) == pytest.approx(0.2, abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["dividemix", "sieve"])
def test_a_method_on_features_stays_on_the_fast_path(method):
    result = run(*FROZEN, f"method.name={method}", "trainer.accelerator=gpu")
    assert result["hardware"]["step"] == "not compiled, in a CUDA graph"


def test_a_search_and_an_audit_take_a_method_on_features(cli):
    quick = "data.name=digits", "data.subset=200", "trainer.max_epochs=2", "output_dir=search"
    assert cli("search", *FROZEN, *quick)[0] == 0
    assert not any("cutmix" in row["augment"] for row in rows_of("search/ranking.csv"))
    photo_folder("set", each=40, wrong=3)
    assert cli("audit", "set", *LOCAL, "method.name=sieve", "model.frozen=true")[0] == 0
    assert len(issues_of("wrong_label")) == 9


def test_a_frozen_network_with_random_weights_is_pointed_out(caplog):
    run(*FROZEN, "trainer.max_epochs=1")
    assert "The frozen resnet18 has random weights" in caplog.text
