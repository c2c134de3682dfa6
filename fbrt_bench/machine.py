"""What this process may use of its machine."""

import os


def usable_cores() -> int:
    """The cores of its affinity. A Slurm job or a container has far fewer than its node."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
