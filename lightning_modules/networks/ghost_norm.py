"""Training-mode passes without gradients, merged by ghost batch norm (Hoffer et al., 2017).

A small batch leaves most of a GPU idle. Merged passes fill it, and stay exact as long as BatchNorm
takes its statistics from each view alone and updates its running ones view after view.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torch.overrides import TorchFunctionMode
from torchvision.models.resnet import BasicBlock, Bottleneck

from lightning_modules.networks.classifier import Classifier
from lightning_modules.networks.resnets import PreActBlock, ResNet

# These draw nothing at random and, BatchNorm aside, treat each image alone.
MERGEABLE = (
    *(Classifier, PreActBlock, ResNet, BasicBlock, Bottleneck, nn.Sequential, nn.Identity),
    *(nn.Conv2d, nn.Linear, nn.ReLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Flatten),
)


def is_mergeable(part: nn.Module) -> bool:
    if type(part) is nn.BatchNorm2d:
        return part.training and part.affine and part.track_running_stats and bool(part.momentum)
    return type(part) in MERGEABLE


class GhostBatchNorm(TorchFunctionMode):
    """Inside, BatchNorm takes a batch as `groups` batches that follow each other."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self.normalise if func is batch_norm else func)(*args, **kwargs or {})

    def normalise(
        self,
        inputs: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor,
        bias: Tensor,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        grouped = inputs.unflatten(0, (self.groups, -1)).to(running_mean.dtype)
        var, mean = torch.var_mean(grouped, (1, 3, 4), correction=0, keepdim=True)
        count = grouped.numel() // mean.numel()
        for group in range(self.groups):
            running_mean.lerp_(mean[group].flatten(), momentum)
            running_var.lerp_(var[group].flatten() * (count / (count - 1)), momentum)
        scaled = (grouped - mean) * (var + eps).rsqrt() * weight[:, None, None]
        return (scaled + bias[:, None, None]).to(inputs.dtype).flatten(0, 1)


def merged(network: nn.Module, views: Tensor) -> Tensor:
    with GhostBatchNorm(len(views)):
        logits = network(views.flatten(0, 1))
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d) and part.num_batches_tracked is not None:
            part.num_batches_tracked.add_(len(views) - 1)
    return logits.unflatten(0, views.shape[:2])


@torch.no_grad()
def view_by_view(network: nn.Module, views: list[Tensor]) -> list[Tensor]:
    """The logits of each view, as from a pass of its own."""
    # Unfused, the normalisation above is slower than the library's kernel.
    worthwhile = torch.compiler.is_compiling() and all(v.shape == views[0].shape for v in views)
    if worthwhile and all(is_mergeable(part) for part in network.modules()):
        return list(merged(network, torch.stack(views)))
    return [network(view) for view in views]
