"""The `gpu` tests, the benchmarks and a few real runs, then a table of them all.

It runs from a plain checkout, offline, with only the libraries that training needs. The same
command again continues with the jobs that have not finished.
"""

import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Annotated

import torch
import typer

from benchmarks.common import OFFLINE, ROOT, STAND_IN
from benchmarks.gpu_jobs import Job, all_jobs
from datamodules.errors import DataError
from noisylab.errors import UserError, did_you_mean
from noisylab.run.hardware import cores
from noisylab.run.signals import Stopped, stopping_on_signals

STAGE_SECONDS = 510  # This leaves a stopped run time to save within nine minutes.
TARGETS = "On an H100 the targets are 5.4 s for a DivideMix epoch and 0.85 s for a standard one."
SHORT_RUNS = "trainer.max_epochs=3", "data.subset=256", "data.test_subset=128"


def state_of(job: Job, folder: Path) -> str:
    """A job's output is in `NAME.running`, which is renamed to `NAME.done` or `NAME.failed`."""
    for state in ("done", "failed"):
        if (folder / f"{job.name}.{state}").exists():
            return state
    return "skipped" if job.missing else "not finished"


def start(job: Job, folder: Path, side_by_side: int) -> subprocess.Popen[bytes]:
    print(f"{job.name} ...", flush=True)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    threads = {"OMP_NUM_THREADS": str(max(1, cores() // side_by_side))} if side_by_side > 1 else {}
    with (folder / f"{job.name}.running").open("wb") as output:
        return subprocess.Popen(
            job.command,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=threads | dict(os.environ) | OFFLINE | {"PYTHONPATH": path},
            start_new_session=True,
        )


def run_together(jobs: Sequence[Job], folder: Path, seconds: float | None) -> list[Job]:
    """Returns the jobs that had to be stopped after `seconds`."""
    processes, began = {}, time.monotonic()
    try:
        for job in jobs:
            processes[job] = start(job, folder, len(jobs))
        with suppress(subprocess.TimeoutExpired):
            for process in processes.values():
                process.wait(None if seconds is None else began + seconds - time.monotonic())
    finally:
        stopped = [job for job, process in processes.items() if process.poll() is None]
        for job in stopped:
            os.killpg(processes[job].pid, signal.SIGTERM)
        for job, process in processes.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            if process.poll() is None:  # A process that hangs in the driver runs no handler.
                os.killpg(process.pid, signal.SIGKILL)
            if job not in stopped:
                record(job, folder, "failed" if process.returncode else "done")
    return stopped


def record(job: Job, folder: Path, state: str, note: str = "") -> None:
    with (output := folder / f"{job.name}.running").open("a") as file:
        file.write(note)
    output.replace(folder / f"{job.name}.{state}")


def run_stage(jobs: Sequence[Job], folder: Path, seconds: float, timed: bool) -> None:
    """Run unfinished jobs in order. If it is `timed`, the whole stage ends after `seconds`.

    A job that cannot resume fails once it has had `seconds` to itself, since it may be hanging.
    """
    left = [job for job in jobs if state_of(job, folder) == "not finished"]
    deadline = time.monotonic() + seconds
    for number, (_, group) in enumerate(groupby(left, lambda job: job.group or job.name)):
        together = list(group)
        limit = None if together[0].resumes else seconds
        if timed and (limit := deadline - time.monotonic()) <= 0:
            return
        for job in run_together(together, folder, limit):
            if not job.resumes and (number == 0 or not timed):
                record(job, folder, "failed", "\nIt ran out of time.\n")


def row_of(job: Job, folder: Path) -> str:
    result = json.loads((folder / job.name / "result.json").read_bytes())
    hardware = result["hardware"]
    cells = (
        job.name,
        f"{result['best_acc']:.2f} / {result['last_acc']:.2f}",
        job.reference,
        f"{median(result['epoch_seconds']):.2f}" + " (side by side)" * bool(job.group),
        f"{hardware['step']}; {hardware['precision']}; {hardware['device']}",
    )
    return f"| {' | '.join(cells)} |"


def report(jobs: Sequence[Job], folder: Path) -> str:
    rows = ["| Run | Best / Last | Reference | Seconds an epoch | Step |", "|---|---|---|---|---|"]
    parts = []
    for job in jobs:
        state = state_of(job, folder)
        if state == "skipped":
            parts.append(f"{job.name}: skipped, since it needs {', '.join(job.missing)}")
        elif state == "failed":
            parts.append(f"{job.name}: FAILED; see {job.name}.failed")
        elif state != "done":
            parts.append(f"{job.name}: {state}")
        elif job.reference:
            rows.append(row_of(job, folder))
        else:
            output = (folder / f"{job.name}.done").read_text(errors="replace").strip()
            summary = output.rpartition("\n")[2] if job.name.startswith("tests") else output
            parts.append(f"{job.name}: {summary}")
    return "\n\n".join(["\n".join(rows), TARGETS, *parts]) + "\n"


def named(jobs: Sequence[Job], patterns: Sequence[str]) -> list[Job]:
    """The jobs in the order of the patterns that match them."""
    chosen = []
    for pattern in patterns:
        if not (found := [job for job in jobs if fnmatchcase(job.name, pattern)]):
            hint = did_you_mean(pattern, (job.name for job in jobs))
            raise UserError(f"No job is like {pattern!r}. {hint}")
        chosen += found
    return list(dict.fromkeys(chosen))


def work_through(
    jobs: Sequence[Job],
    folder: Path,
    stages: int | None,
    patterns: Sequence[str] = (),
    seconds: float = STAGE_SECONDS,
) -> bool:
    """Returns whether none of the chosen jobs has failed."""
    chosen = named(jobs, patterns or ["*"])
    folder.mkdir(parents=True, exist_ok=True)
    # Stage by stage, a job that keeps failing is not tried again: it would hold up the others.
    if stages is None:
        for job in chosen:
            (folder / f"{job.name}.failed").unlink(missing_ok=True)
    try:
        for _ in range(stages or 1):
            run_stage(chosen, folder, seconds, timed=stages is not None)
    finally:
        (folder / "results.md").write_text(text := report(jobs, folder), encoding="utf-8")
        print(text)
    return all(state_of(job, folder) != "failed" for job in chosen)


def main(
    overrides: Annotated[
        list[str] | None, typer.Argument(help="For the training runs, such as data.root=/data.")
    ] = None,
    job: Annotated[
        list[str] | None, typer.Option(help="Only jobs like this; * is a wildcard. Repeatable.")
    ] = None,
    stages: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many stages of nine minutes.")
    ] = None,
    list_jobs: Annotated[bool, typer.Option("--list", help="List the jobs, and run none.")] = False,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch missing data and weights.")
    ] = False,
    stand_in: Annotated[
        bool, typer.Option("--stand-in", help="Rehearse without a GPU, with shortened runs.")
    ] = False,
    folder: Annotated[Path | None, typer.Option(help="By default, runs/gpu-check.")] = None,
) -> None:
    if stand_in:
        os.environ[STAND_IN] = "1"
    if not download:
        os.environ["HF_HUB_OFFLINE"] = "1"
    folder = folder or Path("runs/gpu-check-stand-in" if stand_in else "runs/gpu-check")
    try:
        jobs = all_jobs(folder, [*(SHORT_RUNS if stand_in else ()), *(overrides or ())], download)
        if list_jobs:
            for listed in named(jobs, job or ["*"]):
                needs = f" (needs {', '.join(listed.missing)})" * bool(listed.missing)
                print(f"{listed.name:32}{state_of(listed, folder)}{needs}")
            return
        if not (stand_in or torch.cuda.is_available()):
            raise UserError("There is no CUDA GPU here. --stand-in rehearses without one.")
        with stopping_on_signals():
            raise SystemExit(not work_through(jobs, folder, stages, job or ()))
    except (UserError, DataError, Stopped) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    typer.run(main)
