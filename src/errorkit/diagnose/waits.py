"""Follow a job's waits, from its ranks down through their threads and children, to whoever waits for nobody."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from .. import limits
from ..evidence import Call, Collective, Key, Loop, Process, Sample, Thread
from ..model import Frame, duration, own_frame
from ..rules.waits import LIBRARIES, LINES, Wait
from ..tree import Tree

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

STUCK: tuple[State, ...] = ("suspended", "frozen", "blocked", "spinning")
AT_A_COLLECTIVE: tuple[State, ...] = ("collective", "exiting")  # MPI ends with one.
_FOLLOWED: tuple[State, ...] = ("helper", "channel", "events", "polling")
_SLACK_NS = 10**9  # What a stop sets off can be dated a little before the stop itself.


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


class Waits:
    """The job as it stood on each host at `moments`, or else when last seen."""

    def __init__(self, tree: Tree, moments: Mapping[str | None, int], least: float) -> None:
        self._moments, self._least = moments, least
        self._children: dict[Key, list[Process]] = defaultdict(list)
        living = {key: each for key, each in tree.processes.items() if self._lives(each)}
        for each in living.values():
            self._children[each.parent_key].append(each)
        ranks = sorted(tree.ranks(), key=lambda each: each.rank or 0)
        tops = [each for each in ranks if each.key in living]
        self.gone = [each for each in ranks if each.key not in living and not each.exit_code] if tops else []
        tops = tops or [living[key] for key in sorted(living, key=str) if living[key].parent_key not in living]
        self.tops = [self._activity(each, 0) for each in tops]
        self._finished = {each.parent_key for each in tree.processes.values() if each.worker and each.key not in living}

    def now(self, process: Process) -> int:
        return self._moments.get(process.host) or process.seen_ns or 0

    def _just_before(self, process: Process) -> int:
        return self.now(process) - _SLACK_NS * (process.host in self._moments)

    def _lives(self, process: Process) -> bool:
        now, early = self.now(process), self._just_before(process)
        if (process.ended_ns or now) < early:  # One that hangs as it shuts down has ended its program.
            return process.exiting and any(each.state and (each.until or now) >= early for each in process.samples)
        return (
            process.pid > 0 and (process.started_ns or 0) <= now and bool(process.ended_ns or process.exit_code is None)
        )

    def _activity(self, process: Process, depth: int) -> Activity:
        sample = process.sample_at(self._just_before(process))
        found = Activity(process, frames=process.stack)
        if sample is not None:
            judge = Judge(self.now(process), self._least)
            found, *threads = (judge.activity(process, sample, thread) for thread in sample.threads)
            found.below = [each for each in threads if each.frames]  # The hook's own has none.
            found.frames = found.frames or process.stack
        if depth < limits.TREE_DEPTH:
            children = sorted(self._children.get(process.key, ()), key=lambda each: each.pid)
            for child in (self._activity(each, depth + 1) for each in children):
                # A fork server only starts workers on its parent's behalf.
                workers = [each for each in child.below if child.state == "idle" and not each.thread_name]
                child.below = [each for each in child.below if each not in workers]
                found.below += [child, *workers]
        if found.below and not found.frames and found.state in ("blocked", "channel"):
            found.state = "helper"  # A shell, or the like.
        return found

    def ends(self, known_hang: bool) -> list[Activity]:
        """Return where all the job's waits end."""
        on_sockets = [each for each in self.tops if each.state == "network" and each.process.rank is not None]
        for each in on_sockets if len(self.tops) < 2 * len(on_sockets) < 2 * len(self.tops) else ():
            each.state = "collective"  # Most ranks read sockets, so those are likely to lead to each other.
        peers = [each for each in self.tops if each.state in AT_A_COLLECTIVE]
        certain = known_hang or any(not each.repeats for each in peers)
        # Ranks that spin in MPI look like ranks that keep coming back to it, as they would from a loop that all share.
        shared = {each.loop[0][:2] for each in peers if each.loop}
        apart = (bool(peers) and not (each.loop and each.loop[0][:2] in shared) for each in self.tops)
        return [
            end for top, awaited in zip(self.tops, apart, strict=True) for end in self._ends(top, certain or awaited)
        ]

    def _ends(self, waiter: Activity, awaited: bool) -> list[Activity]:
        """`awaited` tells whether the rest of the job stands still for want of `waiter`."""
        waiter.awaited = awaited
        if waiter.state in (*AT_A_COLLECTIVE, "working", "suspended"):
            return [waiter]
        below = [each for each in waiter.below if each.state != "idle"]
        # A worker is waited for if it is the last of its kind at work, or if the others are at a barrier.
        idle = waiter.process.key in self._finished or any(map(_has_nothing_to_do, waiter.below))
        found = [end for each in below for end in self._ends(each, awaited or (idle and waiter.state in _FOLLOWED))]
        if waiter.state not in _FOLLOWED:
            at_work = (each for each in found if each.state == "working" or (each.state == "looping" and each.busy))
            return [waiter, *(each for each in at_work if not (awaited or each.in_background))]
        foreground = [each for each in found if not each.in_background]
        if waiter.state != "polling" and not any(each.state in STUCK for each in foreground):
            # What it waits for may be the work of just such a thread.
            foreground += [each for each in found if each.in_background and each.state == "working"]
        found = foreground or (found if waiter.state == "helper" else [])
        if any(each.frames for each in found):  # A `tee` or a `sleep` that stands beside Python is no suspect.
            found = [each for each in found if each.frames or each.state in ("working", "suspended")]
        if any(not each.thread_name for each in found):  # Nor is a daemon thread that waits beside a child.
            found = [each for each in found if not (each.is_daemon and each.state in ("channel", "network"))]
        if all(map(_writes_unread, found)) or (
            waiter.state != "helper" and all(each.state in ("channel", "network") for each in found)
        ):
            if waiter.repeats and not awaited:
                waiter.state = "looping" if waiter.loop and waiter.loop[1].kind == "open" else "working"
            return [waiter]
        return found

    def all(self) -> Iterator[Activity]:
        pending = list(self.tops)
        while pending:
            yield (each := pending.pop())
            pending += each.below

    @cached_property
    def _above(self) -> dict[Activity, Activity]:
        return {child: each for each in self.all() for child in each.below}

    def caller(self, activity: Activity) -> Activity | None:
        """Return the nearest Python above."""
        found = self._above.get(activity)
        while found is not None and not found.frames:
            found = self._above.get(found)
        return found

    def is_waited_for(self, activity: Activity) -> bool:
        """Tell whether Python above it waits, or a child of its own is held up by it."""
        caller = self.caller(activity)
        return (caller is not None and caller.state in _FOLLOWED) or any(map(_writes_unread, activity.below))

    def assume_stuck(self, timed_out: set[int]) -> None:
        """When a hang is known, a stack tells what it waits for however briefly it was seen."""
        for each in self.all():
            each.repeats = False
            if each.state == "working" and (wait := wait_of(each.frames)):
                each.state = "collective" if wait == "backward" else wait
            elif each.state == "working" and each.below and not each.frames:
                each.state = "helper"
        # A peer that was stopped before its own wait ran out is where the others were when theirs did.
        places = {each.place for each in self.tops if each.process.rank in timed_out and each.frames}
        for each in self.tops:
            if each.process.rank in timed_out or each.place in places:
                each.state = "collective"


def _has_nothing_to_do(each: Activity) -> bool:
    return each.process.worker and not each.thread_name and each.state in ("idle", "collective", "channel")


def _writes_unread(each: Activity) -> bool:
    """Tell whether it is held up by a full pipe, which its parent ought to be reading."""
    flushes = any(frame.function == "_finalize_join" for frame in each.frames)
    return flushes or (each.thread is not None and "pipe_write" in (each.thread.kernel or ""))
