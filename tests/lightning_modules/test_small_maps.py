import copy

import numpy as np
import pytest
import torch
from helpers import rows_of, run, state_of
from torch import nn

from lightning_modules.networks import Classifier
from lightning_modules.networks.resnets import resnet18
from lightning_modules.networks.small_maps import SmallMapConv, tune_small_maps
from noisylab.models import load_model
from noisylab.models.bfloat16 import gains_from_bfloat16


@pytest.mark.parametrize("seed", range(60))
def test_any_small_convolution_keeps_its_outputs_and_gradients(seed):
    draws = np.random.default_rng(seed)
    kernel, stride, dilation, size = (
        tuple(draws.integers(1, top, 2).tolist()) for top in (5, 3, 3, 5)
    )
    padding = tuple(
        d * (k - 1) // 2 + (k + 1) % 2 * d for k, d in zip(kernel, dilation, strict=True)
    )
    conv = nn.Conv2d(3, 5, kernel, stride, padding, dilation, bias=seed % 2).double()
    tuned, results = SmallMapConv(copy.deepcopy(conv), size), []
    if not tuned.weight.numel():  # It meets nothing but padding, and is left as it is.
        tune_small_maps(network := nn.Sequential(conv), torch.zeros(2, 3, *size).double())
        assert network[0] is conv
        return
    maps = torch.randn(4, 3, *size, dtype=torch.double, requires_grad=True)
    for layer in (conv, tuned):
        outputs = layer(maps)
        results.append([outputs, *torch.autograd.grad(outputs.sin().sum(), (maps, layer.weight))])
    results[1][2] = tuned.padded_with(results[1][2], torch.zeros_like(conv.weight))
    torch.testing.assert_close(results[1], results[0])
    torch.testing.assert_close(tuned.state_dict(), conv.state_dict(), rtol=0, atol=0)


def test_most_of_a_resnet18_is_dead_at_32_px():
    network = Classifier(resnet18(3, 10), [0.5] * 3, [0.2] * 3)
    tune_small_maps(network, torch.zeros(2, 3, 32, 32))
    assert 1 - sum(w.numel() for w in network.parameters()) / 11_181_642 == pytest.approx(
        0.62, abs=0.005
    )
    assert network.training
    with pytest.raises(ValueError, match="accelerate=false"):
        network(torch.zeros(2, 3, 64, 64))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_run_can_switch_the_tuning_on_and_off_and_saves_an_ordinary_network(optimizer):
    short = "optimizer.schedule=constant", "optimizer.lr=0.001", f"optimizer.name={optimizer}"
    short += "data.subset=64", "trainer.precision=32-true"
    run(*short, "accelerate=false", "trainer.max_epochs=3", "output_dir=plain")
    for epochs, tuned in enumerate((True, False, True), 1):
        run(*short, f"accelerate={tuned}", f"trainer.max_epochs={epochs}")
    losses = [[float(row["loss"]) for row in rows_of(f"{f}/metrics.csv")] for f in ("run", "plain")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    shapes = [{k: v.shape for k, v in state_of(f).items()} for f in ("run", "plain")]
    assert shapes[0] == shapes[1]
    assert not any(isinstance(part, SmallMapConv) for part in load_model("run").modules())


def test_bfloat16_is_left_off_where_it_is_slower():
    def gains(groups):
        layers = nn.Conv2d(64, 64, 3, groups=groups), nn.BatchNorm2d(64)
        return gains_from_bfloat16(nn.Sequential(*layers), torch.zeros(2, 64, 32, 32), 64)

    assert gains(1) and not gains(64)
