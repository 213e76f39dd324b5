"""With only fallout or a stop in view, find the rank that said nothing."""

from ..evidence import Account, What, Who
from ..rules.rule import COLLECTIVE, MISMATCH, PEER
from . import culprits, mismatch
from .events import Event, first
from .hangs import Hang, left_early
from .links.job import Job


def infer(job: Job, root: Event, doubted: bool, hang: Hang | None) -> Account | None:
    """`root` is the verdict so far. If that is a failure, it stands, unless it was `doubted` and is no rank's."""
    blamed = root in job.failures + job.caught and not (doubted and root.who.rank is None)
    hung, stuck = (hang.account, hang.culprits) if hang else (None, ())
    if root in job.caught and any(each.state in ("polling", "looping", "spinning") for each in stuck):
        return hung  # The error is only what its loop keeps catching.
    if root.account.witness == "supervisor" and root.account.inference and root.account.ended is None:
        return hung  # The whole job was killed at once.
    if root.meaning.category == MISMATCH:
        return mismatch.behind_an_abort(job.tree)
    fallout = [each for each in job.fallout if not each.account.work_followed]
    stops = [each for each in job.stops if each.has_known_reason]
    if any(each.follows(stop) for stop in stops for each in fallout[:1]) or not (fallout or blamed):
        return None if blamed else hung
    if blamed and (root.identifies_process or not fallout):
        return _before_a_crowd(root, job)
    if found := _gone(fallout, job) or hung:
        return found
    return None if blamed else culprits.named(fallout) or (None if stops else _unheard(fallout, job))


def _before_a_crowd(error: Event, job: Job) -> Account | None:
    """Name the rank that left before all the others failed, in words that no rule knows."""
    noisy, when = _ranks([each for each in job.errors if each.alike == error.alike]), error.account.when
    if len(noisy) < 2 or error.meaning.rule is not None:
        return None
    quiet = [each for each in job.tree.ranks() if each.rank not in noisy]
    left = len(quiet) == 1 and quiet[0].exit_code == 0 and when and when.tick > (quiet[0].ended_ns or when.tick)
    return left_early(quiet, "they then all failed alike") if left else None


def _gone(fallout: list[Event], job: Job) -> Account | None:
    """Name the supervised rank that left early."""
    noisy, categories = _ranks(fallout), {each.meaning.category for each in fallout}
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
    if not (job.evidence.world_size or (len(fallout) > 1 and peer.meaning.category in (PEER, COLLECTIVE))):
        return None
    message = f"this rank reported nothing, while its peers {_did(peer)} ({peer.meaning.headline})"
    what = What("hang" if peer.meaning.category == COLLECTIVE else "exit", message=message)
    reason = f"Every error here is a reaction to another rank. Rank {quiet[0]} alone reported none, so look there."
    return Account("silence", Who(quiet[0]), what, source=peer.account.source, inference=reason)


def _ranks(events: list[Event]) -> set[int]:
    return {each.who.rank for each in events if each.who.rank is not None}


def _did(fallout: Event) -> str:
    return (fallout.meaning.rule and fallout.meaning.rule.summary) or "failed"
