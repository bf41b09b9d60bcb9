"""A trained model as an ONNX file, for use without Python or torch."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lightning_modules.step.engine import one_line
from noisylab.errors import UserError
from noisylab.models.onnx_files import session_for, to_onnx
from noisylab.models.resizing import Resizing
from noisylab.models.trained import TrainedModel, load_model
from noisylab.output.files import atomic, refuse_foreign

log = logging.getLogger(__name__)
PRODUCER = "noisylab"
TOLERANCE = 1e-3  # as a share of the largest logit, or of 1


def examples_for(model: TrainedModel, sizes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """Pairs of smooth random images, as floats that 8 bits can hold."""
    coarse = torch.rand(2, model.channels, 5, 5, generator=torch.Generator().manual_seed(0))
    return [(255 * interpolate(coarse, size, mode="bilinear")).round() / 255 for size in sizes]


def export(run: Path, output: Path, trust_code: bool = False) -> None:
    refuse_foreign(output, "an ONNX model", lambda old: PRODUCER.encode() in old[:32])
    model = load_model(run, trust_code)
    resizing = Resizing(model.size, model.decoding.fit, model.frame)
    size = tuple(model.frame(torch.zeros(1, 1, *model.size)).shape[2:])
    any_size = model.decoding.fit != "squeeze"
    network = nn.Sequential(resizing, model).eval() if any_size else model
    traced, *tried = examples_for(model, [(45, 67), (301, 111), size] if any_size else [size] * 3)
    dimensions = {0: "batch"} | ({2: "height", 3: "width"} if any_size else {})
    try:
        graph = to_onnx(network, traced, "logits", dimensions)
    except Exception as error:  # The exporter passes on whatever stopped it.
        raise UserError(f"{model.model.name} cannot be exported: {one_line(error)}.") from error
    graph.producer_name = PRODUCER
    graph.metadata_props.add(key="classes", value=json.dumps(model.classes))
    graph.metadata_props.add(key="fit", value=model.decoding.fit)
    # The exporter notes the source file of every node, and with it this machine's paths.
    for node in graph.graph.node:
        del node.metadata_props[:]
    content = graph.SerializeToString()
    session, worst = session_for(content, torch.get_num_threads()), 0.0
    for batch in (tried[0][:1], tried[1]):
        with torch.no_grad():
            expected = network(batch)
        difference = torch.from_numpy(session.run(None, {"images": batch.numpy()})[0]) - expected
        if not difference.abs().max() <= TOLERANCE * expected.abs().max().clamp_min(1):
            raise UserError("The ONNX model gives other logits than torch, so it was not written.")
        worst = max(worst, float(difference.abs().max()))
    with atomic(output) as file:
        file.write(content)
    shape = "N", model.channels, *(("height", "width") if any_size else size)
    log.info(
        "Wrote %s. It takes `images`, %s floats from 0 to 1; its logits are within %.0e of "
        "torch's.",
        *(output, " × ".join(map(str, shape)), worst),
    )
    if not any_size:
        log.warning(
            "The file cannot hold the resizing, since data.fit=squeeze depends on each picture's "
            "content. Evenly scaled images may get other labels than `predict` gives. Train with "
            "data.fit=fold for a file that takes any size."
        )
