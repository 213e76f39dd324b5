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
from .trail import SECOND, Load, Trail, kernel_wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from .trail import Place

SUFFIX = ".stack"
REQUEST = "stacks-wanted"  # In a node's folder. It grows by a byte for each request.

# A job that often stands still and goes on is given longer each time, to spare a shared file system.
_FIRST_PATIENCE, _LONGEST_PATIENCE = SECOND // 5, 10 * SECOND
_LONGEST_PAUSE = 300 * SECOND  # Between two writings of one standstill.
_NOTABLE = 2 * SECOND
_UNWATCHED = 5 * SECOND  # After so long with no look, nothing is known to have stood still.
_LOOKS_PER_PULSE = 2
_PAST_STANDSTILLS = 4  # A stop ends a standstill, and the job may then take a while to leave.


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
