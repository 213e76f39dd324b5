"""Messages that a pattern for their first line, and patterns for the lines after it, describe completely.

Patterns pass on what they find through the names of their groups:

    type, message            the error; `rest` continues the message, and `summary` is a summary of errorkit's
    below                    a line under the message's first. If it ends in a colon, so is the next
    caused                   the type of an older error, which the lines after it are about
    function, file, line     a frame; without `function`, they complete the last one
    binary, symbol           a frame of the C stack, which goes beneath the others
    own, other               the frames that follow are, or are not, those of the thread that failed
    code, status, signal     an exit code, a raw wait status, and a signal's number, name or description
    unsure, ignored          its writer was not sure of it; it cannot have changed the outcome
    rank, local_rank, tasks, host, pid, thread, time
"""

import re
from dataclasses import dataclass
from functools import cached_property, partial

from ... import exits, limits
from ...evidence import Extent, Sender, Witness
from ...model import TITLES, Frame, Kind
from .. import journal
from .failures import LoggedFailure, PartialError

_FAULTS = (4, 6, 7, 8, 9, 11, 15)
_RANK_IN_MESSAGE = re.compile(r"\bRank (\d{1,9})\]")
_KINDS = {title: kind for kind, title in TITLES.items()}
_SUMMARY = re.compile(
    rf"(?P<title>{'|'.join(_KINDS)})(?: by (?P<signal>SIG[\w+]+)| with status (?P<code>-?\d{{1,10}})|(?=:))"
    r"(?: \([^:]*\))?(?:: |$)|(?P<type>[\w.:$<>]+?)(?:: |$)"
)


@dataclass(frozen=True, kw_only=True)
class Format:
    markers: tuple[str, ...]  # Literal text, one of which is in every first line.
    first: str
    only_if: str | None = None  # A rule's pattern. Its flags and groups would not survive within another.
    more: tuple[str, ...] = ()
    kind: Kind = "exception"
    witness: Witness = "log"
    ended: Extent | None = "process"
    sender: Sender | None = None
    type: str | None = None
    message: str = ""  # May name groups of `first`, as {host}.
    signal: str | None = None
    about_others: bool = False  # The line's prefix names a launcher, and not the process that failed.
    reported_at_exit: bool = False
    quotes_output: bool = False  # The indented lines after it quote something: a task's output, or source code.
    innermost_first: bool = True  # The order of its frames, and of its errors.
    patience: int = 4  # Lines that may come between two of its own.
    example: str

    @cached_property
    def first_pattern(self) -> re.Pattern[str]:
        return re.compile(self.first)

    @cached_property
    def more_patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern) for pattern in self.more]


Notice = partial(Format, kind="exit", ended="job", about_others=True)


class Block:
    """One message in a format, while its lines arrive."""

    def __init__(self, format: Format, match: re.Match[str], failure: LoggedFailure) -> None:
        self.format, self.failure = format, failure
        self.patience = format.patience if format.more else 0
        self._own_frames, self._awaits_line = True, False
        self._filled: set[str] = set()
        self._binaries: list[re.Match[str]] = []
        found = match.groupdict()
        signal = exits.signal_name(found.get("signal") or "")
        failure.errors = [PartialError(format.type, format.message.format_map(found | {"signal": signal}))]
        for name in ("kind", "witness", "ended", "sender", "signal", "innermost_first", "reported_at_exit"):
            setattr(failure, name, getattr(format, name))
        if format.ended and failure.logged:  # No logger prints these, so the line before is about something else.
            failure.logged = failure.retry = False
        if format.about_others:
            failure.origin = failure.origin._replace(rank=None, pid=None, local_rank=None)
        self._fill(match)

    def read(self, text: str) -> bool:
        """Take `text` if it adds something."""
        if self._awaits_line:
            self._awaits_line = False
            return self.failure.errors[-1].extend(f"\n{text}")
        for pattern in self.format.more_patterns if self.patience > 0 else ():
            if (match := pattern.search(text)) and self._fill(match):
                self.patience = self.format.patience
                return True
        self.patience -= 1
        return False

    def _fill(self, match: re.Match[str]) -> bool:
        found = {name: value for name, value in match.groupdict().items() if value is not None and name[0] != "_"}
        failure = self.failure
        if "binary" in match.re.groupindex:
            return self._add_binary(match)
        if "caused" in found:
            if len(failure.errors) < limits.CHAIN:
                failure.errors[-1].link = "cause"
                failure.errors.append(PartialError(found["caused"], found.get("message", "")))
            return True
        if "own" in found or "other" in found:
            self._own_frames = "own" in found and not failure.errors[-1].frames
            return True
        if "rest" in found:
            error = failure.errors[-1]
            return self._own_frames and not error.frames and error.extend(f" {found['rest']}")
        below = found.pop("below", "")
        is_frame = "function" in found or "file" in found
        if is_frame and self._own_frames:
            self._add_frame(failure.errors[-1], found)
        new = found.keys() - self._filled - {"function", "file", "line", "source"}
        self._filled |= new
        for name in sorted(new):
            self._set(name, found[name])
        if below:
            self._awaits_line = failure.errors[-1].extend(f"\n{below}") and below.endswith(":")
        return is_frame or bool(new or below)

    def _add_binary(self, match: re.Match[str]) -> bool:
        error, shown = self.failure.errors[-1], len(journal.crash_site(self._binaries))
        if match["binary"] and len(self._binaries) < limits.FRAMES:
            self._binaries.append(match)
            error.frames = [*journal.crash_site(self._binaries), *error.frames[shown:]]
        return True

    @staticmethod
    def _add_frame(error: PartialError, found: dict[str, str]) -> None:
        function = found["function"][: limits.VALUE_CHARS] if "function" in found else None
        if function is None and isinstance(error.frames, list) and error.frames and error.frames[-1].file is None:
            function = error.frames.pop().function
        line = int(found["line"][:9]) if "line" in found else None
        if not found.get("file", "").startswith("<errorkit/"):  # A stand-in of the hook's.
            error.add_frame(Frame(function, found.get("file"), line, found.get("source")))

    def _set(self, name: str, value: str) -> None:
        failure, error = self.failure, self.failure.errors[0]
        if name == "type":
            error.type = value
        elif name == "message":
            error.message = value
            if failure.origin.rank is None and (rank := _RANK_IN_MESSAGE.search(value)):
                self._set("rank", rank[1])
        elif name == "summary":
            self._restate(value)
        elif name in ("rank", "local_rank", "pid"):
            if name != "pid" or int(value[:9]):  # Open MPI says 0 for a process on another node.
                failure.origin = failure.origin._replace(**{name: int(value[:9])})  # type: ignore[arg-type]
        elif name == "host":
            failure.origin = failure.origin._replace(host=value)
        elif name in ("unsure", "ignored"):
            setattr(failure, name, True)
        elif name == "tasks":
            failure.more_tasks = value
        elif name in ("thread", "time"):
            setattr(failure, name, value)
        elif name == "status":
            status = int(value[:10])
            if status & 0x7F in _FAULTS:
                self._set("signal", str(status & 0x7F))
            else:
                self._set("code", str(status >> 8 or status))
        elif name == "code":
            failure.exit_code = int(value[:11])
            if -65 < failure.exit_code < 0:
                self._set("signal", value[1:])
        elif name == "signal":
            failure.signal = exits.signal_name(value) or failure.signal
            if failure.kind == "exit" and failure.signal:
                failure.kind = "signal"

    def _restate(self, summary: str) -> None:
        """Take a summary of errorkit's apart again."""
        summary, _, older = summary.partition(" (caused by ")
        parts = _SUMMARY.match(summary)
        self.failure.errors[0].message = summary[parts.end() :] if parts else summary
        if parts:
            self.failure.kind = _KINDS.get(parts["title"], "exception")
            for name in ("type", "signal", "code"):
                if parts[name]:
                    self._set(name, parts[name])
        if older and self.failure.kind == "exception":
            type, _, message = older.removesuffix(")").partition(": ")
            self.failure.errors[0].link = "cause"
            self.failure.errors.insert(0, PartialError(type, message))
