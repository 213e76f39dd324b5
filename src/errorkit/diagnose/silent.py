"""With only fallout or a hang in view, find the rank that said nothing."""

from collections import defaultdict

from ..evidence import Account, Process, What, Who
from ..model import Frame, own_frame
from ..rules.rule import COLLECTIVE, PEER, WAIT
from ..tree import Tree
from . import culprits
from .events import Event, first
from .links.job import Job

_COLLECTIVES = ("torch/distributed/", "torch\\distributed\\", "/horovod/", "/mpi4py/", "/deepspeed/comm/")
_WAITS_FOR_CHILD = ("/subprocess.py", "/popen_fork.py", "/elastic/agent/")


def infer(job: Job, root: Event, doubted: bool) -> Account | None:
    """`root` is the verdict so far. If that is a failure, it stands, unless it was `doubted` and is no rank's."""
    blamed = root in job.failures + job.caught and not (doubted and root.who.rank is None)
    fallout = [each for each in job.fallout if not each.account.work_followed]
    if hangs := [each for each in job.stops if each.what.kind == "hang" and not fallout]:
        return None if blamed else _hung(first(hangs).account, job.tree)
    stops = [each for each in job.stops if each.has_known_reason]
    if any(each.follows(stop) for stop in stops for each in fallout[:1]) or not (fallout or blamed):
        return None
    if blamed and (root.identifies_process or not fallout):
        return _before_a_crowd(root, job)
    if found := _observed(fallout, job):
        return found
    return None if blamed else culprits.named(fallout) or (None if stops else _unheard(fallout, job))


def _hung(stop: Account, tree: Tree) -> Account | None:
    """Name the odd one out among the stacks that were taken when the output stopped."""
    ranks, message = tree.ranks(), stop.what.message
    gone = [each for each in ranks if each.exit_code == 0 and not each.stopped_ns]
    if gone and 2 * len(gone) <= len(ranks):
        return _left_early(gone, f"the others then hung ({message})")
    seen = [each for each in ranks or tree.processes.values() if each.stack and (each.stopped_ns or not each.ended_ns)]
    odd, *others = _by_oddness([each for each in seen if not _inside(each, _WAITS_FOR_CHILD)] or seen) or [[]]
    if not odd:
        return None
    account = _at(odd[0], What("hang", message=f"{message}, stuck{_doing(odd[0])}"))
    account = account._replace(time_ns=stop.time_ns, output=stop.output)
    if not others and len(odd) > 1:
        return account._replace(who=Who(), unsure=True, inference=f"All {len(odd):,} processes are at this same place.")
    if not others:
        return account._replace(inference="This is where the job was when its output had stopped.")
    clear = len(odd) == 1 and _oddness(odd)[:2] < _oddness(others[0])[:2]
    crowd = max(others, key=len)
    elsewhere = "1 other is" if len(crowd) == 1 else f"{len(crowd):,} others are"
    return account._replace(unsure=not clear, inference=f"Its stack is the odd one out: {elsewhere}{_doing(crowd[0])}.")


def _before_a_crowd(error: Event, job: Job) -> Account | None:
    """Name the rank that left before all the others failed, in words that no rule knows."""
    noisy, when = _ranks([each for each in job.errors if each.alike == error.alike]), error.account.when
    if len(noisy) < 2 or error.meaning.rule is not None:
        return None
    quiet = [each for each in job.tree.ranks() if each.rank not in noisy]
    left = len(quiet) == 1 and quiet[0].exit_code == 0 and when and when.tick > (quiet[0].ended_ns or when.tick)
    return _left_early(quiet, "its peers then all failed alike") if left else None


def _observed(fallout: list[Event], job: Job) -> Account | None:
    """Name the supervised rank that left early, or that never reached the collective."""
    noisy, categories = _ranks(fallout), {each.meaning.category for each in fallout}
    if not (quiet := [each for each in job.tree.ranks() if noisy and each.rank not in noisy]):
        return None
    gone, did = [each for each in quiet if each.exit_code == 0 and not each.stopped_ns], _did(first(fallout))
    if gone and (len(gone) <= len(noisy) or categories & {PEER, COLLECTIVE}):
        return _left_early(gone, f"its peers {did}")
    # A peer that was stopped before its own wait ran out is where the others were when theirs did.
    waiting = {_place(each.meaning.frames) for each in fallout if each.meaning.frames}
    late = [each for each in quiet if each.exit_code != 0 and _place(each.stack) not in waiting]
    groups = _by_oddness([each for each in late if not _inside(each, _COLLECTIVES)])
    if not (groups and categories & {COLLECTIVE, WAIT}):
        return None
    stuck = groups[0][0]
    account = _at(stuck, What("hang", message=f"stuck{_doing(stuck)} while its peers {did}"))
    clear = groups == [[stuck]] and stuck.stack and COLLECTIVE in categories
    return account._replace(unsure=not clear, inference="The other ranks waited for it, and it never arrived.")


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
    message = f"no word from this rank, while its peers {_did(peer)} ({peer.meaning.headline})"
    what = What("hang" if peer.meaning.category == COLLECTIVE else "exit", message=message)
    reason = f"Only fallout is in this evidence, and rank {quiet[0]} is the one rank that reported none: look there."
    return Account("silence", Who(quiet[0]), what, source=peer.account.source, inference=reason)


def _ranks(events: list[Event]) -> set[int]:
    return {each.who.rank for each in events if each.who.rank is not None}


def _left_early(gone: list[Process], then: str) -> Account:
    process = min(gone, key=lambda each: each.rank or 0)
    account = _at(process, What("exit", exit_code=0, message=f"left early, and {then}"))
    inference = "It ended with no error while other ranks still needed it."
    return account._replace(time_ns=process.ended_ns, unsure=len(gone) > 1, inference=inference)


def _at(process: Process, what: What) -> Account:
    who, what = Who(process.rank, None, process.host, process.pid), what._replace(frames=process.stack)
    return Account("silence", who, what, None, process.source, "process", context=process.context)


def _by_oddness(processes: list[Process]) -> list[list[Process]]:
    """Group processes by where they are, with the likeliest to be holding up the others first."""
    places: dict[object, list[Process]] = defaultdict(list)
    for each in sorted(processes, key=lambda each: (each.rank or 0, each.pid)):
        places[_place(each.stack)].append(each)
    return sorted(places.values(), key=_oddness)


def _oddness(alike: list[Process]) -> tuple[object, ...]:
    process = alike[0]
    in_library = not process.stack or process.stack[-1].in_library
    return _inside(process, _COLLECTIVES), len(alike), own_frame(process.stack) is None, in_library, not process.worker


def _place(stack: tuple[Frame, ...]) -> tuple[object, ...]:
    own = own_frame(stack)
    return (own[:3] if own else None, stack[-1][:2]) if stack else ()


def _inside(process: Process, places: tuple[str, ...]) -> bool:
    return bool(process.stack) and any(place in (process.stack[-1].file or "") for place in places)


def _doing(process: Process) -> str:
    return f" in {(own_frame(process.stack) or process.stack[-1]).function}" if process.stack else ""


def _did(fallout: Event) -> str:
    return (fallout.meaning.rule and fallout.meaning.rule.summary) or "failed"
