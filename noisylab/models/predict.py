"""Labels and probabilities for new images, from a saved model."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.discovery.files import files_under
from datamodules.errors import first_few
from datamodules.images import ImageFiles, PackedPaths
from noisylab.errors import UserError
from noisylab.models.gpus import check_gpus
from noisylab.models.trained import load_model
from noisylab.output.files import csv_text, refuse_foreign, write_csv

OWN_HEADER = re.compile(rb"(\xef\xbb\xbf)?path,label,probability,")
BATCH_PIXELS = 16 * 224 * 224


def best_device() -> torch.device:
    if torch.cuda.is_available():
        check_gpus()
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@torch.no_grad()
def outputs_for(
    network: Callable[[Tensor], Tensor],
    images: np.ndarray | ImageFiles,
    device: torch.device,
    side: int | None = None,
) -> tuple[Tensor, dict[int, str]]:
    """`network` on every image, and why any could not be read. `side` is the size it works at."""
    pixels = side * side if side else images.shape[1] * images.shape[2]
    size = max(1, min(512, BATCH_PIXELS // pixels)) * (1 if device.type == "cpu" else 8)
    outputs = torch.empty(0)
    failures: dict[int, str] = {}
    for start in range(0, len(images), size):
        rows = np.arange(start, min(start + size, len(images)))
        if isinstance(images, ImageFiles):
            block, failed = images.read(rows, torch.get_num_threads())
            failures |= failed
        else:
            block = images[rows]
        batch = network(torch.from_numpy(block).to(device).permute(0, 3, 1, 2))
        if start == 0:
            outputs = torch.empty(len(images), batch.shape[1])
        outputs[start : start + size] = batch.cpu()
    return outputs, failures


def image_paths(sources: Sequence[Path]) -> Iterator[str]:
    for source in sources:
        if source.is_dir():
            yield from (str(source / name) for name in files_under(source).images)
        elif source.exists():
            yield str(source)
        else:
            raise UserError(f"{source} does not exist.")


def write_predictions(
    run: Path, sources: Sequence[Path], output: Path | None, trust_code: bool = False
) -> None:
    if output is not None:
        refuse_foreign(
            output, "a list of predictions", lambda old: OWN_HEADER.match(old) is not None
        )
    if not (paths := list(image_paths(sources))):
        raise UserError("There are no image files in the folders named.")
    device = best_device()
    model = load_model(run, trust_code).to(device)
    files = ImageFiles(Path(), PackedPaths(paths), model.size, model.decoding)
    logits, failures = outputs_for(
        lambda x: model(model.fitted(x)), files, device, model.model.input_size
    )
    probabilities = logits.softmax(1).double().numpy().round(6)
    header = ["path", "label", "probability", *(f"p({name})" for name in model.classes)]
    rows = (
        [paths[row], model.classes[shares.argmax()], shares.max(), *shares]
        for row, shares in enumerate(probabilities)
        if row not in failures
    )
    if output is None:
        sys.stdout.write(csv_text(header, rows))
    else:
        write_csv(output, header, rows)
    if failures:
        reasons = first_few([f"{paths[row]}: {why}" for row, why in sorted(failures.items())])
        raise UserError(
            f"{len(failures)} of {len(paths)} images could not be read, and have no row:{reasons}"
        )
