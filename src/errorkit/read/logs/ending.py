"""How a log ends, whatever wrote it: in a fatal message, in words of success, or in neither."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import limits
from .prefixes import NOBODY, Line
from .reason import STACK, Entry, gives_reason, reason
from .severity import Severity, severity
from .sighting import Sighting
from .work import Sign

# How much work a line is, and how much may follow a message that was nonetheless fatal.
_WORK: dict[Sign | None, float] = {"progress": 1, "bar": 0.4, "success": 0.85, "retry": 0.5, None: 0.04}
_WORK |= {"restart": 3, "step": 3}
_LOGGED_WORK = 0.25
_ALLOWED = {Severity.MENTION: 0.05, Severity.ERROR: 1, Severity.FATAL: 3}
_ALLOWED_BEFORE_AN_EXIT = 4  # Times as much. The job is known to have failed, and buffers are flushed late.
_MOST_ALLOWED = _ALLOWED[Severity.FATAL] * _ALLOWED_BEFORE_AN_EXIT
_APART = 12  # Lines between two messages, at which the first no longer leads to the second.
_CANDIDATES = 50  # Of one run of grave lines.

_JOB_OVER = re.compile(
    r"(?i)\b(?:job|script|resources? us)|epilog|^(?:real|user|sys)\s|total|(?:end|finish)\w* (?:at|time)"
)
_ENDED_WELL = re.compile(r"(?i)\b(?:normal(?:ly)?\s+terminat|terminated\s+normally)")


class FatalMessage(NamedTuple):
    """Its first fields rank it: the least is the likeliest."""

    vague: bool
    after_a_notice: bool
    only_a_mention: bool
    later_runs: int  # Of grave lines.
    number: int
    text: str
    line: Line


class Ending:
    """The last lines that no format knew."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque(maxlen=limits.ENDING_LINES)
        self.quoted_until = 0  # The last line of a failed task's output, which is copied below the notice of its exit.
        self.over = False  # Whatever else comes is no part of the job's own ending.

    def read(self, number: int, line: Line, sign: Sign | None) -> None:
        if not self.over:
            self._entries.append(Entry(number, line, sign))

    def skip(self, number: int, lines: int) -> None:
        """Lines that were not read are taken for plain output, which is a little work."""
        if not self.over:
            self._entries += [Entry(number, Line(NOBODY, "..."), "progress")] * min(int(lines * _WORK[None]), 20)

    def success(self) -> bool:
        """Whether the last lines, a scheduler's aside, say that the work is done, and none near them is grave."""
        last = [each for each in list(self._entries)[-100:] if each.sign not in ("noise", "epilogue")]
        signs = [each.sign for each in last[-3:] if each.sign in ("success", "progress", "bar")]
        return signs[-1:] == ["success"] and not any(severity(each.line) for each in last[-_APART:])

    def closed(self) -> bool:
        """Whether a script or a scheduler wrote something after the job's own output."""
        return any(each.sign == "epilogue" and _JOB_OVER.search(each.words) for each in list(self._entries)[-20:])

    def fatal_message(self, known: Sequence[Sighting]) -> FatalMessage | None:
        """Find a grave line that no work followed, unless it comes of an error that is already known."""
        candidates = _candidates(list(self._entries), known[-limits.ENDING_LINES :], self.quoted_until)
        return min(candidates, key=lambda each: each[:5], default=None)


def _candidates(entries: list[Entry], known: Sequence[Sighting], quoted_until: int) -> Iterator[FatalMessage]:
    notices = [each.number for each in known if each.is_notice]
    errors = sorted(each.number for each in known if not each.is_notice)
    grave = _with_no_work_after(entries, exited=max([quoted_until + 1, *notices]))
    if not grave:
        return
    headings = {each.number - 1 for each in known if each.ended is None and each.errors[-1].frames}
    output = [each.number for each in entries if each.sign not in ("noise", "epilogue")]

    def follows(number: int, earlier: Sequence[int]) -> bool:
        before = bisect_left(earlier, number)
        return before > 0 and bisect_left(output, number) - bisect_left(output, earlier[before - 1]) <= _APART

    for later_runs, run in enumerate(reversed(_runs(grave))):
        for index in run[:_CANDIDATES]:
            number, line, _ = entries[index]
            if number in headings or follows(number, errors):
                continue
            text, weak = reason(entries, index), severity(line) == Severity.MENTION and line.level is None
            late = follows(number, notices) and not line.text.startswith("  ")
            vague = not gives_reason(entries[index].words if weak else text)
            if not ((vague or late) and weak) and not (vague and known):
                yield FatalMessage(vague, late, weak, later_runs, number, text, line)


def _with_no_work_after(entries: list[Entry], exited: int) -> list[int]:
    """Return the places of such grave lines. `exited` is the last line that reports the job's end."""
    grave: list[int] = []
    work, doomed, crossed = 0.0, False, False
    for index in reversed(range(len(entries))):
        entry = entries[index]
        if entry.number < exited and not crossed:  # What follows the job's end is clean-up, or another run.
            work, crossed = 0.0, True
        if work >= _MOST_ALLOWED:
            if crossed or exited <= entries[0].number:
                break
            continue
        if level := severity(entry.line) if entry.sign not in ("retry", "epilogue") else Severity.NONE:
            if level < Severity.FATAL and _is_set_off(entries, index):
                level = Severity(level + 1)
            before_an_exit = crossed or doomed
            if work < _ALLOWED[level] * (_ALLOWED_BEFORE_AN_EXIT if before_an_exit else 1):
                grave.append(index)
                doomed = doomed or level == Severity.FATAL
        else:
            work += _work(entry, exited)
    return grave[::-1]


def _work(entry: Entry, exited: int) -> float:
    if entry.sign is None or (entry.sign == "trouble" and entry.number > exited):
        return _LOGGED_WORK if entry.line.level in ("I", "D") else 0 if STACK.search(entry.words) else _WORK[None]
    if entry.sign == "noise":
        return _WORK[None] / 2 * (bool(entry.words) and entry.number > exited and entry.words[0] != "@")
    return _ALLOWED[Severity.ERROR] if _ENDED_WELL.search(entry.line.text) else _WORK.get(entry.sign, 0)


def _is_set_off(entries: list[Entry], index: int) -> bool:
    """Tell whether a line opens a box, or has a stack under it."""
    boxed = index > 0 and entries[index - 1].is_rule
    return boxed or any(each.sign is None and STACK.match(each.words) for each in entries[index + 1 : index + 3])


def _runs(places: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for index in places:
        if not runs or index - runs[-1][-1] > _APART:
            runs.append([])
        runs[-1].append(index)
    return runs
