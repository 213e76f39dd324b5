"""How a log ends, whatever wrote it: in a fatal message, in words of success, or in neither."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import limits
from .failures import LoggedFailure
from .line_kinds import LineKind, Severity, points_back, severity
from .lines import NOBODY, Line

_BODY_LINES = 5
_REACH = 12  # Lines below a banner, blank ones and other writers' included.
_MARGIN = " \t*#=%|-─│"
_LEVELS = {"E": "ERROR", "C": "CRITICAL"}

_STACK = re.compile(
    r"(?i)^(?:stack ?trace|backtrace|traceback|call stack|calls:|@ |#\d+ |at |from |by 0x|file:)|0x[0-9a-f]{6}"
    r"|\.(?:jl|f\d*|c|cc|cpp|h|m|r|rs|so)[:(]"
)
_FRAME = re.compile(r"#\d+ ")
_ASIDE = re.compile(r"(?i)^(?:usage|note|hint|tip|try|see|please|in addition|for more|last command|warning)\b")
_FIELD = re.compile(r"(?i)^(?:\w+_)?(?:file|line|rank|function|message) ?[:=] ?\S*$")  # Says where, or nothing.
# Words that say that something went wrong, and not what.
_EMPTY_WORDS = re.compile(
    r"(?i)\b(?:fatal|errors?|io|severe|critical|abort\w*|exit\w*|stop\w*|halt\w*|terminat\w*|fail\w*|abnormal\w*"
    r"|called|end\w*|execution|program|process|job|run|script|pipeline|build|step|parallel|occurr?ed|encountered"
    r"|detected|finished|completed|following|message|code|status|rank|now|an?|the|has|was|is|with|in|on|at|by|due|to"
    r"|of)\b|\([^()]*\)|\S*[\d/]\S*|[\W_]+"
)
_ONLY_A_STATUS = re.compile(r"(?i)\bwith (?:[\w-]+ ){0,3}(?:exit|return) (?:status|code)\W{1,3}\d+\W*$")
_ONLY_A_PLACE = re.compile(
    r"(?i)(?:error|fatal called|abort|error termination) (?:in|using|at|on|from|via) (?:(?!: \D).)*$"
    r"|error executing |from file: "
)

# How much work a line is, and how much may follow a message that was nonetheless fatal.
_WORK: dict[LineKind | None, float] = {"progress": 1, "bar": 0.4, "success": 0.85, "retry": 0.5, None: 0.04}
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


class _Entry(NamedTuple):
    number: int
    line: Line
    kind: LineKind | None

    @property
    def words(self) -> str:
        text = self.line.text.replace("\b", "").rstrip(_MARGIN + "}")
        return " ".join((text if _FRAME.match(text) else text.lstrip(_MARGIN + "!+~>{")).split())

    @property
    def is_rule(self) -> bool:
        return not self.words and len(self.line.text.strip()) > 20


def _gives_reason(text: str) -> bool:
    return len(_EMPTY_WORDS.sub(" ", text).split()) > 1 and not (points_back(text) or _ONLY_A_STATUS.search(text))


def _reason(entries: list[_Entry], index: int) -> str:
    """Return a grave line, with the lines that give its reason if it is a banner or only says where."""
    entry = entries[index]
    head = entry.words
    if _ONLY_A_STATUS.search(head):
        return head
    if (top := _first_box(entries, index)) != index and _gives_reason(entries[top].words):
        return entries[top].words
    if index and _wraps(entries[index - 1], entry):
        head = f"{entries[index - 1].words} {head}"
    elif entry.line.level in _LEVELS and not entry.line.time:  # It was taken off with the line's prefixes.
        head = _LEVELS[entry.line.level or ""] + (" " if head.startswith(("on ", "in ", "at ")) else ": ") + head
    place = bool(_ONLY_A_PLACE.search(head))
    complete = _gives_reason(head) and not place and not head.endswith((":", ","))
    body = _body(entries, index, complete)
    if not (complete or body) and index and entries[index - 1].kind in (None, "trouble"):
        above = entries[index - 1]
        if place and entry.number - above.number <= 2 and _gives_reason(above.words):  # As MATLAB prints it.
            return f"{above.words} {head}"
    return " ".join(body if body and not (place or _gives_reason(head)) else [head, *body])


def _first_box(entries: list[_Entry], index: int) -> int:
    """Of boxes that are stacked on one another, the first has the reason, and the others have details and advice."""
    above = "".join(
        "-" if each.is_rule else "t" if each.words else " " for each in entries[max(0, index - _REACH) : index]
    )
    stack = re.search(r"-t-(?:-t{1,3}-)?-$", above)
    return index - len(stack[0]) + 1 if stack else index


def _wraps(one: _Entry, other: _Entry) -> bool:
    """Tell whether a sentence runs on from one line into the next."""
    adjacent = other.number == one.number + 1 and other.line.level is None
    return adjacent and len(one.words) > 50 and one.words[-1].isalpha() and bool(re.match(r"[a-z]+ ", other.words))


def _body(entries: list[_Entry], index: int, complete: bool) -> list[str]:
    body: list[str] = []
    head = last = entries[index]
    for each in entries[index + 1 : index + _REACH]:
        words, adjacent = each.words, each.number == last.number + 1
        if each.line.origin != head.line.origin:
            last = last._replace(number=each.number) if adjacent else last
            continue
        deeper = adjacent and each.line.text[:1].isspace() and not head.line.text[:1].isspace()
        if complete and not ((deeper and each.kind != "noise") or _wraps(last, each)):
            break
        if body and not (adjacent and words) and not body[-1].endswith(":"):
            break
        if _ASIDE.match(words) or _STACK.match(words) or each.kind == "epilogue" or len(body) == _BODY_LINES:
            break
        if each.kind in ("progress", "bar") and not body:  # A task's output, quoted under a heading.
            last = each
            continue
        if any(map(str.isalpha, words)) and words not in (head.words, *body) and not _FIELD.match(words):
            body.append(words)
        last = each
    return body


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
        self._entries: deque[_Entry] = deque(maxlen=limits.ENDING_LINES)
        self.quoted_until = 0  # The last line of a failed task's output, which is copied below the notice of its exit.
        self.over = False  # Whatever else comes is no part of the job's own ending.

    def read(self, number: int, line: Line, kind: LineKind | None) -> None:
        if not self.over:
            self._entries.append(_Entry(number, line, kind))

    def skip(self, number: int, lines: int) -> None:
        """Lines that were not read are taken for plain output, which is a little work."""
        if not self.over:
            self._entries += [_Entry(number, Line(NOBODY, "..."), "progress")] * min(int(lines * _WORK[None]), 20)

    def success(self) -> bool:
        """Whether the last lines, a scheduler's aside, say that the work is done, and none near them is grave."""
        last = [each for each in list(self._entries)[-100:] if each.kind not in ("noise", "epilogue")]
        kinds = [each.kind for each in last[-3:] if each.kind in ("success", "progress", "bar")]
        return kinds[-1:] == ["success"] and not any(severity(each.line) for each in last[-_APART:])

    def closed(self) -> bool:
        """Whether a script or a scheduler wrote something after the job's own output."""
        return any(each.kind == "epilogue" and _JOB_OVER.search(each.words) for each in list(self._entries)[-20:])

    def fatal_message(self, known: Sequence[LoggedFailure]) -> FatalMessage | None:
        """Find a grave line that no work followed, unless it comes of an error that is already known."""
        candidates = _candidates(list(self._entries), known[-limits.ENDING_LINES :], self.quoted_until)
        return min(candidates, key=lambda each: each[:5], default=None)


def _candidates(entries: list[_Entry], known: Sequence[LoggedFailure], quoted_until: int) -> Iterator[FatalMessage]:
    notices = [each.number for each in known if each.is_notice]
    errors = sorted(each.number for each in known if not each.is_notice)
    grave = _with_no_work_after(entries, exited=max([quoted_until + 1, *notices]))
    if not grave:
        return
    headings = {each.number - 1 for each in known if each.ended is None and each.errors[-1].frames}
    output = [each.number for each in entries if each.kind not in ("noise", "epilogue")]

    def follows(number: int, earlier: Sequence[int]) -> bool:
        before = bisect_left(earlier, number)
        return before > 0 and bisect_left(output, number) - bisect_left(output, earlier[before - 1]) <= _APART

    for later_runs, run in enumerate(reversed(_runs(grave))):
        for index in run[:_CANDIDATES]:
            number, line, _ = entries[index]
            if number in headings or follows(number, errors):
                continue
            text, weak = _reason(entries, index), severity(line) == Severity.MENTION and line.level is None
            late = follows(number, notices) and not line.text.startswith("  ")
            vague = not _gives_reason(entries[index].words if weak else text)
            if not ((vague or late) and weak) and not (vague and known):
                yield FatalMessage(vague, late, weak, later_runs, number, text, line)


def _with_no_work_after(entries: list[_Entry], exited: int) -> list[int]:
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
        if level := severity(entry.line) if entry.kind not in ("retry", "epilogue") else Severity.NONE:
            if level < Severity.FATAL and _is_set_off(entries, index):
                level = Severity(level + 1)
            before_an_exit = crossed or doomed
            if work < _ALLOWED[level] * (_ALLOWED_BEFORE_AN_EXIT if before_an_exit else 1):
                grave.append(index)
                doomed = doomed or level == Severity.FATAL
        else:
            work += _work(entry, exited)
    return grave[::-1]


def _work(entry: _Entry, exited: int) -> float:
    if entry.kind is None or (entry.kind == "trouble" and entry.number > exited):
        return _LOGGED_WORK if entry.line.level in ("I", "D") else 0 if _STACK.search(entry.words) else _WORK[None]
    if entry.kind == "noise":
        return _WORK[None] / 2 * (bool(entry.words) and entry.number > exited and entry.words[0] != "@")
    return _ALLOWED[Severity.ERROR] if _ENDED_WELL.search(entry.line.text) else _WORK.get(entry.kind, 0)


def _is_set_off(entries: list[_Entry], index: int) -> bool:
    """Tell whether a line opens a box, or has a stack under it."""
    boxed = index > 0 and entries[index - 1].is_rule
    return boxed or any(each.kind is None and _STACK.match(each.words) for each in entries[index + 1 : index + 3])


def _runs(places: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for index in places:
        if not runs or index - runs[-1][-1] > _APART:
            runs.append([])
        runs[-1].append(index)
    return runs
