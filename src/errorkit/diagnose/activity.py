"""What one thread was doing at a moment: working, waiting, or standing still."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from ..evidence import Call, Collective, Loop, Process, Sample, Thread
from ..model import Frame, duration, own_frame
from ..rules.waits import LIBRARIES, LINES, Wait

State = Literal["working", "looping", "idle", "exiting", "polling", "spinning", "blocked", "frozen", "suspended"] | Wait
DOING: dict[State, str] = {
    "working": "working",
    "looping": "looping",
    "idle": "idle",
    "exiting": "waiting at exit",
    "polling": "polling",
    "spinning": "spinning",
    "blocked": "stuck",
    "frozen": "holding the GIL",
    "suspended": "suspended by a signal",
    "collective": "waiting for peers",
    "helper": "waiting",
    "channel": "blocked",
    "network": "blocked on a socket",
    "events": "blocked in its event loop",
    "input": "waiting for input",
}
_VAGUE = ("wrapper", "decorate_context", "wait", "_wait", "wait_for", "acquire", "__init__")
_WORKER_BEGINS = ("_bootstrap", "_bootstrap_inner")  # A forked worker's stack has its parent's above this.
_SERVICES = ("/resource_tracker.py", "/multiprocessing/forkserver.py", "/tqdm/_monitor.py")
_DEEPEST = max(row.depth for row in LIBRARIES)


@dataclass(slots=True, eq=False)
class Activity:
    process: Process
    thread: Thread | None = None
    frames: tuple[Frame, ...] = ()
    state: State = "working"
    seconds: float = 0.0
    usual: float = 0.0  # The longest that it had stood there before, and gone on.
    repeats: bool = False  # It is awake within a loop, and so may be coming back to this place again and again.
    loop: tuple[Frame, Loop] | None = None
    collectives: list[Collective] = field(default_factory=list)
    below: list["Activity"] = field(default_factory=list)  # Its other threads, and its children.
    awaited: bool = False

    @property
    def busy(self) -> bool:
        return self.thread is not None and self.thread.busy

    @property
    def is_daemon(self) -> bool:
        return self.thread is not None and self.thread.daemon

    @property
    def thread_name(self) -> str | None:
        return self.thread.name if self.thread else None

    @property
    def stack(self) -> tuple[Frame, ...]:
        return self.frames + tuple(self.thread.native) if self.thread and self.thread.native else self.frames

    @property
    def place(self) -> object:
        """Equal for those that are at one line of the job's own, by the same calls."""
        own = _read(self.frames)[0]
        return tuple(each[:3] for each in self.frames[: None if own is None else own + 1])

    def lasting(self) -> str:
        return f" for {duration(self.seconds)}" if self.seconds >= 1 else ""

    def where(self, short: bool = False) -> str:
        if not self.frames:
            return "at exit" if self.process.exiting else f"in {self.process.name}"
        frame = own_frame(self.frames) or self.frames[-1]
        return f"in {frame.function}" + ("" if short else f" ({os.path.basename(frame.file or '')}:{frame.line})")

    def call(self) -> str:
        """Name the call in which it waits for its peers."""
        if call := next((each for each in self.collectives if each.open and each.name), None):
            return f"in {call.name} {call.number}"
        if not self.frames:
            return "at exit" if self.state == "exiting" else ""
        own = _read(self.frames)[0]
        beneath = [each.function for each in self.frames[-1 if own is None else own + 1 :][:4]]
        called = re.findall(r"\.(\w+)\(", self.frames[own or 0].code or "")[:1]
        return f"in {next((name for name in beneath + called if name not in _VAGUE), self.frames[own or 0].function)}"

    @property
    def in_background(self) -> bool:
        """Whether it is a daemon thread that naps in a loop, as monitors and heartbeats do."""
        if self.thread is None or not self.thread.daemon or self.busy:
            return False
        naps = any(loop.kind != "bounded" for call in self.thread.calls[-1:] for loop in call.loops)
        return self.state in ("working", "looping", "polling") or (self.state == "blocked" and naps)


class Judge:
    """Judges by what had stood for `least` seconds at the time `now`."""

    def __init__(self, now: int, least: float) -> None:
        self._now, self._least = now, least

    def _age(self, time: int | None) -> float:
        return (self._now - time) / 1e9 if time else -1.0

    def activity(self, process: Process, sample: Sample, thread: Thread) -> Activity:
        calls = thread.calls
        calls = calls[next((n for n in range(len(calls), 0, -1) if calls[n - 1].frame.function in _WORKER_BEGINS), 0) :]
        frames = tuple(each.frame for each in calls)
        own, wait, depth = _read(frames)
        found = Activity(process, thread, frames, collectives=sample.collectives)
        is_main = thread is sample.threads[0]
        if is_main and calls and any(each.open for each in sample.collectives):
            wait, depth = "collective", len(calls) - 1  # On a GPU it stops at whichever call next needs the result.
        elif wait is None and "pipe" in (thread.kernel or ""):
            wait = "channel"
        anchor = calls[depth] if calls else Call(Frame(None))
        # A library's wait may go round inside. A line of the job's own has to stay.
        stood = self._age(anchor.entered if anchor.frame.in_library and wait else anchor.arrived)
        found.usual = max(calls[own].usual or 0 if own is not None else 0, sample.usual or 0) / 1e9
        asleep, quiet = self._age(thread.asleep), self._age(sample.progress)

        if sample.state and quiet >= self._least:
            exiting = process.exiting and not calls
            waits = wait if wait == "collective" else "blocked" if process.exiting else "frozen"
            found.state = "suspended" if sample.state == "suspended" else "exiting" if exiting else waits
            found.seconds = quiet
        elif asleep >= max(self._least, 2 * (thread.usual or 0) / 1e9):
            computes = sample.busy and not any(each.busy for each in sample.threads)  # In threads of C's own.
            if not computes or wait not in (None, "backward"):
                found.state, found.seconds = (
                    "collective" if wait == "backward" else wait or "blocked",
                    max(asleep, stood),
                )
        elif quiet >= self._least:
            self._loop(found, calls, sample)
            # A socket or an event loop that keeps waking it has something for it.
            if wait == "events" or (wait is None and stood >= self._least and _retries_in_c(found, anchor)):
                found.state, found.seconds = "looping", stood
            elif wait and wait not in ("backward", "network") and stood >= self._least and found.state != "polling":
                found.repeats = found.loop is not None and not (sample.counted and wait == "collective")
                found.state, found.seconds = wait, stood
            found.seconds = min(found.seconds, quiet)
        if _is_a_service(frames) or (
            own is None and wait in ("channel", "network") and (process.worker or not is_main)
        ):
            found.state = "idle"
        return found

    def _loop(self, found: Activity, calls: list[Call], sample: Sample) -> None:
        """Find the innermost loop that the thread has not left."""
        lately = max(self._now - sample.time, 0) / 1e9  # Which lines it has been to since then is not known.
        for call in reversed([each for each in calls if self._age(each.entered) >= self._least]):
            for loop in call.loops:
                outside = (time for line, time in call.left if not loop.first <= line <= loop.last)
                if (seconds := self._age(max([call.entered or 0, *outside]))) - lately >= self._least * 0.6:
                    found.loop, found.seconds = (call.frame, loop), seconds
                    # Its stays at lines within the loop are part of this standstill, and no rhythm.
                    found.usual = max((each.usual or 0 for each in calls[: calls.index(call)][-1:]), default=0) / 1e9
                    if loop.kind == "waiting":
                        found.state = "spinning" if found.busy else "polling"
                    elif loop.kind == "open" and not (call.frame.in_library and (found.busy or found.process.worker)):
                        found.state = "looping"
                    return
            if self._age(call.arrived) < self._least:
                return


def _retries_in_c(found: Activity, call: Call) -> bool:
    """Tell whether one call, with no loop around it, keeps waking and gets nothing done."""
    return found.state == "working" and not (found.busy or call.loops or "sleep(" in (call.frame.code or "sleep("))


def wait_of(frames: tuple[Frame, ...]) -> Wait | None:
    return _read(frames)[1]


@lru_cache(1024)
def _read(frames: tuple[Frame, ...]) -> tuple[int | None, Wait | None, int]:
    """Return the index of the innermost frame of the job's own, what it waits for, and the frame that shows this."""
    own = next((n for n in range(len(frames) - 1, -1, -1) if not frames[n].in_library), None)
    beneath = range(0 if own is None else own + 1, len(frames))
    names = {n: f"{frames[n].file} {frames[n].function}".replace("\\", "/") for n in beneath[-_DEEPEST:]}
    for row in LIBRARIES:
        for depth in beneath[-row.depth :]:
            if re.search(row.pattern, names[depth]):
                return own, row.wait, depth
    depth = beneath[-1] if beneath else own or 0
    code = frames[depth].code or "" if frames else ""
    return own, next((wait for wait, pattern in LINES if re.search(pattern, code)), None), depth


def _is_a_service(frames: tuple[Frame, ...]) -> bool:
    return any((each.file or "").endswith(_SERVICES) for each in frames[:2])
