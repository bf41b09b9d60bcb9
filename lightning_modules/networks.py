"""The networks, and the wrapper that takes them from pixels to logits."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.functional import interpolate, relu


class Classifier(nn.Module):
    """Pixels from 0 to 255, of any type, to float32 logits. `mean` and `std` are out of 1.

    `input_size` scales images up on the way in, as pretrained networks need for small ones.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        body: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        input_size: int | None = None,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))
        self.input_size, self.interpolation = input_size, interpolation
        self.autocast: torch.dtype | None = None

    def prepared(self, pixels: Tensor) -> Tensor:
        images = (pixels - self.mean) / self.std
        if self.input_size:
            images = interpolate(images, self.input_size, mode=self.interpolation)
        return images

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.prepared(pixels).contiguous(memory_format=torch.channels_last)
        if self.autocast is None:
            return self.body(images)
        # Cached casts would go stale inside a CUDA graph, whose replays change the weights.
        with torch.autocast(images.device.type, self.autocast, cache_enabled=False):
            return self.body(images).float()


class Head(Classifier):
    """A linear layer on a frozen network's features, which a batch holds in place of pixels."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(nn.Linear(width, classes), [0.0], [1.0])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(pixels.flatten(1))


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def unit(inputs: int, outputs: int) -> list[nn.Module]:
    return [conv3x3(inputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def with_stem(network: nn.Module, channels: int, stem: str) -> nn.Module:
    """The `cifar` stem is 3 × 3 and keeps the resolution."""
    if stem == "cifar":
        conv, network.maxpool = conv3x3(channels, 64), nn.Identity()
    else:
        conv = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    network.conv1 = conv
    return network


def resnet18(channels: int, classes: int, stem: str = "imagenet") -> nn.Module:
    """He et al., 2016."""
    return with_stem(torchvision.models.resnet18(num_classes=classes), channels, stem)


def cifar_resnet34(channels: int, classes: int) -> nn.Module:
    return with_stem(torchvision.models.resnet34(num_classes=classes), channels, "cifar")


def cifar_resnet50(channels: int, classes: int) -> nn.Module:
    return with_stem(torchvision.models.resnet50(num_classes=classes), channels, "cifar")


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv3x3(outputs, outputs)
        same = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Unlike He et al., DivideMix feeds even the identity shortcut with the activated input.
        activated = relu(self.bn1(x))
        return self.conv2(relu(self.bn2(self.conv1(activated)))) + self.shortcut(activated)


def preact_resnet18(channels: int, classes: int, final_norm: bool = False) -> nn.Module:
    """DivideMix's network, which has no BatchNorm or ReLU before its head unless `final_norm`."""
    layers = unit(channels, 64)
    for inputs, outputs in pairwise((64, 64, 128, 256, 512)):
        stride = outputs // inputs
        layers += [PreActBlock(inputs, outputs, stride), PreActBlock(outputs, outputs, 1)]
    if final_norm:
        layers += [nn.BatchNorm2d(512), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *head(512, classes))


def small_cnn(channels: int, classes: int) -> nn.Module:
    """Four convolutions and 100,000 weights, for work on a CPU."""
    layers = unit(channels, 16)
    for inputs, outputs in pairwise((16, 32, 64, 128)):
        layers += [nn.MaxPool2d(2, ceil_mode=True), *unit(inputs, outputs)]
    return nn.Sequential(*layers, *head(128, classes))
