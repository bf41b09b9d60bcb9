"""Each loss on examples worked by hand from its paper, with p = (0.7, 0.2, 0.1) and class 1."""

from pkgutil import resolve_name

import pytest
import torch
from helpers import rows_of, run
from pytest import approx
from pytorch_lightning import Callback
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

from datamodules.batch import Batch
from lightning_modules.registry import METHODS
from noisylab.config.loading import flattened, load
from noisylab.config.resolving import resolve

P = [[0.7, 0.2, 0.1]]
# Two classes, with the probability of the given one first.
A, B = ([[p, 1 - p] for p in rows] for rows in ((0.9, 0.6, 0.2, 0.5), (0.8, 0.3, 0.7, 0.4)))


class Predicts(nn.Module):
    def __init__(self, probabilities):
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(probabilities).log())

    def forward(self, images):
        return self.logits


def method_of(name, *predictions, **options):
    method = resolve_name(METHODS[name])([Predicts(rows) for rows in predictions], **options)
    method.loop.sizes = len(predictions[0]), len(predictions[0][0])
    method.setup("fit")
    return method


def batch_of(labels, views=1, mix=(), **scalars):
    images, rows = torch.zeros(views, len(labels), 1, 1, 1), torch.arange(len(labels))
    scalars = {name: torch.tensor(float(value)) for name, value in scalars.items()}
    return Batch(images, torch.tensor(labels), rows, mix=mix, scalars=scalars)


def terms_of(method, batch):
    return {name: term.item() for name, term in method.loss(batch).items()}


@pytest.mark.parametrize(
    ("name", "term", "expected"),
    [
        ("gce", "loss", 0.965527),
        ("sce", "loss_rce", 7.368272),
        ("sce", "loss", 7.529216),
        ("nce_rce", "loss", 7.745305),
    ],
)
def test_robust_losses(name, term, expected):
    assert terms_of(method_of(name, P), batch_of([1]))[term] == approx(expected, abs=2e-6)


@pytest.mark.parametrize("name", ["gce", "sce", "nce_rce", "jocor", "elr", "sop"])
def test_a_certain_wrong_prediction_has_a_finite_gradient(name):
    two = {"noise_rate": 0} if name == "jocor" else {}
    method = method_of(name, *[P] * (1 + len(two)), **two)
    method.network.logits.data = torch.tensor([[200.0, -200, -200]])
    method.loss(batch_of([1], kept=1))["loss"].backward()
    assert method.network.logits.grad.isfinite().all()


def test_coteaching_trains_each_network_on_the_choice_of_the_other():
    method = method_of("coteaching", A, B, noise_rate=0.5)
    terms = method.loss(batch_of([0] * 4, kept=2))
    assert (terms["loss_a"].item(), terms["loss_b"].item()) == approx(
        (0.857399, 0.713558), abs=2e-6
    )
    terms["loss"].backward()
    trained = [
        network.logits.grad[:, 0].nonzero().flatten().tolist() for network in method.networks
    ]
    assert trained == [[0, 2], [0, 1]]


@pytest.mark.parametrize(
    ("rate", "rows", "epoch", "kept"),
    [(0.5, 128, 1, 120), (0.5, 128, 2, 113), (0.5, 128, 9, 64), (0.9, 10, 50, 1), (1, 10, 50, 1)],
)
def test_the_forget_rate(rate, rows, epoch, kept, monkeypatch):
    """The authors count epochs from 1."""
    method = method_of("coteaching", A, B, noise_rate=rate)
    monkeypatch.setattr(type(method), "current_epoch", epoch - 1)
    assert method.scalars(batch_of([0] * rows)) == {"kept": kept}


def test_jocor():
    method = method_of("jocor", A, B, noise_rate=0.5)
    assert terms_of(method, batch_of([0] * 4, kept=2))["loss"] == approx(0.151635, abs=2e-6)
    everything = (0.105834 + 0.509726 + 1.201728 + 0.197436) / 4
    assert terms_of(method, batch_of([0] * 4, kept=4))["loss"] == approx(everything, abs=2e-6)


def test_adam_loses_its_momentum_where_the_rate_starts_to_fall():
    class Watch(Callback):
        def on_train_epoch_end(self, trainer, method):
            seen.append([optimizer.param_groups[0]["betas"][0] for optimizer in trainer.optimizers])

    seen, adam = [], ("optimizer.name=adam", "optimizer.schedule=linear", "optimizer.lr=0.001")
    run("method.name=jocor", *adam, "optimizer.final_momentum=0.1", callbacks=[Watch()])
    assert seen == [[0.9, 0.9]] * 2 + [[0.1, 0.1]] * 2
    assert [float(row["lr"]) for row in rows_of("run/metrics.csv")] == [0.001] * 3 + [0.0005]


def test_elr():
    method = method_of("elr", P)
    assert terms_of(method, batch_of([1]))["loss"] == approx(1.079226, abs=2e-6)
    assert method.targets[0].tolist() == approx([0.21, 0.06, 0.03])
    assert terms_of(method, batch_of([1]))["loss"] == approx(0.643031, abs=2e-6)


@pytest.mark.parametrize(("refine", "expected"), [(False, 1.388980), (True, 1.401659)])
def test_elr_plus(refine, expected):
    """The second row mirrors the first, with the weights exchanged, so both have one loss."""
    method = method_of("elr_plus", P * 2, [[0.6, 0.3, 0.1], [0.1, 0.1, 0.8]], refine_labels=refine)
    method.on_pass_start(0)
    mix = torch.tensor([1, 0]), torch.tensor([[0.75, 0, 0, 0, 0], [0.25, 0, 0, 0, 0]])
    assert terms_of(method, batch_of([1, 2], mix=mix, strength=3))["loss"] == approx(
        expected, abs=2e-6
    )
    assert (
        method.targets[0, 0].tolist() == approx([0.18, 0.09, 0.03]) and not method.targets[1].any()
    )


def with_errors(method):
    method.u.data, method.v.data = torch.tensor([[0.5]]), torch.tensor([[0.4, 0.3, 0.2]])
    return method


def test_sop():
    method = with_errors(method_of("sop", P))
    terms = method.loss(batch_of([1]))
    assert [term.item() for term in terms.values()] == approx(
        [2.116998, 0.847298, 1.2697], abs=2e-6
    )
    terms["loss"].backward()
    assert method.u.grad.item() == approx(-2.769841, abs=2e-6)
    assert method.v.grad[0].tolist() == approx([-1.344, 0, 0.032], abs=2e-6)


def test_sop_plus():
    method = with_errors(method_of("sop_plus", [*P, [0.5, 0.3, 0.2]]))
    assert terms_of(method, batch_of([1], views=2))["loss"] == approx(2.339424, abs=2e-6)


def test_augmix_loss_is_cross_entropy_plus_twelve_divergences():
    p, labels = torch.randn(3, 5, 4).softmax(2), [0, 1, 2, 3, 0]
    divergence = sum(kl_div(p.mean(0).log(), view, reduction="batchmean") for view in p) / 3
    expected = cross_entropy(p[0].log(), torch.tensor(labels)) + 12 * divergence
    method = method_of("standard", p.flatten(0, 1).tolist())
    assert terms_of(method, batch_of(labels, views=3))["loss"] == approx(expected.item())


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "sce data.name=cifar100",
            {"method.alpha": 6, "model.name": "cifar_resnet50", "optimizer.clip_norm": 5},
        ),
        (
            "gce data.name=mnist",
            {"trainer.max_epochs": 50, "optimizer.min_lr": 0.001, "augment": []},
        ),
        ("coteaching noise.rate=0.2", {"method.noise_rate": 0.2, "optimizer.drop_epoch": 79}),
        ("jocor noise.kind=asymmetric", {"method.noise_rate": 0.2, "model.name": "cnn7"}),
        ("jocor noise.rate=0.8", {"method.agreement": 0.65, "optimizer.name": "adam"}),
        ("elr noise.kind=asymmetric", {"method.strength": 1, "optimizer.drop_epoch": [40, 80]}),
        (
            "elr optimizer.schedule=step",
            {"optimizer.restart_epochs": None, "optimizer.drop_epoch": 75},
        ),
        ("elr_plus data.name=cifar100 trainer.max_epochs=25", {"optimizer.drop_epoch": [20]}),
        ("sop data.name=cifar100 noise.kind=asymmetric", {"method.u_lr": 0.1, "method.v_lr": 100}),
        (
            "elr data.name=mnist",
            {"optimizer.lr": 0.001, "trainer.max_epochs": 100, "model.name": "resnet18"},
        ),
    ],
)
def test_published_presets(overrides, expected):
    settings = flattened(resolve(load(None, f"method.name={overrides}".split())).settings())
    assert {key: settings[key] for key in expected} == expected
