"""A network as a trunk, which gives features, and a linear head."""

import copy

import torch
from torch import Tensor, nn


def head_name(network: nn.Module) -> str | None:
    names = [name for name, part in network.named_modules() if isinstance(part, nn.Linear)]
    return names[-1] if names else None


def head_of(network: nn.Module) -> nn.Linear:
    head = network.get_submodule(head_name(network) or "")
    assert isinstance(head, nn.Linear)
    return head


@torch.no_grad()
def trunk_of(network: nn.Module, images: Tensor) -> nn.Module | None:
    """A copy without its last linear layer; or None, unless that layer gives the logits."""
    if (name := head_name(network)) is None:
        return None
    trunk = copy.deepcopy(network).eval()
    head, logits = head_of(trunk), trunk(images)
    trunk.set_submodule(name, nn.Identity())
    try:
        features = trunk(images)
        again = head(features)
    except RuntimeError:
        return None
    same = features.dim() == 2 and again.shape == logits.shape and again.allclose(logits, atol=1e-4)
    return trunk if same else None
