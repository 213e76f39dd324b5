"""The folders of `errorkit run`: which run is the latest, and which of its nodes are still alive.

    DIR/0002-RUN/NODE/node.json

The number is taken when a run begins, one higher than any there. Two nodes that start before they can see
each other's folder may give one run two numbers, so runs are told apart by their names alone.
"""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from ... import limits
from ...evidence import Account, Evidence, What, Who
from ...rules import Rule
from ..jsonfile import complaint
from .accounts import NodeReader
from .node import RECORD, Node

_MISSED_BEATS = 3
_SURELY_LOST_BEATS = 60
_NEARLY_FULL = 0.9
_NUMBERED = re.compile(r"(\d+)-(.*)")


def run_of(folder: str) -> tuple[int, str]:
    """Return the number and the name of the run that a supervisor's folder is in."""
    parent = os.path.basename(os.path.dirname(folder))
    return (int(numbered[1][:9]), numbered[2]) if (numbered := _NUMBERED.fullmatch(parent)) else (0, parent)


def read_runs(
    folders: list[str], rules: Sequence[Rule], problems: list[str], lost: Collection[str] | None = None
) -> Evidence | None:
    """Read the folders of some supervisors, of which some may be known to be `lost`. None if none could be read."""
    runs: dict[str, list[str]] = {}
    order: dict[str, int] = {}
    for folder in folders:
        number, name = run_of(folder)
        runs.setdefault(name, []).append(folder)
        order[name] = min(number, order.get(name, number))
    names = sorted(runs, key=lambda name: (order[name], len(name), name))
    latest = _read_run(runs[names[-1]], rules, problems, lost)
    if latest is not None:
        earlier = [
            (name, _read_run(runs[name], rules, [], set(runs[name]))) for name in names[-limits.ATTEMPTS - 1 : -1]
        ]
        latest.earlier[:0] = [(name, evidence) for name, evidence in earlier if evidence is not None]
    return latest


def _nodes(folders: Iterable[str], problems: list[str]) -> Iterator[Node]:
    for folder in folders:
        try:
            yield Node(folder)
        except (OSError, ValueError) as problem:
            problems.append(complaint(os.path.join(folder, RECORD), problem))


def _read_run(
    folders: list[str], rules: Sequence[Rule], problems: list[str], stopped: Collection[str] | None
) -> Evidence | None:
    if not (nodes := list(_nodes(folders, problems))):
        return None
    stopped = _lost(nodes) if stopped is None else stopped
    lost = {node for node in nodes if node.exit_code is None and node.folder in stopped}
    run = Evidence(state="finished", hosts={node.host for node in nodes if node.host})
    attempts: dict[str, Evidence] = {}
    for node in nodes:
        evidence = NodeReader(node, problems).evidence(rules)
        for name, attempt in evidence.earlier:
            attempts.setdefault(name, Evidence()).add(attempt)
        evidence.earlier = []
        if node not in lost:
            evidence.statuses.append(node.exit_code)
        if node.exit_code is None and node not in lost:
            evidence.state = "running"
        if node in lost and not node.stop:
            evidence.accounts.append(_vanished(node, evidence, len(lost), len(nodes)))
        run.add(evidence)
    run.earlier = list(attempts.items())
    if len(lost) == len(nodes):
        run.state = "unknown"
    expected = max(node.record.get("nodes", 0) for node in nodes)
    if len(nodes) < expected:
        problems.append(f"Only {len(nodes):,} of the job's {expected:,} supervisors are in this evidence.")
    return run


def lost_among(folders: Iterable[str]) -> set[str]:
    """Watch the heartbeats of many jobs at once. One job after another would take seconds each."""
    return _lost(_nodes(folders, []))


def _lost(nodes: Iterable[Node]) -> set[str]:
    """Return the folders of the nodes with no end record whose heartbeat has stopped.

    No clock here can be trusted to agree with a node's. So a beat is compared with the other nodes' files,
    which one file server dated, and if that does not settle it, the heartbeat is watched.
    """
    newest, unended = 0.0, {}
    for node in nodes:
        newest = max(newest, node.written)
        if node.exit_code is None and not node.record.get("snapshot"):
            unended[node] = node.record.get("beat")
    interval = min(60, max([1, *(node.record.get("beat_seconds", 1) for node in unended)]))
    lost = {node for node in unended if newest - node.written > _SURELY_LOST_BEATS * interval}
    silent = unended.keys() - lost
    deadline = time.monotonic() + _MISSED_BEATS * interval
    while silent and time.monotonic() < deadline:
        time.sleep(interval / 10)
        for node in list(silent):
            try:
                node.refresh()
            except (OSError, ValueError):  # On NFS, a file that was just replaced can be stale for a moment.
                continue
            if node.record.get("beat") != unended[node]:
                silent.remove(node)
    return {node.folder for node in lost | silent}


def _vanished(node: Node, evidence: Evidence, lost: int, nodes: int) -> Account:
    ranks = sorted({process.rank for process in evidence.processes if process.rank is not None})
    held = f", with rank {ranks[0]}" if len(ranks) == 1 else f", with ranks {ranks[0]}-{ranks[-1]}" if ranks else ""
    if ranks and ranks[-1] - ranks[0] >= len(ranks):
        held = ", with ranks " + ", ".join(map(str, ranks))
    who = Who(ranks[0] if len(ranks) == 1 else None, host=node.host, ranks=tuple(ranks))
    gauge = node.record.get("memory") or {}
    used, before, limit = gauge.get("used", 0), gauge.get("before"), gauge.get("limit")
    memory = f", last seen using {used / limits.MIB:,.0f} MiB of {limit / limits.MIB:,.0f} MiB" if limit else ""
    account = Account("supervisor", who, What(), source=f"{node.path}:1", ended="job", unsure=True)
    # Kubernetes, and Slurm if so set, answer a memory kill by killing the whole cgroup, and with it the supervisor.
    if limit and used + max(0, used - (before or used)) >= _NEARLY_FULL * limit:
        what = What("oom", message=f"it vanished with its supervisor{memory}")
        return account._replace(what=what, inference="Its heartbeat stopped as memory reached the limit.")
    if node.record.get("container"):
        what = What("signal", message=f"its container vanished{memory}{held}")
        account = account._replace(what=what, inference="Its heartbeat stopped, and nothing shows why.")
    else:
        whose = "every" if lost == nodes else "its"
        account = account._replace(what=What("node", message=f"{whose} heartbeat stopped{held}"), unsure=lost > 1)
        account = account._replace(inference="Its supervisor's heartbeat stopped, with no end record.")
    if lost == nodes:
        reason = "No supervisor left an end record, so the whole job may have been killed."
        return account._replace(ended=None, inference=reason)
    return account
