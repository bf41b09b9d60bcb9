"""An audit from a finished run, whose method has judged the training labels."""

import numpy as np
import torch

from datamodules.noise import transition_counts
from datamodules.tables import read_table
from lightning_modules.posterior import normalised, posterior
from noisylab.audit.features import readable
from noisylab.audit.findings import Judged
from noisylab.models import load_model
from noisylab.models.predict import outputs_for
from noisylab.output.formats import RESULT, SAMPLES, SKIPPED
from noisylab.run.data import Prepared
from noisylab.run.folder import RunFolder


def verdict_of(run: RunFolder, data: Prepared, skipped: dict[str, str]) -> Judged | None:
    """The run's verdict on its training labels, if it reached one on every readable image."""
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
    return Judged(
        "train", train, clean, np.array([classes[row["suggested_label"]] for row in rows])
    )


def audit_run(
    run: RunFolder, data: Prepared, device: torch.device, skipped: dict[str, str]
) -> list[Judged] | None:
    if (verdict := verdict_of(run, data, skipped)) is None:
        return None
    judged, dataset = [verdict], data.dataset
    if dataset.trusted:
        return judged  # A benchmark's test labels are not in question.
    model = load_model(run.path, trust_code=True).to(device)
    counts = transition_counts(verdict.suggested, verdict.split.labels, len(dataset.classes))
    transition = normalised(torch.from_numpy(counts) + 0.1 + torch.eye(len(counts)))
    for name, whole in list(dataset.splits.items())[1:]:
        outputs = outputs_for(
            lambda x: model(model.frame(x)),
            whole.images,
            device,
            model.model.input_size,
        )
        split, logits = readable(whole, *outputs, skipped)
        beliefs = posterior(logits.softmax(1), torch.from_numpy(split.labels), transition)
        judged.append(Judged.of(name, split, beliefs))
    return judged
