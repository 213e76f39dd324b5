"""Fold a job's stacks into rows: ranks that stand alike in one, with their threads and workers beneath."""

import re
from collections import defaultdict

from .. import limits
from ..model import StackGroup, StackState
from .activity import DOING, Activity
from .describe import Describer
from .hangs import Hang
from .waits import STUCK


def stack_groups(hang: Hang, describe: Describer) -> tuple[tuple[StackGroup, ...], int]:
    """Return the rows, with those that lead to a culprit first, and how many were left out."""
    culprits, named = set(hang.culprits), hang.account is not None and hang.account.who.pid is not None
    rows: list[tuple[int, list[Activity]]] = []

    def state(each: Activity) -> StackState:
        if (each in culprits and named) or each.state in STUCK:
            return "stuck" if hang.account else "waiting"
        return "idle" if each.state == "idle" else "working" if each.state in ("working", "looping") else "waiting"

    def leads(each: Activity) -> bool:
        return each in culprits or any(map(leads, each.below))

    def add(activities: list[Activity], depth: int) -> None:
        alike: dict[object, list[Activity]] = defaultdict(list)
        for each in activities:
            if not (each.thread_name and each.state == "idle"):
                alike[not leads(each), _name(each), each.state, each.stack].append(each)
        for same in sorted(alike.values(), key=lambda same: (not leads(same[0]), same[0].state == "idle", len(same))):
            rows.append((depth, same))
            add([child for each in same for child in each.below], depth + 1)

    add(hang.waits.tops, 0)
    return tuple(
        StackGroup(
            depth,
            describe.text(_name(same[0]) if same[1:] else _name(same[0], numbered=True)),
            len(same),
            tuple(sorted({each.process.rank for each in same if each.process.rank is not None})),
            state(same[0]),
            _doing(same[0], same[0] in culprits),
            round(min(each.seconds for each in same)) if same[0].state not in ("working", "idle") else None,
            tuple(map(describe.frame, same[0].stack)),
        )
        for depth, same in rows[: limits.TREE_ROWS]
    ), max(len(rows) - limits.TREE_ROWS, 0)


def _doing(each: Activity, culprit: bool) -> str:
    if each.state == "working" and not each.seconds and (culprit or (each.frames and each.thread is None)):
        return "stuck" if culprit else "last seen"  # One stack does not show that it moves.
    return DOING[each.state]


def _name(each: Activity, numbered: bool = False) -> str:
    # A thread with no name of its own is called "Thread-1 (function)".
    name = (
        "thread " + re.sub(r"^Thread-\d+ \((.*)\)$", r"\1", each.thread_name) if each.thread_name else each.process.name
    )
    return name if numbered or not (each.thread_name or each.process.worker) else re.sub(r"\d+", "N", name)
