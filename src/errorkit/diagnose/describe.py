"""Turn events into what a report shows: summarised, grouped like with like, and with secrets masked."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from .. import limits, redact
from ..model import ARRAY, Error, Failure, Frame, Group, Role, StackGroup, StackState, headline
from ..tree import Tree
from .events import Event, first
from .hangs import Hang
from .interpret import detail
from .waits import DOING, STUCK, Activity

_ROLES = get_args(Role)
_GPU = re.compile(r"\b(?:GPU|cuda:|device) ?(\d{1,3})\b|\(PCI:([\w:.]+)\)")

_LOADER = re.compile(r"in (DataLoader worker) process (\d+)")
_STARTED_A_CHILD = re.compile(r"ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception")
_PARENTS = 8


def fingerprint(event: Event) -> str:
    return hashlib.sha256(repr(event.symptom.signature).encode("utf-8", "replace")).hexdigest()[:16]


class Describer:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @functools.cached_property
    def _secrets(self) -> list[str]:
        return redact.known_secrets()

    def text(self, text: str, source: bool = False) -> str:
        return redact.redact(text, self._secrets, source=source).encode("utf-8", "backslashreplace").decode()

    def _optional(self, text: str | None, source: bool = False) -> str | None:
        return text and limits.cut(self.text(text[: limits.STATEMENT_CHARS], source), limits.STATEMENT_CHARS // 4)

    def summary(self, event: Event) -> str:
        symptom, host = event.symptom, event.who.host
        text = symptom.headline
        if symptom.kind == "node" and host and host not in text:
            text = f"{host}, {text}"
        name = symptom.type if symptom.kind == "exception" else event.what.title(symptom.kind)
        summary = self._one_line(": ".join(filter(None, (name, text))) or "Failed, with no message")
        because, shown = symptom.because, summary[: limits.SUMMARY_CHARS]
        if below := self._one_line(detail(symptom.message)):
            summary = _joined(summary, " - ", below, "")
        elif because and (not because.message or self._one_line(headline(because.message))[:200] not in shown):
            older = self._one_line(": ".join(filter(None, (because.type, headline(because.message)))))
            summary = _joined(summary, " (caused by ", older, ")")
        task = f" (in {limits.cut(self._one_line(event.account.task), 80)})" if event.account.task else ""
        return limits.cut(summary, limits.SUMMARY_CHARS - len(task)) + task

    def _one_line(self, text: str) -> str:
        return " ".join(redact.printable(" ".join(self.text(text).split())).split())

    def failure(self, event: Event, role: Role, wrappers: Sequence[Event] = ()) -> Failure:
        symptom, account, who, what = event.symptom, event.account, event.who, event.what
        path = (self._tree.path(who) or _path_in_a_log(event, wrappers)) + _workers(event)
        who = who._replace(thread=None) if _is_a_process(event) else who
        context = {self.text(name): self._value(name, value) for name, value in (account.context or {}).items()}
        who = who._replace(pid=max(who.pid or 0, 0) or None, path=tuple(self._optional(step) or "" for step in path))
        return Failure(
            **who._replace(host=self._optional(who.host), thread=self._optional(who.thread))._asdict(),
            kind=symptom.kind,
            chain=tuple(map(self._error, what.chain)),
            time_ns=account.time_ns,
            source=self._optional(account.source),
            context=context or None,
            gpu=self._optional(_gpu(event)),
            exit_code=what.exit_code,
            signal=self._optional(what.signal or (symptom.signal if symptom.kind == "exit" else None)),
            logged_at=self._optional(account.logged_at),
            output=tuple(limits.cut(self.text(line), limits.VALUE_CHARS) for line in account.output),
            exception_type=self._optional(symptom.type),
            message=self.text(symptom.message),
            frames=tuple(map(self.frame, symptom.frames)),
            role=role,
            summary=self.summary(event),
        )

    def _value(self, name: str, value: object) -> object:
        if redact.is_secret(name) and not ARRAY.match(str(value)):
            return redact.MASK
        return self._optional(value) if isinstance(value, str) else value

    def _error(self, error: Error) -> Error:
        error = error._replace(type=self._optional(error.type), message=self.text(error.message))
        return error._replace(frames=tuple(map(self.frame, error.frames)), notes=tuple(map(self.text, error.notes)))

    def frame(self, frame: Frame) -> Frame:
        values = tuple((self.text(name), str(self._value(name, value))) for name, value in frame.locals)
        function, file = self._optional(frame.function), self._optional(frame.file)
        return Frame(function, file, frame.line, self._optional(frame.code, source=True), values)

    def groups(self, roles: dict[Event, Role], root: Event | None) -> tuple[tuple[Group, ...], int]:
        """Return the groups, with the root cause's first, and how many were left out."""
        wrappers = [each for each, role in roles.items() if role == "wrapper"]
        alike: dict[tuple[Role, object], list[Event]] = defaultdict(list)
        for each, role in roles.items():
            alike[role, (role != "cause" and _label(each, role)) or each.alike].append(each)
        keys = sorted(alike, key=lambda key: (root not in alike[key], _ROLES.index(key[0]), -len(alike[key]), str(key)))
        groups = tuple(self._group(alike[key], key[0], root, wrappers) for key in keys[: limits.GROUPS])
        return groups, len(keys) - len(groups)

    def _group(self, members: list[Event], role: Role, root: Event | None, wrappers: list[Event]) -> Group:
        example = root if root is not None and root in members else first(members)
        hosts: dict[str, set[int]] = defaultdict(set)
        ranks: set[int] = set()
        unranked = 0
        for who in (each.who for each in members):
            own = who.ranks or (() if who.rank is None else (who.rank,))
            ranks.update(own)
            unranked += not own
            if who.host is not None:
                hosts[who.host].update(own)
        failure, label = self.failure(example, role, wrappers if role == "cause" else ()), _label(example, role)
        if role == "stopped" and example.symptom.kind == "signal" and not example.conclusive:
            label = f"stopped by the launcher ({failure.signal})"
        by_host = {self.text(host): tuple(sorted(hosts[host])) for host in sorted(hosts)}
        last = max((each.account.time_ns for each in members if each.account.time_ns), default=None)
        return Group(failure.summary, role, len(ranks) + unranked, tuple(sorted(ranks)), by_host, failure, label, last)


def _joined(one: str, between: str, other: str, end: str) -> str:
    """Fit two texts into a summary. If both are long, each gets half."""
    room = limits.SUMMARY_CHARS - len(between + end)
    one = limits.cut(one, max(room // 2, room - len(other)))
    return one + between + limits.cut(other, room - len(one)) + end


def _label(event: Event, role: Role) -> str | None:
    """Return its rule's few words, unless other evidence has overruled that rule."""
    rule = event.symptom.rule
    return rule.summary if rule and role == rule.role else None


def _gpu(event: Event) -> str | None:
    """Name the GPU as its host does. A message counts only among those that the process could see."""
    visible = [
        device.strip() for device in (event.account.devices or "").split(",") if device.strip() not in ("", "-1")
    ]
    named = _GPU.search(event.symptom.headline) if re.search("CUDA|GPU|Xid|cuda", event.symptom.headline) else None
    if named and named[2]:
        return f"PCI {named[2]}"
    index = int(named[1]) if named else 0 if len(visible) == 1 else event.who.local_rank
    if index is not None and 0 <= index < len(visible):
        return visible[index]
    return named[1] if named else None


def _workers(event: Event) -> tuple[str, ...]:
    """Name the worker that an error was passed on from."""
    steps = []
    for error in event.what.chain:
        if error.link == "quote" and (loader := _LOADER.search(error.message[:200])):
            steps.append(" ".join(loader.groups()))
        elif error.short_type.endswith("RemoteTraceback") and not steps:
            steps.append("pool worker")
    return tuple(steps)


def _is_a_process(event: Event) -> bool:
    """multiprocessing heads a worker's traceback with its name, just as threading does a thread's."""
    frames = [frame for error in event.what.chain for frame in error.frames[:1]]
    return event.who.thread is not None and not event.account.recorded and any(map(_begins_a_worker, frames))


def _begins_a_worker(frame: Frame) -> bool:
    return frame.function == "_bootstrap" and (frame.file or "").endswith("process.py")


def _path_in_a_log(event: Event, wrappers: Sequence[Event]) -> tuple[str, ...]:
    """In a log, each parent that waited for the failure then prints a traceback of its own."""
    parents = sorted(
        (each for each in wrappers[: 100 * _PARENTS] if each.follows(event) and _reports_a_child(each)),
        key=lambda each: each.account.when or ("", 0),
        reverse=True,
    )
    above = [*dict.fromkeys(filter(None, map(_script, parents)))][:_PARENTS]
    below = [f"process {event.who.thread}"] if _is_a_process(event) else []
    script, rank = None if below else _script(event), event.who.rank
    own = script or ("a child process" if above and not below else None)
    if rank is not None:
        own = f"{script} (rank {rank})" if script else f"rank {rank}"
    steps = tuple(dict.fromkeys((*above, *filter(None, [own]), *below)))
    return steps if above or below or _workers(event) else ()


def _reports_a_child(wrapper: Event) -> bool:
    by_type = any(_STARTED_A_CHILD.search(error.type or "") for error in wrapper.what.chain)
    return by_type or bool(wrapper.symptom.rule and "(?P<code>" in wrapper.symptom.rule.pattern)


def _script(event: Event) -> str | None:
    """Name a program by the file at the top of its stack."""
    frames = event.what.chain[-1].frames if event.what.chain else event.symptom.frames
    top = next((frame for frame in frames[:4] if frame.function == "<module>" and frame.file), None)
    name = re.split(r"[/\\]", top.file or "")[-2:] if top else []
    return (
        "torchrun" if name in (["distributed", "run.py"], ["distributed", "launch.py"]) else next(reversed(name), None)
    )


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
