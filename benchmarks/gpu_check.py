"""`make gpu-check`: the `gpu` tests, the benchmarks and a few real runs, then a table of them all.

No stage takes nine minutes. One that runs out of time is stopped, and the next stage continues it.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import typer

from benchmarks.common import NOISYLAB, OFFLINE
from noisylab.output.files import write_text

STAGE_SECONDS = 510  # which leaves a stopped run time to save
TESTS = (
    "not (learns or waits)",
    "learns",
    "waits and (sop or elr or teaching or jocor)",
    "waits and not (sop or elr or teaching or jocor)",
)
BENCHMARKS = ("starts", "standard", "robust", "photos", "studies", "own_images", "augmentation")
TARGETS = "On an H100 the targets are 5.4 s for a DivideMix epoch and 0.85 s for a standard one."
# The shortest runs that have a figure to stand beside: their overrides, and that Best / Last.
RUNS = {
    "MNIST 50%, baseline": ("-c standard.yaml data.name=mnist", "97.16 / 79.21 (the study)"),
    "MNIST 50%, rc": (
        "-c standard.yaml data.name=mnist augment=[crop]",
        "99.09 / 98.41 (the study)",
    ),
    "MNIST 90%, baseline": (
        "-c standard.yaml data.name=mnist noise.rate=0.9",
        "72.96 / 22.04 (the study)",
    ),
    "CIFAR-10 20%, baseline": ("-c standard.yaml noise.rate=0.2", "72.60 / 62.31 (the study)"),
    "CIFAR-10 20%, rc": (
        "-c standard.yaml noise.rate=0.2 augment=[crop]",
        "82.00 / 75.73 (the study)",
    ),
    "CIFAR-100 asymmetric 40%, Sieve": (
        "-c sieve.yaml data.name=cifar100 noise.kind=asymmetric trainer.max_epochs=120",
        "Last 78.2 (a prototype of its recipe)",
    ),
}


class Job(NamedTuple):
    name: str
    command: tuple[object, ...]
    resumes: bool = False  # If so, running out of time is no failure.


def jobs_of(folder: Path, overrides: list[str]) -> list[Job]:
    # In parts, since each compiles its own steps.
    pytest = sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-k"
    jobs = [Job(f"tests{number}", (*pytest, part)) for number, part in enumerate(TESTS)]
    jobs += [Job(part, (sys.executable, "-m", "benchmarks.speed", part)) for part in BENCHMARKS]
    for number, (own, _) in enumerate(RUNS.values()):
        command = *NOISYLAB, "train", *own.split(), *overrides, f"output_dir={folder}/run{number}"
        jobs.append(Job(f"run{number}", command, resumes=True))
    return jobs


def run_stage(job: Job, folder: Path, seconds: float) -> None:
    """Leaves `NAME.done` or `NAME.failed` with the job's output, or nothing if it is to go on."""
    print(f"{job.name} ...", flush=True)
    process = subprocess.Popen(
        list(map(str, job.command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | OFFLINE,
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=seconds)
    except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
        os.killpg(process.pid, signal.SIGTERM)
        output = process.communicate()[0] + "\nIt ran out of time."
        if isinstance(stop, KeyboardInterrupt):
            raise
        if job.resumes:
            return
    write_text(folder / f"{job.name}.{'failed' if process.returncode else 'done'}", output)


def table(folder: Path, jobs: list[Job]) -> str:
    lines = ["| Run | Best / Last | Beside | Seconds an epoch | Step |", "|---|---|---|---|---|"]
    for number, (title, (_, beside)) in enumerate(RUNS.items()):
        if (file := folder / f"run{number}/result.json").exists():
            result = json.loads(file.read_bytes())
            seconds, hardware = sorted(result["epoch_seconds"]), result["hardware"]
            figures = f"{result['best_acc']:.2f} / {result['last_acc']:.2f}"
            step = f"{hardware['step']}; {hardware['precision']}; {hardware['device']}"
            lines.append(
                f"| {title} | {figures} | {beside} | {seconds[len(seconds) // 2]} | {step} |"
            )
    parts = ["\n".join(lines), TARGETS]
    for job in jobs:
        if not (done := folder / f"{job.name}.done").exists():
            failed = (folder / f"{job.name}.failed").exists()
            parts.append(
                f"{job.name}: " + (f"FAILED; see {job.name}.failed" if failed else "not finished")
            )
        elif not job.resumes:
            output = done.read_text().strip()
            parts.append(
                f"Tests: {output.splitlines()[-1]}" if job.name.startswith("tests") else output
            )
    return "\n\n".join(parts) + "\n"


def work_through(
    jobs: list[Job], folder: Path, stages: int | None, seconds: float = STAGE_SECONDS
) -> bool:
    """Returns whether no job has failed. Without `stages`, earlier failures are tried again."""
    for job in jobs:
        done, failed = folder / f"{job.name}.done", folder / f"{job.name}.failed"
        # Stage by stage, a job that keeps failing must not hold up those after it.
        if stages is None:
            failed.unlink(missing_ok=True)
        while stages != 0 and not (done.exists() or failed.exists()):
            run_stage(job, folder, seconds)
            stages = stages and stages - 1
    write_text(folder / "results.md", text := table(folder, jobs))
    print(text)
    return not any(folder.glob("*.failed"))


def main(
    overrides: Annotated[
        list[str] | None, typer.Argument(help="For the runs, as data.root=...")
    ] = None,
    stages: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    folder: Path = Path("runs/gpu-check"),
):
    if not torch.cuda.is_available():
        raise SystemExit(
            "There is no CUDA GPU here. `make test` runs the `gpu` tests on a stand-in."
        )
    raise SystemExit(not work_through(jobs_of(folder, overrides or []), folder, stages))


if __name__ == "__main__":
    typer.run(main)
