"""The limits that Linux's control groups set, as Docker, Kubernetes and Slurm use them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def core_limit() -> float:
    """Returns how many cores' time the process may use, or infinity."""
    shares = [math.inf]
    for folder in _folders("cpu"):
        with suppress(ValueError):  # the group has no limit
            quota, period = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            shares.append(quota / period)
    return min(shares)


def memory_limit() -> float:
    """Returns how many bytes the process may use, or infinity."""
    limits = [_numbers(f, "memory.max", "memory.limit_in_bytes") for f in _folders("memory")]
    return min((limit for each in limits for limit in each), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Yields the process's group and those above it. A container sees its own as the topmost."""
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (GROUPS / controllers / each for each in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Returns the numbers in those of the files that exist. No limit is written as max or -1."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
