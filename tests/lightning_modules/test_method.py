"""What the base class gives a method, and what it says about a method's mistakes."""

import numpy as np
import pytest
import torch
from helpers import QUICK, assert_same_run, rows_of
from pytorch_lightning import Callback
from torch.nn.functional import cross_entropy

import noisylab
from lightning_modules.method import Method, MethodOptions, Pass, Verdict
from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.errors import UserError
from noisylab.testing.method import CheckFailed

SAMPLES = 301


def train(method, *overrides, callbacks=()):
    short = *QUICK, "trainer.max_epochs=2", *overrides
    return noisylab.train({"method.name": method}, *short, callbacks=callbacks)


class Plain(Method):
    def loss(self, batch):
        return {"loss": cross_entropy(self.network(batch.images), batch.labels)}


class Mixes(Method):
    @classmethod
    def mixing(cls, options):
        return {}

    def loss(self, batch):
        images, targets = self.mixed(batch, batch.images, self.one_hot(batch.labels))
        return {"loss": cross_entropy(self.network(images), targets)}


def with_members(base=Plain, **members):
    """A subclass that can be found by name, as a run needs."""
    kind = type("Changed", (base,), members | {"__module__": __name__})
    globals()["Changed"] = kind
    return kind


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_features_come_as_logits_do(accelerator, monkeypatch):
    monkeypatch.setattr("datamodules.loaders.MOST_SCORED", 64)
    checked = []

    @torch.no_grad()
    def review(self, epoch):
        odd = torch.arange(SAMPLES, device=self.device) % 2 == 1
        rows, logits, features = self.predict_features("train", odd, view="train")
        assert rows.tolist() == list(range(1, SAMPLES, 2))
        torch.testing.assert_close(logits, self.predict("train", odd, view="train").logits)
        torch.testing.assert_close(self.network.head(features), logits, rtol=1e-3, atol=1e-3)
        assert not torch.equal(features, self.predict_features("train", odd).features)
        assert self.predict("train", []).logits.shape == (1, 0, 10)
        assert self.predict("train", [7, 3, 7]).rows.tolist() == [3, 7]
        checked.append(epoch)

    on = f"trainer.accelerator={accelerator}", "trainer.precision=32-true"
    train(with_members(review=review), "augment=[crop]", *on)
    assert checked == [1, 2]


def test_a_mask_selects_what_its_indices_do():
    mask = np.arange(SAMPLES) % 3 == 0
    forms = {"indices": np.flatnonzero(mask), "mask": mask, "tensor": torch.from_numpy(mask)}
    for name, selection in forms.items():
        passes = lambda self, epoch, chosen=selection: [Pass(labelled=chosen)]  # noqa: E731
        train(with_members(passes=passes), f"output_dir={name}")
        assert_same_run(name, "indices")


@pytest.mark.parametrize(
    ("passes", "said"),
    [
        ([], "at least one Pass"),
        ([Pass(labelled=np.zeros(SAMPLES, bool))], "network 0 has 0 labelled samples"),
        ([Pass(labelled=[])], "network 0 has 0 labelled samples"),
        ([Pass(labelled=np.ones(5, bool))], "a mask of 301 booleans"),
        ([Pass(unlabelled=np.ones(5))], "`unlabelled` must be a list of indices"),
        ([Pass(labelled=[0, -1])], "the index -1, but there are 301"),
        ([Pass(network=1)], "`network_count` is 1"),
        ([Pass(views=("train", "strong"))], "no view 'strong'.*strong_augment"),
    ],
)
def test_an_unusable_pass_is_named(passes, said):
    with pytest.raises(UserError, match=said):
        train(with_members(passes=lambda self, epoch: passes))


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ({"view": "weak"}, "no view 'weak'"),
        ({"split": "val"}, "no 'val' split"),
        ({"rows": [SAMPLES]}, "the index 301"),
    ],
)
def test_an_unusable_request_for_predictions_is_named(request_, said):
    with pytest.raises(UserError, match=said):
        train(with_members(review=lambda self, epoch: self.predict(**request_)))


def test_views_without_transforms_are_still_known():
    class Options(MethodOptions):
        weak_augment: list = []  # noqa: RUF012

    def loss(self, batch):
        assert torch.equal(batch.views[1], batch.views[2])
        assert not torch.equal(batch.views[0], batch.views[1])
        return Plain.loss(self, batch)

    passes = [Pass(views=("train", "weak", "plain"))]
    method = with_members(Options=Options, passes=lambda self, epoch: passes, loss=loss)
    assert train(method, "augment=[crop]")["epochs"] == 2


def test_labelled_rows_can_be_mixed_alone():
    def with_pass(**fields):
        plan = Pass(labelled=np.arange(200), unlabelled=np.arange(SAMPLES), **fields)
        return with_members(Mixes, passes=lambda self, epoch: [plan])

    with pytest.raises(UserError, match=r"needs 64 images.*got 32.*mix_unlabelled"):
        train(with_pass(), "augment=[mixup]", "output_dir=both")
    train(with_pass(mix_unlabelled=False), "augment=[mixup]", "output_dir=mixed")
    train(with_pass(mix_unlabelled=False), "output_dir=unmixed")
    losses = [float(rows_of(f"{name}/metrics.csv")[-1]["loss"]) for name in ("mixed", "unmixed")]
    assert losses[0] > losses[1]


@pytest.mark.parametrize(
    ("method", "augment", "warns"),
    [
        (Mixes, "[]", True),
        (Mixes, "[mixup]", False),
        ("sieve", "[crop]", True),
        ("standard", "[]", False),
        ("dividemix", "[]", False),
    ],
)
def test_a_method_that_expects_mixing_is_told_when_it_gets_none(method, augment, warns, caplog):
    train(method, f"augment={augment}", "trainer.max_epochs=1")
    assert ("this run has no mixer" in caplog.text) == warns


def test_mixing_without_declaring_it_is_refused():
    with pytest.raises(UserError, match="unless the method defines `mixing`"):
        train(with_members(loss=Mixes.loss))


@pytest.mark.parametrize("config", ["demo.yaml", "standard.yaml"])
def test_the_plain_configs_keep_a_methods_augmentations(config):
    assert resolve(load(config)).augment == []
    assert "cutmix" in resolve(load(config, ["method.name=sieve"])).augment


class JudgesFirst(Plain):
    reviews_before_training = True

    def setup(self, stage):
        self.register_buffer("kept", torch.zeros(self.num_samples, dtype=torch.bool))
        self.register_buffer("reviews", torch.zeros(5))

    def review(self, epoch):
        losses = cross_entropy(self.predict().logits[0], self.data.labels, reduction="none")
        self.kept.copy_(losses < losses.median())
        self.reviews[epoch] += 1
        self.log("kept", self.kept.sum().item())

    def passes(self, epoch):
        assert self.reviews.tolist() == [1] * (epoch + 1) + [0] * (4 - epoch)
        return [Pass(labelled=self.kept)]


def test_labels_can_be_judged_before_the_first_epoch():
    train(JudgesFirst)
    assert [float(row["kept"]) for row in rows_of("run/metrics.csv")] == [150, 150]
    assert noisylab.check_method(JudgesFirst, skip=["graph", "ranks"]) == ["resume", "labels"]


CLEAN, SUGGESTED = torch.ones(1, SAMPLES), torch.zeros(SAMPLES, dtype=torch.long)


@pytest.mark.parametrize("true_labels", [True, False])
@pytest.mark.parametrize(
    ("verdict", "said"),
    [
        (Verdict(CLEAN[0], SUGGESTED), r"clean_probability .* shaped \(301,\).*add \[None\]"),
        (Verdict(CLEAN > 0, SUGGESTED), "clean_probability is a torch.bool tensor"),
        (Verdict(CLEAN, SUGGESTED.numpy()), "suggested is an object of type ndarray"),
        (Verdict(CLEAN, SUGGESTED, transition=torch.eye(3)), r"transition .* \(10, 10\)"),
        ((CLEAN, SUGGESTED), "must return a Verdict"),
    ],
)
def test_a_verdict_of_the_wrong_shape_stops_the_run_at_once(verdict, said, true_labels):
    class Epochs(Callback):
        def on_train_batch_end(self, trainer, *_):
            assert trainer.current_epoch == 0

    np.savez(
        "set",
        train_images=np.random.default_rng(0).integers(256, size=(SAMPLES, 8, 8), dtype=np.uint8),
        train_labels=np.arange(SAMPLES) % 10,
    )
    data = "data.name=arrays", "data.root=set.npz", "data.validation=0", "data.holdout=0"
    data += ("model.name=small_cnn",)
    method = with_members(verdict=lambda self: verdict)
    with pytest.raises(UserError, match=said):
        train(method, *(() if true_labels else data), callbacks=[Epochs()])


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"queue": "first"}, "queue, which is not a buffer"),
        ({"networks": "last"}, "'last' is not a way to merge"),
        ({"networks.0": "mean"}, "num_batches_tracked holds whole numbers"),
    ],
)
def test_a_wrong_merge_rule_is_found_on_one_process(rules, said):
    with pytest.raises(UserError, match=said):
        train(with_members(merge_rules=rules))


class ToldTheRate(Plain):
    class Options(MethodOptions):
        forget: float

    noise_rate_option = "forget"


class ToldTheRateByItsUsualName(Plain):
    class Options(MethodOptions):
        noise_rate: float


@pytest.mark.parametrize("method", [ToldTheRate, ToldTheRateByItsUsualName])
def test_the_checks_tell_a_method_the_noise_rate(method):
    assert noisylab.check_method(method, skip=["graph", "ranks", "resume"]) == ["labels"]


def test_a_warmup_is_known_without_an_option_of_that_name(caplog):
    method = with_members(warmup_epochs=property(lambda self: 5))
    train(method)
    assert "ends within its warm-up" in caplog.text
    with pytest.raises(CheckFailed, match="warm-up of 5 epochs"):
        noisylab.check_method(method)
