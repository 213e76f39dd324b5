"""Split a log where its job was started again."""

from ...evidence import AT_WORK
from .prefixes import Origin
from .sighting import Sighting


def split(sightings: list[Sighting]) -> list[list[Sighting]]:
    attempts: list[list[Sighting]] = []
    for part in _at_restarts(sightings):
        if attempts and _other_nodes(attempts[-1], part):
            attempts[-1] += part
        else:
            attempts.append(part)
    return attempts


def _at_restarts(sightings: list[Sighting]) -> list[list[Sighting]]:
    last_word = {(each.stream, each.speaker): each for each in sightings if each.ended == "attempt"}
    last_mention = {each.origin.pid: number for number, each in enumerate(sightings) if each.origin.pid}
    parts: list[list[Sighting]] = [[]]
    verdicts: set[Origin] = set()  # The streams in which this attempt was declared over.
    pending: Sighting | None = None  # A launcher has seen a failure, and has yet to give up or start again.
    spoken_of_until = 0
    for number, each in enumerate(sightings):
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
            ended = at_work or each.restart is not None or (again and not _summary_follows(sightings, number))
        else:
            at_work = any(stream in verdicts and done.progress >= AT_WORK for stream, done in work.items())
            ended = at_work or (bool(verdicts) and each.restart is not None and not _is_past(each.restart, parts[-1]))
        if ended:
            parts.append([])
            verdicts, pending = set(), None
    return parts


def _summary_follows(sightings: list[Sighting], number: int) -> bool:
    return any(each.ends_job for each in sightings[number + 1 : number + 2])


def _is_past(time: str, attempt: list[Sighting]) -> bool:
    """Tell whether a run began before this attempt ended, as when the logs of two nodes were joined."""
    last = next((each.time for each in reversed(attempt[-100:]) if each.time and len(each.time) == len(time)), "")
    return time[:-10] == last[:-10] and time < last


def _other_nodes(one: list[Sighting], other: list[Sighting]) -> bool:
    """Tell whether two parts are about different hosts and different ranks, and so likely about one run."""
    for field in ("host", "rank"):
        ours, theirs = ({getattr(each.origin, field) for each in part[-1000:]} - {None} for part in (one, other))
        if not (ours and theirs) or ours & theirs:
            return False
    return True
