"""Sort loose files into runs and attempts, by torchrun's layout `RUN/attempt_N/LOCAL_RANK/` or by their records."""

import os
import re
from dataclasses import dataclass, field

from ..evidence import Evidence

_PLACE = re.compile(r"(?:^|(?P<run>.*)[/\\])attempt_(?P<attempt>\d{1,9})(?:[/\\](?P<local_rank>\d{1,9}))?$")


def place(file: str) -> tuple[str, int, int | None] | None:
    """Return the agent's folder, the attempt and the local rank that a file's path gives."""
    match = _PLACE.match(os.path.dirname(file)) if "attempt_" in file else None
    return match and (
        match["run"] or ".",
        int(match["attempt"]),
        None if match["local_rank"] is None else int(match["local_rank"]),
    )


@dataclass
class Agent:
    """What one torchrun, or the processes of one run with no folder of their own, left behind."""

    name: str
    attempts: dict[int, Evidence] = field(default_factory=dict)
    folder: str | None = None

    def attempt(self, number: int) -> Evidence:
        return self.attempts.get(number) or self.attempts.setdefault(number, Evidence())

    def times(self) -> list[float]:
        return [each.time_ns / 1e9 for attempt in self.attempts.values() for each in attempt.accounts if each.time_ns]

    def span(self) -> tuple[float, float]:
        """Return when it began and ended: by the file server's clock, unless the folder is a later copy."""
        times = self.times()
        if self.folder is not None:
            try:
                attempts = [os.path.join(self.folder, f"attempt_{number}") for number in sorted(self.attempts)]
                began = os.stat(attempts[0]).st_mtime
                if began <= min(times, default=began) + 3600:
                    return began, max(entry.stat().st_mtime for entry in os.scandir(attempts[-1]))
            except (OSError, ValueError):
                pass
        return (min(times) - 1800, max(times)) if self.folder and times else (max(times, default=0),) * 2


def latest(agents: list[Agent]) -> Evidence:
    """Return the last attempt of the last run, with the others listed in it."""
    runs: list[list[Agent]] = []
    end = 0.0
    spans = {id(agent): agent.span() if len(agents) > 1 else (0.0, 0.0) for agent in agents}
    for agent in sorted(agents, key=lambda agent: (spans[id(agent)], agent.name)):
        began, ended = spans[id(agent)]
        # The agents of one run share its name, and none can end before all have begun.
        if not runs or agent.name != runs[-1][0].name or began > end:
            runs.append([])
        runs[-1].append(agent)
        end = max(end, ended)

    attempts: list[tuple[str, Evidence]] = []
    for run in runs:
        # Agents count their own restarts, so attempts are lined up from the last.
        for back in range(max(len(agent.attempts) for agent in run), 0, -1):
            merged, number = Evidence(), 0
            for agent in run:
                if back <= len(agent.attempts):
                    number = sorted(agent.attempts)[-back]
                    merged.add(agent.attempts[number])
            if len(run) == 1 and run[0].folder:
                _rank_by_local_rank(merged)
            name = os.path.basename(run[0].folder or run[0].name) if len(runs) > 1 else ""
            attempts.append((f"{name} attempt {number}".strip(), merged))
    last = attempts[-1][1]
    last.earlier[:0] = attempts[:-1]
    return last


def _rank_by_local_rank(evidence: Evidence) -> None:
    """With one agent in view, ranks go up with local ranks: from 0, unless some rank is known to be higher."""
    whos = [each.who for each in evidence.accounts]
    offset = next((who.rank - who.local_rank for who in whos if who.rank is not None and who.local_rank is not None), 0)
    for index, who in enumerate(whos):
        if who.rank is None and who.local_rank is not None:
            evidence.accounts[index] = evidence.accounts[index]._replace(who=who._replace(rank=who.local_rank + offset))
