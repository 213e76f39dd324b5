"""Turn events into what a report shows: summarised, grouped like with like, and with secrets masked."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from .. import limits, redact
from ..model import ARRAY, Error, Failure, Frame, Group, Role, headline
from ..tree import Tree
from . import lineage
from .details import detail
from .events import Event, first

_ROLES = get_args(Role)
_GPU = re.compile(r"\b(?:GPU|cuda:|device) ?(\d{1,3})\b|\(PCI:([\w:.]+)\)")


def fingerprint(event: Event) -> str:
    return hashlib.sha256(repr(event.meaning.bug).encode("utf-8", "replace")).hexdigest()[:16]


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
        meaning, host = event.meaning, event.who.host
        text = meaning.headline
        if meaning.kind == "node" and host and host not in text:
            text = f"{host}, {text}"
        name = meaning.type if meaning.kind == "exception" else event.what.title(meaning.kind)
        summary = self._one_line(": ".join(filter(None, (name, text))) or "Failed, with no message")
        because, shown = meaning.because, summary[: limits.SUMMARY_CHARS]
        if below := self._one_line(detail(meaning.message)):
            summary = _joined(summary, " - ", below, "")
        elif because and (not because.message or self._one_line(headline(because.message))[:200] not in shown):
            older = self._one_line(": ".join(filter(None, (because.type, headline(because.message)))))
            summary = _joined(summary, " (caused by ", older, ")")
        task = f" (in {limits.cut(self._one_line(event.account.task), 80)})" if event.account.task else ""
        return limits.cut(summary, limits.SUMMARY_CHARS - len(task)) + task

    def _one_line(self, text: str) -> str:
        return " ".join(redact.printable(" ".join(self.text(text).split())).split())

    def failure(self, event: Event, role: Role, wrappers: Sequence[Event] = ()) -> Failure:
        meaning, account, who, what = event.meaning, event.account, event.who, event.what
        path = (self._tree.path(who) or lineage.path(event, wrappers)) + lineage.workers(event)
        who = who._replace(thread=None) if lineage.is_a_process(event) else who
        context = {self.text(name): self._value(name, value) for name, value in (account.context or {}).items()}
        who = who._replace(pid=max(who.pid or 0, 0) or None, path=tuple(self._optional(step) or "" for step in path))
        return Failure(
            **who._replace(host=self._optional(who.host), thread=self._optional(who.thread))._asdict(),
            kind=meaning.kind,
            chain=tuple(map(self._error, what.chain)),
            time_ns=account.time_ns,
            source=self._optional(account.source),
            context=context or None,
            gpu=self._optional(_gpu(event)),
            exit_code=what.exit_code,
            signal=self._optional(what.signal or (meaning.signal if meaning.kind == "exit" else None)),
            logged_at=self._optional(account.logged_at),
            output=tuple(limits.cut(self.text(line), limits.VALUE_CHARS) for line in account.output),
            exception_type=self._optional(meaning.type),
            message=self.text(meaning.message),
            frames=tuple(map(self.frame, meaning.frames)),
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
        if role == "stopped" and example.meaning.kind == "signal" and not example.conclusive:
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
    rule = event.meaning.rule
    return rule.summary if rule and role == rule.role else None


def _gpu(event: Event) -> str | None:
    """Name the GPU as its host does. A message counts only among those that the process could see."""
    visible = [
        device.strip() for device in (event.account.devices or "").split(",") if device.strip() not in ("", "-1")
    ]
    named = _GPU.search(event.meaning.headline) if re.search("CUDA|GPU|Xid|cuda", event.meaning.headline) else None
    if named and named[2]:
        return f"PCI {named[2]}"
    index = int(named[1]) if named else 0 if len(visible) == 1 else event.who.local_rank
    if index is not None and 0 <= index < len(visible):
        return visible[index]
    return named[1] if named else None
