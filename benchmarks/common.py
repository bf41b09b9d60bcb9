"""What the benchmarks share: timing a command, and data to time it on."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
# With this variable set, every command that a benchmark starts runs on the stand-in GPU.
STAND_IN = "NOISYLAB_BENCHMARKS_STAND_IN"
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
# A child's peak memory starts from its parent's, so a small process is put in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"\\n{seconds} {usage.ru_maxrss}", file=sys.stderr)
sys.exit(status)
"""


def module_command(name: str) -> tuple[str, ...]:
    return sys.executable, "-m", *["benchmarks.stand_in"] * (STAND_IN in os.environ), name


NOISYLAB = module_command("noisylab.cli")


class Timing(NamedTuple):
    seconds: float
    peak_gib: float  # of the largest process
    output: str


def timed(*command: object, status: int = 0, env: dict[str, str] | None = None) -> Timing:
    launcher = [sys.executable, "-c", MEASURE, *map(str, command)]
    environment = os.environ | OFFLINE | (env or {})
    done = subprocess.run(launcher, capture_output=True, text=True, env=environment)
    if done.returncode != status:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    seconds, peak = map(float, done.stderr.splitlines()[-1].split())
    return Timing(seconds, peak / (2**30 if sys.platform == "darwin" else 2**20), done.stdout)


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
