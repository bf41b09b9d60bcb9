"""Running a study's cells: what is left, how far it has got, and what failed."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from statistics import mean

from rich.progress import BarColumn, Progress, TextColumn

from noisylab.config.loading import Settings
from noisylab.errors import UserError, needing
from noisylab.output.console import console
from noisylab.output.files import write_text
from noisylab.output.formats import FAILURE, RESULT
from noisylab.run.signals import Stopped
from noisylab.run.wandb_session import log_table
from noisylab.study.cells import Cell, is_done, reads_own_files, write_plan
from noisylab.study.executors import Executor, LocalQueue, log_of
from noisylab.study.formats import CSV_HEADER, csv_rows
from noisylab.study.report import write_report

log = logging.getLogger(__name__)


class TimeEstimate:
    """Time left, from the epochs of finished cells that are most like each one to come."""

    def __init__(self, finished: Sequence[Cell]) -> None:
        self.seconds: dict[object, list[float]] = defaultdict(list)
        for cell in finished:
            self.add(cell)

    def kinds(self, cell: Cell) -> tuple[object, ...]:
        """From the most specific: the same data and method, the same method, and any cell."""
        return (cell.draft.data.name, cell.draft.method.name), cell.draft.method.name, None

    def add(self, cell: Cell) -> None:
        if result := cell.folder.versioned(RESULT):
            for kind in self.kinds(cell):
                self.seconds[kind].append(mean(result["epoch_seconds"]))

    def of(self, cells: Sequence[Cell], at_once: int = 1) -> timedelta | None:
        if not self.seconds:
            return None
        usual = {kind: mean(seconds) for kind, seconds in self.seconds.items()}
        epoch = (next(usual[kind] for kind in self.kinds(cell) if kind in usual) for cell in cells)
        total = sum(
            s * cell.config.trainer.max_epochs for s, cell in zip(epoch, cells, strict=True)
        )
        return timedelta(seconds=round(total / max(1, at_once)))


def check_cells(cells: Sequence[Cell]) -> None:
    for cell in cells:
        if not cell.draft.trainer.one_device:
            raise UserError(
                "A grid gives each run one device and spreads the runs over all that are visible. "
                "Leave out trainer.devices, and choose GPUs with CUDA_VISIBLE_DEVICES."
            )


def list_cells(folder: Path, cells: Sequence[Cell]) -> None:
    check_cells(cells)
    done: list[Cell] = []
    left: list[Cell] = []
    for cell in cells:
        (done if (finished := is_done(cell)) else left).append(cell)
        state = "done" if finished else "begun" if cell.folder.path.exists() else "to run"
        print(f"{state:7}{cell}")
    estimate = TimeEstimate(done).of(left)
    time = (
        "No time estimate until a cell has run"
        if estimate is None
        else f"About {estimate} left on one device"
    )
    log.info("%d runs in %s, %d of them done. %s.", len(cells), folder, len(done), time)


def start_cells(
    cells: Sequence[Cell],
    folder: Path,
    per_device: int | None,
    cluster: str | None,
    options: Settings,
) -> Executor:
    if cluster is None:
        return LocalQueue(cells, per_device)
    with needing("slurm"):
        from noisylab.study.cluster import LocalJobs, SlurmJobs
    return (SlurmJobs if cluster == "slurm" else LocalJobs)(cells, folder, options)


def run_grid(
    study: Path,
    folder: Path,
    cells: Sequence[Cell],
    per_device: int | None,
    cluster: str | None,
    options: Settings,
) -> None:
    check_cells(cells)
    done = [cell for cell in cells if is_done(cell) and not reads_own_files(cell)]
    left = [cell for cell in cells if cell not in done]
    log.info("%d runs in %s, %d of them done.", len(cells), folder, len(done))
    write_plan(study, folder, cells)
    for cell in done:
        (cell.folder / FAILURE).unlink(missing_ok=True)
    failed: list[str] = []
    trained = bool(left)
    if left:
        executor = start_cells(left, folder, per_device, cluster, options)
        try:
            failed = follow(executor, left, done)
        except Stopped as stop:
            stop.advice = "Run the same command to continue."
            raise
        finally:
            executor.close()
    tables = write_report(folder)
    if trained and done:
        log_table(cells[0].draft, folder, CSV_HEADER, list(csv_rows(tables)))
    if failed:
        raise UserError(f"{len(failed)} of {len(cells)} runs failed:\n" + "\n".join(failed))


def follow(executor: Executor, left: list[Cell], done: list[Cell]) -> list[str]:
    """Wait for every cell, moving it from `left` to `done`, and return the failures."""
    estimate, failed = TimeEstimate(done), []
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=len(left) + len(done))
        while left:
            ended = executor.wait()
            for cell, error in ended:
                left.remove(cell)
                if error is None:
                    (cell.folder / FAILURE).unlink(missing_ok=True)
                    done.append(cell)
                    estimate.add(cell)
                else:
                    with suppress(UserError):  # The cause may be a full disk.
                        write_text(cell.folder / FAILURE, f"{error}\n")
                    failed.append(f"  {cell}: {error}\n    log: {log_of(cell)}")
            running = executor.running()
            time = estimate.of(left, running)
            status = f"{len(done)} done, {running} running, {len(failed)} failed"
            status += "" if time is None or not left else f", about {time} left"
            bar.update(task, completed=len(done) + len(failed), description=status)
            for cell, error in ended:
                log.info("%s: %s (%s)", "failed" if error else "done", cell, status)
    return failed
