"""What a method trains: a network that gives features, and a linear head that gives logits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


class Classifier(nn.Module):
    """Takes pixels from 0 to 255, of any type, to float32 logits. `mean` and `std` are out of 1.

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
        # Apple GPUs compute wrong BatchNorm gradients in channels-last order (pytorch issue
        # 175189), so `_apply` undoes this when the network moves to one.
        self.memory_format = torch.channels_last
        self.body = body.to(memory_format=self.memory_format)
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))
        self.input_size, self.interpolation = input_size, interpolation
        self.autocast: torch.dtype | None = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        if (wanted := memory_format_on(self.mean.device)) != self.memory_format:
            self.memory_format = wanted
            self.body.to(memory_format=wanted)
        return self

    def normalised(self, pixels: Tensor) -> Tensor:
        """The images as `body` takes them."""
        images = (pixels - self.mean) / self.std
        if self.input_size:
            images = interpolate(images, self.input_size, mode=self.interpolation)
        return images.contiguous(memory_format=self.memory_format)

    def in_precision(self, function: Callable[[Tensor], Any], images: Tensor) -> Any:
        if self.autocast is None:
            return function(images)
        # Cached casts would go stale inside a CUDA graph, whose replays change the weights.
        with torch.autocast(images.device.type, self.autocast, cache_enabled=False):
            return function(images)

    def forward(self, pixels: Tensor) -> Tensor:
        return at_least_float32(self.in_precision(self.body, self.normalised(pixels)))

    @property
    def head(self) -> nn.Linear | None:
        """The last linear layer, whose input is the features."""
        return head_of(self.body)

    def logits_and_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Both from one pass, shaped (image, class) and (image, feature)."""
        logits, features = self.in_precision(self.split_pass, self.normalised(pixels))
        return at_least_float32(logits), at_least_float32(features).flatten(1)

    def features(self, pixels: Tensor) -> Tensor:
        """What the head is given, shaped (image, feature)."""
        return self.logits_and_features(pixels)[1]

    def split_pass(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return logits_and_features(self.body, images)


class FeatureClassifier(Classifier):
    """A linear head on a frozen network's features, which a batch holds in place of pixels.

    It centres `features`, those of the training set, and scales them to a mean variance of one.
    One learning rate then suits the features of any network.
    """

    body: nn.Linear

    def __init__(self, features: Tensor, classes: int) -> None:
        super().__init__(nn.Linear(features.shape[1], classes), [0.0], [1.0])
        variance, self.mean = torch.var_mean(features, 0, correction=0)
        self.std = variance.mean().sqrt().clamp_min(torch.finfo(torch.float32).eps)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.flatten(1) - self.mean) / self.std

    @torch.no_grad()
    def unscaled(self) -> dict[str, Tensor]:
        """The weight and bias that give the same logits from the features as they are."""
        weight = self.body.weight / self.std
        return {"weight": weight, "bias": self.body.bias - weight @ self.mean}

    @torch.no_grad()
    def load_unscaled(self, weight: Tensor, bias: Tensor) -> None:
        self.body.weight.copy_(weight * self.std)
        self.body.bias.copy_(bias + weight @ self.mean)


def memory_format_on(device: torch.device) -> torch.memory_format:
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def follows_timm(body: Any) -> bool:
    return hasattr(body, "forward_head") and isinstance(body.get_classifier(), nn.Linear)


def head_of(body: Any) -> nn.Linear | None:
    if follows_timm(body):
        return body.get_classifier()
    return next(
        (part for part in reversed(list(body.modules())) if isinstance(part, nn.Linear)), None
    )


def logits_and_features(body: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(body, nn.Linear):
        return body(images), images
    if follows_timm(body):
        features = body.forward_head(body.forward_features(images), pre_logits=True)
        return body.get_classifier()(features), features
    if type(body) is nn.Sequential and isinstance(body[-1], nn.Linear):
        for layer in list(body)[:-1]:
            images = layer(images)
        return body[-1](images), images
    if (head := head_of(body)) is None:
        raise TypeError("This network has no features, since it has no linear layer.")
    # A user's network can only be watched. The compiler cannot trace a hook, so this runs eagerly.
    inputs: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        return body(images), inputs[-1]
