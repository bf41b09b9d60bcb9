import pytest
import torch
from torch.nn.functional import kl_div

from lightning_modules import networks
from lightning_modules.methods.standard import supervised_loss
from lightning_modules.optimisation import Optimisation
from lightning_modules.registry import NETWORKS
from noisylab.config.schema import Model
from noisylab.models import create_body


@pytest.mark.parametrize(
    ("create", "classes", "count"),
    [
        (networks.preact_resnet18, 10, 11_171_274),
        (networks.preact_resnet18, 100, 11_217_444),
        (networks.resnet18, 10, 11_181_642),
    ],
)
def test_published_parameter_counts(create, classes, count):
    assert sum(weight.numel() for weight in create(3, classes).parameters()) == count


def test_the_identity_shortcut_takes_the_activated_input():
    block, x = networks.PreActBlock(4, 4, 1).eval(), torch.randn(2, 4, 5, 5)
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


def test_augmix_loss_is_cross_entropy_plus_twelve_divergences():
    logits, labels = torch.randn(3, 5, 4), torch.arange(5) % 4
    middle = logits.softmax(2).mean(0).log()
    divergence = sum(kl_div(middle, p, reduction="batchmean") for p in logits.softmax(2)) / 3
    expected = torch.nn.functional.cross_entropy(logits[0], labels) + 12 * divergence
    terms = supervised_loss(torch.nn.Identity(), logits, torch.eye(4)[labels], None)
    torch.testing.assert_close(terms["loss"], expected)
