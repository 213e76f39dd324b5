"""A log's sightings as accounts: split into attempts, and each with the work that followed it."""

from ... import limits
from ...evidence import Account, Afterwards, Evidence, What, Who, Work
from . import attempts
from .prefixes import Origin
from .sighting import Sighting
from .subjects import Subjects, cut_tasks

_NO_WORK = Work()
_NOTHING = Afterwards()


def evidence(sightings: list[Sighting], path: str, local_rank: int | None) -> Evidence:
    """`local_rank` is who wrote the log, if its place says so."""
    *earlier, last = attempts.split(sightings)
    cut = cut_tasks(each for part in (last, *reversed(earlier)) for each in part)
    result = _attempt(last, path, local_rank)
    if cut:
        result.notes.append(f"{path} names over {limits.LOG_TASKS:,} tasks, so {cut:,} lists of them were cut.")
    listed = list(enumerate(earlier, 1))[-limits.ATTEMPTS :]
    result.earlier = [(f"run {number}", _attempt(part, path, local_rank)) for number, part in listed]
    if len(listed) < len(earlier):
        result.notes.append(f"{path} holds {len(earlier) - len(listed):,} more earlier runs, which are not listed.")
    return result


def _attempt(sightings: list[Sighting], path: str, local_rank: int | None) -> Evidence:
    over = any(each.ends_job or each.ended == "attempt" for each in sightings)
    result, subjects = Evidence(state="finished" if over else "unknown"), Subjects(sightings, local_rank)
    later: dict[Origin, Work] = {}
    anywhere, restarted = _NO_WORK, False
    for place, each in reversed(list(enumerate(sightings))):
        for stream, work in each.work.items() if each.work else ():
            later[stream], anywhere = later.get(stream, _NO_WORK).plus(work), anywhere.plus(work)
        restarted |= each.restart is not None
        afterwards = _NOTHING
        retry = each.retry or (each.retry_before and each.ended is None)
        guessed = each.unsure and each.ended is None  # For the very reason that no work followed it.
        if not guessed and (later or restarted or retry or each.ignored):
            afterwards = Afterwards(later.get(each.stream, _NO_WORK), anywhere, retry, each.ignored, restarted)
        if each.ends_job:  # What follows a job's end says nothing of the errors before it.
            later, anywhere = {}, _NO_WORK
        result.accounts += [each.freeze(path, origin, afterwards, place) for origin in reversed(subjects.of(each))]
    result.accounts.reverse()
    if logged := logged_before(result.accounts):  # They include any fatal message.
        result.accounts = [each for each in result.accounts if not each.guessed] + logged
    return result


def take_fatal_message(log: Evidence) -> str:
    """Remove the guess at a fatal message, and return it. Where the exits were seen, it is only their last words."""
    guesses = [each.what.chain[-1].message for each in log.accounts if each.guessed and each.what.chain]
    log.accounts = [each for each in log.accounts if not (each.guessed and each.what.chain)]
    return guesses[-1] if guesses else ""


def logged_before(accounts: list[Account]) -> list[Account]:
    """Ranks that log an error and exit share one output. Return the errors there that no exit has as its message."""
    exits = [each for each in accounts if each.what.message.startswith("ERROR:") and each.who.any_rank is not None]
    said = {each.what.message for each in exits}
    return [
        Account("output" if each.recorded else "log", Who(), What("exit", message=line), source=each.source)
        for each in exits[:1]
        for line in dict.fromkeys(each.output)
        if line.startswith("ERROR:") and line not in said
    ]
