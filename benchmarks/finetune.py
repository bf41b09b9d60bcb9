"""Test accuracy on the flowers, of the probe and after fine-tuning from it."""

import tempfile
import time
from pathlib import Path

import typer

from benchmarks.common import header, line
from noisylab.audit.command import run_audit
from noisylab.config.loading import parse_overrides
from noisylab.models.evaluate import evaluate
from noisylab.output.console import console


def main(flowers: Path, rate: float = 0.2, seeds: int = 3):
    """FLOWERS holds train/ and test/, each with class folders."""
    console.quiet = True
    header("Noise seed", "Probe", "Seconds", "Fine-tuned", "Seconds")
    for seed in range(seeds):
        cells, noise = (
            [],
            [f"noise.rate={rate}", f"noise.seed={seed}", "noise.include_true_class=false"],
        )
        for finetune in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                run_audit(flowers, parse_overrides([*noise, f"output_dir={folder}"]), finetune)
                seconds = time.perf_counter() - start
                cells += (
                    f"{evaluate(Path(folder), str(flowers), {}).accuracy:.1f}",
                    f"{seconds:.0f}",
                )
        line(seed, *cells)


if __name__ == "__main__":
    typer.run(main)
