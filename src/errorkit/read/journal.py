"""Journals and samples: the events, stacks and stack dumps that a process wrote as it ran and died."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from .. import exits, limits
from ..evidence import Account, Call, Collective, Loop, Sample, Thread, What, Who
from ..model import Frame
from .jsonfile import integer

SUFFIX = ".journal"

_EVENT = re.compile(r"@([a-z]{1,20})\t(.*)")
_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}|\?+) in (.*)')
_FATAL = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.*)")
OURS = re.compile(r"errorkit[/\\]capture[/\\]")
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")  # faulthandler writes ASCII.

Event = dict[str, str]

C_STACK_HEADING = "Current thread's C stack trace"
C_STACK_LINE = r'Binary file "(?P<binary>[^"]*)"(?:, at (?P<symbol>[^\s+]*))?'
_SYSTEM = re.compile(r"lib(?:c|pthread|ffi|stdc\+\+|gcc_s)[.-]")
_C_FRAMES = 8

SAMPLE_SUFFIXES = (".stack", ".outside")


@dataclass
class Journal:
    path: str
    process: Event = field(default_factory=dict)  # Its first event, brought up to date by the later ones.
    events: list[tuple[str, Event]] = field(default_factory=list)
    fatal: str | None = None  # What the interpreter said as it crashed.
    fatal_line: int = 1
    written: float = 0.0  # By the file server's clock.
    stack: tuple[Frame, ...] = ()  # Of the thread that crashed, or else of the main thread when last dumped.

    def number(self, key: str) -> int | None:
        return integer(self.process.get(key))

    def crash(self) -> Account | None:
        """Return the fatal signal that ended the process, if one did."""
        if self.fatal is None:
            return None
        signal = exits.signal_name(self.fatal)
        return Account(
            "record",
            Who(self.number("rank"), self.number("local_rank"), self.process.get("host"), self.number("pid")),
            What("signal", signal=signal, message="" if signal else self.fatal, frames=self.stack),
            source=f"{self.path}:{self.fatal_line}",
            ended="process",
            devices=self.process.get("devices"),
        )


def read_journal(path: str) -> Journal:
    with open(path, "rb") as file:
        found = os.fstat(file.fileno())
        lines = file.read(min(found.st_size, limits.JSON_BYTES)).decode("utf-8", "replace").splitlines()
    journal = Journal(path, written=found.st_mtime)
    frames: list[Frame] = []
    stacks: list[list[Frame]] = []
    crashed: list[Frame] | None = None
    binaries: list[re.Match[str]] = []
    unfinished = ""  # faulthandler writes a line in pieces, and an event can come between them.
    for number, line in enumerate(lines, 1):
        if noted := _EVENT.search(line):
            unfinished = (unfinished + line[: noted.start()])[: limits.STATEMENT_CHARS]
            name, fields = noted[1], noted[2].rstrip().split("\t")
            event = {key: value for key, _, value in (each.partition("=") for each in fields)}
            if name == "process":
                journal.process = event | journal.process
            elif name == "identity":
                event.pop("time", None)  # The first event's is when the process started.
                journal.process |= event
            else:
                journal.events.append((name, event))
            continue
        line, unfinished = unfinished + line, ""
        if binary := re.search(C_STACK_LINE, line) if journal.fatal else None:
            binaries.append(binary)
        elif line.endswith("(most recent call first):") and not line.startswith(C_STACK_HEADING):
            stacks.append(frames := [])
            if journal.fatal and crashed is None and line.startswith(("Current thread 0", "Stack")):
                crashed = frames
        elif frame := _FRAME.fullmatch(line):
            file_name, function = (_ESCAPE.sub(lambda code: chr(int(code[0][2:], 16)), frame[n]) for n in (1, 3))
            if not OURS.search(file_name):
                frames.append(Frame(function, file_name, integer(frame[2])))
        elif (fatal := _FATAL.match(line)) and journal.fatal is None:
            journal.fatal, journal.fatal_line = fatal[1], number
    # A dump lists the newest thread first, so the main thread comes last.
    stack = crashed if crashed is not None else stacks[-1] if stacks else []
    journal.stack = tuple(reversed(crash_site(binaries) + stack))
    return journal


def read_crash(path: str) -> tuple[list[Account], int | None]:
    """Return the crash in a journal that lies beside an error file, if it holds one, and its launcher's attempt."""
    journal = read_journal(path)
    return [crash] if (crash := journal.crash()) else [], journal.number("attempt")


def crash_site(lines: Iterable[re.Match[str]]) -> list[Frame]:
    """Return the frames between the signal's handler and the interpreter's loop, innermost first.

    Those of the interpreter and the system are how any call is made, or any abort. But libc's may be the one at fault.
    """
    calls = takewhile(lambda line: not (line["symbol"] or "").startswith("_PyEval_Eval"), lines)
    frames = [
        Frame(line["symbol"] or None, line["binary"])
        for line in calls
        if ".so" in (name := os.path.basename(line["binary"])) and not name.startswith("libpython")
        if not _SYSTEM.match(name) or (line["symbol"] or "").lstrip("_").startswith(("mem", "str", "free", "malloc"))
    ]
    return [frame for frame, _ in groupby(frames)][:_C_FRAMES]


def read_samples(file: Journal, sources: Mapping[str, str], loops: Mapping[str, list[Loop]]) -> list[Sample]:
    """`sources` and `loops` are those of the node's record, by "FILE:LINE"."""
    samples: list[Sample] = []
    for name, event in file.events:
        get = event.get
        if name == "sample" and (time := integer(get("time"))):
            until, progress, usual = (integer(get(key)) for key in ("expires", "progress", "usual"))
            samples.append(
                Sample(time, [], [], get("state"), "counted" in event, "busy" in event, until, progress, usual)
            )
        elif name == "stack" and (time := integer(get("time"))):  # Version 0.1.0 wrote only this, of a standstill.
            still = (integer(get("still_ms")) or 0) * 10**6
            frames = (each._replace(code=sources.get(f"{each.file}:{each.line}")) for each in file.stack)
            thread = Thread([Call(each, entered=time, arrived=time) for each in frames], [])
            samples.append(Sample(time, [thread], [], until=time + 15 * 10**8 + still // 2))
        elif not samples:
            continue
        elif name == "call" and samples[-1].threads and not OURS.search(get("file", "")):
            place = f"{get('file')}:{get('line')}"
            frame = Frame(get("function"), get("file"), integer(get("line")) or None, sources.get(place))
            left = [
                (integer(line), integer(at))
                for line, _, at in (each.partition(":") for each in get("left", "").split(",") if each)
            ]
            times = (integer(get(key)) for key in ("entered", "arrived", "usual"))
            call = Call(
                frame, tuple(loops.get(place, ())), tuple((line, at) for line, at in left if line and at), *times
            )
            samples[-1].threads[-1].calls.append(call)
        elif name == "native" and samples[-1].threads:
            samples[-1].threads[-1].native.append(Frame(get("function")))
        elif name == "thread":
            times = (integer(get(key)) for key in ("asleep", "usual"))
            samples[-1].threads.append(
                Thread([], [], get("name"), "daemon" in event, "busy" in event, get("kernel"), *times)
            )
        elif name == "collective":
            samples[-1].collectives.append(collective(event))
        elif name == "ended":
            samples[-1] = samples[-1]._replace(until=integer(get("time")))
    return [each for each in samples if each.threads]


def collective(event: Event) -> Collective:
    get = event.get
    return Collective(
        "open" in event, get("group"), get("name"), get("dtype"), integer(get("number")), integer(get("elements"))
    )
