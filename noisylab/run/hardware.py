"""The cores and the memory that this process uses."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of glibc's mallopt.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # Counts what a scheduler has granted, on Linux.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def decoding_workers(processes: int) -> int:
    """For each of `processes` that share this machine, leaving it a core to train on."""
    return min(16, max(1, cores() // processes - 1))


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Have glibc keep the memory of freed tensors for the next step.

    By default it hands each large block back to the system, and the next step then takes a page
    fault for every 4 KiB of its activations. That is a third of a large step on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # glibc cannot be told to adapt these again, so they get the values that it adapts towards.
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)
