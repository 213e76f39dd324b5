"""`errorkit.inspect`: report on a job while it runs, and leave it running."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import psutil

from .. import api, identity, limits
from ..capture import journal, stacks
from ..capture.stacks import Load, Trail, kernel_wait
from ..model import Report
from ..read.folders import find
from ..read.runs.node import RECORD, Node, NodeRecord
from ..redact import known_secrets
from ..rules import Rule
from . import py_spy
from .descendants import is_python, started_ns
from .evidence import source_code
from .folder import INSPECT, make_node_folder

_ANSWER_SECONDS = 10  # A supervisor looks for requests each second, and a shared file system adds its delays.
_WATCH_SECONDS = 3

_PAUSE = 0.2
_SPY_SECONDS = 10
_FORBIDDEN = (
    "Reading process {} is not permitted. Run this with sudo (in a container, add the SYS_PTRACE capability), "
    "or start the job under `errorkit run --dir DIR` and inspect DIR."
)


def inspect(
    *targets: api.Path | int, dir: api.Path | None = None, native: bool = False, rules: Iterable[Rule | api.Path] = ()
) -> Report:
    """Report on a running job. Its `root_cause` is the hang, or None if the job is making progress.

    A target is a folder of `errorkit run`, or the pid of any process, which stands for its descendants too. What is
    seen of pids is kept in `dir`. With `native`, each is paused once, to read its C frames.
    Raises ValueError if a target is neither, or may not be read.
    """
    names = [str(each) if isinstance(each, int) else os.fspath(each) for each in targets]
    folders = [
        each for each, target in zip(names, targets, strict=True) if os.path.isdir(each) and type(target) is not int
    ]
    pids = [each for each in names if each not in folders]
    if not names:
        raise ValueError("Give a run folder or a pid to inspect.")
    if wrong := [each for each in pids if not (each.isascii() and each.isdigit() and len(each) < 10)]:
        raise ValueError(f"{wrong[0]} is neither a folder nor a pid.")
    if folders and (pids or dir is not None):
        raise ValueError("A run folder holds its whole job already, so it takes no pid and no other folder to save in.")
    own_rules = api.load_rules(rules)
    if folders:
        return _through(folders, own_rules)
    processes = _family(map(int, pids))
    if dir is None and not native and (supervised := _run_folders(processes)):
        return _through(supervised, own_rules)
    with tempfile.TemporaryDirectory(prefix="errorkit-inspect-") as scratch:
        folder, notes = _save(processes, os.fspath(scratch if dir is None else dir), _WATCH_SECONDS, native)
        report = api.explain(os.path.dirname(folder), rules=own_rules)
    if dir is None and report.root_cause is not None:  # Its files are gone.
        root = report.root_cause._replace(source=None)
        report = replace(report, root_cause=root, groups=(replace(report.groups[0], example=root), *report.groups[1:]))
    return replace(report, notes=(*report.notes, *notes))


def _through(folders: list[str], rules: list[Rule]) -> Report:
    if not (nodes := set(find(folders).nodes)):
        raise ValueError(f"{', '.join(folders)} is no folder of `errorkit run --dir`.")
    began, silent = time.monotonic(), _ask(nodes)
    report = api.explain(*folders, rules=rules)
    if report.state == "running" and not report.failed and not silent:  # It may have stopped just now.
        time.sleep(max(began + _WATCH_SECONDS - time.monotonic(), 0))
        silent = _ask(nodes)
        report = api.explain(*folders, rules=rules)
    notes = [f"{len(silent):,} supervisors did not answer, such as that of {silent[0].host}."] if silent else []
    return replace(report, notes=(*report.notes, *notes))


def _ask(folders: Iterable[str]) -> list[Node]:
    """Have each running supervisor bring its folder up to date. Returns those that did not."""
    nodes = list(filter(None, map(_node, folders)))
    newest = max((each.written for each in nodes), default=0)
    waiting: dict[str, int] = {}
    for node in nodes:
        if node.exit_code is None and "inspected" in node.record and newest - node.written < 120:
            try:
                with open(os.path.join(node.folder, INSPECT), "ab") as request:
                    request.write(b".")
                    waiting[node.folder] = request.tell()
            except OSError as problem:
                raise ValueError(
                    f"{node.folder} cannot be written ({problem.strerror}), so use `errorkit explain`."
                ) from None
    deadline = time.monotonic() + _ANSWER_SECONDS
    while waiting and time.monotonic() < deadline:
        time.sleep(0.1)
        for node in filter(None, map(_node, list(waiting))):
            if node.exit_code is not None or node.record.get("inspected", 0) >= waiting[node.folder]:
                del waiting[node.folder]
    return [each for each in nodes if each.folder in waiting]


def _node(folder: str) -> Node | None:
    try:
        return Node(folder)
    except (OSError, ValueError):  # The report will say so.
        return None


def _family(pids: Iterable[int]) -> list[psutil.Process]:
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


def _run_folders(processes: list[psutil.Process]) -> list[str]:
    """Return the folders of the runs that they belong to."""
    nodes = {_environment(each).get(identity.NODE_FOLDER, "") for each in processes}
    return sorted({os.path.dirname(each) for each in nodes if os.path.isdir(each)})


def _cpu_time(pid: int, task: int) -> int | None:
    try:
        with open(f"/proc/{pid}/task/{task}/schedstat", "rb") as file:
            return int(file.read().split()[0])
    except (OSError, ValueError, IndexError):
        return None


class _Inspected:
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
            threads = py_spy.threads(self.pid, _SPY_SECONDS, native) if self.python else []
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
                trails[task].native = py_spy.native_calls(thread)
            else:
                py_spy.follow(trails[task], thread, self.pid, _cpu_time(self.pid, task), now)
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


def _save(processes: list[psutil.Process], root: str, seconds: float, native: bool) -> tuple[str, list[str]]:
    """Returns the node's folder within `root`, and notes for the report."""
    inspected = []
    for process in processes[: limits.INSPECTED]:
        with contextlib.suppress(psutil.Error):
            inspected.append(_Inspected(process))
    if not inspected:
        raise ValueError("That process has ended.")
    host = identity.named_host(inspected[-1].env) or identity.host()
    with ThreadPoolExecutor(py_spy.AT_ONCE) as pool:
        list(pool.map(_Inspected.look, inspected))
        deadline = time.monotonic() + seconds - _PAUSE
        while time.monotonic() < deadline:
            time.sleep(_PAUSE)
            list(pool.map(_Inspected.look, inspected))
        now = time.time_ns()
        list(pool.map(lambda each: each.look(native=True), [each for each in inspected if native and each.python]))
    inspected = [each for each in inspected if each.process.is_running()]
    known = {each.pid for each in processes} | {os.getpid()}
    for parent in list(inspected):  # A child that has just begun is at work, and its parent may be waiting for that.
        with contextlib.suppress(psutil.Error):
            inspected += [_Inspected(each) for each in parent.process.children() if each.pid not in known]
    try:
        # A second look at the same process begins another run, and one at another node's joins this one.
        folder = make_node_folder(os.path.abspath(root), "inspect", f"{host}-{processes[0].pid}")
        for each in inspected:
            each.write(folder, host, now)
        record = NodeRecord(errorkit_node=1, snapshot=True, host=host, time_ns=now)
        record.update(source_code(folder, known_secrets()))
        with open(os.path.join(folder, RECORD), "w") as file:
            json.dump(record, file)
    except OSError as problem:
        raise ValueError(f"{root} cannot be written ({problem.strerror}).") from None
    unread = [each.pid for each in inspected if each.trails and not each.read]
    notes = [f"py-spy could not read {len(unread):,} Python processes, such as {unread[0]}."] if unread else []
    if len(processes) > limits.INSPECTED:
        notes.append(f"Only {limits.INSPECTED:,} of {len(processes):,} processes were inspected.")
    return folder, notes
