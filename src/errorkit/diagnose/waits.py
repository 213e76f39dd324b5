"""Follow a job's waits, from its ranks down through their threads and children, to whoever waits for nobody."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from .. import limits
from ..evidence import Key, Process
from ..tree import Tree
from .activity import Activity, Judge, State, wait_of

STUCK: tuple[State, ...] = ("suspended", "frozen", "blocked", "spinning")
AT_A_COLLECTIVE: tuple[State, ...] = ("collective", "exiting")  # MPI ends with one.
_FOLLOWED: tuple[State, ...] = ("helper", "channel", "events", "polling")
_SLACK_NS = 10**9  # What a stop sets off can be dated a little before the stop itself.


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
