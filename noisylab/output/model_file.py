"""The file that holds a run's or an audit's model."""

from pathlib import Path

from noisylab.errors import UserError
from noisylab.output.formats import CHECKPOINT, MODEL, PREVIOUS_MODEL


def model_file(run: Path) -> Path:
    path = run / MODEL if run.is_dir() else run
    if not path.is_file() and (run / CHECKPOINT).is_file():
        path = run / CHECKPOINT
    if not path.is_file() and (run / PREVIOUS_MODEL).is_file():
        raise UserError(
            f"The last audit in {run} was stopped before it saved a model, or made none. Run it "
            f"again. The model of an earlier audit is kept as {run / PREVIOUS_MODEL}."
        )
    if not path.is_file():
        raise UserError(f"{path} does not exist; a run has a model once an epoch is saved.")
    return path
