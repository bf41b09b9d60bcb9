"""Running one cell of a grid, and a queue of worker processes that run cells on this machine."""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from datamodules.errors import DataError
from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings, merged
from noisylab.errors import UserError
from noisylab.output.console import ToConsole, logging_to
from noisylab.run.hardware import cores, decoding_workers
from noisylab.run.signals import Stopped
from noisylab.study.cells import Cell

Outcome = tuple[Cell, str | None]  # a cell and why it failed, if it did
MOST_CPU_RUNS = 4


class Executor(Protocol):
    def wait(self) -> list[Outcome]:
        """The cells that have ended since the last call, after about a second at most."""

    def running(self) -> int: ...

    def close(self) -> None: ...


def log_of(cell: Cell) -> Path:
    return cell.folder / "grid.log"


def run_cell(cell: Cell, shared: Settings) -> str | None:
    """Train one cell, with its output going to its log. Returns why it failed, if it did."""
    import torch

    from noisylab.run.training import train

    cell.folder.path.mkdir(parents=True, exist_ok=True)
    with (
        log_of(cell).open("a", buffering=1, encoding="utf-8") as file,
        redirect_stdout(file),
        redirect_stderr(file),
        logging_to(ToConsole()),
    ):
        try:
            shared = shared if preset_of(cell.draft.data.name).from_files else {}
            train(merged(shared, cell.settings, {"trainer": {"enable_progress_bar": False}}))
        except Stopped as stop:
            print(stop)
            raise
        except (UserError, DataError) as error:
            print(f"Error: {error}")
            return " ".join(str(error).split())
        except Exception as error:
            traceback.print_exc()
            return repr(error)
    if torch.cuda.is_initialized():
        gc.collect()  # A run's data and weights stay on the GPU until its cycles are collected.
        torch.cuda.empty_cache()
    return None


def start_worker(environment: dict[str, str], stop_reader: Connection) -> None:
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def stop_when_pipe_closes() -> None:
        # The pipe closes when the parent stops the grid, and also when the parent dies. The worker
        # signals itself, since on Windows a signal from outside would kill it before it has saved.
        with suppress(EOFError, OSError):
            stop_reader.recv()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_when_pipe_closes, daemon=True).start()


def work(cell: Cell, shared: Settings) -> str | None:
    try:
        return run_cell(cell, shared)
    except Stopped as stop:
        os._exit(128 + stop.number)  # The pool would keep the process for another cell.


class Worker:
    """A process that takes cell after cell, so that what it has compiled serves them all."""

    def __init__(self, environment: dict[str, str], stop_reader: Connection) -> None:
        self.environment, self.stop_reader = environment, stop_reader
        self.pool: ProcessPoolExecutor | None = None

    def run(self, cell: Cell, shared: Settings) -> str | None:
        spawn = multiprocessing.get_context("spawn")
        arguments = self.environment, self.stop_reader
        self.pool = self.pool or ProcessPoolExecutor(1, spawn, start_worker, arguments)
        try:
            error = self.pool.submit(work, cell, shared).result()
        except BrokenProcessPool:
            error = "its process was killed, perhaps for lack of memory"
        except OSError as problem:
            error = str(problem)
        if error is not None:
            self.close()  # A failure can leave CUDA unusable in that process.
        return error

    def close(self) -> None:
        if self.pool is not None:
            self.pool.shutdown()
        self.pool = None


def cpu_only(cells: Sequence[Cell]) -> bool:
    return all(cell.draft.trainer.accelerator == "cpu" for cell in cells)


def visible_gpus() -> list[str]:
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def requested_threads() -> int | None:
    """OMP_NUM_THREADS, which may list a number for each level of nesting."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) or None if outermost.isdecimal() else None


class LocalQueue:
    def __init__(self, cells: Sequence[Cell], per_device: int | None) -> None:
        gpus = [] if cpu_only(cells) else visible_gpus()
        threads = requested_threads()
        cpu_runs = max(1, min(cores() // (threads or 1), MOST_CPU_RUNS))
        slots = (gpus * (per_device or 1) or [""] * (per_device or cpu_runs))[: len(cells)]
        threads = threads or max(1, cores() // len(slots))
        self.shared = {"data": {"workers": decoding_workers(len(slots))}}
        self.idle: SimpleQueue[Worker] = SimpleQueue()
        stop_reader, self.stop_writer = multiprocessing.Pipe(duplex=False)
        for gpu in slots:
            # Windows treats an empty variable as unset, which would show every GPU.
            environment = {"CUDA_VISIBLE_DEVICES": gpu or "-1", "OMP_NUM_THREADS": str(threads)}
            self.idle.put(Worker(environment, stop_reader))
        self.threads = ThreadPoolExecutor(len(slots))
        self.futures = {self.threads.submit(self.run, cell): cell for cell in cells}

    def run(self, cell: Cell) -> str | None:
        worker = self.idle.get()
        try:
            return worker.run(cell, self.shared)
        finally:
            self.idle.put(worker)

    def wait(self) -> list[Outcome]:
        ended, _ = wait(self.futures, timeout=1, return_when=FIRST_COMPLETED)
        return [(self.futures.pop(future), future.result()) for future in ended]

    def running(self) -> int:
        return sum(future.running() for future in self.futures)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        if self.running():
            self.stop_writer.close()  # Each worker saves its last epoch, and ends.
        wait([future for future in self.futures if future.running()])
        while not self.idle.empty():
            self.idle.get().close()
