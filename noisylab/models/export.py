"""A trained model as an ONNX file, for use without Python or torch."""

import json
import logging
from pathlib import Path

import torch

from lightning_modules.step.engine import one_line
from noisylab.errors import UserError
from noisylab.models.onnx_files import session_for, to_onnx
from noisylab.models.trained import load_model
from noisylab.output.files import atomic, refuse_foreign

log = logging.getLogger(__name__)
PRODUCER = "noisylab"
TOLERANCE = 1e-3  # as a share of the largest logit, or of 1


def export(run: Path, output: Path, trust_code: bool = False) -> None:
    if output.suffix.lower() != ".onnx":
        raise UserError(f"The model is exported as ONNX, so {output} must end in .onnx.")
    refuse_foreign(output, "an ONNX model", lambda old: PRODUCER.encode() in old[:32])
    model = load_model(run, trust_code)
    shape = model.fitted(torch.zeros(1, 3, *model.size, dtype=torch.uint8)).shape[1:]
    images = torch.rand(5, *shape, generator=torch.Generator().manual_seed(0))
    try:
        graph = to_onnx(model, images[:2], "logits", any_batch=True)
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
    for batch in (images[:1], images[2:]):
        with torch.no_grad():
            expected = model(batch)
        error_here = torch.from_numpy(session.run(None, {"images": batch.numpy()})[0]) - expected
        if not error_here.abs().max() <= TOLERANCE * expected.abs().max().clamp_min(1):
            raise UserError("The ONNX model gives other logits than torch, so it was not written.")
        worst = max(worst, float(error_here.abs().max()))
    with atomic(output, editable=False) as file:
        file.write(content)
    log.info(
        "Wrote %s. It takes `images`, N × %s floats from 0 to 1; its logits are within %.0e of "
        "torch's.",
        *(output, " × ".join(map(str, shape)), worst),
    )
