"""With only fallout or a stop in view, find the rank that said nothing."""

import re
from collections import defaultdict

from ..evidence import Account, What, Who
from ..rules.fallout import STUCK_WATCHDOG, WORK_COUNT
from ..rules.rule import COLLECTIVE, MISMATCH, PEER
from . import hangs
from .events import Event, Job, first
from .hangs import Hang, left_early

_MISSED_BARRIER = re.compile(r"Ranks? (?P<rank>\d{1,9})(?P<more>[\d, ]*) failed to pass monitoredBarrier")
_GROUP = re.compile(r"PG GUID (\S+)|PG (?:ID )?(\d+)")


def infer(job: Job, root: Event, doubted: bool, hang: Hang | None) -> Account | None:
    """`root` is the verdict so far. If that is a failure, it stands, unless it was `doubted` and is no rank's."""
    blamed = root in job.failures + job.caught and not (doubted and root.who.rank is None)
    hung, stuck = (hang.account, hang.culprits) if hang else (None, ())
    if root in job.caught and any(each.state in ("polling", "looping", "spinning") for each in stuck):
        return hung  # The error is only what its loop keeps catching.
    if root.account.witness == "supervisor" and root.account.inference and root.account.ended is None:
        return hung  # The whole job was killed at once.
    if root.symptom.category == MISMATCH:
        return hangs.behind_an_abort(job.tree)
    fallout = [each for each in job.fallout if not each.account.work_followed]
    stops = [each for each in job.stops if each.has_known_reason]
    if any(each.follows(stop) for stop in stops for each in fallout[:1]) or not (fallout or blamed):
        return None if blamed else hung
    if blamed and (root.identifies_process or not fallout):
        return _before_a_crowd(root, job)
    # NCCL aborts a minute after its timeout. If all wait by then, only its counts show who had been late.
    late = _behind(fallout) if hung and all(each.state == "collective" for each in stuck) else None
    if found := _gone(fallout, job) or late or hung:
        return found
    return None if blamed else _named(fallout) or (None if stops else _unheard(fallout, job))


def _before_a_crowd(error: Event, job: Job) -> Account | None:
    """Name the rank that left before all the others failed, in words that no rule knows."""
    noisy, when = _ranks([each for each in job.errors if each.alike == error.alike]), error.account.when
    if len(noisy) < 2 or error.symptom.rule is not None:
        return None
    quiet = [each for each in job.tree.ranks() if each.rank not in noisy]
    left = len(quiet) == 1 and quiet[0].exit_code == 0 and when and when.tick > (quiet[0].ended_ns or when.tick)
    return left_early(quiet, "they then all failed alike") if left else None


def _gone(fallout: list[Event], job: Job) -> Account | None:
    """Name the supervised rank that left early."""
    noisy, categories = _ranks(fallout), {each.symptom.category for each in fallout}
    quiet = (each for each in job.tree.ranks() if noisy and each.rank not in noisy)
    gone = [each for each in quiet if each.exit_code == 0 and not each.stopped_ns]
    if gone and (len(gone) <= len(noisy) or categories & {PEER, COLLECTIVE}):
        return left_early(gone, f"they {_did(first(fallout))}")
    return None


def unheard_ranks(fallout: list[Event], job: Job) -> list[int]:
    """Return ranks that must exist and reported no fallout."""
    if not (noisy := _ranks(fallout)):
        return []
    # The evidence may be one node's, whose ranks need not start at 0.
    known, size = _ranks(job.events), job.evidence.world_size
    start, end = (0, size) if size else (0 if min(known) <= 1 else min(known), max(known) + 1)
    return [rank for rank in range(start, min(end, start + len(noisy) + 100)) if rank not in noisy]


def _unheard(fallout: list[Event], job: Job) -> Account | None:
    """Name the one rank that said nothing, on no more evidence than that."""
    if len(quiet := unheard_ranks(fallout, job)) != 1:
        return None
    peer = first(fallout)
    if not (job.evidence.world_size or (len(fallout) > 1 and peer.symptom.category in (PEER, COLLECTIVE))):
        return None
    message = f"this rank reported nothing, while its peers {_did(peer)} ({peer.symptom.headline})"
    what = What("hang" if peer.symptom.category == COLLECTIVE else "exit", message=message)
    reason = f"Every error here is a reaction to another rank. Rank {quiet[0]} alone reported none, so look there."
    return Account("silence", Who(quiet[0]), what, source=peer.account.source, inference=reason)


def _ranks(events: list[Event]) -> set[int]:
    return {each.who.rank for each in events if each.who.rank is not None}


def _did(fallout: Event) -> str:
    return (fallout.symptom.rule and fallout.symptom.rule.summary) or "failed"


def _named(fallout: list[Event]) -> Account | None:
    return _missed_barrier(fallout) or _stuck_watchdog(fallout) or _behind(fallout)


def _missed_barrier(fallout: list[Event]) -> Account | None:
    for each in fallout:
        if "monitoredBarrier" in each.symptom.headline and (match := _MISSED_BARRIER.search(each.symptom.headline)):
            account = _hang(Who(int(match["rank"])), match[0], each, "The barrier names it as absent.")
            return account._replace(unsure=bool(match["more"]))
    return None


def _stuck_watchdog(fallout: list[Event]) -> Account | None:
    """If every rank's watchdog is stuck, that names none."""
    stuck = _of_rule(fallout, STUCK_WATCHDOG)
    ranks = {each.who.rank for each in stuck}
    if len(ranks) != 1 or not {each.who.rank for each in fallout} - ranks - {None}:
        return None
    event = first(stuck)
    return _hang(event.who, event.symptom.headline, event, "Its watchdog alone got stuck, and its peers timed out.")


def _behind(fallout: list[Event]) -> Account | None:
    """Each rank counts the collectives that it has begun. One with fewer, and none of them open, never came."""
    groups: dict[object, list[tuple[int, int, Event]]] = defaultdict(list)
    for each in _of_rule(fallout, WORK_COUNT):
        if counts := hangs.nccl_counts(each):
            group = _GROUP.search(each.symptom.headline)
            groups[group and group.groups()].append((*counts, each))
    for members in groups.values():
        ahead = max(enqueued for enqueued, _, _ in members)
        late = [(enqueued, each) for enqueued, completed, each in members if completed == enqueued < ahead]
        if late:
            least = min(enqueued for enqueued, _ in late)
            event = first([each for enqueued, each in late if enqueued == least])
            message = f"its last enqueued NCCL work is {least}, while its peers had reached {ahead}"
            account = _hang(event.who, message, event, "It had begun fewer collectives than the ranks that timed out.")
            return account._replace(unsure=len({each.who.rank for _, each in late}) > 1)
    return None


def _of_rule(fallout: list[Event], name: str) -> list[Event]:
    return [
        each for each in fallout if each.symptom.rule and each.symptom.rule.name == name and each.who.rank is not None
    ]


def _hang(who: Who, message: str, told_by: Event, reason: str) -> Account:
    what = What("hang", message=message)
    return Account("silence", who, what, source=told_by.account.source, ended="process", inference=reason)
