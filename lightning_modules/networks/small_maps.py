"""Convolutions on very small feature maps, run as one matrix product.

With the ImageNet stem at 32 px, ResNet-18's last stage sees maps of 1 × 1, and 62% of its weights
only ever multiply padding. Leaving those out changes no output and no other gradient. On a CPU it
also saves most of the cost of the gradient and of the update.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch.optim import Optimizer

# Above this many output positions, the library's own convolution is quicker.
MOST_POSITIONS = 4


def positions_read(conv: nn.Conv2d, axis: int, side: int) -> Tensor:
    """Along one axis, the input position of each (output position, tap), or -1 for padding."""
    padding, dilation = int(conv.padding[axis]), conv.dilation[axis]
    offsets = dilation * torch.arange(conv.kernel_size[axis])
    starts = torch.arange(-padding, side + padding - int(offsets[-1]), conv.stride[axis])
    positions = starts[:, None] + offsets
    return positions.where((positions >= 0) & (positions < side), -1)


class SmallMapConv(nn.Module):
    """`conv` on maps of one `size`. Only the taps that meet a pixel are parameters.

    Its state dict is an ordinary convolution's. The other taps keep the values that they came with.
    """

    index: Tensor

    def __init__(self, conv: nn.Conv2d, size: tuple[int, ...]) -> None:
        super().__init__()
        down, across = (positions_read(conv, axis, side) for axis, side in enumerate(size))
        self.size, self.output_size = size, (len(down), len(across))
        rows, columns = ((read >= 0).any(0).nonzero()[:, 0] for read in (down, across))
        self.live = ..., rows[:, None], columns
        self.kernel = conv.weight.detach()
        self.weight = nn.Parameter(self.cropped(self.kernel), conv.weight.requires_grad)
        self.bias = conv.bias

        pixels = size[0] * size[1]
        y, x = down[:, None, rows, None], across[None, :, None, columns]
        read = (y * size[1] + x).where((y >= 0) & (x >= 0), pixels).flatten(2).flatten(0, 1)
        # If every output sees the whole map, spreading the weights over the pixels takes fewer
        # products than spreading the pixels, and their padding, over the taps.
        self.padded = bool((read == pixels).any())
        self.spreads_weights = self.padded and bool(((read < pixels).sum(1) == pixels).all())
        if self.spreads_weights:
            taps = read.argsort(dim=1)[:, None, :pixels]
            read = taps + read.shape[1] * torch.arange(conv.out_channels)[:, None]
        self.register_buffer("index", read.flatten(), persistent=False)

    def cropped(self, kernel: Tensor) -> Tensor:
        """The live taps as (output, row, column, input), the order that the product reads."""
        # A channels-last tensor has this order too, but the fused update would copy it each step.
        return kernel[self.live].permute(0, 2, 3, 1).contiguous()

    def padded_with(self, taps: Tensor, others: Tensor) -> Tensor:
        """A whole kernel, of `taps` where they are live and of `others` elsewhere."""
        kernel = others.to(taps, copy=True, memory_format=torch.channels_last)
        kernel[self.live] = taps.permute(0, 3, 1, 2)
        return kernel

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] != self.size:
            raise ValueError(
                "This network was tuned to the size of the data's images, and got another. "
                "Set accelerate=false to train on several sizes."
            )
        pixels = maps.flatten(2).transpose(1, 2)
        weight = self.weight.to(maps.dtype)
        if self.spreads_weights:
            matrix = weight.flatten(0, 2).index_select(0, self.index)
            outputs = linear(pixels.flatten(1), matrix.view(-1, pixels.shape[1:].numel()))
        else:
            patches = (pad(pixels, (0, 0, 0, 1)) if self.padded else pixels).index_select(
                1, self.index
            )
            outputs = linear(patches.view(-1, weight.shape[1:].numel()), weight.flatten(1))
        outputs = outputs.view(len(maps), *self.output_size, len(weight))
        if self.bias is not None:
            outputs = outputs + self.bias.to(outputs.dtype)
        if self.output_size == (1, 1) and outputs.dtype != torch.float32:
            # Permuted strides differ from the gradient's, which slows BatchNorm's backward pass
            # fourfold. Float32 keeps them, so that it rounds as an untuned network does.
            return outputs.view(len(maps), -1, 1, 1)
        return outputs.permute(0, 3, 1, 2)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = self.padded_with(self.weight.detach(), self.kernel)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        if (kernel := state_dict.get(f"{prefix}weight")) is not None:
            self.kernel, state_dict[f"{prefix}weight"] = kernel.clone(), self.cropped(kernel)
        super()._load_from_state_dict(state_dict, prefix, *others)


def is_plain(module: nn.Module) -> bool:
    """Subclasses, hooks and other kinds of padding could compute something else."""
    return (
        type(module) is nn.Conv2d
        and module.groups == 1
        # A pointwise convolution with no stride is a matrix product already.
        and (module.kernel_size, module.stride) != ((1, 1), (1, 1))
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


@torch.no_grad()
def tune_small_maps(network: nn.Module, example: Tensor) -> None:
    """Replace each convolution of `network` whose maps are very small for images like `example`."""
    sizes: dict[nn.Module, list[tuple[tuple[int, ...], int]]] = defaultdict(list)

    def note(conv: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sizes[conv].append((tuple(inputs[0].shape[2:]), output.shape[2:].numel()))

    modes = {module: module.training for module in network.modules()}
    hooks = [module.register_forward_hook(note) for module in modes if is_plain(module)]
    network.eval()(example)
    for hook in hooks:
        hook.remove()
    for module, training in modes.items():
        module.training = training
    for name, conv in list(network.named_modules()):
        # A convolution that is used twice could be shared, or meet two sizes.
        if isinstance(conv, nn.Conv2d) and len(sizes[conv]) == 1:
            size, positions = sizes[conv][0]
            if positions <= MOST_POSITIONS and (tuned := SmallMapConv(conv, size)).weight.numel():
                network.set_submodule(name, tuned)


def keep_state_ordinary(module: nn.Module, optimizer: Optimizer) -> None:
    """Have `optimizer` save and load its state for whole kernels, as an untuned network does."""
    owners = {conv.weight: conv for conv in module.modules() if isinstance(conv, SmallMapConv)}
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    convs = {number: owners[weight] for number, weight in enumerate(weights) if weight in owners}

    def converted(
        convert: Callable[[SmallMapConv, Tensor], Tensor], _: Optimizer, saved: dict[str, Any]
    ) -> dict[str, Any]:
        state = dict(saved["state"])
        for number in convs.keys() & state.keys():
            state[number] = {
                name: convert(convs[number], value) if getattr(value, "ndim", 0) == 4 else value
                for name, value in state[number].items()
            }
        return saved | {"state": state}

    def whole(conv: SmallMapConv, taps: Tensor) -> Tensor:
        return conv.padded_with(taps, torch.zeros_like(conv.kernel))

    optimizer.register_state_dict_post_hook(partial(converted, whole))
    optimizer.register_load_state_dict_pre_hook(partial(converted, SmallMapConv.cropped))
