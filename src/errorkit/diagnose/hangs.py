"""Whether a job hung, and who held it up. docs/hangs.md has the method."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from ..evidence import Account, Collective, Process, What, Who
from ..model import Error, own_frame
from ..rules.rule import COLLECTIVE, WAIT
from ..tree import Tree
from .events import Event, Job, first
from .waits import AT_A_COLLECTIVE, DOING, STUCK, Activity, State, Waits

# The seconds of standstill that make a hang: where a timeout has shown one, in a running job, in one that was stopped,
# and there if nobody waits. Then those that make it sure, with and without someone who waits.
_KNOWN, _LIVE, _STOPPED, _ALONE = 1.0, 2.5, 5.0, 10.0
_SURE, _SURE_ALONE = 10.0, 60.0
# The likeliest to be holding the others up come first.
_SUSPECTS: tuple[tuple[State, ...], ...] = (
    STUCK,
    ("polling", "looping", "input"),
    ("channel", "network", "events", "helper"),
    ("working",),
)

T = TypeVar("T")
_COUNTS = re.compile(r"enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})")
_MISMATCH = "PyTorch's flight recorder shows that its collective is not that of the others."
_EVEN = ("all_reduce", "broadcast", "reduce", "all_gather")  # In the rest, ranks may rightly send different amounts.


class Hang(NamedTuple):
    waits: Waits
    account: Account | None = None  # None if the job was making progress.
    culprits: tuple[Activity, ...] = ()


def find(job: Job) -> Hang | None:
    """Judge a job as it stood when it was first stopped or timed out, or else when it was last seen."""
    stops = [each for each in job.stops + job.stopped if each.account.recorded and each.account.time_ns]
    known_stops = [each for each in job.stops if each.has_known_reason]
    fallout = [each for each in job.fallout if not (each.account.work_followed or any(map(each.follows, known_stops)))]
    timeouts = [each for each in fallout if each.symptom.category in (COLLECTIVE, WAIT)]
    ended_badly = any(job.evidence.statuses) and (stops or timeouts)
    if not (job.tree.processes and (ended_badly or job.evidence.state != "finished")):
        return None
    timed_out = {each.who.rank for each in timeouts if each.who.rank is not None and not _was_only_told(each)}
    times = [(each.who.host, each.account.time_ns) for each in stops + timeouts if each.account.recorded]
    # NCCL's timeout is only printed, and then the rank aborts.
    times += [(each.host, each.ended_ns) for each in (job.tree.ranks() if timed_out else ()) if each.rank in timed_out]
    moments = {host: time for host, time in sorted(times, key=lambda pair: -(pair[1] or 0)) if time}
    silence = next((each for each in job.stops if each.what.kind == "hang" and each.account.recorded), None)
    waits = Waits(job.tree, moments, _KNOWN if silence or timeouts else _STOPPED if moments else _LIVE)
    if silence or timeouts:
        waits.assume_stuck(timed_out)
    elif any(each.account.recorded and not any(map(each.follows, stops)) for each in fallout):
        return Hang(waits)  # A peer was lost before any stop.
    return _Search(job, waits, silence, first(timeouts) if timeouts else None, bool(moments)).hang()


def nccl_counts(event: Event) -> tuple[int, int] | None:
    """Return how many collectives a rank says that it has begun, and how many it has finished."""
    counts = _COUNTS.search(event.symptom.headline)
    return counts and (int(counts[1]), int(counts[2]))


def _was_only_told(timeout: Event) -> bool:
    """Every rank logs NCCL's timeout, and so does the one that never came."""
    counts = nccl_counts(timeout)
    return counts is not None and counts[0] == counts[1]


class _Search:
    def __init__(self, job: Job, waits: Waits, silence: Event | None, timeout: Event | None, stopped: bool) -> None:
        self.waits, self.silence, self.timeout, self.stopped = waits, silence, timeout, stopped
        self.known = silence is not None or timeout is not None
        self.ends = waits.ends(self.known)
        self.waiters = [each for each in self.ends if each.state in AT_A_COLLECTIVE]
        ranks = {each.process.rank for each in waits.tops} | {each.rank for each in waits.gone}
        self.unseen = 0 if None in ranks else max((job.evidence.world_size or 0) - len(ranks), 0)

    def hang(self) -> Hang:
        ends, waits = self.ends, self.waits
        if not self.known:
            stuck = any(each.state in STUCK for each in ends)
            doubtful = {each for each in ends if each.state in ("looping", "input") and not each.awaited}
            if any(map(_works, ends)) or any(each.busy or not stuck for each in doubtful):
                return Hang(waits)
            ends = [each for each in ends if each not in doubtful]
        suspects = next(filter(None, ([each for each in ends if each.state in tier] for tier in _SUSPECTS)), [])
        if self.timeout and not self._explains(self.timeout, suspects):
            return Hang(waits)
        alike = len(suspects) == len(waits.tops) > 1 and len(_by_place(suspects)) == 1
        if 0 < len(waits.gone) <= len(waits.tops) and ((self.waiters and not suspects) or (alike and self.known)):
            silence = f" ({self.silence.what.message})" if self.silence else ""
            return Hang(waits, left_early(waits.gone, f"the others then hung{silence}"))
        return self._among(suspects) if suspects else self._out_of_step()

    def _explains(self, timeout: Event, suspects: list[Activity]) -> bool:
        """A timeout that is no collective's may be about something outside the job."""
        others = [each for each in suspects if each.process.pid != timeout.who.pid]
        if timeout.symptom.category == COLLECTIVE:
            return bool(others or (self.waiters and not self.unseen and not self.waits.gone))
        return any(each.state in STUCK or each.process.rank != timeout.who.rank for each in others)

    def _among(self, suspects: list[Activity]) -> Hang:
        """Name the culprit among those that wait for no peer."""
        alike, *others = _by_place(suspects)
        culprit, one = alike[0], len({each.process.key for each in suspects}) == 1
        has_waiter = bool(self.waiters) or self.waits.is_waited_for(culprit)
        some_blocked = any(each.state in ("channel", "network", "polling") for each in self.ends)
        waited_for = has_waiter or (culprit.state in STUCK and some_blocked)
        if not any(each.frames for each in self.waits.all()):  # With no Python in the job, there is little to go by.
            if not self.waiters and culprit.seconds < _SURE_ALONE:
                return Hang(self.waits)
        elif culprit.seconds < _ALONE and self.stopped and not (waited_for or self.known):
            return Hang(self.waits)
        if not (one or others or has_waiter):
            reason = f"All {len(alike):,} processes are at this same place."
            return self._hang(alike, self._doing(culprit), reason, named=False)

        if one and waited_for:
            reason = "It waits for nobody in the job, and others wait for it."
        elif one:
            reason = (
                "This is where the job was when it fell silent." if self.known else "Nothing in the job was at work."
            )
        elif others and len(alike) == 1 < len(others[0]):
            reason = f"Its stack is the odd one out: {len(others[0]):,} others are {others[0][0].where(short=True)}."
        else:
            reason = f"{len(suspects):,} processes wait for no peer, and any of them may be holding up the rest."
        computes = culprit.busy and culprit.state == "frozen"
        patience = 0 if self.known and self.waiters else _SURE if waited_for and not computes else _SURE_ALONE
        telling = culprit.state in STUCK or (waited_for and culprit.state not in ("looping", "working"))
        long = culprit.seconds >= max(3 * culprit.usual, patience)
        if self.timeout and self.timeout.symptom.category == COLLECTIVE and culprit.frames:
            telling = long = True  # Stuck or only slow, it is the one that did not arrive.
        if one and not telling:
            reason += " But it may only be slow." if culprit.state in ("looping", "working") else ""
        elif one and not long:
            reason += " But it has not stood there for long."
        words = self._doing(culprit) + self._peers(culprit)
        return self._hang(suspects if one else alike, words, reason, sure=one and long and telling)

    def _out_of_step(self) -> Hang:
        """Everyone waits for a peer, so one has made another call than the rest, or is not in view."""
        waiters = self.waiters
        odd, *others = _by_place(waiters) or [[]]
        moving = any(each.repeats for each in odd) and not others
        if not odd or (not self.known and (moving or any(each.seconds < 2 * each.usual for each in waiters))):
            return Hang(self.waits)
        if found := _odd_call((each, call) for each in waiters for call in each.collectives if call.open):
            culprit, words = found
            sure = self.known or culprit.seconds >= _SURE
            return self._hang([culprit], f"{self._doing(culprit)}; {words}", _MISMATCH, sure=sure)
        if len(odd) == 1 and not self.unseen and (len(others[0]) > 1 if others else self.waits.gone):
            crowd = f"{len(others[-1]):,} others are {others[-1][0].call()}" if others else "the others have finished"
            words = f"{self._doing(odd[0])}; it is {odd[0].call()}, while {crowd}"
            return self._hang(odd, words, "Every rank waits for another, and this one is the odd one out.")
        if self.timeout:
            return Hang(self.waits)
        most = others[-1] if others else odd
        words = self._doing(most[0]) + (
            f"; {len(most):,} of {len(waiters):,} processes are there" if waiters[1:] else ""
        )
        reason = "Each waits for another, and their stacks do not show which is at fault."
        return self._hang(most, words, reason, named=False)

    def _doing(self, culprit: Activity) -> str:
        unmoved = culprit.state == "working" and not culprit.seconds  # As far as its one stack shows.
        words = DOING["blocked" if unmoved else culprit.state] + culprit.lasting()
        if not culprit.frames and (caller := self.waits.caller(culprit)):
            words = f"{culprit.process.name} {words}, called {caller.where()}"
        elif culprit.frames or culprit.state != "exiting":
            words = f"{words} {culprit.where()}"
        return f"{self.silence.what.message}, {words}" if self.silence else words

    def _peers(self, culprit: Activity) -> str:
        if self.timeout and self.timeout.symptom.category != COLLECTIVE:
            return ", while its peers gave up waiting"
        if not self.waiters:
            return ""
        crowd, count = _by_place(self.waiters)[-1], len(self.waiters)
        who = ("1 other" if count == 1 else f"{count:,} others") + (
            " timed out" if self.timeout else " waits" if count == 1 else " wait"
        )
        theirs = next((each for each in crowd[0].collectives if each.open and each.name), None)
        tops = (top for top in self.waits.tops if top.process.rank == culprit.process.rank)
        mine = [each for top in tops for each in top.collectives if theirs and each.group == theirs.group]
        if theirs and mine and (mine[0].number or 0) < (theirs.number or 0):
            return f"; it never reached {theirs.name} {theirs.number}, and {who}"
        return f", while {who}" + (f" {crowd[0].call()}" if len(crowd) == count and crowd[0].call() else "")

    def _hang(self, culprits: list[Activity], words: str, reason: str, sure: bool = False, named: bool = True) -> Hang:
        culprit = culprits[0]
        shown = culprit if culprit.frames else self.waits.caller(culprit) or culprit
        account = culprit.process.inferred(What("hang", message=words, frames=shown.stack))
        if self.unseen:
            reason += f" {self.unseen:,} of the ranks {'is' if self.unseen == 1 else 'are'} not in this evidence."
        account = account._replace(
            who=account.who._replace(thread=culprit.thread_name) if named else Who(),
            ended=None if self.unseen and not named else "process",
            unsure=bool(self.unseen) or not sure,
            inference=reason,
            time_ns=self.waits.now(culprit.process) - int(culprit.seconds * 1e9) or None,
            output=self.silence.account.output if self.silence else (),
        )
        return Hang(self.waits, account, tuple(culprits))


def _works(each: Activity) -> bool:
    """A standstill that is not twice as long as one that it has come out of is part of its rhythm."""
    return each.state == "working" or (each.state not in AT_A_COLLECTIVE and each.seconds < 2 * each.usual)


def _by_place(activities: list[Activity]) -> list[list[Activity]]:
    """Group them by where they are, with the rarest first."""
    places: dict[object, list[Activity]] = defaultdict(list)
    for each in activities:
        places[each.place].append(each)
    return sorted(places.values(), key=lambda alike: (len(alike), own_frame(alike[0].frames) is None))


def left_early(gone: list[Process], then: str) -> Account:
    process = min(gone, key=lambda each: each.rank or 0)
    account = process.inferred(
        What(
            "exit",
            exit_code=0,
            message=f"it left while the other ranks still needed it, and {then}",
            frames=process.stack,
        )
    )
    inference = "It ended with no error while other ranks still needed it."
    return account._replace(time_ns=process.ended_ns, unsure=len(gone) > 1, inference=inference)


def _odd_call(calls: Iterable[tuple[T, Collective]]) -> tuple[T, str] | None:
    """Return the one caller that differs from two or more others, and how."""
    numbered: dict[object, list[tuple[T, Collective]]] = defaultdict(list)
    for caller, call in calls:
        if call.name:
            numbered[call.group, call.number].append((caller, call))
    for members in numbered.values():
        (usual, count), *rest = Counter(_signature(call) for _, call in members).most_common()
        if rest and count == len(members) - 1 > 1:
            caller, odd = next(pair for pair in members if _signature(pair[1]) != usual)
            if odd.name != usual[0]:
                return caller, f"its collective {odd.number} is {odd.name}, and that of the others is {usual[0]}"
            mine, theirs = (odd.dtype, usual[2]) if odd.elements == usual[1] else (f"{odd.elements} elements", usual[1])
            return caller, f"it sent {mine} to {odd.name} {odd.number}, and the others {theirs}"
    return None


def _signature(call: Collective) -> tuple[object, object, object]:
    return (call.name, call.elements, call.dtype) if call.name in _EVEN else (call.name, None, None)


def behind_an_abort(tree: Tree) -> Account | None:
    """Gloo aborts the rank that receives too much, which need not be the one that is wrong."""
    calls = [(each, call) for each in tree.ranks() for call in each.collectives]
    # Only its neighbours may have had time to report. If they differ, it sides with the one that sent less.
    least = {
        (call.group, call.number): (each, call)
        for each, call in sorted(calls, key=lambda pair: -(pair[1].elements or 0))
    }
    if not (found := _odd_call(calls) or _odd_call([*calls, *least.values()])):
        return None
    process, words = found
    what = What(chain=(Error("Collective mismatch", words, process.stack),))
    return process.inferred(what)._replace(inference=_MISMATCH)
