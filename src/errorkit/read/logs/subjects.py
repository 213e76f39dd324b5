"""Say which ranks a sighting is about, from what the whole attempt shows of tasks and local ranks."""

from collections import defaultdict
from collections.abc import Iterable

from ... import limits
from ...evidence import STOP_KINDS
from .prefixes import Origin
from .sighting import Sighting


class Subjects:
    def __init__(self, sightings: list[Sighting], local_rank: int | None) -> None:
        self._local_rank = local_rank
        # Under torchrun a task is a launcher, and its summary says which rank each of its local ranks is.
        self._tasks_are_ranks = all(each.origin.local_rank is each.stream.rank is None for each in sightings)
        self._ranks: dict[tuple[int | None, int | None], set[int]] = defaultdict(set)
        for origin in (each.origin for each in sightings):
            if origin.rank is not None and origin.local_rank is not None:
                self._ranks[origin.task, origin.local_rank].add(origin.rank)

    def of(self, sighting: Sighting) -> list[Origin]:
        origin = sighting.origin
        if origin.local_rank is None and self._local_rank is not None and not sighting.ends_job:
            origin = origin._replace(local_rank=self._local_rank)
        if origin.rank is not None or sighting.kind in (*STOP_KINDS, "node"):
            return [origin]
        if len(ranks := self._ranks.get((origin.task, origin.local_rank), ())) == 1:
            return [origin._replace(rank=min(ranks))]
        if self._tasks_are_ranks:
            named = [origin._replace(rank=task) for task in _tasks(sighting.more_tasks or "")]
            return named or [origin._replace(rank=origin.task)]
        return [origin]


def cut_tasks(sightings: Iterable[Sighting]) -> int:
    """Each task that is named becomes an account. Past the limit, a line keeps its first. Return how many did."""
    named = cut = 0
    for each in sightings:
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
