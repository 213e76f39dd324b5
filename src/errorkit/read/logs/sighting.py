"""A failure while its lines are still being read."""

from dataclasses import dataclass

from ... import exits, limits
from ...evidence import REPORTED_AT_EXIT, Account, Afterwards, Extent, Instant, Sender, What, Who, Witness, Work
from ...model import Chaining, Error, Frame, Kind
from .prefixes import Origin
from .work import points_back

_CUT = "\n[the rest of the message was cut]"


@dataclass(slots=True)
class Draft:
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
        """A tuple of frames is shared with other drafts, so it is copied before its first change."""
        if not isinstance(self.frames, list):
            self.frames = list(self.frames)
        return self.frames


@dataclass(slots=True)
class Sighting:
    number: int  # Of its first line.
    source: str
    stream: Origin
    origin: Origin  # Who failed. A launcher's line is about someone else.
    errors: list[Draft]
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
    # What came between it and the next sighting.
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
            len(draft.message) + 100 * len(draft.frames) * isinstance(draft.frames, list) for draft in self.errors
        )

    def freeze(self, path: str, origin: Origin, afterwards: Afterwards | None = None, place: int = 0) -> Account:
        """`place` orders the sightings of one line, as where lines end in a carriage return alone."""
        step = -1 if self.innermost_first else 1
        chain = tuple(_freeze(draft, step) for draft in self.errors[::step])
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


def _freeze(draft: Draft, step: int) -> Error:
    frames = tuple(draft.frames if step == 1 else draft.frames[::-1])
    code = frames[-1].code if frames else None
    return Error(draft.type, draft.message.strip(), frames, draft.link, code.startswith("raise") if code else None)
