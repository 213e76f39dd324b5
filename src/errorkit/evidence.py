"""What the readers find and diagnosis weighs. These are facts: nothing here has a role, or says that a job failed.

What exists once for each rank is a named tuple, which is several times cheaper to make than a frozen dataclass.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from . import exits
from .model import TITLES, Error, Frame, Kind, State

# Who tells it. "output" is the log that a supervisor kept of its job, and "report" is one that errorkit printed.
# "silence" is diagnosis itself, on a rank that said nothing.
Witness = Literal["record", "supervisor", "launcher", "log", "output", "report", "silence"]
Extent = Literal["thread", "process", "attempt", "job"]  # "thread" covers a multiprocessing worker in a log.
Sender = Literal["launcher", "outside"]
Key = tuple[str | None, int | None]  # A host and a pid.

# One that ends by itself or that talks to its peers; one that does nothing but wait; any other.
LoopKind = Literal["bounded", "waiting", "open"]

STOP_KINDS: tuple[Kind, ...] = ("hang", "timeout", "cancelled")  # What befalls a whole job, from outside it.
AT_WORK = 3  # Lines of progress: more than a dead process can have left in a buffer or a progress bar.
PROMPTLY_NS = 3 * 10**8  # A process that acts on another's death does so within this.
REPORTED_AT_EXIT = -1  # The tick of what is printed when a job ends, though it came before all that it led to.


class Who(NamedTuple):
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    pid: int | None = None
    thread: str | None = None
    path: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()  # Those that went with a lost node.

    @property
    def any_rank(self) -> int | None:
        return self.local_rank if self.rank is None else self.rank


class Instant(NamedTuple):
    """Nanoseconds on one host, or a place in one log. Instants of different clocks do not compare."""

    clock: str
    tick: int


class What(NamedTuple):
    """An exception, an exit, a signal or a stop."""

    kind: Kind = "exception"
    chain: tuple[Error, ...] = ()
    exit_code: int | None = None
    signal: str | None = None
    message: str = ""  # Of a death with no exception: its last diagnostic line.
    frames: tuple[Frame, ...] = ()  # Likewise, its stack.
    sender: Sender | None = None  # Who told the process to stop, if that is known.
    own_words: bool = False  # The message bears the name of its program, and did not merely come last.

    @property
    def exit_argument(self) -> int:
        """The status that its SystemExit asks for. `sys.exit("message")` leaves 1."""
        return 1 if (number := self.chain[-1].number) is None else number

    def title(self, kind: Kind) -> str:
        """Return how the summary of a death with no exception begins."""
        meaning = exits.decode(self.exit_code or 0).meaning
        if kind == "signal" and (self.signal or meaning):
            return f"{TITLES[kind]} by {exits.describe_signal(self.signal) if self.signal else meaning}"
        if kind == "exit" and self.exit_code is not None:
            return f"{TITLES[kind]} with status {self.exit_code}" + (f" ({meaning})" if meaning else "")
        return TITLES[kind]


class Work(NamedTuple):
    """Signs of life in a log."""

    progress: float = 0.0  # Steps, epochs and progress bars.
    chatter: float = 0.0  # Other lines from a logger.
    success: bool = False
    anything: bool = False  # Any line that is not about trouble.

    def plus(self, other: "Work") -> "Work":
        return Work(self[0] + other[0], self[1] + other[1], self[2] or other[2], self[3] or other[3])


class Afterwards(NamedTuple):
    """What followed an error, up to the end of its attempt."""

    own: Work = Work()  # From the same writer.
    anywhere: Work = Work()
    retry: bool = False  # The lines around it speak of a warning or a retry.
    ignored: bool = False  # The interpreter or make says that it was ignored, or the process was seen to catch it.
    restarted: bool = False  # A line that begins a run came later.


class Account(NamedTuple):
    """What one source says went wrong in one process. What is unknown is None."""

    witness: Witness
    who: Who
    what: What
    when: Instant | None = None
    source: str | None = None  # FILE:LINE
    ended: Extent | None = None  # The most that it is known to have ended.
    time_ns: int | None = None
    context: Mapping[str, object] | None = None
    devices: str | None = None  # The GPUs that the process could see, as in CUDA_VISIBLE_DEVICES.
    afterwards: Afterwards | None = None
    logged_at: str | None = None  # The time as a log gave it, often with no date or zone.
    output: tuple[str, ...] = ()  # The lines before it.
    unsure: bool = False  # Its witness could not tell whether it was fatal, or was the cause.
    inference: str = ""  # If nobody saw it happen, why it is thought to have.
    task: str | None = None  # The step of a workflow, as in "rule align".
    age: float = 0.0  # Seconds by which its file is older than the newest log that was read with it.

    @property
    def recorded(self) -> bool:
        """Whether a process or its supervisor wrote this down as it happened."""
        return self.witness in ("record", "supervisor")

    @property
    def inferred(self) -> bool:
        return self.witness == "silence"

    @property
    def guessed(self) -> bool:
        """Whether it is only lines of a log that look like a fatal message."""
        return self.unsure and self.ended is None

    @property
    def work_followed(self) -> bool:
        after = self.afterwards
        return after is not None and after.own.progress + 2 * after.own.success >= AT_WORK

    @property
    def reported_at_exit(self) -> bool:
        return self.when is not None and self.when.tick == REPORTED_AT_EXIT


class Loop(NamedTuple):
    kind: LoopKind
    first: int
    last: int


class Call(NamedTuple):
    """A frame of a sample. A time is None if it is too recent to tell that the call still stood so afterwards."""

    frame: Frame
    loops: tuple[Loop, ...] = ()  # Around its line, innermost first.
    left: tuple[tuple[int, int], ...] = ()  # Its other lines, each with when it was last there.
    entered: int | None = None
    arrived: int | None = None  # At this line.
    usual: int | None = None  # The longest earlier stay at this line.


class Thread(NamedTuple):
    calls: list[Call]
    native: list[Frame]  # Beneath the calls.
    name: str | None = None  # None for the main one.
    daemon: bool = False
    busy: bool = False
    kernel: str | None = None  # The function of the kernel that it sleeps in.
    asleep: int | None = None  # Since when it has used no CPU at all.
    usual: int | None = None  # The longest earlier sleep at this line.


class Collective(NamedTuple):
    open: bool
    group: str | None = None
    name: str | None = None
    dtype: str | None = None
    number: int | None = None
    elements: int | None = None


class Sample(NamedTuple):
    """Where the threads of a process stood, the main one first. Times are nanoseconds on its host."""

    time: int
    threads: list[Thread]
    collectives: list[Collective]
    state: str | None = None  # "suspended", or "frozen" if its hook could not run.
    counted: bool = False  # Its collectives are counted, so that `progress` would show any.
    busy: bool = False
    until: int | None = None  # Up to when it holds.
    progress: int | None = None  # When it last began a collective or set its context.
    usual: int | None = None  # Seen from outside, its longest earlier standstill.


class Process(NamedTuple):
    """A process of a supervised job, whether or not it failed."""

    host: str | None
    pid: int
    parent: int | None
    name: str
    rank: int | None = None
    started_ns: int | None = None
    ended_ns: int | None = None
    reaped_ns: int | None = None  # When a Python parent learned how it had ended.
    stopped_ns: int | None = None  # When a process of the job signalled it, if it had not reached its end by then.
    exit_code: int | None = None
    arguments: str | None = None  # A digest, equal for equal command lines. Only Python processes have one.
    worker: bool = False  # Started by multiprocessing, to work beside its parent.
    stack: tuple[Frame, ...] = ()  # Where it was last seen.
    context: Mapping[str, object] | None = None
    source: str | None = None
    samples: tuple[Sample, ...] = ()  # Oldest first, and those from outside before the hook's.
    collectives: tuple[Collective, ...] = ()  # The last of each group, if it died in one.
    seen_ns: int | None = None  # When its supervisor last wrote.
    exiting: bool = False  # It has ended its program, and the interpreter is shutting down.

    def inferred(self, what: What) -> Account:
        """Return an account of it that no witness gave."""
        who = Who(self.rank, None, self.host, self.pid)
        return Account("silence", who, what, None, self.source, "process", context=self.context)

    def sample_at(self, time_ns: int) -> Sample | None:
        return next((each for each in self.samples if (each.until or time_ns) >= time_ns), None)

    @property
    def inline(self) -> bool:
        """Whether it is Python with no script, as in `python -c`."""
        return self.name == "python" and self.arguments is not None

    @property
    def key(self) -> Key:
        return self.host, self.pid

    @property
    def parent_key(self) -> Key:
        return self.host, self.parent


@dataclass
class Evidence:
    """All that was read about the last attempt of a job."""

    accounts: list[Account] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    statuses: list[int | None] = field(default_factory=list)  # Of each supervised command. None while it runs.
    success: bool = False  # A log ends in words of success.
    state: State = "unknown"
    world_size: int | None = None
    hosts: set[str] = field(default_factory=set)  # Where it is known to have run.
    earlier: list[tuple[str, "Evidence"]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Evidence") -> None:
        """Take in more evidence about the same attempt."""
        self.accounts += other.accounts
        self.processes += other.processes
        self.statuses += other.statuses
        self.success |= other.success
        self.state = max(self.state, other.state, key=("unknown", "finished", "running").index)
        self.world_size = max(self.world_size or 0, other.world_size or 0) or None
        self.hosts |= other.hosts
        self.earlier += other.earlier
        self.notes += other.notes
