"""Networks as ONNX graphs, and running them."""

import os
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from noisylab.output.console import silenced


def to_onnx(
    network: nn.Module, images: Tensor, output: str, dimensions: dict[int, str] | None = None
) -> Any:
    """`dimensions` names those of the input that may have any size."""
    with warnings.catch_warnings(action="ignore"), silenced():
        program = torch.onnx.export(
            network,
            (images,),
            input_names=["images"],
            output_names=[output],
            dynamic_shapes=(dimensions,) if dimensions else None,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def runtime() -> Any:
    """ONNX Runtime, which must not report to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def session_for(graph: bytes, threads: int) -> Any:
    options = runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return runtime().InferenceSession(graph, options, ["CPUExecutionProvider"])
