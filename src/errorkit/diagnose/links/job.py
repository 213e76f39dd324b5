"""What a heuristic sees: the events of one attempt, sorted by what each means by itself."""

from collections import defaultdict

from ...evidence import Evidence
from ...rules.rule import CONNECTION, WAIT
from ...tree import Tree
from ..events import Event

QUOTED_CHARS = 12  # Fewer could be in another message by chance.
_FEW = 16


class Job:
    def __init__(self, events: list[Event], evidence: Evidence, tree: Tree) -> None:
        self.events, self.evidence, self.tree = events, evidence, tree
        roles: dict[str, list[Event]] = defaultdict(list)
        places = dict(sorted({each.meaning.likeness for each in events}, key=repr))
        for each in events:
            each.alike = places[each.meaning.likeness[0]]
            role: str = each.meaning.role
            if role in ("cause", "stopped"):
                role = "stop" if each.is_stop else "stopped" if each.what.sender == "launcher" else role
            roles[role].append(each)
        self.stops, self.stopped, self.handled = roles["stop"], roles["stopped"], roles["handled"]
        self.causes, self.fallout, self.wrappers = roles["cause"], roles["fallout"], roles["wrapper"]
        self.waits = [each for each in self.fallout if each.meaning.category in (CONNECTION, WAIT)]
        # The causes are exits with no reason, errors and signals that seem fatal, and what came in passing.
        self.exits = [each for each in self.causes if each.exit_code_only and not each.in_passing]
        self.errors = [each for each in self.causes if not (each.exit_code_only or each.in_passing)]
        self.caught = [each for each in self.causes if each.in_passing and each.what.chain]

        # The events of supervised processes, and those of them in which something went wrong.
        seen = (each for each in events if tree.processes and not each.account.inferred)
        self.placed = [(each, process) for each in seen if (process := tree.process(each.who))]
        ignored = (each for each in self.caught if each.account.afterwards and each.account.afterwards.ignored)
        harmless = {*self.stops, *self.stopped, *self.handled, *ignored}
        self.failing = [pair for pair in self.placed if pair[0] not in harmless]
        # An exit is a failure of its own if nothing failed below it, and its rank lost no peer.
        above = {ancestor.key for _, process in self.placed for ancestor in tree.ancestors(process)}
        lost = {each.who.rank for each in self.fallout} - {None} if self.exits else set()
        own = (each for each in self.exits if each.identifies_process and each.who.rank not in lost)
        self.failures = self.errors + [each for each in own if (each.who.host, each.who.pid) not in above]
        # Slurm words its clean-up after a failed task as it words scancel, but then srun says that it did it.
        self.clean_ups = [each for each in self.stopped if each.what.kind == "cancelled"]
        if self.clean_ups:
            self.clean_ups += [each for each in self.stops if not any(each.why_stopped)]


def few(events: list[Event]) -> list[Event]:
    """Return the first and the last of each kind, and of those a bounded number, to compare every event with."""
    ends: dict[object, list[Event]] = {}
    for each in sorted(events, key=lambda each: (each.account.when or ("", 0), each.account.source or "")):
        ends.setdefault(each.alike, [each])[1:] = [each]
    kept = list(dict.fromkeys(each for pair in ends.values() for each in pair))
    return kept if len(kept) <= 2 * _FEW else kept[:_FEW] + kept[-_FEW:]
