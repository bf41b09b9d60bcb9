"""The backends that can run a frozen network, and the fastest one that agrees with float32."""

import copy
import logging
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.cache import cached
from lightning_modules.step.engine import one_line
from noisylab.models.bfloat16 import gains_from_bfloat16, has_native_bfloat16
from noisylab.models.onnx_files import runtime, session_for, to_onnx
from noisylab.output.console import silenced

log = logging.getLogger(__name__)
EXACT, LEAST_COSINE = "float32", 0.98
FEWEST_WEIGHTS = 1_000_000  # A smaller trunk is quick as it is.
COMPARED = 8  # images on which a faster backend must agree with float32
FEWEST_ACCELERATED = 200  # Fewer images are read before a faster backend is ready.
Features = Callable[[Tensor], Tensor]


class InferenceBackend(NamedTuple):
    name: str
    features: Features


def in_float16(trunk: nn.Module) -> Features:
    """Under autocast, which keeps in float32 the operations that could overflow."""
    lowered = copy.copy(trunk)
    lowered.autocast = torch.float16  # type: ignore[assignment]
    return lowered


def in_bfloat16(trunk: Any) -> Features:
    """The weights are cast once. Autocast would cast them, and each layer's input, every time."""
    body = copy.deepcopy(trunk.body).bfloat16()
    return lambda images: body(trunk.normalised(images).bfloat16()).float()


def in_onnx(trunk: Any, image: Tensor, identity: str, bits: int) -> Features:
    """With weights of 7 or 8 bits, or as it is with 32.

    Resizing stays in torch, since ONNX Runtime takes as long for it as for the network.
    """

    def exported(_: np.ndarray) -> list[bytes]:
        runtime()
        from onnxruntime.quantization import quantize_dynamic

        log.info("Preparing a copy of the network in %d bits; this is done once.", bits)
        graph = to_onnx(trunk.body, trunk.normalised(image).contiguous(), "features")
        if bits == 32:
            return [graph.SerializeToString()]
        del graph.graph.value_info[:]  # The quantiser transposes weights, and infers shapes anew.
        with tempfile.TemporaryDirectory() as folder, silenced(), ExitStack() as stack:
            # It logs to the root logger, which would then configure itself to print every line.
            logging.root.addHandler(mute := logging.NullHandler())
            stack.callback(logging.root.removeHandler, mute)
            file = Path(folder, "int8.onnx")
            quantize_dynamic(graph, file, ["MatMul"], per_channel=True, reduce_range=bits < 8)
            return [file.read_bytes()]

    (graph,) = cached(f"onnx body {bits} {runtime().__version__}", [identity], exported)
    session = session_for(graph or b"", threads=1)

    def features(images: Tensor) -> Tensor:
        # One at a time, since the scale of the activations would otherwise follow the whole batch.
        feeds = [{"images": image[None]} for image in trunk.normalised(images).contiguous().numpy()]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            rows = pool.map(partial(session.run, None), feeds)
            return torch.from_numpy(np.concatenate([row for (row,) in rows]))

    return features


def candidates(
    trunk: nn.Module, images: Tensor, identity: str, exact: bool
) -> Iterator[tuple[str, Callable[[], Features]]]:
    """Fastest first, by a measured rule (docs/speed.md), so that a command gives one result."""
    weights = sum(weight.numel() for weight in trunk.parameters())
    linear = sum(part.weight.numel() for part in trunk.modules() if isinstance(part, nn.Linear))
    if weights < FEWEST_WEIGHTS:
        return
    in_graph = images.is_cpu and linear > 0.8 * weights
    if exact:
        if in_graph:
            yield EXACT, partial(in_onnx, trunk, images[:1], identity, 32)
        return
    if images.is_cuda:
        yield "float16", partial(in_float16, trunk)
    if not images.is_cpu:
        return
    found: list[tuple[str, Callable[[], Features]]] = []
    if in_graph:
        # Without VNNI, sums of 8-bit products can saturate.
        bits = 8 if torch.cpu._is_vnni_supported() else 7
        found.append((f"int{bits}", partial(in_onnx, trunk, images[:1], identity, bits)))
    if has_native_bfloat16() and gains_from_bfloat16(trunk, images[:1], len(images)):
        found.append(("bfloat16", partial(in_bfloat16, trunk)))
    trunk.eval()
    # Intel's matrix units make bfloat16 the quicker of the two.
    yield from reversed(found) if torch.cpu._is_amx_tile_supported() else found


@torch.no_grad()
def fastest_backend(
    trunk: nn.Module, images: Tensor, identity: str, exact: bool = False
) -> InferenceBackend:
    """`images` are a few of the user's. `identity` names the trunk and the shape of its input.

    An `exact` backend differs from the trunk only in the order of its sums.
    """
    for name, create in candidates(trunk, images, identity, exact):
        try:
            features = create()
            cosine = torch.cosine_similarity(features(images), trunk(images)).mean()
        except Exception as error:  # Exporters and runtimes raise all kinds.
            log.info("The network does not run in %s: %s.", name, one_line(error))
            continue
        if cosine >= (1 - 1e-6 if exact else LEAST_COSINE):
            return InferenceBackend(name, features)
        log.info(
            "In %s the network strays from float32 on these images (cosine %.3f).", name, cosine
        )
    return InferenceBackend(EXACT, trunk)
