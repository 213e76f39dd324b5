"""All the formats that a log is searched for, in the order in which they are tried, and their markers."""

import functools
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ... import limits
from ...evidence import Extent
from ...model import zeroed
from ...rules import RULES, Rule
from . import launchers, line_kinds, native, python, reports, runtimes, surroundings
from .formats import Format
from .line_kinds import severity
from .lines import if_intact

Find = Callable[[int], int]  # From a place in a chunk to the last byte of the next marker, or else to the chunk's end.

_WORTH_HYPERSCAN = 400 * limits.KIB  # Until this much was searched, in any logs, loading it takes longer than it saves.

FORMATS = (reports.VERDICT, *launchers.FORMATS, *native.FORMATS, *runtimes.FORMATS)
# Too common to scan for. Where they matter, another marker is near, or the log ends.
_UNSCANNED = {"time: ", "time : ", " failed", " error", "ERROR ", "Quit", "Interrupt", "corrupted ", " line "}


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


class Catalogue:
    def __init__(self, own_rules: tuple[Rule, ...]) -> None:
        theirs, ours = ([_line_format(rule) for rule in rules if rule.marker] for rules in (own_rules, RULES))
        formats = (*theirs, *FORMATS, *ours, runtimes.EXCEPTION, *runtimes.COMPLAINTS)
        self._by_marker = [(zeroed(marker), marker, format) for format in formats for marker in format.markers]
        words = {marker for _, marker, _ in self._by_marker} - _UNSCANNED
        words.update(
            python.MARKERS, python.PYTEST_MARKERS, reports.MARKERS, surroundings.STEP_MARKERS, line_kinds.MARKERS
        )
        words.update(*(each.markers for each in native.BY_LEVEL.values()))
        self.markers = Markers(words)
        self._candidates = functools.lru_cache(maxsize=limits.LINE_SHAPES)(self._marked)
        self.is_routine = functools.lru_cache(maxsize=limits.LINE_SHAPES)(self._is_routine)

    def _is_routine(self, shape: bytes) -> bool:
        """Tell whether no line of this shape can be about trouble or about the job's end."""
        line = if_intact(shape.replace(b"0", b"5").decode(errors="replace"))  # A count of 0 makes an error harmless.
        if line is None or severity(line) or self.match(line.text.strip(), line.level):
            return False
        return line_kinds.kind_of(line.text.strip()) in (None, "progress")

    def _marked(self, shape: bytes) -> list[tuple[str, Format]]:
        """Return the formats whose markers a line of this shape may hold."""
        return [(marker, format) for word, marker, format in self._by_marker if word in shape]

    def match(self, text: str, level: str | None) -> tuple[Format, re.Match[str]] | None:
        for marker, format in self._candidates(zeroed(text)):
            if (
                marker in text
                and (match := format.first_pattern.search(text))
                and (format.only_if is None or re.search(format.only_if, text))
            ):
                return format, match
        fatal = native.BY_LEVEL.get(level or "")
        return (fatal, match) if fatal and (match := fatal.first_pattern.search(text)) else None


catalogue = functools.lru_cache(maxsize=4)(Catalogue)


def _line_format(rule: Rule) -> Format:
    """Make a format of a rule that has a marker: a line that it matches is an error, with no traceback."""
    ended: Extent | None = "process" if rule in RULES else None
    return Format(markers=(rule.marker or "",), first="(?P<message>.+)", only_if=rule.pattern, ended=ended, example="")
