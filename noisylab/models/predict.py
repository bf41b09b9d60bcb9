"""Labels and probabilities for new images, from a saved model."""

import sys
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import first_few
from datamodules.images import ImageFiles, PackedPaths
from noisylab.errors import UserError
from noisylab.models.gpus import best_device
from noisylab.models.scoring import scores_for
from noisylab.models.trained import load_model
from noisylab.output.files import csv_text, write_csv


def write_predictions(
    run: Path, paths: Sequence[str], output: Path | None, exact: bool, trust_code: bool
) -> None:
    model = load_model(run, trust_code).to(best_device())
    files = ImageFiles(Path(), PackedPaths(paths), model.size, model.decoding)
    scores, failures = scores_for(model, files, exact)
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
