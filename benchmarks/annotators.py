"""Three people's votes on CIFAR-10N, combined by the audit and by cleanlab's CROWDLAB.

Both get the same features. It needs the `bench` extra.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from cleanlab.multiannotator import get_label_quality_multiannotator

from benchmarks.audit import held_out_probabilities
from benchmarks.common import header, line
from benchmarks.verdicts import loaded, source
from noisylab.audit import audit
from noisylab.output.console import console

COLUMNS = "random_label1", "random_label2", "random_label3"


def main(root: Path):
    """ROOT holds CIFAR-10 and CIFAR-10N."""
    console.quiet = True
    features, true, _ = source(root, "cifar10")
    runs = (loaded(root, "cifar10", "noise.kind=human", f"noise.variant={c}") for c in COLUMNS)
    votes = pd.DataFrame(np.column_stack([data.dataset.train.labels for _, data in runs]))
    table = audit(features, votes).sort_index()
    majority = table["given_label"].to_numpy(int)
    probabilities = held_out_probabilities(features, majority)
    rival = get_label_quality_multiannotator(
        votes, probabilities, return_detailed_quality=False, return_annotator_stats=False
    )
    header("Labels", "Wrong")
    for title, labels in {
        "The majority": majority,
        "The audit of the majority alone": audit(features, majority).sort_index().suggested_label,
        "CROWDLAB": rival["label_quality"]["consensus_label"],
        "The audit of the votes": table["suggested_label"],
    }.items():
        line(title, f"{(np.asarray(labels, int) != true).mean():.2%}")
    header("Annotator", "Estimated error rate", "True")
    for found in table.attrs["annotators"]:
        column = int(found["annotator"])
        estimated, actual = found["estimated_error_rate"], (votes[column] != true).mean()
        line(COLUMNS[column], f"{estimated:.1%}", f"{actual:.1%}")


if __name__ == "__main__":
    typer.run(main)
