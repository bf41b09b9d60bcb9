"""Labels and probabilities for new images, from a saved model."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from datamodules.discovery.files import files_under
from datamodules.errors import first_few
from datamodules.images import ImageFiles, PackedPaths
from noisylab.errors import UserError
from noisylab.models.gpus import check_gpus
from noisylab.models.outputs import outputs_for
from noisylab.models.trained import load_model
from noisylab.output.files import csv_text, refuse_foreign, write_csv

OWN_HEADER = re.compile(rb"(\xef\xbb\xbf)?path,label,probability,")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        check_gpus()
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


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
    scores, failures = outputs_for(
        lambda x: model.scores(model.fitted(x)), files, device, model.model.input_size
    )
    header = [
        "path",
        "label",
        "probability",
        *(f"p({name})" for name in model.classes),
        "off_topic",
    ]
    rows = (
        [
            paths[row],
            prediction.label,
            *(
                round(share, 6)
                for share in (prediction.probability, *prediction.probabilities.values())
            ),
            prediction.off_topic,
        ]
        for row, prediction in enumerate(model.predictions(scores))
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
