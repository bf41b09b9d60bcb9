import copy

import pytest
import torch

from lightning_modules import networks
from lightning_modules.networks import Classifier, FeatureClassifier, classifier, resnets
from lightning_modules.optimisation import Optimisation
from lightning_modules.registry import NETWORKS
from noisylab.config.schema import Model
from noisylab.models.networks import create_body


@pytest.mark.parametrize(
    ("name", "shape", "classes", "count"),
    [
        ("preact_resnet18", (3, 32, 32), 10, 11_171_274),
        ("preact_resnet18", (3, 32, 32), 100, 11_217_444),
        ("resnet18", (3, 32, 32), 10, 11_181_642),
        ("mlp", (1, 28, 28), 10, 203_530),
        ("cnn7", (3, 32, 32), 10, 518_150),
        ("cnn9", (1, 28, 28), 10, 4_432_266),
    ],
)
def test_published_parameter_counts(name, shape, classes, count):
    assert (
        sum(weight.numel() for weight in create_body(Model(name=name), shape, classes).parameters())
        == count
    )


def test_the_identity_shortcut_takes_the_activated_input():
    block, x = resnets.PreActBlock(4, 4, 1).eval(), torch.randn(2, 4, 5, 5)
    torch.nn.init.zeros_(block.conv2.weight)
    torch.testing.assert_close(block(x), x.relu(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 30, 45)])
@pytest.mark.parametrize("name", [*NETWORKS, "test_resnet"])
def test_every_network_takes_any_image(name, shape):
    body = create_body(Model(name=name), shape, 7)
    network = networks.Classifier(body, [0.5] * shape[0], [0.2] * shape[0])
    assert network(torch.zeros(2, *shape, dtype=torch.uint8)).shape == (2, 7)


def test_schedules():
    assert [Optimisation(1).rate(epoch, 300) for epoch in (0, 149.99, 150)] == [1, 1, 0.1]
    assert Optimisation(1, schedule="constant").rate(299, 300) == 1
    cosine = [Optimisation(1, schedule="cosine").rate(epoch, 100) for epoch in (1.5, 3, 51.5, 100)]
    assert cosine == pytest.approx([0.5, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop_epoch": [2, 8], "drop_factor": 100}, [1, 0.01, 0.01, 0.0001]),
        ({"schedule": "linear", "drop_epoch": 2}, [1, 1, 5 / 8, 1 / 8]),
        (
            {"schedule": "cosine", "warmup": 0, "min_lr": 0.2, "restart_epochs": 4},
            [1, 0.6, 0.8828, 0.8828],
        ),
    ],
)
def test_published_schedules(options, expected):
    rates = [Optimisation(1, **options).rate(epoch, 10) for epoch in (0, 2, 5, 9)]
    assert rates == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("name", "side"), [("tiny_vit_5m_224", 64), ("levit_128s", 64)])
def test_no_network_keeps_stale_values_in_eval_mode(name, side):
    """A graph and an averaged teacher both change the weights without leaving eval mode."""
    used = create_body(Model(name=name), (3, side, side), 4).eval()
    fresh, images = copy.deepcopy(used), torch.randn(2, 3, side, side)
    with torch.no_grad():
        used(images)
        for weight, other in zip(used.parameters(), fresh.parameters(), strict=True):
            other.copy_(weight.add_(torch.randn_like(weight), alpha=0.05))
        assert torch.equal(used(images), fresh(images))


@pytest.mark.parametrize("name", [*NETWORKS, "test_resnet", "test_vit", "tiny:create"])
def test_every_network_is_its_head_on_its_features(name):
    body = create_body(Model(name=name), (3, 32, 32), 7)
    network, pixels = Classifier(body, [0.5] * 3, [0.2] * 3).eval(), 255 * torch.rand(2, 3, 32, 32)
    logits, features = network.logits_and_features(pixels)
    torch.testing.assert_close(logits, network(pixels))
    torch.testing.assert_close(network.head(features), logits)


def test_a_head_on_features_is_the_same_classifier_once_unscaled():
    features = 50 + 20 * torch.randn(30, 6)
    head, plain = FeatureClassifier(features, 4), torch.nn.Linear(6, 4)
    assert head.features(features).var(0, correction=0).mean() == pytest.approx(1)
    plain.load_state_dict(head.unscaled())
    torch.testing.assert_close(plain(features), head(features))
    head.load_unscaled(2 * plain.weight, 2 * plain.bias)
    torch.testing.assert_close(2 * plain(features), head(features))


@pytest.mark.parametrize(
    ("name", "variance"), [("cnn4", 2), ("cnn8", 2), ("cifar_resnet34", 1 / 3)]
)
def test_convolutions_start_at_their_authors_scale(name, variance):
    torch.manual_seed(0)
    for part in create_body(Model(name=name), (3, 32, 32), 10).modules():
        if isinstance(part, torch.nn.Conv2d):
            fan_in = part.weight[0].numel()
            assert float(part.weight.detach().var()) * fan_in == pytest.approx(variance, rel=0.15)
        elif isinstance(part, torch.nn.Linear) and name != "cifar_resnet34":
            expected = 2 / sum(part.weight.shape)
            assert float(part.weight.detach().var()) == pytest.approx(expected, rel=0.15)


def test_channels_last_is_undone_on_an_apple_gpu(monkeypatch):
    network = Classifier(create_body(Model(), (3, 32, 32), 10), [0.5] * 3, [0.2] * 3)
    apple = classifier.memory_format_on(torch.device("mps"))
    monkeypatch.setattr(classifier, "memory_format_on", lambda device: apple)
    torch.nn.ModuleList([network]).to("cpu")
    assert all(weight.is_contiguous() for weight in network.parameters())
    assert network.normalised(torch.zeros(2, 8, 8, 3).permute(0, 3, 1, 2)).is_contiguous()
