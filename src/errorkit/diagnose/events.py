"""Events, the links between them, and their order. A `Job` holds those of one attempt."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .. import exits
from ..evidence import STOP_KINDS, Account, Evidence, What, Who
from ..model import Error, Frame, Kind, Role
from ..rules import Rule
from ..rules.rule import CONNECTION, INTERRUPT, PREEMPTED, WAIT
from ..tree import Tree

Basis = Literal["observed", "stated", "guessed"]  # By a process or a supervisor; in a tool's words; by a heuristic.
Relation = Literal["survived", "stopped_by", "restates", "reacts_to"]
Signature = tuple[str, str, str | None, str | None]  # A name, the shape of the message, and two functions.

QUOTED_CHARS = 12  # Fewer could be in another message by chance.
_FEW = 16


class Symptom(NamedTuple):
    """What an account says by itself. It is the same for all that tell of the same error."""

    kind: Kind
    type: str | None
    message: str
    headline: str
    frames: tuple[Frame, ...]
    rule: Rule | None
    role: Role  # Its rule's. Only links give an event the role that a report shows.
    category: str | None
    signature: Signature
    likeness: tuple[object, object]  # Two errors are alike if they share either: their words, or their place.
    signal: str | None = None  # Known, or likely from an exit code.
    because: Error | None = None  # The error that the lead was deliberately raised from.

    @property
    def words(self) -> tuple[str, str]:
        return self.signature[0], " ".join(self.headline[:200].removesuffix("...").split())


@dataclass(slots=True, eq=False)
class Event:
    """One thing that went wrong in one process, with all its accounts made one."""

    account: Account
    who: Who
    what: What
    symptom: Symptom
    alike: object = None  # Equal for events that are one cause.

    @property
    def identifies_process(self) -> bool:
        return self.who.pid is not None or self.who.any_rank is not None

    @property
    def exit_code_only(self) -> bool:
        """Whether it is an exit that gave no reason, whatever line happened to come last."""
        if self.symptom.kind != "exit" or self.account.inferred or self.what.own_words:
            return False
        return self.what.chain[-1].number is not None if self.what.chain else not self.only_killed

    @property
    def gives_no_reason(self) -> bool:
        if self.account.inference:
            return self.account.ended is None
        return self.exit_code_only and not (self.in_passing or self.is_stop)

    @property
    def only_killed(self) -> bool:
        """Whether it is a SIGKILL, which anyone may send, or an exit code that only suggests a crash."""
        if self.symptom.kind == "signal":
            return self.symptom.signal == "SIGKILL"
        return self.symptom.kind == "exit" and not self.what.chain and exits.decode(self.what.exit_code or 0).crashed

    @property
    def in_passing(self) -> bool:
        """Whether nothing shows that it was fatal: a line with no stack, or an error that was being handled."""
        account = self.account
        if self.what.kind == "exit" and self.what.exit_code is None:
            return account.ended in (None, "process") and not account.inferred
        return account.ended is None and (account.recorded or not self.symptom.frames) and not account.inferred

    @property
    def conclusive(self) -> bool:
        """Whether it would be a sure verdict, if nothing else had gone wrong."""
        is_cause = self.what.kind != "hang" if self.is_stop else self.symptom.role == "cause"
        return is_cause and not (self.account.unsure or self.in_passing or self.exit_code_only or self.only_killed)

    @property
    def is_stop(self) -> bool:
        """Whether it befell the job from outside."""
        symptom, what = self.symptom, self.what
        if symptom.role == "stopped":
            return symptom.category == INTERRUPT or (symptom.signal == "SIGINT" and what.sender is None)
        stop = symptom.kind in STOP_KINDS or (what.exit_code == 124 and self.exit_code_only)
        return stop and what.sender != "launcher" and not self.account.inferred

    @property
    def why_stopped(self) -> tuple[bool, ...]:
        """The reasons that a stop can give, the most telling first."""
        kind = self.symptom.kind
        return kind == "timeout", self.symptom.category == PREEMPTED, kind == "hang", self.exit_code_only

    @property
    def has_known_reason(self) -> bool:
        """Whether a stop gives its reason, or was seen by a supervisor to come from outside."""
        return any(self.why_stopped) or self.account.witness == "supervisor"

    def delay(self, earlier: "Event") -> int | None:
        """Return by how many ticks it followed `earlier`, if they share a clock."""
        mine, theirs = self.account.when, earlier.account.when
        return mine.tick - theirs.tick if mine and theirs and mine.clock == theirs.clock else None

    def follows(self, earlier: "Event") -> bool:
        return (self.delay(earlier) or 0) > 0


class Link(NamedTuple):
    """Why an event is not the root cause."""

    event: Event
    relation: Relation
    basis: Basis
    reason: str
    # The link holds only while one of these was neither survived nor stopped. With none, it holds regardless.
    others: Sequence[Event] = ()


def earliest(events: Iterable[Event], sign: int = 1) -> list[Event]:
    """Return those that none is known to have come before, or with `sign` -1, after."""
    timed = [(each, each.account.when) for each in events]
    ticks: dict[str, int] = {}
    for _, when in timed:
        if when is not None and sign * when.tick <= sign * ticks.get(when.clock, when.tick):
            ticks[when.clock] = when.tick
    return [each for each, when in timed if when is None or ticks[when.clock] == when.tick]


def first(events: Sequence[Event], sign: int = 1) -> Event:
    """Choose by known order, then by strength of evidence, then by rarity. The order of reading plays no part."""
    crowd = Counter(each.alike for each in events)

    def precedence(event: Event) -> tuple[object, ...]:
        account, symptom, who = event.account, event.symptom, event.who
        hearsay = account.witness in ("report", "silence"), not account.reported_at_exit
        weakness = event.exit_code_only, event.only_killed, not account.recorded, crowd[event.alike], not symptom.frames
        place = who.rank is None, who.rank or 0, symptom.headline, who.host or "", who.pid or 0, account.source or ""
        return hearsay, weakness, place

    return min(earliest(events, sign), key=precedence)


class Job:
    def __init__(self, events: list[Event], evidence: Evidence, tree: Tree) -> None:
        self.events, self.evidence, self.tree = events, evidence, tree
        roles: dict[str, list[Event]] = defaultdict(list)
        places = dict(sorted({each.symptom.likeness for each in events}, key=repr))
        for each in events:
            each.alike = places[each.symptom.likeness[0]]
            role: str = each.symptom.role
            if role in ("cause", "stopped"):
                role = "stop" if each.is_stop else "stopped" if each.what.sender == "launcher" else role
            roles[role].append(each)
        self.stops, self.stopped, self.handled = roles["stop"], roles["stopped"], roles["handled"]
        self.causes, self.fallout, self.wrappers = roles["cause"], roles["fallout"], roles["wrapper"]
        self.waits = [each for each in self.fallout if each.symptom.category in (CONNECTION, WAIT)]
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
