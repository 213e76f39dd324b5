"""Find the next of many literal markers in a chunk of a log."""

import functools
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ... import limits

Find = Callable[[int], int]  # From a place in a chunk to the last byte of the next marker, or else to the chunk's end.

_WORTH_HYPERSCAN = 400 * limits.KIB  # Until this much was searched, in any logs, loading it takes longer than it saves.


class Markers:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(sorted(word.encode() for word in words))
        self._searched = 0
        self._thread = threading.local()

    def finder(self, chunk: bytes) -> Find:
        self._searched += len(chunk)
        fast = self._searched > _WORTH_HYPERSCAN and self._database is not None
        return self._fast_finder(memoryview(chunk)) if fast else self._plain_finder(chunk)

    @functools.cached_property
    def _database(self) -> Any:
        try:
            import hyperscan

            database = hyperscan.Database()
            database.compile([re.escape(word) for word in self.words], ids=list(range(len(self.words))))
        except Exception:  # It has no wheel for this platform, or does not support this processor.
            return None
        return database

    def _plain_finder(self, chunk: bytes) -> Find:
        upcoming = dict.fromkeys(self.words, -1)

        def find(start: int) -> int:
            for word, position in upcoming.items():
                if position < start:
                    found = chunk.find(word, start)
                    upcoming[word] = found + len(word) - 1 if found >= 0 else len(chunk)
            return min(upcoming.values())

        return find

    def _fast_finder(self, chunk: memoryview) -> Find:
        import hyperscan

        if not hasattr(self._thread, "scratch"):  # Threads can share a database, but not this.
            self._thread.scratch = hyperscan.Scratch(self._database)

        def find(start: int) -> int:
            ends: list[int] = []

            def stop_at_first(marker: int, begin: int, end: int, flags: int, context: object) -> bool:
                ends.append(end)
                return True

            try:
                self._database.scan(chunk[start:], stop_at_first, scratch=self._thread.scratch)
            except hyperscan.ScanTerminated:
                return start + ends[0] - 1
            return len(chunk)

        return find
