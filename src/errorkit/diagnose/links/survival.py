"""Errors that the job got over, by what its output and its status show."""

from collections import Counter
from collections.abc import Iterator

from ...evidence import AT_WORK, PROMPTLY_NS, Afterwards
from ...rules.rule import MISSING, PREEMPTED
from ..events import Basis, Event, Job, Link, earliest, few

_LONG_AFTER = 20  # Lines of progress.
_ROUTINE = 5
_NOTHING = Afterwards()
_WENT_ON = "The job seemed to go on after an earlier error."
_STALE_SECONDS = 60
_LONG_STALE_SECONDS = 600  # More than a scheduler's epilogue takes.


def job_succeeded(job: Job) -> Iterator[Link]:
    """A supervised job has not failed while its command runs, or if that exits 0, whatever went wrong within it."""
    statuses = job.evidence.statuses
    if statuses and not any(statuses) and not any(each.what.kind in ("hang", "node") for each in job.events):
        for each in job.events:
            requeued = each.symptom.category == PREEMPTED and job.evidence.earlier
            if each.account.witness != "log" or each.account.ended != "job" or requeued:
                yield Link(each, "survived", "observed", "No supervised command has failed.")


def work_followed(job: Job) -> Iterator[Link]:
    """An error was survived if the lines after it say so, or show more work."""
    errors = few([each for each in job.errors if each.conclusive]) + few(job.stops)
    losses = few(job.wrappers + job.waits + job.stops)
    for each in job.events:
        after, ended = each.account.afterwards, each.account.ended
        if after is None or after == _NOTHING:
            continue
        if job.exits and ended == "process" and each.in_passing and not _did_more(after):
            continue  # A compiler's error is followed by its context, and by the build tool's words.
        if basis := _survival(each, after):
            # The work may be that of others, who missed this thread only later.
            missed = ended == "thread" and not after.ignored and any(loss.follows(each) for loss in losses)
            yield Link(each, "survived", "guessed" if missed else basis, _WENT_ON)
        elif after.restarted and ended in (None, "process") and (later := [e for e in errors if e.follows(each)]):
            yield Link(each, "survived", "guessed", "The job seemed to start again after an earlier error.", later)


def _did_more(after: Afterwards) -> bool:
    work = after.anywhere
    return bool(work.progress or work.success or work.chatter >= 1 or after.restarted or after.retry or after.ignored)


def _survival(event: Event, after: Afterwards) -> Basis | None:
    own, anywhere, ended = after.own, after.anywhere, event.account.ended
    went_on = own.progress >= 1 or own.chatter >= 1 or anywhere.success
    if after.ignored:
        return "stated"
    if ended in ("attempt", "job") or event.what.sender == "launcher":
        return None
    if ended == "thread":
        return "observed" if own.progress >= _LONG_AFTER else "guessed" if went_on else None
    if event.account.recorded and event.who.rank is not None:  # It is known to have died, and a job needs its ranks.
        return None
    if after.retry and (went_on or own.anything):
        return "guessed" if ended and not event.in_passing else "stated"
    if event.in_passing and not event.what.chain:
        return "observed" if anywhere.anything or anywhere.progress else None
    if ended:
        return ("observed" if after.restarted else "guessed") if event.account.work_followed else None
    if own.progress >= AT_WORK:
        return "observed"
    return "guessed" if after.retry or went_on or (event.in_passing and anywhere.progress >= 1) else None


def ran_again(job: Job) -> Iterator[Link]:
    """With no launcher in view, a script that dies, and after other output dies again, was run twice."""
    if len(job.errors) < len(job.events) - len(job.caught) or any(each.identifies_process for each in job.errors):
        return
    deaths = [each for each in job.errors if each.account.witness == "log" and each.account.ended == "process"]
    for last in earliest((each for each in deaths if each.symptom.frames), -1)[:_ROUTINE]:
        for each in deaths:
            same_script = each.symptom.frames and each.symptom.frames[0].file == last.symptom.frames[0].file
            apart = (each.account.afterwards or _NOTHING).own.anything and last.follows(each)
            if same_script and apart and each.alike != last.alike and last.symptom.category != MISSING:
                yield Link(each, "survived", "guessed", "The script seemed to be run again after an error.", [last])


def routine_error(job: Job) -> Iterator[Link]:
    """An error that was caught and survived many times has not ended the job just because the log ends after it."""
    caught = [each for each in job.causes + job.fallout if each.account.ended is None]
    survivals = Counter(each.symptom.type for each in caught if _survival(each, each.account.afterwards or _NOTHING))
    for each in caught:
        if survivals[each.symptom.type] >= _ROUTINE:
            yield Link(each, "survived", "guessed", "The job had survived the same error many times.")


def only_in_passing(job: Job) -> Iterator[Link]:
    """An error that nothing shows to have been fatal yields to one that was. It may explain an exit, though."""
    caught, fatal, any_failure = set(job.caught), job.errors + job.stops, job.failures + job.stops
    for each in job.causes:
        if each.in_passing and (others := fatal if each in caught else any_failure):
            yield Link(each, "survived", "guessed", "Another error seems to have been handled.", others)


def side_thread(job: Job) -> Iterator[Link]:
    """A thread's death was survived if its process later died of something that has a reason of its own."""
    known = {each for each in job.errors if job.failing and (each.symptom.rule or not each.what.chain)}
    deaths = {process.key: each for each, process in job.failing if each in known and each.account.ended != "thread"}
    for each, process in job.failing:
        death = deaths.get(process.key)
        if death and each.account.ended == "thread" and (death.delay(each) or 0) > PROMPTLY_NS:
            yield Link(each, "survived", "guessed", "A thread had died earlier, and its process went on.", [death])


def earlier_run(job: Job) -> Iterator[Link]:
    """An error file or a report that a newer log does not repeat, though it has an error, is from an earlier run."""
    newer = [each for each in job.errors if each.account.witness == "log"]
    for each in job.events:
        age, is_report = each.account.age, each.account.witness == "report"
        if age > (0 if is_report else _STALE_SECONDS) and (newer or (is_report and age > _LONG_STALE_SECONDS)):
            yield Link(each, "survived", "guessed", "An older file was taken to be from an earlier run.", newer)


HEURISTICS = job_succeeded, work_followed, ran_again, routine_error, only_in_passing, side_thread, earlier_run
