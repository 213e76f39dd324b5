"""The tree of a supervised job's processes: who started whom, and what came before what."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from . import exits, limits
from .evidence import PROMPTLY_NS, Account, Key, Process, Who
from .model import Branch


class Tree:
    def __init__(self, processes: list[Process]) -> None:
        self.processes: dict[Key, Process] = {each.key: each for each in processes}

    def process(self, who: Who) -> Process | None:
        return self.processes.get((who.host, who.pid))

    def parent(self, process: Process) -> Process | None:
        return self.processes.get(process.parent_key)

    def ancestors(self, process: Process) -> Iterator[Process]:
        for _ in range(limits.TREE_DEPTH):  # A reused pid can make a loop.
            if (parent := self.parent(process)) is None:
                return
            yield (process := parent)

    def is_rank(self, process: Process) -> bool:
        """Tell whether a launcher started this process as a rank, and a rank did not start it as a helper."""
        parent = self.parent(process)
        return process.rank is not None and (parent is None or parent.rank != process.rank)

    def is_companion(self, process: Process) -> bool:
        """Tell whether a process was meant to run for as long as its parent."""
        return process.worker or self.is_rank(process)

    def passed_on(self, process: Process) -> bool:
        return (parent := self.parent(process)) is not None and parent.exit_code == process.exit_code

    @cached_property
    def relays(self) -> set[Key]:
        """The shells and the like that exited with the status of a Python child, which has a record of its own."""
        failed = (each for each in self.processes.values() if each.exit_code and each.arguments and not each.reaped_ns)
        return {each.parent_key for each in failed if self.passed_on(each)}

    def followed(self, process: Process) -> bool:
        """Tell whether its parent started another child after it had ended."""
        return self._latest.get((process.parent_key, "started"), (0,))[0] > (process.ended_ns or math.inf)

    def outlived(self, process: Process) -> bool:
        """Tell whether its parent then ran other Python code, which succeeded."""
        started, later = self._latest.get((process.parent_key, "succeeded"), (0, process))
        another = later.name != process.name or later.inline
        return another and not self.is_companion(process) and started > (process.ended_ns or math.inf)

    def waited(self, process: Process, parent: Account) -> bool | None:
        """Tell whether a parent failed as soon as it had waited for this child and those that ran beside it.

        None if it is not known to have waited at all.
        """
        if not (process.reaped_ns and parent.when and parent.recorded):
            return None
        last, sibling = self._latest[process.parent_key, "reaped"]
        beside = (sibling.started_ns or last) < process.reaped_ns
        return parent.when.tick - (last if beside else process.reaped_ns) < PROMPTLY_NS

    @cached_property
    def _latest(self) -> dict[tuple[Key, str], tuple[int, Process]]:
        """For each parent, the last child to start, to start and succeed, and to be reaped."""
        latest: dict[tuple[Key, str], tuple[int, Process]] = {}
        for each in self.processes.values():
            started = None if each.worker else each.started_ns
            succeeded = started if each.exit_code == 0 and each.arguments else None
            for name, time in (("started", started), ("succeeded", succeeded), ("reaped", each.reaped_ns)):
                if time and time > latest.get((each.parent_key, name), (0,))[0]:
                    latest[each.parent_key, name] = time, each
        return latest

    @cached_property
    def began(self) -> dict[Key, int]:
        """When each process, or anything below it, was first seen."""
        began: dict[Key, int] = {}
        for process in self.processes.values():
            if started := process.started_ns:
                for each in (process, *self.ancestors(process)):
                    began[each.key] = min(began.get(each.key, started), started)
        return began

    def ranks(self) -> list[Process]:
        """Return the process that does each rank's work: the last Python one to start, its helpers aside."""
        found: dict[int, Process] = {}
        for each in sorted(self.processes.values(), key=lambda each: (bool(each.arguments), each.started_ns or 0)):
            helper = any(above.rank == each.rank and above.arguments for above in self.ancestors(each))
            if each.rank is not None and not helper:
                found[each.rank] = each
        return list(found.values())

    def path(self, who: Who) -> tuple[str, ...]:
        if (process := self.process(who)) is None:
            return who.path
        line = reversed([process, *self.ancestors(process)])
        return tuple(f"{each.name} (rank {each.rank})" if self.is_rank(each) else each.name for each in line)

    def branches(self) -> tuple[Branch, ...]:
        """Return the tree as rows, with siblings that are alike in one."""
        children: dict[Key | None, list[Process]] = defaultdict(list)
        for each in self.processes.values():
            children[each.parent_key if self.parent(each) else None].append(each)
        rows: list[Branch] = []

        def add(processes: list[Process], depth: int) -> None:
            alike: dict[tuple[bool, str, str], list[Process]] = defaultdict(list)
            for each in processes:
                name = re.sub(r"(?<!\d)\d+$", "N", each.name) if each.worker else each.name
                alike[each.exit_code == 0, name, _outcome(each)].append(each)
            for (_, name, outcome), same in sorted(alike.items()):
                if len(rows) < limits.TREE_ROWS and depth < limits.TREE_DEPTH:
                    ranks = tuple(sorted({each.rank for each in same if each.rank is not None}))
                    rows.append(Branch(depth, same[0].name if len(same) == 1 else name, len(same), ranks, outcome))
                    add([child for each in same for child in children.get(each.key, ())], depth + 1)

        add(children[None], 0)
        if len(rows) == limits.TREE_ROWS:
            rows.append(Branch(0, "...", 1, (), "the rest of the tree was cut"))
        return tuple(rows)


def _outcome(process: Process) -> str:
    code = process.exit_code
    if code is None:
        return "no status"
    return (code < 0 and exits.decode(code).signal) or f"exit {code}"
