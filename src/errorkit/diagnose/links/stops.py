"""Stops from outside the job (a time limit, a cancellation, Ctrl-C, a hang's end), and those from its launchers."""

from collections.abc import Iterator

from ..events import Event, Job, Link, earliest, few, first

_LEAD_NS = 2 * 10**7  # The job may have had a signal, and reacted to it, this long before its supervisor did.
_WARNINGS = ("SIGUSR1", "SIGUSR2", "SIGXCPU")
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
_TOLD = "Processes were told to stop, and nothing says why."


def told_to_stop(job: Job) -> Iterator[Link]:
    """A process that its launcher signalled is no cause, and nor is one that had a stop signal after a failure."""
    yield from (Link(each, "stopped_by", "stated", _TOLD) for each in job.clean_ups)
    yield from (Link(each, "stopped_by", "observed", _TOLD) for each in job.stopped if each.what.sender == "launcher")
    rest, stops = [each for each in job.stopped if each.what.sender != "launcher"], few(job.stops)
    failures, fallout = (few(job.failures), few(job.fallout + job.caught)) if rest else ([], [])
    gave_up = few([each for each in job.wrappers if each.account.recorded]) if rest else []
    for each in rest:
        listed = not each.account.recorded and each.who.local_rank is not None  # By rank, in torchrun's summary.
        before = failures if each.what.sender == "outside" else failures + fallout
        if others := [other for other in before if listed or not other.follows(each)] + stops:
            # A parent that had already given up is cleaning up, even if the failure looks survived.
            yield Link(each, "stopped_by", "guessed", _TOLD, others + list(filter(each.follows, gave_up)))
    for each, process in job.failing:
        signalled = (above.stopped_ns for above in (process, *job.tree.ancestors(process)) if above.stopped_ns)
        # It may have been failing already: a core takes time to write, and `finally` time to run.
        if (when := each.account.when) and when.tick > next(signalled, when.tick) and each.symptom.role == "cause":
            yield Link(each, "stopped_by", "guessed", "Another process failed after it was told to stop.")


def after_a_stop(job: Job) -> Iterator[Link]:
    """What follows a stop is its consequence."""
    stops = earliest(each for each in job.stops if each not in job.clean_ups and not each.account.reported_at_exit)
    starts = {each.account.when.clock: each for each in stops if each.account.when}
    for each in job.causes + job.fallout if starts else ():
        stop = starts.get(each.account.when.clock) if each.account.when else None
        if stop and (each.delay(stop) or 0) > (-_LEAD_NS if each.account.recorded and not each.conclusive else 0):
            reason = "An error that followed the stop was taken for its consequence."
            yield Link(each, "stopped_by", "stated" if stop.has_known_reason else "guessed", reason, [stop])


def part_of_a_stop(job: Job) -> Iterator[Link]:
    """A scheduler's warning signal is logged ahead of its stop, and so is an error within a handler of Ctrl-C."""
    known = [each for each in job.stops if each.has_known_reason]
    raised = [each for each in job.stops if each.what.chain and each.what.chain[-1].explicit]
    handlers = {frame[:2] for each in raised for frame in each.symptom.frames[-1:]}
    for each in job.causes if known or handlers else ():
        if known and each.symptom.signal in _WARNINGS:
            yield Link(each, "stopped_by", "stated", _TOLD, known)
        elif each.account.ended is None and any(frame[:2] in handlers for frame in each.symptom.frames[1:]):
            yield Link(each, "stopped_by", "stated", _TOLD, raised)


def killed_in_clean_up(job: Job) -> Iterator[Link]:
    """A launcher that has named a failed rank goes on to kill the rest. torchrun's summary is in no such order."""
    named = [each for each in job.exits if each.who.rank is not None and each.who.pid and not each.account.recorded]
    killers = few(job.clean_ups + named)
    listed = [each for each in job.errors if each.account.ended == "job" and each.who.pid and each.who.rank is not None]
    crashed = [each for each in listed if each.what.signal in _CRASHES]
    for each in job.errors if killers or crashed else ():
        if each.only_killed and each.who.local_rank is None:
            if any(map(each.follows, killers)):
                yield Link(each, "stopped_by", "stated", _TOLD)
            elif crashed and each.account.ended == "job" and each.who.pid:  # Intel MPI lists them all, by rank.
                yield Link(each, "stopped_by", "stated", _TOLD, crashed)


def stop_after_a_failure(job: Job) -> Iterator[Link]:
    """A failure outranks the stop that ended the hang it left. After fallout, a stop is likely a clean-up."""
    failures, fallout = (few(job.failures), few(job.fallout)) if job.stops else ([], [])
    for stop in job.stops:
        earlier = failures if stop.has_known_reason else failures + fallout
        if before := [each for each in earlier if not each.follows(stop)]:
            yield Link(stop, "reacts_to", "stated", "The job had failed before it was stopped.", before)
        elif before := [each for each in fallout if not each.follows(stop)]:
            yield Link(stop, "reacts_to", "guessed", "Some processes had lost their peers before the stop.", before)


def one_stop(job: Job) -> Iterator[Link]:
    """One stop is reported at every level of a job. The account that says most about why stands for them all."""
    stops = {each: (*each.why_stopped, each.symptom.kind == "cancelled", each.account.recorded) for each in job.stops}
    most = max(stops.values(), default=None)
    telling: list[Event] = [first([each for each in stops if stops[each] == most])] if stops else []
    for each in stops.keys() - telling:
        again = each.alike == telling[0].alike and not (each.identifies_process or each.account.recorded)
        yield Link(each, "restates" if again else "reacts_to", "stated", _TOLD, telling)


HEURISTICS = told_to_stop, after_a_stop, part_of_a_stop, killed_in_clean_up, stop_after_a_failure, one_stop
