"""All the formats that a log is searched for, in the order in which they are tried."""

import functools
import re

from ... import limits
from ...evidence import Extent
from ...model import zeroed
from ...rules import RULES, Rule
from . import launchers, native, pytest, python, reports, runtimes, schedulers, scripts, steps, work, workflows
from .formats import Format
from .lines import if_intact
from .markers import Markers
from .severity import severity

_WRITERS = launchers, schedulers, workflows, native, runtimes
_FORMATS = (reports.VERDICT, *(format for module in _WRITERS for format in module.FORMATS))
# Too common to scan for. Where they matter, another marker is near, or the log ends.
_UNSCANNED = {"time: ", "time : ", " failed", " error", "ERROR ", "Quit", "Interrupt", "corrupted ", " line "}


class Catalogue:
    def __init__(self, own_rules: tuple[Rule, ...]) -> None:
        theirs, ours = ([_line_format(rule) for rule in rules if rule.marker] for rules in (own_rules, RULES))
        formats = (*theirs, *_FORMATS, *ours, runtimes.EXCEPTION, *scripts.FORMATS)
        self._by_marker = [(zeroed(marker), marker, format) for format in formats for marker in format.markers]
        words = {marker for _, marker, _ in self._by_marker} - _UNSCANNED
        words.update(python.MARKERS, pytest.MARKERS, reports.MARKERS, steps.MARKERS, work.MARKERS)
        words.update(*(each.markers for each in native.BY_LEVEL.values()))
        self.markers = Markers(words)
        self._candidates = functools.lru_cache(maxsize=limits.LINE_SHAPES)(self._marked)
        self.is_routine = functools.lru_cache(maxsize=limits.LINE_SHAPES)(self._is_routine)

    def _is_routine(self, shape: bytes) -> bool:
        """Tell whether no line of this shape can be about trouble or about the job's end."""
        line = if_intact(shape.replace(b"0", b"5").decode(errors="replace"))  # A count of 0 makes an error harmless.
        if line is None or severity(line) or self.match(line.text.strip(), line.level):
            return False
        return work.sign_of(line.text.strip()) in (None, "progress")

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
