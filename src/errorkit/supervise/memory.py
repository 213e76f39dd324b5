"""The kernel's count of memory kills, and the use and the limit of this process's cgroup."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..read.runs.node import Memory

_ROOT = "/sys/fs/cgroup"
_NO_LIMIT = 2**62  # Version 1 has no word for that, and gives a huge number.


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path)) as file:
            return file.read()
    except OSError:
        return ""


def _cgroups() -> list[str]:
    """Return this process's memory cgroup and those above it. In a container, only the top may be mounted."""
    memberships = _read("/proc/self/cgroup")
    version_1 = re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:(.*)", memberships, re.MULTILINE)
    found = version_1 or re.search(r"^0::(.*)", memberships, re.MULTILINE)
    parts = [part for part in found[1].split("/") if part] if found else []
    mount = os.path.join(_ROOT, "memory") if version_1 else _ROOT
    return [os.path.join(mount, *parts[:depth]) for depth in range(len(parts), -1, -1)]


def kills() -> int:
    """Return the nearest count there is: the cgroup's, or else the whole machine's."""
    files = [(folder, name) for folder in _cgroups() for name in ("memory.events", "memory.oom_control")]
    counts = (re.search(r"^oom_kill (\d+)", _read(*path), re.MULTILINE) for path in (*files, ("/proc/vmstat",)))
    return next((int(count[1]) for count in counts if count), 0)


def _tightest() -> tuple[int, str] | None:
    """Return the lowest limit on this process's cgroups, and the folder of the one that has it."""
    names = ("memory.max", "memory.limit_in_bytes")
    given = ((_read(folder, name).strip(), folder) for folder in _cgroups() for name in names)
    return min(
        ((int(text), folder) for text, folder in given if text.isdigit() and int(text) < _NO_LIMIT), default=None
    )


def limit() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *(_tightest() or ())[:1]])


class Gauge:
    """Memory in use under a cgroup's limit. If the kernel kills the whole cgroup, the last reading is all there is."""

    def __init__(self) -> None:
        self._cgroup = _tightest()
        self._used: int | None = None

    def read(self) -> Memory | None:
        if self._cgroup is None:
            return None
        most, folder = self._cgroup
        # Cached files fill any limit and are dropped to make room, so they do not count. Version 1 says "total_".
        counts = dict(line.split() for line in _read(folder, "memory.stat").splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        before, self._used = self._used, sum(int(counts.get(name, 0)) for name in names)
        return {"used": self._used, "before": before, "limit": most}
