"""How many cores this process may use."""

import os
from pathlib import Path

import psutil

# OpenMP's idle threads spin for so many turns before they sleep. The default of 300,000 starves a busy machine.
# With too few, they sleep between a model's operations, and a virtual machine is slow to wake them.
_SPIN_COUNT = "10000"


def limit_spinning() -> None:
    """Keep idle threads from hogging shared cores. It has effect only before torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPIN_COUNT)


def count_cores() -> int:
    """Count the physical cores that the affinity mask and a container's CPU quota allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed, read_quota() or allowed)


def threads_are_fixed() -> bool:
    """Tell whether the user has set OMP_NUM_THREADS. torchrun and accelerate set it to 1, which does not count."""
    chosen = os.environ.get("OMP_NUM_THREADS")
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ or "ACCELERATE_DYNAMO_BACKEND" in os.environ
    return bool(chosen) and not (chosen == "1" and is_launched)


def read_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """Read the tightest CPU quota, in whole cores, of this process's control group and those above it."""
    if not membership.exists():
        return None
    quotas = []
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1, or 2
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            quotas.append(_read_group_quota([root / controllers / folder / name for name in names]))
    return min((quota for quota in quotas if quota), default=None)


def _read_group_quota(files: list[Path]) -> int | None:
    """Read one control group's quota, in whole cores, from the files that hold it and its period."""
    try:
        numbers = " ".join(file.read_text() for file in files).split()
    except OSError:  # the group has no CPU controller
        return None
    if len(numbers) != 2 or not all(number.isdecimal() for number in numbers):  # "max" or -1 means no quota
        return None
    quota, period = map(int, numbers)
    return max(quota // period, 1) if quota else None
