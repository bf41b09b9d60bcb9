"""What this process may use."""

import os


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # Counts what a scheduler has granted, on Linux.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
