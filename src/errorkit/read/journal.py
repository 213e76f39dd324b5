"""Journals: the events and stack dumps that a process wrote as it ran and died."""

import os
import re
from dataclasses import dataclass, field

from .. import exits, limits
from ..evidence import Account, What, Who
from ..model import Frame
from . import c_stack
from .jsonfile import integer

SUFFIX = ".journal"

_EVENT = re.compile(r"@([a-z]{1,20})\t(.*)")
_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}|\?+) in (.*)')
_FATAL = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.*)")
OURS = re.compile(r"errorkit[/\\]capture[/\\]")
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")  # faulthandler writes ASCII.

Event = dict[str, str]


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
        if binary := re.search(c_stack.LINE, line) if journal.fatal else None:
            binaries.append(binary)
        elif line.endswith("(most recent call first):") and not line.startswith(c_stack.HEADING):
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
    journal.stack = tuple(reversed(c_stack.crash_site(binaries) + stack))
    return journal
