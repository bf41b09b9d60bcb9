"""Networks without shortcuts. Those of the baselines' papers are named by their depth."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from lightning_modules.networks.layers import conv_bn_relu, pooled_head


def small_cnn(channels: int, classes: int) -> nn.Module:
    """Four convolutions and 100,000 weights, for work on a CPU."""
    layers = conv_bn_relu(channels, 16)
    for inputs, outputs in pairwise((16, 32, 64, 128)):
        layers += [nn.MaxPool2d(2, ceil_mode=True), *conv_bn_relu(inputs, outputs)]
    return nn.Sequential(*layers, *pooled_head(128, classes))


def mlp(channels: int, classes: int, size: Sequence[int]) -> nn.Module:
    """One hidden layer of 256 (Wei et al., 2020, on MNIST)."""
    inputs = channels * math.prod(size)
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, classes))


def convolutions(
    inputs: int, widths: Sequence[int], slope: float = 0, padding: int = 1
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs in widths:
        activation = nn.LeakyReLU(slope) if slope else nn.ReLU()
        layers += [nn.Conv2d(inputs, outputs, 3, 1, padding), nn.BatchNorm2d(outputs), activation]
        inputs = outputs
    return layers


def pooled(
    channels: int,
    classes: int,
    size: Sequence[int],
    stages: Sequence[Sequence[int]],
    hidden: int = 0,
) -> nn.Module:
    """Stages of convolutions that each end in a max-pool, then any hidden layer and the head."""
    layers: list[nn.Module] = []
    for widths in stages:
        layers += [*convolutions(channels, widths), nn.MaxPool2d(2)]
        channels = widths[-1]
    width = channels * math.prod(side >> len(stages) for side in size)
    dense = [nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU()] if hidden else []
    return nn.Sequential(*layers, nn.Flatten(), *dense, nn.Linear(hidden or width, classes))


def initialised_as_ma(network: nn.Module) -> nn.Module:
    """Ma et al. (2020) start convolutions Kaiming-uniform by fan-in, and linear layers Xavier."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_uniform_(module.weight, mode="fan_in", nonlinearity="relu")
        elif isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
    return network


def cnn4(channels: int, classes: int, size: Sequence[int]) -> nn.Module:
    """Ma et al., 2020, on MNIST."""
    return initialised_as_ma(pooled(channels, classes, size, [[32], [64]], hidden=128))


def cnn7(channels: int, classes: int, size: Sequence[int]) -> nn.Module:
    """Wei et al., 2020, on CIFAR."""
    return pooled(channels, classes, size, [[64, 64], [128, 128], [196, 16]])


def cnn8(channels: int, classes: int, size: Sequence[int]) -> nn.Module:
    """Ma et al., 2020, on CIFAR-10."""
    stages = [[64, 64], [128, 128], [196, 196]]
    return initialised_as_ma(pooled(channels, classes, size, stages, hidden=256))


def cnn9(channels: int, classes: int, size: Sequence[int]) -> nn.Module:
    """Han et al., 2018, without the dropout that never acted in their code."""
    # Images under 28 px would shrink to nothing in the last stage, so there it is padded.
    padding = int(min(size) < 28)
    return nn.Sequential(
        *convolutions(channels, [128] * 3, slope=0.01),
        nn.MaxPool2d(2),
        *convolutions(128, [256] * 3, slope=0.01),
        nn.MaxPool2d(2),
        *convolutions(256, [512, 256, 128], slope=0.01, padding=padding),
        *pooled_head(128, classes),
    )
