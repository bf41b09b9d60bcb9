"""`noisylab search` beside the full grid of its candidates, in one process."""

import json
import tempfile
import time
from typing import Annotated

import typer

from benchmarks.common import header, line
from noisylab.config.loading import load, merged
from noisylab.config.resolving import resolve
from noisylab.output.console import console
from noisylab.run.training import train
from noisylab.study.search import run_search, usual_candidates


def main(overrides: Annotated[list[str], typer.Argument(help="key=value, as for training.")]):
    console.quiet = True
    settings = load(None, [*overrides, "wandb.mode=disabled"])
    with tempfile.TemporaryDirectory() as scratch:
        # Processor time, which other work on the machine disturbs least.
        start, last = time.process_time(), {}
        for number, augment in enumerate(usual_candidates(resolve(settings))):
            result = train(
                merged(settings, {"augment": augment, "output_dir": f"{scratch}/{number}"})
            )
            last[json.dumps(augment)] = result["last_acc"]
        middle = time.process_time()
        ranking = run_search(merged(settings, {"output_dir": f"{scratch}/search"}))
        cost = (time.process_time() - middle) / (middle - start)
    header("Augmentation", "Held-out", "Outcome", "Last in the grid")
    for name, accuracy, *_, outcome, _ in ranking:
        line(name, accuracy, outcome, f"{last[name]:.2f}")
    gap = max(last.values()) - last[ranking[0][0]]
    print(f"\nThe pick is {gap:.2f} points under the grid's best, for {cost:.0%} of its cost.")


if __name__ == "__main__":
    typer.run(main)
