"""The folders of `errorkit run`: which run is the latest, and which of its nodes are still alive.

    DIR/0002-RUN/NODE/node.json

The number is taken when a run begins, one higher than any there. Two nodes that start before they can see
each other's folder may give one run two numbers, so runs are told apart by their names alone.
"""

import os
import re
import time
from collections.abc import Sequence

from ... import limits
from ...evidence import Account, Evidence, What, Who
from ...rules import Rule
from ..jsonfile import complaint, integer
from .accounts import NodeReader
from .node import RECORD, Node

_MISSED_BEATS = 3
_SURELY_LOST_BEATS = 60
_NUMBERED = re.compile(r"(\d+)-(.*)")


def read_runs(folders: list[str], rules: Sequence[Rule], problems: list[str]) -> Evidence | None:
    """Read the folders of some supervisors. Returns None if none could be read."""
    runs: dict[str, list[str]] = {}
    order: dict[str, int] = {}
    for folder in folders:
        parent = os.path.basename(os.path.dirname(folder))
        number, name = numbered.groups() if (numbered := _NUMBERED.fullmatch(parent)) else ("0", parent)
        runs.setdefault(name, []).append(folder)
        order[name] = min(int(number[:9]), order.get(name, 10**9))
    names = sorted(runs, key=lambda name: (order[name], len(name), name))
    latest = _read_run(runs[names[-1]], rules, problems, watch=True)
    if latest is not None:
        earlier = [(name, _read_run(runs[name], rules, [], watch=False)) for name in names[-limits.ATTEMPTS - 1 : -1]]
        latest.earlier[:0] = [(name, evidence) for name, evidence in earlier if evidence is not None]
    return latest


def _read_run(folders: list[str], rules: Sequence[Rule], problems: list[str], watch: bool) -> Evidence | None:
    nodes = []
    for folder in folders:
        try:
            nodes.append(Node(folder))
        except (OSError, ValueError) as problem:
            problems.append(complaint(os.path.join(folder, RECORD), problem))
    if not nodes:
        return None
    lost = _lost(nodes) if watch else {node for node in nodes if node.exit_code is None}
    run = Evidence(state="finished")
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
    expected = max(integer(node.record.get("nodes")) or 0 for node in nodes)
    if len(nodes) < expected:
        problems.append(f"Only {len(nodes):,} of the job's {expected:,} supervisors are in this evidence.")
    return run


def _lost(nodes: list[Node]) -> set[Node]:
    """Return the nodes with no end record whose heartbeat has stopped.

    No clock here can be trusted to agree with a node's. So a beat is compared with the other nodes' files,
    which one file server dated, and if that does not settle it, the heartbeat is watched.
    """
    newest = max(node.written for node in nodes)
    unended = {
        node: node.record.get("beat") for node in nodes if node.exit_code is None and not node.record.get("snapshot")
    }
    interval = min(60, max([1, *(integer(node.record.get("beat_seconds")) or 1 for node in unended)]))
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
    return lost | silent


def _vanished(node: Node, evidence: Evidence, lost: int, nodes: int) -> Account:
    ranks = sorted({process.rank for process in evidence.processes if process.rank is not None})
    held = f", with rank {ranks[0]}" if len(ranks) == 1 else f", with ranks {ranks[0]}-{ranks[-1]}" if ranks else ""
    if ranks and ranks[-1] - ranks[0] >= len(ranks):
        held = ", with ranks " + ", ".join(map(str, ranks))
    who = Who(ranks[0] if len(ranks) == 1 else None, host=node.host, ranks=tuple(ranks))
    what = What("node", message=f"its heartbeat stopped{held}")
    account = Account("supervisor", who, what, source=f"{node.path}:1", unsure=lost > 1)
    if lost == nodes:
        return account._replace(inference="No supervisor left an end record, so the whole job may have been killed.")
    return account._replace(ended="job", inference="Its supervisor's heartbeat stopped, with no end record.")
