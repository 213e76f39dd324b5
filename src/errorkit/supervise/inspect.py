"""`errorkit.inspect`: report on a job while it runs, and leave it running."""

import os
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace

from .. import api
from ..model import Report
from ..read.folders import find
from ..read.jsonfile import integer
from ..read.runs.node import Node
from ..rules import Rule
from . import survey
from .folder import INSPECT

_ANSWER_SECONDS = 10  # A supervisor looks for requests each second, and a shared file system adds its delays.
_WATCH_SECONDS = 3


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
    processes = survey.family(map(int, pids))
    if dir is None and not native and (supervised := survey.run_folders(processes)):
        return _through(supervised, own_rules)
    with tempfile.TemporaryDirectory(prefix="errorkit-inspect-") as scratch:
        folder, notes = survey.save(processes, os.fspath(scratch if dir is None else dir), _WATCH_SECONDS, native)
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
            if node.exit_code is not None or (integer(node.record.get("inspected")) or 0) >= waiting[node.folder]:
                del waiting[node.folder]
    return [each for each in nodes if each.folder in waiting]


def _node(folder: str) -> Node | None:
    try:
        return Node(folder)
    except (OSError, ValueError):  # The report will say so.
        return None
