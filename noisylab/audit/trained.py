"""An audit from a finished run, whose method has judged the training labels."""

import numpy as np
import torch

from datamodules.dataset import NO_CLASS, Split
from datamodules.tables import read_table
from noisylab.audit.verdicts import Opinion, Part, Verdicts, counted_transition
from noisylab.data.preparation import Prepared
from noisylab.models import load_model
from noisylab.models.outputs import outputs_for
from noisylab.output.formats import RESULT, SAMPLES, SKIPPED
from noisylab.run.folder import RunFolder


def verdict_of(
    run: RunFolder, data: Prepared, skipped: dict[str, str]
) -> tuple[Split, np.ndarray, np.ndarray] | None:
    """The readable training images with the run's verdict, if it reached one on all of them."""
    if not (run / SAMPLES).is_file():
        return None
    train, classes = data.dataset.train, {name: n for n, name in enumerate(data.dataset.classes)}
    rows = [
        row
        for _, row in read_table(run / SAMPLES, ("index", "suggested_label", "clean_probability"))
    ]
    if len(rows) < (run.versioned(RESULT) or {})["train_samples"]:
        return None
    if (run / SKIPPED).is_file():
        skipped |= {
            row["path"]: row["reason"]
            for _, row in read_table(run / SKIPPED, ("path", "reason"))
            if row["path"] not in data.dataset.ignored
        }
    if len(rows) < len(train):
        train = train.take(np.searchsorted(train.ids, [int(row["index"]) for row in rows]))
    clean = np.array([float(row["clean_probability"]) for row in rows])
    return train, clean, np.array([classes[row["suggested_label"]] for row in rows])


def judge_by_run(
    run: RunFolder, data: Prepared, device: torch.device, skipped: dict[str, str]
) -> Verdicts | None:
    if (verdict := verdict_of(run, data, skipped)) is None:
        return None
    (train, clean, suggested), dataset = verdict, data.dataset
    model = load_model(run.path, trust_code=True).to(device)
    transition, parts = counted_transition(suggested, train.labels, len(dataset.classes)), []
    # A benchmark's test labels are not in question.
    splits = ({} if dataset.trusted else dataset.splits) | {"train": train}
    for name, split in splits.items():
        outputs, failures = outputs_for(
            lambda x: model(model.frame(x)), split.images, device, model.model.input_size
        )
        if failures and split.paths is not None:
            skipped |= {split.paths[row]: reason for row, reason in failures.items()}
        read = np.delete(np.arange(len(split)), list(failures))
        logits, labels = outputs[read], torch.from_numpy(split.labels[read])
        opinion = Opinion.of([(logits, labels)], transition)
        if name == "train":
            opinion = opinion._replace(clean=clean[read], suggested=suggested[read])
            opinion.held_out[:] = NO_CLASS
        # The parts that the run held out belong to the user's training set.
        shown_as = "train" if name in data.held_out else name
        parts.append(Part(shown_as, split.take(read), opinion, np.full(len(read), np.nan)))
    parts.sort(key=lambda part: part.name != "train")
    return Verdicts(parts)
