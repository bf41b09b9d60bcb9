"""Kills a run again and again at random moments, and compares its end with an unbroken run's."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import typer

from benchmarks.common import NOISYLAB, OFFLINE, timed

RUN = (
    "train",
    "--config",
    "dividemix_cutmix_autoaug.yaml",
    "data.name=digits",
    "trainer.max_epochs=100",
    "checkpoint_seconds=0",
)


def main(kills: int = 20, seed: int = 0):
    """Every second kill waits for a checkpoint to be in mid-write."""
    draws, in_a_write = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = Path(scratch, "broken"), Path(scratch, "unbroken")
        log, partial = broken / "train.log", broken / "checkpoints/.last.ckpt.partial"
        for kill in range(kills):
            process = subprocess.Popen(
                [*NOISYLAB, *RUN, f"output_dir={broken}"],
                stdout=subprocess.DEVNULL,
                env=os.environ | OFFLINE,
            )
            while process.poll() is None and not (
                log.exists() and log.read_text().count("Step:") > kill
            ):
                time.sleep(0.01)
            since = time.time()
            time.sleep(draws.uniform(0, 1))
            while kill % 2 and process.poll() is None and not written_since(partial, since):
                pass
            if process.poll() is not None:
                raise SystemExit(
                    f"The run ended with status {process.returncode} before kill {kill + 1}."
                )
            process.kill()
            process.wait()
            in_a_write += written_since(partial, since)
        for folder in (broken, unbroken):
            timed(*NOISYLAB, *RUN, f"output_dir={folder}")
        states = [
            torch.load(f / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
            for f in (broken, unbroken)
        ]
        torch.testing.assert_close(*states, rtol=0, atol=0, equal_nan=True)
        for name in ("metrics.csv", "samples.csv"):
            if (broken / name).read_bytes() != (unbroken / name).read_bytes():
                raise SystemExit(f"{name} differs.")
    print(f"{kills} kills, {in_a_write} of them in a write: the two runs end identically.")


def written_since(path, moment):
    try:
        return path.stat().st_mtime > moment
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    typer.run(main)
