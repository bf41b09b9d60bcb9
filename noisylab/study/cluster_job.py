"""One cell as a submitit job, which saves its last epoch whenever the scheduler stops it."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit

from noisylab.run.signals import Stopped, install
from noisylab.study.cells import Cell
from noisylab.study.executors import run_cell
from noisylab.study.slurm import SlurmError, job_states


def is_only_warned(job: submitit.JobEnvironment) -> bool:
    """Whether SLURM still lists the job as running, as in the grace time before a pre-emption."""
    if job.cluster == "slurm":
        with suppress(SlurmError):
            return job_states(Path(os.environ["SUBMITIT_FOLDER"])).get(job.job_id) == "RUNNING"
    return False


class CellJob(submitit.helpers.Checkpointable):
    """submitit ignores SIGTERM, and on its time-limit signal requeues the job before any save.

    Here both signals first stop the run, which saves. Only then is the job queued again.
    """

    def __call__(self, cell: Cell) -> str | None:
        def stop_once(number: int, frame: Any) -> None:
            # The two signals can come together, and the second must not cut the save short.
            received.append(number)
            if len(received) == 1:
                raise Stopped(number)

        job = submitit.JobEnvironment()
        received: list[int] = []
        requeue_signal = signal.Signals[f"SIG{job.USR_SIG}"]
        previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, requeue_signal)}
        try:
            try:
                install(dict.fromkeys(previous, stop_once))
                return run_cell(cell, {})
            finally:
                install(previous)
        except Stopped as stop:
            # SLURM has already cancelled or requeued a job that is no longer listed as running.
            if stop.number == requeue_signal or is_only_warned(job):
                signal.raise_signal(requeue_signal)
            raise SystemExit(128 + stop.number) from None
