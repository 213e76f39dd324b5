"""Keep a file that says where the process stands, and since when. A job can be killed with no time to write one.

The watcher does this, holding the GIL. A signal handler would also see a thread that is blocked in C with the GIL,
but it reads frames that are half made, which can crash, and its signal wakes a sleep in C.
"""

from __future__ import annotations

import os
import sys
import time

from .. import limits
from . import collectives, journal, watcher
from .context import shared
from .guard import guarded
from .journal import line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    Place = tuple[str, str, int]  # A file, a function and a line.

SECOND = 10**9
_BUSY_SHARE = 0.05  # Of one core.


SUFFIX = ".stack"
REQUEST = "stacks-wanted"  # In a node's folder. It grows by a byte for each request.

# A job that often stands still and goes on is given longer each time, to spare a shared file system.
_FIRST_PATIENCE, _LONGEST_PATIENCE = SECOND // 5, 10 * SECOND
_LONGEST_PAUSE = 300 * SECOND  # Between two writings of one standstill.
_NOTABLE = 2 * SECOND
_UNWATCHED = 5 * SECOND  # After so long with no look, nothing is known to have stood still.
_LOOKS_PER_PULSE = 2
_PAST_STANDSTILLS = 4  # A stop ends a standstill, and the job may then take a while to leave.


class Load:
    """Whether a CPU clock has been running over the last second or two."""

    def __init__(self) -> None:
        self.busy, self._since, self._used = False, 0, 0

    def step(self, used: int, now: int) -> None:
        if now - self._since > SECOND:
            self.busy = bool(self._since) and used - self._used > _BUSY_SHARE * (now - self._since)
            self._since, self._used = now, used


class _Call:
    def __init__(self, place: Place, now: int) -> None:
        self.place, self.entered, self.arrived = place, now, now
        self.left: dict[int, int] = {}  # When it left each line that it has been seen at.


class Trail:
    def __init__(self, name: str | None = None, daemon: bool = False) -> None:
        self._name, self._daemon = name, daemon
        self._calls: list[_Call] = []
        self._longest: dict[Place | None, int] = {}  # Of the stays at each line, and under None, of the sleeps.
        self._used: int | None = None
        self.woke, self.load = 0, Load()
        self.native: list[str] = []  # The functions of C beneath its calls, if they were read.

    def step(self, stack: list[Place], used: int | None, now: int) -> bool:
        """Take in a stack, outermost call first, and the thread's CPU time. Returns whether the stack has changed."""
        del stack[limits.FRAMES // 2 : -limits.FRAMES // 2]
        calls, same = self._calls, 0
        while same < len(calls) and same < len(stack) and calls[same].place == stack[same]:
            same += 1
        if moved := same < max(len(calls), len(stack)):
            for call in calls[same:]:
                self._remember(call.place, now - call.arrived)
            if same < min(len(calls), len(stack)) and (call := calls[same]).place[:2] == stack[same][:2]:
                call.left[call.place[2]], call.place, call.arrived = now, stack[same], now
                same += 1
            calls[same:] = [_Call(place, now) for place in stack[same:]]
        # A loop that sleeps is nearly always seen at its sleep. Only the CPU clock shows that it goes round.
        if moved or used is None or used != self._used:
            if moved:
                self._longest.pop(None, None)
            else:
                self._remember(None, now - self.woke)
            self.woke, self._used = now, used
        self.load.step(used or 0, now)
        return moved

    def _remember(self, place: Place | None, stay: int) -> None:
        if stay > max(SECOND, self._longest.get(place, 0)):
            self._longest[place] = stay

    def marks(self) -> Iterator[tuple[int, int, int]]:
        """Yield all that is true of the thread for now, each thing as a token that ends in when it became so."""
        for depth, call in enumerate(self._calls):
            yield id(self), 2 * depth, call.entered
            yield id(self), 2 * depth + 1, call.arrived
        yield id(self), -1, self.woke

    def stack(self) -> list[Place]:
        return [call.place for call in self._calls]

    def lines_seen(self, until: int) -> int:
        """Count the lines that calls which began by `until` have been seen at."""
        return sum(len({*call.left, call.place[2]}) for call in self._calls if call.entered <= until)

    def text(self, until: int, kernel: str | None = None) -> str:
        """Describe the thread. Times after `until` are left out, as what began then may be over by now."""

        def held(time: int) -> int | None:
            return time if time <= until else None

        fields = {"name": self._name, "daemon": self._daemon or None, "busy": self.load.busy or None, "kernel": kernel}
        rows = [line("thread", **fields, asleep=held(self.woke), usual=self._longest.get(None))]
        for call in self._calls:
            file, function, number = call.place
            left = ",".join(f"{each}:{time}" for each, time in call.left.items()) or None
            times = {"entered": held(call.entered), "arrived": held(call.arrived), "left": left}
            rows.append(
                line("call", file=file, function=function, line=number, **times, usual=self._longest.get(call.place))
            )
        return "".join([*rows, *(line("native", function=each) for each in self.native)])


def kernel_wait(task: int | None) -> str | None:
    """Name the function of Linux in which a thread sleeps."""
    try:
        with open(f"/proc/{task}/wchan", "rb") as file:
            return file.read().decode("ascii", "replace").strip("0") or None
    except OSError:
        return None


def write_samples(path: str, text: str) -> None:
    with open(path + ".tmp", "w", encoding="utf-8", errors="replace") as file:
        file.write(text)
    os.replace(path + ".tmp", path)


def _requests(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _places(frame: FrameType | None) -> list[Place]:
    return [(code.co_filename, code.co_name, line or 0) for code, line in reversed(watcher.calls(frame))]


def _cpu_time(task: int | None) -> int | None:
    """Linux makes a thread's clock from its id. `pthread_getcpuclockid` can crash on a thread that has ended."""
    try:
        return time.clock_gettime_ns(~task << 3 | 6) if task and sys.platform == "linux" else None
    except OSError:
        return None


class _Progress:
    """When the process last began a collective or called `set_context`."""

    def __init__(self, now: int) -> None:
        self.since, self._checked, self._longest = now, now, 0
        self.count: int | None = None
        self._updates = shared["updates"]
        self.recorded: str | None = None

    def step(self, now: int, asked: bool) -> bool:
        """Returns whether the flight recorder was read."""
        if now - self._checked < SECOND and not asked:
            return False
        self._checked, count, updates = now, collectives.count(), shared["updates"]
        if (count, updates) != (self.count, self._updates):
            self._longest = max(self._longest, now - self.since) if self.count else 0
            self.since, self.count, self._updates, self.recorded = now, count, updates, None
        # Reading it takes 0.1 s, so that waits for a pause which is unusual for this job.
        elif count and self.recorded is None and now - self.since > max(_NOTABLE, 0 if asked else 2 * self._longest):
            self.recorded = guarded(collectives.recorded, quiet=True) or ""
            return True
        return False


class Stacks:
    def __init__(self, stem: str, thread: int, task: int | None, own: journal.Journal) -> None:
        self._path, self._request = stem + SUFFIX, os.path.join(os.path.dirname(stem), REQUEST)
        self._main, self._task, self._journal = thread, task, own
        self._answered = _requests(self._request)
        self._trails: dict[int, tuple[Trail, int | None]] = {}  # By thread, each with the kernel's id for it.
        self._looked = self._changed = time.time_ns()
        self._progress, self._load = _Progress(self._looked), Load()
        self._patience, self._due, self._looks, self._lines = _FIRST_PATIENCE, 0, 0, 0
        self._moved = self._asked = False
        self._held: set[tuple[int, int, int]] = set()  # What the file says, which must be taken back when it ends.
        self._until = 0
        self._past: list[str] = []
        self._present = ""

    def look(self) -> None:
        self._looks += 1
        if self._looks % _LOOKS_PER_PULSE == 0:  # Each system call hands the GIL to the job and back.
            self._journal.pulse(self._looks)
        now, wanted = time.time_ns(), _requests(self._request)
        asked, self._answered = wanted != self._answered, wanted
        if not 0 <= now - self._looked < _UNWATCHED:
            self._trails.clear()
        last, self._looked = self._looked, now
        self._follow_threads(now, asked)
        news = self._progress.step(now, asked)

        marks = {mark for trail, _ in self._trails.values() for mark in trail.marks()}
        marks.add((0, 0, self._progress.since))
        if lost := self._held - marks:
            self._end(min(now, last + SECOND), min(mark[2] for mark in lost))
        until = now if asked else max(self._until, now - self._patience)
        held = {mark for mark in marks if mark[2] <= until}
        lines = self._trails[self._main][0].lines_seen(until)
        if held != self._held or lines > self._lines:
            self._changed = now
        # With collectives going on, it is enough to know that they do.
        if self._changed == now or asked or news or (now >= self._due and held and self._progress.since <= until):
            self._held, self._until, self._lines, self._asked = held, until, lines, asked or (self._asked and not lost)
            self._describe(now)
            self._write()

    def _follow_threads(self, now: int, asked: bool) -> None:
        """The other threads matter only while the main one stands still."""
        frames, trails = watcher.frames(), self._trails
        main = trails.get(self._main) or (Trail(), self._task)
        moved = main[0].step(_places(frames.get(self._main)), _cpu_time(self._task), now)
        known = vars(sys.modules["threading"]).get("_active", {}) if "threading" in sys.modules else {}
        self._trails = {self._main: main}
        for ident, thread in list(known.items())[: limits.THREADS] if asked or not (moved and self._moved) else ():
            if ident != self._main and ident in frames:
                fields = object.__getattribute__(thread, "__dict__")
                task, (trail, was) = fields.get("_native_id"), trails.get(ident, (None, None))
                if trail is None or was != task:
                    trail = Trail(fields.get("_name"), fields.get("_daemonic") is True)
                trail.step(_places(frames[ident]), _cpu_time(task), now)
                self._trails[ident] = trail, task
        self._moved = moved
        self._load.step(time.process_time_ns(), now)

    def _describe(self, now: int) -> None:
        # It is written again and again, since a stack that the watcher could not go on seeing is not to be trusted.
        self._due = now + min(max(SECOND, self._patience // 2, (now - self._changed) // 4), _LONGEST_PAUSE)
        progress, until = self._progress, self._until
        rows = [
            journal.event(
                "sample",
                expires=self._due + _NOTABLE,
                progress=progress.since if progress.since <= until else None,
                counted=progress.count,
                busy=self._load.busy or None,
            ),
            progress.recorded or "",
        ]
        rows += [
            trail.text(until, kernel_wait(task) if trail.woke <= until else None)
            for trail, task in self._trails.values()
        ]
        self._present = "".join(rows)

    def _end(self, time: int, began: int) -> None:
        if self._asked or time - began >= _NOTABLE:
            self._past = [*self._past, self._present + journal.line("ended", time=time)][-_PAST_STANDSTILLS:]
        self._patience = min(self._patience * 6 // 5, _LONGEST_PATIENCE)

    def _write(self) -> None:
        write_samples(self._path, "".join([*self._past, self._present]))

    def close(self) -> None:
        if self._held:
            self._end(self._looked, min(mark[2] for mark in self._held))
            self._present = ""
            self._write() if self._past else os.unlink(self._path)
