"""Running a grid's cells as submitit jobs: on SLURM, or on this machine to try that path."""

import json
import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import submitit
from filelock import FileLock

from noisylab.config.loading import Settings
from noisylab.config.recipe import digest
from noisylab.errors import UserError
from noisylab.output.files import atomic, read_json
from noisylab.study import slurm
from noisylab.study.cells import Cell
from noisylab.study.cluster_job import CellJob
from noisylab.study.executors import Outcome, cpu_only

log = logging.getLogger(__name__)
POLL_SECONDS = 5  # Every call of squeue loads the controller that all users share.


def gpu_hint() -> str:
    try:
        partitions = slurm.gpu_partitions()
    except slurm.SlurmError:
        return ""
    if not partitions:
        return "\nThis cluster lists no GPUs. To train on its CPUs, add trainer.accelerator=cpu."
    return (
        f"\nEach job asks for a GPU. These partitions have some: {', '.join(partitions)}. Choose "
        "one with --cluster-option slurm_partition=NAME, or add trainer.accelerator=cpu."
    )


def submit(
    cells: Sequence[Cell], folder: Path, cluster: str, options: Settings
) -> list[submitit.Job]:
    """`folder` gets submitit's scripts, logs and results, and is inside the grid's."""
    defaults = {"name": folder.parent.name, "timeout_min": 240}
    if cluster == "slurm" and not cpu_only(cells):
        defaults |= {"gpus_per_node": 1, "cpus_per_task": 4}
    parameters = defaults | options
    try:
        executor = submitit.AutoExecutor(folder, cluster, slurm_max_num_timeout=100)
        executor.update_parameters(**parameters)
        return executor.map_array(CellJob(), cells)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        refused = isinstance(error, submitit.core.utils.FailedJobError)
        hint = gpu_hint() if refused and parameters.get("gpus_per_node") else ""
        message = f"submitit could not submit the grid: {str(error).strip()}{hint}"
        raise UserError(message) from error


def failure_of(job: submitit.Job, state: str = "") -> str | None:
    """Of a job that has ended. Without a result, submitit would ask `sacct` and wait for ever."""
    if job.paths.result_pickle.exists() and not job.exception():
        return job.result()
    reason = f" ({state})" if state else ""
    details = f"; see {job.paths.stderr}" if job.paths.stderr.exists() else ""
    return f"its job {job.job_id} ended early{reason}{details}"


class LocalJobs:
    def __init__(self, cells: Sequence[Cell], folder: Path, options: Settings) -> None:
        jobs = submit(cells, folder / "submitit", "local", options)
        self.jobs = dict(zip(jobs, cells, strict=True))

    def wait(self) -> list[Outcome]:
        time.sleep(1)
        ended = [job for job in self.jobs if job.done()]
        return [(self.jobs.pop(job), failure_of(job)) for job in ended]

    def running(self) -> int:
        return len(self.jobs)

    def close(self) -> None:
        # A local job's id is its process's. submitit's `cancel` leaves a run one second to save.
        for job in self.jobs:
            if not job.done():
                os.kill(int(job.job_id), signal.SIGTERM)
        for job in self.jobs:
            job.wait()


class SlurmJobs:
    """Jobs outlive the command, so their ids are stored and the next command follows them."""

    def __init__(self, cells: Sequence[Cell], folder: Path, options: Settings) -> None:
        self.grid_folder, self.folder = folder, folder.resolve() / "submitit"
        self.jobs: dict[submitit.Job, Cell] = {}
        self.states: dict[str, str] = {}
        self.seen_ended: set[str] = set()
        self.next_poll, self.unanswered = 0.0, False
        # Two commands that start together must not both submit a cell.
        with FileLock(self.folder / "jobs.lock"):
            file = self.folder / "jobs.json"
            records = read_json(file) if file.exists() else {}
            if new := self.follow_earlier_jobs(cells, records):
                for job, cell in zip(submit(new, self.folder, "slurm", options), new, strict=True):
                    self.jobs[job] = cell
                    records[self.name_of(cell)] = {"job": job.job_id, "settings": digest_of(cell)}
                with atomic(file, editable=False) as output:
                    output.write(json.dumps(records, indent=2).encode())
                log.info("Submitted %d job(s) as %s.", len(new), job.job_id.partition("_")[0])

    def name_of(self, cell: Cell) -> str:
        return cell.folder.path.relative_to(self.grid_folder).as_posix()

    def follow_earlier_jobs(self, cells: Sequence[Cell], records: Settings) -> list[Cell]:
        """Returns the cells that have no job in the queue."""
        earlier = [records.get(self.name_of(cell)) for cell in cells]
        self.settle({record["job"] for record in earlier if record})
        new = []
        for cell, record in zip(cells, earlier, strict=True):
            if not record or self.has_ended(record["job"]):
                new.append(cell)
            elif record["settings"] != digest_of(cell):
                raise UserError(
                    f"{cell} is still in the queue with other settings. Wait for it, or stop it "
                    f"with `scancel {record['job']}`."
                )
            else:
                self.jobs[submitit.SlurmJob(self.folder, record["job"])] = cell
        if self.jobs:
            log.info("Following %d job(s) that an earlier command submitted.", len(self.jobs))
        return new

    def settle(self, jobs: set[str]) -> None:
        """Wait for jobs that are shutting down, since they may either end or be queued again."""
        announced = False
        while jobs:
            try:
                self.states = slurm.job_states(self.folder)
            except slurm.SlurmError as error:
                raise UserError(f"Earlier jobs of this grid may still run: {error}") from error
            if jobs := {job for job in jobs if self.states.get(job) == "COMPLETING"}:
                if not announced:
                    log.info("Waiting for %d earlier job(s) to shut down.", len(jobs))
                announced = True
                time.sleep(POLL_SECONDS)

    def has_ended(self, job: str) -> bool:
        return job not in self.states or self.states[job] in slurm.ENDED

    def poll(self) -> set[str]:
        """The jobs that two polls in a row have found ended.

        One is not enough, since a result can be late to appear on a network file system.
        """
        if time.monotonic() < self.next_poll:
            return set()
        self.next_poll = time.monotonic() + POLL_SECONDS
        try:
            self.states = slurm.job_states(self.folder)
        except slurm.SlurmError as error:
            if not self.unanswered:
                log.warning("SLURM does not answer (%s). The grid keeps waiting.", error)
            self.unanswered = True
            return set()
        self.unanswered, before = False, self.seen_ended
        self.seen_ended = {job.job_id for job in self.jobs if self.has_ended(job.job_id)}
        return before & self.seen_ended

    def wait(self) -> list[Outcome]:
        time.sleep(min(1, POLL_SECONDS))
        gone = self.poll()
        with suppress(OSError):
            self.folder.touch()  # This makes NFS drop its cached listing of the folder.
        ended = [job for job in self.jobs if job.job_id in gone or job.paths.result_pickle.exists()]
        return [
            (self.jobs.pop(job), failure_of(job, self.states.get(job.job_id, ""))) for job in ended
        ]

    def running(self) -> int:
        return sum(self.states.get(job.job_id) == "RUNNING" for job in self.jobs)

    def close(self) -> None:
        if self.jobs:
            try:
                slurm.cancel(job.job_id for job in self.jobs)
            except slurm.SlurmError as error:
                log.warning("The grid's jobs could not be cancelled: %s", error)


def digest_of(cell: Cell) -> str:
    """Leaves out the folder, which another command may spell differently."""
    return digest({key: value for key, value in cell.settings.items() if key != "output_dir"})
