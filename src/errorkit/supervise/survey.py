"""Watch processes that have no supervisor for a few seconds, and save what was seen as a node's folder."""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from .. import identity, limits
from ..capture import journal, stacks
from ..capture.trail import Load, Trail, kernel_wait
from ..read.runs.node import RECORD
from ..redact import known_secrets
from . import spy
from .claim import claim
from .descendants import is_python, started_ns
from .evidence import source_code

_PAUSE = 0.2
_SPY_SECONDS = 10
_FORBIDDEN = (
    "Reading process {} is not permitted. Run this with sudo (in a container, add the SYS_PTRACE capability), "
    "or start the job under `errorkit run --dir DIR` and inspect DIR."
)


def family(pids: Iterable[int]) -> list[psutil.Process]:
    if not psutil.LINUX:
        raise ValueError("Only on Linux can a pid be inspected. Start the job under `errorkit run --dir DIR`.")
    found: dict[int, psutil.Process] = {}
    for pid in pids:
        try:
            top = psutil.Process(pid)
            found |= {each.pid: each for each in (top, *top.children(recursive=True))}
        except psutil.Error:
            raise ValueError(f"There is no process {pid}.") from None
    found.pop(os.getpid(), None)
    return list(found.values())


def _environment(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):
        return {}


def run_folders(processes: list[psutil.Process]) -> list[str]:
    """Return the folders of the runs that they belong to."""
    nodes = {_environment(each).get(identity.NODE_FOLDER, "") for each in processes}
    return sorted({os.path.dirname(each) for each in nodes if os.path.isdir(each)})


def _cpu_time(pid: int, task: int) -> int | None:
    try:
        with open(f"/proc/{pid}/task/{task}/schedstat", "rb") as file:
            return int(file.read().split()[0])
    except (OSError, ValueError, IndexError):
        return None


class _Subject:
    """One process. Raises psutil.Error if it has ended."""

    def __init__(self, process: psutil.Process) -> None:
        self.process, self.pid, self.env = process, process.pid, _environment(process)
        try:
            self.python = is_python(process)
        except psutil.AccessDenied:
            raise ValueError(_FORBIDDEN.format(self.pid)) from None
        words = process.cmdline()[1:] if self.python else []
        script = "python" if "-c" in words else next((each for each in words if not each.startswith("-")), None)
        self.row = {"pid": self.pid, "parent": process.ppid(), "name": os.path.basename(script or process.name())}
        self.row["started_ns"] = started_ns(process)
        self.trails: dict[int, Trail] = {}
        self.load, self.began = Load(), 0
        self.suspended, self.read = True, not self.python

    def look(self, native: bool = False) -> None:
        threads: list[dict[str, Any]] = []
        try:
            threads = spy.threads(self.pid, _SPY_SECONDS, native) if self.python else []
            self.read = True
        except PermissionError:
            raise ValueError(_FORBIDDEN.format(self.pid)) from None
        except OSError:  # Reading a process that is not paused fails now and then.
            if self.trails:
                return
        now = time.time_ns()
        self.began = self.began or now
        trails: dict[int, Trail] = {}
        for thread in threads[: limits.THREADS] or [{"os_thread_id": self.pid, "frames": []}]:
            task = thread["os_thread_id"] or -thread["thread_id"]  # With no id from the kernel, it has no CPU clock.
            name = (thread.get("thread_name") or str(abs(task))) if trails else None
            # py-spy does not say which are daemons. Most threads that nap in a loop are.
            trails[task] = self.trails.get(task) or Trail(name, daemon=bool(trails))
            if native:
                trails[task].native = spy.native_calls(thread)
            else:
                spy.follow(trails[task], thread, self.pid, _cpu_time(self.pid, task), now)
        self.trails = trails
        with contextlib.suppress(psutil.Error):
            self.suspended &= self.process.status() == psutil.STATUS_STOPPED
            self.load.step(int(sum(self.process.cpu_times()[:2]) * 1e9), now)

    def write(self, folder: str, host: str, now: int) -> None:
        stem = os.path.join(folder, f"{self.pid}-{self.row['started_ns']}")
        fields = {"state": "suspended" if self.suspended else None, "busy": self.load.busy or None}
        rows = [trail.text(now, kernel_wait(task)) for task, trail in self.trails.items()]
        sample = journal.line("sample", time=now, progress=self.began, **fields)
        stacks.write_samples(stem + stacks.SUFFIX, "".join([sample, *rows]))
        calls = (call for trail in self.trails.values() for call in trail.stack())
        worker = any(function == "_bootstrap" and file.endswith("process.py") for file, function, _ in calls)
        who = {
            **self.row,
            **identity.place(self.env),
            "worker": worker or None,
            "arguments": self.pid if self.python else None,
        }
        with open(stem + journal.SUFFIX, "w", encoding="utf-8", errors="replace") as file:
            file.write(journal.line("process", time=who.pop("started_ns"), host=host, **who))


def save(processes: list[psutil.Process], root: str, seconds: float, native: bool) -> tuple[str, list[str]]:
    """Returns the node's folder within `root`, and notes for the report."""
    subjects = []
    for process in processes[: limits.INSPECTED]:
        with contextlib.suppress(psutil.Error):
            subjects.append(_Subject(process))
    if not subjects:
        raise ValueError("That process has ended.")
    host = identity.named_host(subjects[-1].env) or identity.host()
    with ThreadPoolExecutor(spy.AT_ONCE) as pool:
        list(pool.map(_Subject.look, subjects))
        deadline = time.monotonic() + seconds - _PAUSE
        while time.monotonic() < deadline:
            time.sleep(_PAUSE)
            list(pool.map(_Subject.look, subjects))
        now = time.time_ns()
        list(pool.map(lambda each: each.look(native=True), [each for each in subjects if native and each.python]))
    subjects = [each for each in subjects if each.process.is_running()]
    known = {each.pid for each in processes} | {os.getpid()}
    for parent in list(subjects):  # A child that has just begun is at work, and its parent may be waiting for that.
        with contextlib.suppress(psutil.Error):
            subjects += [_Subject(each) for each in parent.process.children() if each.pid not in known]
    try:
        # A second look at the same process begins another run, and one at another node's joins this one.
        folder = claim(os.path.abspath(root), "inspect", f"{host}-{processes[0].pid}")
        for each in subjects:
            each.write(folder, host, now)
        secrets = known_secrets()
        record = {"errorkit_node": 1, "snapshot": True, "host": host, "time_ns": now, **source_code(folder, secrets)}
        with open(os.path.join(folder, RECORD), "w") as file:
            json.dump(record, file)
    except OSError as problem:
        raise ValueError(f"{root} cannot be written ({problem.strerror}).") from None
    unread = [each.pid for each in subjects if each.trails and not each.read]
    notes = [f"py-spy could not read {len(unread):,} Python processes, such as {unread[0]}."] if unread else []
    if len(processes) > limits.INSPECTED:
        notes.append(f"Only {limits.INSPECTED:,} of {len(processes):,} processes were inspected.")
    return folder, notes
