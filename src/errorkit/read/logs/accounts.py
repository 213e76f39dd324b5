"""A log's failures as accounts: split into attempts, each with its ranks and the work that followed it."""

from collections import defaultdict
from collections.abc import Iterable

from ... import limits
from ...evidence import AT_WORK, STOP_KINDS, Account, Afterwards, Evidence, What, Who, Work
from .failures import LoggedFailure
from .lines import Origin

_NO_WORK = Work()
_NOTHING = Afterwards()


def evidence(failures: list[LoggedFailure], path: str, local_rank: int | None) -> Evidence:
    """`local_rank` is who wrote the log, if its place says so."""
    *earlier, last = _split_attempts(failures)
    cut = _cut_tasks(each for part in (last, *reversed(earlier)) for each in part)
    result = _attempt(last, path, local_rank)
    if cut:
        result.notes.append(f"{path} names over {limits.LOG_TASKS:,} tasks, so {cut:,} lists of them were cut.")
    listed = list(enumerate(earlier, 1))[-limits.ATTEMPTS :]
    result.earlier = [(f"run {number}", _attempt(part, path, local_rank)) for number, part in listed]
    if len(listed) < len(earlier):
        result.notes.append(f"{path} holds {len(earlier) - len(listed):,} more earlier runs, which are not listed.")
    return result


def _attempt(failures: list[LoggedFailure], path: str, local_rank: int | None) -> Evidence:
    over = any(each.ends_job or each.ended == "attempt" for each in failures)
    result, subjects = Evidence(state="finished" if over else "unknown"), _TaskRanks(failures, local_rank)
    later: dict[Origin, Work] = {}
    anywhere, restarted = _NO_WORK, False
    for place, each in reversed(list(enumerate(failures))):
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


def _split_attempts(failures: list[LoggedFailure]) -> list[list[LoggedFailure]]:
    attempts: list[list[LoggedFailure]] = []
    for part in _at_restarts(failures):
        if attempts and _other_nodes(attempts[-1], part):
            attempts[-1] += part
        else:
            attempts.append(part)
    return attempts


def _at_restarts(failures: list[LoggedFailure]) -> list[list[LoggedFailure]]:
    last_word = {(each.stream, each.speaker): each for each in failures if each.ended == "attempt"}
    last_mention = {each.origin.pid: number for number, each in enumerate(failures) if each.origin.pid}
    parts: list[list[LoggedFailure]] = [[]]
    verdicts: set[Origin] = set()  # The streams in which this attempt was declared over.
    pending: LoggedFailure | None = None  # A launcher has seen a failure, and has yet to give up or start again.
    spoken_of_until = 0
    for number, each in enumerate(failures):
        parts[-1].append(each)
        if each.ends_job:
            verdicts.add(each.stream)
            pending = None
        elif each.ended == "attempt":
            pending = each
            # Containers repeat pids, so only a mention before that launcher's next failure counts.
            if last_word[each.stream, each.speaker] is each:
                spoken_of_until = max(spoken_of_until, last_mention.get(each.origin.pid or 0, 0))
        work = each.work or {}
        if number < spoken_of_until:
            ended = False
        elif pending is not None:
            again = pending.speaker is not None and last_word[pending.stream, pending.speaker] is not pending
            at_work = any(done.progress >= 1 or done.success for done in work.values())
            ended = at_work or each.restart is not None or (again and not _summary_follows(failures, number))
        else:
            at_work = any(stream in verdicts and done.progress >= AT_WORK for stream, done in work.items())
            ended = at_work or (bool(verdicts) and each.restart is not None and not _is_past(each.restart, parts[-1]))
        if ended:
            parts.append([])
            verdicts, pending = set(), None
    return parts


def _summary_follows(failures: list[LoggedFailure], number: int) -> bool:
    return any(each.ends_job for each in failures[number + 1 : number + 2])


def _is_past(time: str, attempt: list[LoggedFailure]) -> bool:
    """Tell whether a run began before this attempt ended, as when the logs of two nodes were joined."""
    last = next((each.time for each in reversed(attempt[-100:]) if each.time and len(each.time) == len(time)), "")
    return time[:-10] == last[:-10] and time < last


def _other_nodes(one: list[LoggedFailure], other: list[LoggedFailure]) -> bool:
    """Tell whether two parts are about different hosts and different ranks, and so likely about one run."""
    for field in ("host", "rank"):
        ours, theirs = ({getattr(each.origin, field) for each in part[-1000:]} - {None} for part in (one, other))
        if not (ours and theirs) or ours & theirs:
            return False
    return True


class _TaskRanks:
    def __init__(self, failures: list[LoggedFailure], local_rank: int | None) -> None:
        self._local_rank = local_rank
        # Under torchrun a task is a launcher, and its summary says which rank each of its local ranks is.
        self._tasks_are_ranks = all(each.origin.local_rank is each.stream.rank is None for each in failures)
        self._ranks: dict[tuple[int | None, int | None], set[int]] = defaultdict(set)
        for origin in (each.origin for each in failures):
            if origin.rank is not None and origin.local_rank is not None:
                self._ranks[origin.task, origin.local_rank].add(origin.rank)

    def of(self, failure: LoggedFailure) -> list[Origin]:
        origin = failure.origin
        if origin.local_rank is None and self._local_rank is not None and not failure.ends_job:
            origin = origin._replace(local_rank=self._local_rank)
        if origin.rank is not None or failure.kind in (*STOP_KINDS, "node"):
            return [origin]
        if len(ranks := self._ranks.get((origin.task, origin.local_rank), ())) == 1:
            return [origin._replace(rank=min(ranks))]
        if self._tasks_are_ranks:
            named = [origin._replace(rank=task) for task in _tasks(failure.more_tasks or "")]
            return named or [origin._replace(rank=origin.task)]
        return [origin]


def _cut_tasks(failures: Iterable[LoggedFailure]) -> int:
    """Each task that is named becomes an account. Past the limit, a line keeps its first. Return how many did."""
    named = cut = 0
    for each in failures:
        if each.more_tasks and not each.more_tasks.isdigit():
            if named < limits.LOG_TASKS:
                named += len(_tasks(each.more_tasks))
            else:
                each.more_tasks, cut = each.more_tasks.partition(",")[0].partition("-")[0], cut + 1
    return cut


def _tasks(spans: str) -> list[int]:
    """Read Slurm's "8-12,14"."""
    tasks: list[int] = []
    for span in spans.split(","):
        low, _, high = (part[:9] for part in span.partition("-"))
        if low.isdigit() and (not high or high.isdigit()):
            tasks += range(int(low), int(high or low) + 1)[: limits.TASKS - len(tasks)]
    return tasks
