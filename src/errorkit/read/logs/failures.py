"""The failures of one log while their lines are still being read, kept within bounds."""

from collections import Counter
from dataclasses import dataclass

from ... import exits, limits
from ...evidence import REPORTED_AT_EXIT, Account, Afterwards, Extent, Instant, Sender, What, Who, Witness, Work
from ...model import Chaining, Error, Frame, Kind, zeroed
from .line_kinds import points_back
from .lines import Origin

_CUT = "\n[the rest of the message was cut]"


@dataclass(slots=True)
class PartialError:
    """An error that more lines may add to."""

    type: str | None = None
    message: str = ""
    frames: list[Frame] | tuple[Frame, ...] = ()
    link: Chaining | None = None

    def extend(self, text: str) -> bool:
        """Add to the message, and tell whether it had room."""
        if self.message.endswith(_CUT):
            return False
        has_room = len(self.message) < limits.STATEMENT_CHARS and self.message.count("\n") < limits.MESSAGE_LINES
        self.message += text if has_room else _CUT
        return has_room

    def add_frame(self, frame: Frame) -> None:
        frames = self._own_frames()
        if len(frames) >= limits.FRAMES:
            frames[limits.FRAMES // 2 : limits.FRAMES // 2 + 2] = [Frame("[frames were cut]")]
        frames.append(frame)

    def replace_frame(self, frame: Frame) -> None:
        self._own_frames()[-1] = frame

    def _own_frames(self) -> list[Frame]:
        """A tuple of frames is shared with other errors, so it is copied before its first change."""
        if not isinstance(self.frames, list):
            self.frames = list(self.frames)
        return self.frames


@dataclass(slots=True)
class LoggedFailure:
    number: int  # Of its first line.
    source: str
    stream: Origin
    origin: Origin  # Who failed. A launcher's line is about someone else.
    errors: list[PartialError]
    kind: Kind = "exception"
    witness: Witness = "log"
    ended: Extent | None = None
    sender: Sender | None = None
    time: str | None = None
    speaker: str | None = None
    thread: str | None = None
    signal: str | None = None
    exit_code: int | None = None
    more_tasks: str | None = None
    output: tuple[str, ...] = ()
    last_words: str = ""  # The last line before it that told of trouble.
    innermost_first: bool = False
    reported_at_exit: bool = False  # It is printed when the job ends, and happened before all that it led to.
    task: str | None = None
    unsure: bool = False
    retry: bool = False  # The lines around it speak of a warning or a retry.
    retry_before: bool = False  # The line before it does, which says nothing of an error that ended its process.
    ignored: bool = False
    logged: bool = False  # A logger introduced it.
    # What came between it and the next failure.
    work: dict[Origin, Work] | None = None
    restart: str | None = None  # The time of a line that begins a run, or "" if that has none.
    lines_after: int = 0

    @property
    def ends_job(self) -> bool:
        return self.ended == "job" or (self.errors[-1].type or "").endswith("ChildFailedError")

    @property
    def is_notice(self) -> bool:
        """Whether it tells that something ended, and not why."""
        last = self.errors[-1]
        if self.kind == "exception":
            return (last.type or "").endswith("ChildFailedError") or points_back(last.message[:300])
        return self.sender == "launcher" or self.kind == "cancelled" or not (last.message or last.frames)

    @property
    def is_complaint(self) -> bool:
        return self.kind == "exit" and self.ended in (None, "process") and self.sender is None

    def size(self) -> int:
        """Estimate the bytes that it holds, not counting frames that it shares."""
        return sum(
            len(error.message) + 100 * len(error.frames) * isinstance(error.frames, list) for error in self.errors
        )

    def freeze(self, path: str, origin: Origin, afterwards: Afterwards | None = None, place: int = 0) -> Account:
        """`place` orders the failures of one line, as where lines end in a carriage return alone."""
        step = -1 if self.innermost_first else 1
        chain = tuple(_freeze(error, step) for error in self.errors[::step])
        detail = chain[-1] if self.kind != "exception" else None
        # A process that was killed or crashed had no say, but one that aborts often says why first.
        chose_to = self.kind in ("exit", "exception") and exits.decode(self.exit_code or 0).signal in (None, "SIGABRT")
        may_explain = chose_to or (self.signal == "SIGABRT" and origin != self.stream)
        message = (detail.message if detail else "") or (self.last_words if may_explain else "")
        # torchrun names the first worker to die, so it had not begun to stop any.
        sender = "outside" if self.ended == "attempt" and self.signal == "SIGTERM" else self.sender
        frames, ended = detail.frames if detail else (), "job" if self.ends_job else self.ended
        # A handler at the top printed it. After a mere warning, only more output would show that.
        if self.logged and ended == "process" and self.stream.rank is None and (self.lines_after or not self.retry):
            ended = None
        return Account(
            self.witness,
            Who(origin.rank, origin.local_rank, origin.host, origin.pid, self.thread),
            What(self.kind, () if detail else chain, self.exit_code, self.signal, message, frames, sender),
            Instant(path, REPORTED_AT_EXIT if self.reported_at_exit else (self.number << 24) + place),
            self.source,
            ended,
            afterwards=afterwards,
            logged_at=self.time,
            output=self.output,
            unsure=self.unsure,
            task=self.task,
        )


def _freeze(error: PartialError, step: int) -> Error:
    frames = tuple(error.frames if step == 1 else error.frames[::-1])
    code = frames[-1].code if frames else None
    return Error(error.type, error.message.strip(), frames, error.link, code.startswith("raise") if code else None)


class Failures:
    def __init__(self) -> None:
        self.failures: list[LoggedFailure] = []
        self.dropped = 0
        self.all_distinct = False  # So many errors are one of a kind that not even those can be kept.
        self._size = 0

    def add(self, failure: LoggedFailure) -> None:
        self._size += failure.size()
        if len(self.failures) >= limits.LOG_FAILURES or self._size > limits.LOG_BYTES:
            self._thin_out()
        self.failures.append(failure)

    def _thin_out(self) -> None:
        """Keep half: the first and the last, which say how trouble began and ended, and the rarest in between."""
        eighth, count = len(self.failures) // 8, len(self.failures)
        likeness = [(each.errors[0].type, each.signal, zeroed(each.errors[0].message[:60])) for each in self.failures]
        copies = Counter(likeness)
        middle = sorted(range(eighth, count - eighth), key=lambda index: copies[likeness[index]])
        dropped = set(middle[2 * eighth :]) - {0}
        self.all_distinct = any(copies[likeness[index]] == 1 for index in dropped)
        kept: list[LoggedFailure] = []
        for index, each in enumerate(self.failures):
            if index not in dropped:
                kept.append(each)
            elif each.work:  # The work that followed it also followed the one before.
                kept[-1].work = before = kept[-1].work or {}
                for stream, work in each.work.items():
                    before[stream] = before.get(stream, Work()).plus(work)
        self.failures, self._size = kept, sum(each.size() for each in kept)
        self.dropped += len(dropped)
