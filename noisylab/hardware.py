"""What this process may use."""

import os


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # Counts what a scheduler has granted, on Linux.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def decoding_workers(processes: int) -> int:
    """For each of `processes` that share this machine, leaving it a core to train on."""
    return min(16, max(1, cores() // processes - 1))
