"""Asking SLURM about jobs and GPUs. Nothing here needs its accounting, which many sites lack."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"}
ENDED |= {"NODE_FAIL", "BOOT_FAIL", "DEADLINE"}


class SlurmError(Exception):
    """A command is missing, or the controller did not answer it."""


def output_of(program: str, *arguments: str) -> str:
    # Variables such as SQUEUE_PARTITION would hide jobs, which would then pass for ended.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(f"{program.upper()}_")}
    try:
        process = subprocess.run(
            [program, *arguments], capture_output=True, text=True, errors="replace", env=environment
        )
    except OSError as error:
        raise SlurmError(f"{program}: {error.strerror}") from error
    if process.returncode:
        raise SlurmError(" ".join(process.stderr.split()) or f"{program} failed")
    return process.stdout


def job_states(folder: Path) -> dict[str, str]:
    """The state of each job whose script is in `folder`, by id. SLURM soon forgets ended jobs.

    An id alone could name another job, after a restart of SLURM or on another cluster.
    """
    everything = "--all", "--array", "--states=all", f"--user={os.getuid()}"
    lines = output_of("squeue", *everything, "--noheader", "--format=%i|%T|%o").splitlines()
    jobs = (line.split("|", 2) for line in lines if line.count("|") >= 2)
    return {job: state for job, state, script in jobs if Path(script).parent == folder}


def cancel(jobs: Iterable[str]) -> None:
    output_of("scancel", "--quiet", *jobs)


def gpu_partitions() -> list[str]:
    lines = output_of("sinfo", "--noheader", "--format=%R|%G").splitlines()
    # Resources read like `gpu:4` or `gpu:a100:4(S:0-1)`.
    with_gpus = (line for line in lines if re.search(r"[|,]gpu(:[^:,(]+)?:[1-9]", line))
    return sorted({line.partition("|")[0] for line in with_gpus})
