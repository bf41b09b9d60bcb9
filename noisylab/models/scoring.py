"""A saved model's scores for many files, through the fastest backend that keeps its labels."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.images import ImageFiles, pixels_of
from noisylab.models.backends import (
    COMPARED,
    EXACT,
    FEWEST_ACCELERATED,
    InferenceBackend,
    fastest_backend,
)
from noisylab.models.outputs import outputs_for
from noisylab.models.trained import TrainedModel
from noisylab.models.trunk import ends_in_linear_layer, identity_of, trunk_of

# A decision is a close call if its margin is under this many times the largest error that was seen.
SAFETY = 3


def backend_for(
    model: TrainedModel, files: ImageFiles, examples: Tensor
) -> InferenceBackend | None:
    """For a model of one network with a linear head, if any backend is faster than float32."""
    network: Any = model.networks[0]
    on_cpu = network if examples.is_cpu else copy.deepcopy(network).cpu()
    if len(model.networks) > 1 or not ends_in_linear_layer(on_cpu, examples[:1].cpu()):
        return None
    # The audit names its network in the same way, so its int8 copy is found in the cache.
    decoding = files.shape[1:], model.decoding, model.frame
    identity = identity_of(model.model, on_cpu, examples.cpu(), *decoding)
    backend = fastest_backend(trunk_of(network), examples, identity)
    return None if backend.name == EXACT else backend


def close_calls(model: TrainedModel, scores: Tensor, errors: Tensor) -> np.ndarray:
    """The rows whose label, or whose being off topic, an error like `errors` could change."""
    best, second = scores[:, :-1].topk(2).values.T
    is_clear = best - second > SAFETY * errors[:, :-1].abs().max()
    if model.means is not None:
        is_clear &= (scores[:, -1] - model.means.threshold).abs() > SAFETY * errors[
            :, -1
        ].abs().max()
    return np.flatnonzero(~is_clear.numpy())


@torch.no_grad()
def scores_for(
    model: TrainedModel, files: ImageFiles, exact: bool = False
) -> tuple[Tensor, dict[int, str]]:
    """`model.scores` for each file, and why any could not be read. Close calls use float32."""
    device, side = next(model.parameters()).device, model.model.input_size

    def in_float32(images: Tensor) -> Tensor:
        return model.scores(model.fitted(images))

    if exact or len(files) < FEWEST_ACCELERATED:
        return outputs_for(in_float32, files, device, side)
    rows = np.linspace(0, len(files) - 1, COMPARED).astype(int)
    examples = torch.from_numpy(pixels_of(files, rows)).permute(0, 3, 1, 2).to(device)
    if (backend := backend_for(model, files, model.fitted(examples))) is None:
        return outputs_for(in_float32, files, device, side)

    def through_backend(images: Tensor) -> Tensor:
        features = backend.features(model.fitted(images))
        return model.with_typicality(model.networks[0].head(features), features)  # type: ignore[operator]

    scores, failures = outputs_for(through_backend, files, device, side)
    if len(again := close_calls(model, scores, scores[rows] - in_float32(examples).cpu())):
        scores[again], failed = outputs_for(in_float32, files, device, side, again)
        failures |= failed
    return scores, failures
