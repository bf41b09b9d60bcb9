"""Running networks over a whole split, which the processes share between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Batch
from lightning_modules.distributed import largest, summed
from lightning_modules.networks import Classifier


class Predictions(NamedTuple):
    rows: Tensor  # the samples that were asked for and could be read, in ascending order
    logits: Tensor  # (network, row, class)


class FeaturePredictions(NamedTuple):
    rows: Tensor
    logits: Tensor
    features: Tensor  # (network, row, feature): what each network's last linear layer was given


def logits_of(network: nn.Module, images: Tensor) -> Tensor:
    return network(images)


def logits_and_features_of(network: Classifier, images: Tensor) -> Tensor:
    """Both in one tensor, the logits first, so that they are gathered and checked as logits are."""
    return torch.cat(network.logits_and_features(images), 1)


@contextmanager
def in_eval_mode(networks: Iterable[nn.Module]) -> Iterator[None]:
    modes = {part: part.training for network in networks for part in network.modules()}
    for network in networks:
        network.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def gather_outputs(
    run: Callable[[nn.Module, Batch], Tensor],
    networks: Sequence[nn.Module],
    batches: Iterable[Batch],
    rows: Tensor,
    least_width: int,
) -> tuple[Tensor, Tensor]:
    """Those of the sorted `rows` that could be read, and their outputs: (network, row, width).

    `batches` are this process's share of the rows. Every process gets the whole result.
    """
    outputs = torch.zeros(len(networks), len(rows), least_width, device=rows.device)
    seen = torch.zeros(len(rows), device=rows.device)

    def widened(width: int) -> Tensor:
        missing = width - outputs.shape[2]
        return nn.functional.pad(outputs, (0, missing)) if missing else outputs

    with in_eval_mode(networks):
        for batch in batches:
            places = torch.searchsorted(rows, batch.indices)
            seen.index_fill_(0, places, 1)
            for number, network in enumerate(networks):
                output = run(network, batch)
                outputs = widened(output.shape[1])
                outputs[number].index_copy_(0, places, output)
    # A process that was given no batch learns the width of the outputs from the others.
    outputs = widened(int(largest(torch.full((), outputs.shape[2], device=rows.device))))
    readable = summed(seen).nonzero()[:, 0]
    return rows[readable], summed(outputs)[:, readable]
