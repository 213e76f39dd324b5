"""The step of a workflow that a failure belongs to."""

import re
from collections import deque

from .sighting import Sighting

MARKERS = ("Error in rule ", "Error executing process", "Exception in rule ", "Error in checkpoint ")

# Snakemake names it after the step's own output, and Nextflow before.
_FAILED = re.compile(
    r"(?:Error|Exception) (?:in|executing) (?P<rule>(?:rule|checkpoint) \w+)"
    r"|Error executing process > '(?P<process>[^']+)'"
)
_NEAR = 300  # Lines.


class Steps:
    def __init__(self) -> None:
        self._named: deque[tuple[int, str, bool]] = deque(maxlen=100)

    def read(self, number: int, text: str) -> bool:
        """Take a line if it names a step that failed."""
        if match := _FAILED.search(text):
            self._named.append((number, match["rule"] or f"process {match['process']}", bool(match["rule"])))
        return bool(match)

    def assign(self, sightings: list[Sighting]) -> None:
        for each in sightings if self._named else ():
            number, name, _ = min(self._named, key=lambda named: _distance(each.number, named[0], named[2]))
            each.task = name if abs(number - each.number) <= _NEAR else None


def _distance(failure: int, name: int, name_comes_after: bool) -> tuple[bool, int]:
    return (name > failure) != name_comes_after, abs(name - failure)
