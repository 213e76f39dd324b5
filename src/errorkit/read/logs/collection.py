"""The sightings of one log, kept within bounds."""

from collections import Counter

from ... import limits
from ...evidence import Work
from ...model import zeroed
from .sighting import Sighting


class Collection:
    def __init__(self) -> None:
        self.sightings: list[Sighting] = []
        self.dropped = 0
        self.all_distinct = False  # So many errors are one of a kind that not even those can be kept.
        self._size = 0

    def add(self, sighting: Sighting) -> None:
        self._size += sighting.size()
        if len(self.sightings) >= limits.LOG_FAILURES or self._size > limits.LOG_BYTES:
            self._thin_out()
        self.sightings.append(sighting)

    def _thin_out(self) -> None:
        """Keep half: the first and the last, which say how trouble began and ended, and the rarest in between."""
        eighth, count = len(self.sightings) // 8, len(self.sightings)
        likeness = [(each.errors[0].type, each.signal, zeroed(each.errors[0].message[:60])) for each in self.sightings]
        copies = Counter(likeness)
        middle = sorted(range(eighth, count - eighth), key=lambda index: copies[likeness[index]])
        dropped = set(middle[2 * eighth :]) - {0}
        self.all_distinct = any(copies[likeness[index]] == 1 for index in dropped)
        kept: list[Sighting] = []
        for index, each in enumerate(self.sightings):
            if index not in dropped:
                kept.append(each)
            elif each.work:  # The work that followed it also followed the one before.
                kept[-1].work = before = kept[-1].work or {}
                for stream, work in each.work.items():
                    before[stream] = before.get(stream, Work()).plus(work)
        self.sightings, self._size = kept, sum(each.size() for each in kept)
        self.dropped += len(dropped)
