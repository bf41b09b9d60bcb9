"""What the benchmarks share: timing a command, and data to time it on."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

NOISYLAB = (sys.executable, "-c", "from noisylab.cli import main; main()")
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


class Timing(NamedTuple):
    seconds: float
    peak_gib: float  # of the largest process
    output: str


def timed(*command: object, status: int = 0, env: dict[str, str] | None = None) -> Timing:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | OFFLINE | (env or {}),
        )
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        if process.returncode != status:
            raise SystemExit(f"{command} failed:\n{output.read()}")
        return Timing(
            seconds, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20), output.read()
        )


def line(*cells: object) -> None:
    """A row of a Markdown table, printed as soon as it is known."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    line(*names)
    line(*["---"] * len(names))


def patterned(labels: np.ndarray, side: int, seed: int) -> np.ndarray:
    """Images that can be learnt: a coarse pattern for each class, under grain."""
    patterns = np.random.default_rng(0).integers(40, 150, (labels.max() + 1, 4, 4, 3), np.uint8)
    images = patterns.repeat(side // 4, 1).repeat(side // 4, 2)[labels]
    return images + np.random.default_rng(seed).integers(0, 100, images.shape, np.uint8)


def write_arrays(path: Path, train: int, test: int, classes: int = 10) -> Path:
    parts = {}
    for seed, (name, count) in enumerate({"train": train, "test": test}.items()):
        if count:
            labels = np.arange(count) % classes
            parts |= {f"{name}_images": patterned(labels, 32, seed), f"{name}_labels": labels}
    np.savez(path, **parts)
    return path


def write_photos(root: Path, count: int, size: Sequence[int] = (400, 300)) -> Path:
    labels = np.arange(count) % 5
    for number, (image, label) in enumerate(zip(patterned(labels, 32, 0), labels, strict=True)):
        (root / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize(tuple(size)).save(root / f"class{label}/{number}.jpg")
    return root
