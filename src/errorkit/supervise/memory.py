"""The kernel's count of memory kills, and the limit that applies to this process."""

from __future__ import annotations

import os
import re

_ROOT = "/sys/fs/cgroup"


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


def limit() -> int:
    import psutil

    given = (_read(folder, name).strip() for folder in _cgroups() for name in ("memory.max", "memory.limit_in_bytes"))
    return min([psutil.virtual_memory().total, *(int(each) for each in given if each.isdigit())])
