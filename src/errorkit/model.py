"""The public results: a `Report` on one job, a `Triage` of many, and what they are made of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal, NamedTuple

from . import limits

Kind = Literal["exception", "signal", "oom", "exit", "hang", "timeout", "cancelled", "node"]
Role = Literal["cause", "fallout", "wrapper", "stopped", "handled"]
Confidence = Literal["high", "medium", "low"]
State = Literal["finished", "running", "unknown"]
StackState = Literal["stuck", "waiting", "working", "idle"]
# How an error came from the one before it: raised from it, raised while handling it, or only repeating it.
Chaining = Literal["cause", "context", "quote"]

SCHEMA = 1
MAIN_THREADS = (None, "MainThread", "main")

# How a summary begins, for each kind but an exception.
TITLES: dict[Kind, str] = {
    "signal": "Killed",
    "oom": "Out of memory",
    "exit": "Exited",
    "hang": "Hang",
    "timeout": "Time limit",
    "cancelled": "Cancelled",
    "node": "Node lost",
}
ARRAY = re.compile(r"\[?\w+\(shape=\([\w, ]*\), dtype=")  # How a record describes one, or a list of them.
ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LIBRARY_PLACES = ("site-packages", "dist-packages", "/lib/python", "/lib64/python", "\\Lib\\", "<frozen ", "node:")


def zeroed(text: str) -> bytes:
    """Return `text` with every digit as 0. Ranks' messages mostly differ in their numbers alone."""
    return text.encode("utf-8", "replace").translate(ZEROS)


def headline(message: str) -> str:
    """Return a message's first line, with the lines that it introduces by ending in a colon."""
    if "\n" not in message:
        return message[: limits.STATEMENT_CHARS].strip()
    text = ""
    for line in message[: limits.STATEMENT_CHARS].split("\n", 6)[:6]:
        text = f"{text} {line.strip()}".lstrip()
        if text and not text.endswith((":", " ")):
            break
    return text.rstrip()


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Frame(NamedTuple):
    """One call in a stack. Stacks are ordered from the outermost call to the innermost."""

    function: str | None
    file: str | None = None
    line: int | None = None
    code: str | None = None
    locals: tuple[tuple[str, str], ...] = ()

    @property
    def in_library(self) -> bool:
        # Cython gives the path that a file had when it was built, and wheels seldom hold the source.
        return is_installed(self) or (not self.code and (self.file or "").endswith((".pyx", ".pxi", ".pxd")))


def is_installed(frame: Frame) -> bool:
    return frame.file is None or any(place in frame.file for place in _LIBRARY_PLACES)


def own_frame(frames: tuple[Frame, ...]) -> Frame | None:
    """Return the innermost frame in the job's own code."""
    return next((frame for frame in reversed(without_c_stack(frames)) if not frame.in_library), None)


def without_c_stack(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Leave out the native frames that Python 3.14 shows beneath its own."""
    end = len(frames)
    while end and frames[end - 1].line is None and ".so" in (frames[end - 1].file or ""):
        end -= 1
    return frames[:end] if end and frames[end - 1].line is not None else frames


class Error(NamedTuple):
    """One exception. A chain of them is ordered from the oldest to the newest."""

    type: str | None
    message: str
    frames: tuple[Frame, ...] = ()
    link: Chaining | None = None
    explicit: bool | None = None  # Whether it came from a raise statement.
    notes: tuple[str, ...] = ()

    @property
    def short_type(self) -> str:
        """Python prints a class with its module in some places and without it in others."""
        return (self.type or "").rpartition(".")[2]

    @property
    def number(self) -> int | None:
        """The message, if it is a whole number, as that of `sys.exit(3)` is."""
        digits = self.message.removeprefix("-")
        return int(self.message) if len(digits) <= 10 and digits.isascii() and digits.isdigit() else None

    @property
    def is_exit(self) -> bool:
        """Whether it asks for the process to end. Click and Typer have an exception of their own for that."""
        return self.type == "SystemExit" or (self.short_type == "Exit" and self.number is not None)

    @property
    def gist(self) -> tuple[str, str]:
        """What a record of this error and its printed form have in common."""
        return self.short_type, headline(self.message)


class Failure(NamedTuple):
    """Something that went wrong in one process. What is unknown is None."""

    kind: Kind = "exception"
    chain: tuple[Error, ...] = ()
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    pid: int | None = None
    time_ns: int | None = None
    source: str | None = None
    thread: str | None = None
    path: tuple[str, ...] = ()
    context: Mapping[str, object] | None = None
    gpu: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    logged_at: str | None = None  # The time as a log gave it, often with no date or zone.
    output: tuple[str, ...] = ()
    # These three are those of the error that leads the chain, or a death's last diagnostic line and its stack.
    exception_type: str | None = None
    message: str = ""
    frames: tuple[Frame, ...] = ()
    role: Role | None = None
    summary: str = ""
    ranks: tuple[int, ...] = ()  # Those that went with a lost node.

    @property
    def in_main_thread(self) -> bool:
        return self.thread in MAIN_THREADS


@dataclass(frozen=True)
class Group:
    """Failures that are alike."""

    summary: str
    role: Role
    count: int
    ranks: tuple[int, ...]
    hosts: Mapping[str, tuple[int, ...]]
    example: Failure
    label: str | None = None  # What they did, in a few words.
    last_time_ns: int | None = None


@dataclass(frozen=True)
class Attempt:
    """How an earlier attempt or run ended."""

    name: str
    summary: str | None
    rank: int | None = None
    host: str | None = None
    fingerprint: str | None = None


@dataclass(frozen=True)
class Branch:
    """A row of the process tree, standing for `count` siblings that are alike."""

    depth: int
    name: str
    count: int
    ranks: tuple[int, ...]
    outcome: str


@dataclass(frozen=True)
class StackGroup:
    """A row of the job's stacks, standing for `count` processes or threads whose stacks are the same."""

    depth: int  # A row belongs to the nearest one before it that is less deep.
    name: str
    count: int
    ranks: tuple[int, ...]
    state: StackState
    doing: str  # The state in words.
    seconds: int | None  # The least time for which they have been so.
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class Report:
    """The verdict on a job. `str()` gives it as plain text."""

    failed: bool
    state: State
    root_cause: Failure | None
    confidence: Confidence
    reasons: tuple[str, ...]
    groups: tuple[Group, ...] = ()
    advice: str | None = None
    retryable: bool | None = None
    suspect_hosts: tuple[str, ...] = ()
    fingerprint: str | None = None
    attempts: tuple[Attempt, ...] = ()
    tree: tuple[Branch, ...] = ()
    notes: tuple[str, ...] = ()
    stacks: tuple[StackGroup, ...] = ()  # Of a job that hung, or is still running.

    def __str__(self) -> str:
        from .render.text import plain

        return plain(self)


@dataclass(frozen=True, slots=True)
class JobResult:
    """How one of many jobs went."""

    name: str
    failed: bool
    state: State
    confidence: Confidence
    array: int | None
    task: int | None  # Its index in that array.
    fingerprint: str | None
    retryable: bool | None
    hosts: tuple[str, ...]
    paths: tuple[str, ...]  # What `explain` takes to report on it.

    @property
    def outcome(self) -> str:
        return "failed" if self.failed else self.state


@dataclass(frozen=True)
class Cause:
    """One reason for which jobs failed. All but its jobs and `retryable` are those of its clearest job."""

    fingerprint: str
    summary: str
    count: int
    jobs: tuple[str, ...]
    retryable: bool | None
    confidence: Confidence
    role: Role  # If not "cause", this is only the first sign of trouble.
    frame: Frame | None
    advice: str | None
    source: str | None


@dataclass(frozen=True)
class SuspectHost:
    """A host on which jobs fail far more often than on the others. Logs may not say where the healthy ones ran."""

    host: str
    failed: int
    jobs: int | None
    others_failed: int
    others_jobs: int | None


@dataclass(frozen=True)
class Triage:
    """The verdicts on many jobs, with each cause once. `str()` gives it as plain text."""

    jobs: tuple[JobResult, ...]
    causes: tuple[Cause, ...]
    suspect_hosts: tuple[SuspectHost, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        from .render.text import plain

        return plain(self)


if not TYPE_CHECKING:
    # Version 0.1.0 pickled a `Failure` with three more fields, and used it for accounts too, within an `Evidence`.
    # Such an account loads as a dict, which `ProcessFailure` converts.
    _PICKLED = (*Failure._fields[:8], "clock", "tick", *Failure._fields[8:20], "doubtful", *Failure._fields[20:])
    _new_failure = Failure.__new__

    def _new_or_unpickled(cls, /, *values, **named):
        if len(values) != len(_PICKLED):
            return _new_failure(cls, *values, **named)
        old = dict(zip(_PICKLED, values, strict=True))
        return _new_failure(cls, *map(old.get, cls._fields)) if old["summary"] else old

    Failure.__new__ = staticmethod(_new_or_unpickled)
    Evidence = SimpleNamespace
