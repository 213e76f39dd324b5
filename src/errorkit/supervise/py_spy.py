"""Read a Python process from outside, with py-spy. It needs no hook and no GIL, but the right to ptrace."""

import json
import os
import shutil
import subprocess
import sysconfig
from itertools import takewhile
from typing import Any

from ..capture.stacks import Trail

AT_ONCE = 16


def threads(pid: int, seconds: float, native: bool = False) -> list[dict[str, Any]]:
    """Return its threads, the main one first. Only for `native` frames is it paused.

    Raises PermissionError if that is forbidden, and another OSError if it cannot be read.
    """
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    command = [program, "dump", "--json", "--native" if native else "--nonblocking", "--pid", str(pid)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
        if b"Permission" in done.stderr or b"not permitted" in done.stderr:
            raise PermissionError(pid)
        found = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError) as problem:
        raise OSError(f"py-spy could not read process {pid}") from problem
    found.reverse()  # It lists the newest first.
    if found and found[0]["os_thread_id"] is None:  # Before Python 3.11, only pausing the process gives the ids.
        tasks = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda task: (task != pid, task))
        for thread, task in zip(found, tasks if len(tasks) == len(found) else [pid], strict=False):
            thread["os_thread_id"] = task
    return sorted(found, key=lambda each: each["os_thread_id"] != pid)


def native_calls(thread: dict[str, Any]) -> list[str]:
    """Name the C functions beneath a thread's innermost Python frame, outermost first."""
    beneath = takewhile(lambda each: each["module"] is not None, thread["frames"])
    return [f"{each['name']} ({os.path.basename(each['module'])})" for each in beneath][::-1]


def follow(trail: Trail, thread: dict[str, Any], pid: int, used: int | None, now: int) -> None:
    """Take a step along a thread's trail. A script that was named by a relative path can have that as its file."""
    try:
        folder = os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        folder = ""
    stack = []
    for frame in reversed(thread["frames"]):
        file = frame["filename"] if frame["filename"].startswith("<") else os.path.join(folder, frame["filename"])
        stack.append((file, frame["name"].rpartition(".")[2], frame["line"]))  # Tracebacks leave the class out.
    trail.step(stack, used, now)
