"""The page on which a person keeps, relabels or drops each suspect."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from datamodules.images import pixels_of
from noisylab.audit.findings import REVIEW, Findings
from noisylab.config.recipe import digest
from noisylab.output.files import write_text
from noisylab.output.pages import render

MOST_SUSPECTS = 5000
NEAR_MISSES = 50  # the most suspect labels that were not flagged
THUMBNAIL = 160


def thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, "JPEG", quality=70 if image.width > 64 else 90)
    return base64.b64encode(file.getvalue()).decode()


def thumbnails(findings: Findings, rows: np.ndarray) -> dict[int, str]:
    made: dict[int, str] = {}
    start = 0
    for part in findings.parts:
        own = rows[(rows >= start) & (rows < start + len(part.split))]
        for block in np.split(own, range(256, len(own), 256)):
            pixels = pixels_of(part.split.images, block - start)
            made |= dict(zip(block.tolist(), map(thumbnail, pixels), strict=True))
        start += len(part.split)
    return made


def write_review(findings: Findings, folder: Path) -> None:
    dataset, order = findings.dataset, findings.order
    order = order[~np.isnan(findings.clean[order])]
    if dataset.folder is None:
        # Arrays are corrected through a label file, which holds training labels only.
        ids = [
            row
            for part in findings.parts
            if part.name == "train"
            for row in part.split.ids.tolist()
        ]
        order, keys, root = order[order < len(ids)], list(map(str, ids)), None
    else:
        keys, root = findings.paths, dataset.folder.resolve().as_posix()
    flagged = findings.flagged[order]
    rows = np.concatenate([order[flagged], order[~flagged][:NEAR_MISSES]])[:MOST_SUSPECTS]
    pictures, given = thumbnails(findings, rows), findings.given.tolist()
    data = {
        # Choices outlive a new audit of the same files and labels.
        "id": digest([root, keys, given, findings.classes]),
        "root": root,
        "classes": findings.classes,
        "samples": list(zip(keys, given, findings.splits, strict=False)),
        "suspects": [
            {
                "sample": row,
                "suggested": int(findings.suggested[row]),
                "clean": round(findings.clean[row], 4),
                "flagged": bool(findings.flagged[row]),
                "picture": pictures[row],
            }
            for row in rows.tolist()
        ],
    }
    page = render(
        Path(__file__).with_name(REVIEW), data=data, summary=findings.summary, most=MOST_SUSPECTS
    )
    write_text(folder / REVIEW, page)
