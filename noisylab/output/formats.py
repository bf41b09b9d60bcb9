"""The names of stored files, and the version of their formats."""

from pathlib import Path
from typing import Any

from noisylab.errors import UserError

FORMAT_VERSION = 3
IDENTITY, CONFIG, RESULT, METRICS = "run.json", "config.yaml", "result.json", "metrics.csv"
LABELS, SAMPLES, SKIPPED, LOG = "labels.csv", "samples.csv", "skipped.csv", "train.log"
CHECKPOINT, MODEL = "checkpoints/last.ckpt", "checkpoints/model.pt"
MANIFEST, SEARCH = "manifest.json", "search.json"
TRANSITION, LOSSES, HOLDOUT = "transition.csv", "losses.csv", "holdout.csv"
BY_CLASS, CONFUSION = "classes.csv", "confusion.csv"
# Where an audit keeps its earlier model until the new one is written.
PREVIOUS_MODEL = "checkpoints/model.previous.pt"
SUMMARY, ISSUES, REVIEW = "audit.json", "issues.csv", "review.html"
# Of a grid: the cells that it was asked for, and in a cell's folder, why it failed.
PLAN, FAILURE = "study.json", "failure.txt"


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by noisylab.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; upgrade noisylab to read it.")
