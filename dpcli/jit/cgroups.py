"""What a container or a batch job allows this process. Each level of its control groups may set a limit."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """Each level's folder, and whether it is of version 1."""
    for line in OWN_CGROUP.read_text(encoding="utf-8").splitlines() if OWN_CGROUP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from ((CGROUPS / controllers / each, bool(controllers)) for each in (own, *own.parents))


def memory_room() -> Iterator[int]:
    """The bytes that each level may still take. Cached files can be dropped."""
    for folder, is_old in _groups("memory"):
        names = ("limit_in_bytes", "usage_in_bytes", "total_") if is_old else ("max", "current", "")
        with suppress(OSError, ValueError, KeyError):  # no such group, or a limit of "max"
            limit, used, stat = ((folder / f"memory.{name}").read_text("utf-8") for name in (*names[:2], "stat"))
            counts = dict(entry.split() for entry in stat.splitlines())
            yield int(limit) - int(used) + sum(int(counts[f"{names[2]}{k}active_file"]) for k in ("", "in"))


@cache
def cpu_quota() -> float:
    """In cores; infinite where there is none."""
    least = math.inf
    for folder, is_old in _groups("cpu"):
        names = ("cfs_quota_us", "cfs_period_us") if is_old else ("max",)
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / f"cpu.{name}").read_text("utf-8") for name in names).split())
            least = min(least, quota / period) if quota > 0 else least
    return least
