"""The lines of a fatal message that state its reason, without its banner, its notes or its stack."""

import re
from typing import NamedTuple

from .prefixes import Line
from .work import Sign, points_back

_BODY_LINES = 5
_REACH = 12  # Lines below a banner, blank ones and other writers' included.
_MARGIN = " \t*#=%|-─│"
_LEVELS = {"E": "ERROR", "C": "CRITICAL"}

STACK = re.compile(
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


class Entry(NamedTuple):
    number: int
    line: Line
    sign: Sign | None

    @property
    def words(self) -> str:
        text = self.line.text.replace("\b", "").rstrip(_MARGIN + "}")
        return " ".join((text if _FRAME.match(text) else text.lstrip(_MARGIN + "!+~>{")).split())

    @property
    def is_rule(self) -> bool:
        return not self.words and len(self.line.text.strip()) > 20


def gives_reason(text: str) -> bool:
    return len(_EMPTY_WORDS.sub(" ", text).split()) > 1 and not (points_back(text) or _ONLY_A_STATUS.search(text))


def reason(entries: list[Entry], index: int) -> str:
    """Return a grave line, with the lines that give its reason if it is a banner or only says where."""
    entry = entries[index]
    head = entry.words
    if _ONLY_A_STATUS.search(head):
        return head
    if (top := _first_box(entries, index)) != index and gives_reason(entries[top].words):
        return entries[top].words
    if index and _wraps(entries[index - 1], entry):
        head = f"{entries[index - 1].words} {head}"
    elif entry.line.level in _LEVELS and not entry.line.time:  # It was taken off with the line's prefixes.
        head = _LEVELS[entry.line.level or ""] + (" " if head.startswith(("on ", "in ", "at ")) else ": ") + head
    place = bool(_ONLY_A_PLACE.search(head))
    complete = gives_reason(head) and not place and not head.endswith((":", ","))
    body = _body(entries, index, complete)
    if not (complete or body) and index and entries[index - 1].sign in (None, "trouble"):
        above = entries[index - 1]
        if place and entry.number - above.number <= 2 and gives_reason(above.words):  # As MATLAB prints it.
            return f"{above.words} {head}"
    return " ".join(body if body and not (place or gives_reason(head)) else [head, *body])


def _first_box(entries: list[Entry], index: int) -> int:
    """Of boxes that are stacked on one another, the first has the reason, and the others have details and advice."""
    above = "".join(
        "-" if each.is_rule else "t" if each.words else " " for each in entries[max(0, index - _REACH) : index]
    )
    stack = re.search(r"-t-(?:-t{1,3}-)?-$", above)
    return index - len(stack[0]) + 1 if stack else index


def _wraps(one: Entry, other: Entry) -> bool:
    """Tell whether a sentence runs on from one line into the next."""
    adjacent = other.number == one.number + 1 and other.line.level is None
    return adjacent and len(one.words) > 50 and one.words[-1].isalpha() and bool(re.match(r"[a-z]+ ", other.words))


def _body(entries: list[Entry], index: int, complete: bool) -> list[str]:
    body: list[str] = []
    head = last = entries[index]
    for each in entries[index + 1 : index + _REACH]:
        words, adjacent = each.words, each.number == last.number + 1
        if each.line.origin != head.line.origin:
            last = last._replace(number=each.number) if adjacent else last
            continue
        deeper = adjacent and each.line.text[:1].isspace() and not head.line.text[:1].isspace()
        if complete and not ((deeper and each.sign != "noise") or _wraps(last, each)):
            break
        if body and not (adjacent and words) and not body[-1].endswith(":"):
            break
        if _ASIDE.match(words) or STACK.match(words) or each.sign == "epilogue" or len(body) == _BODY_LINES:
            break
        if each.sign in ("progress", "bar") and not body:  # A task's output, quoted under a heading.
            last = each
            continue
        if any(map(str.isalpha, words)) and words not in (head.words, *body) and not _FIELD.match(words):
            body.append(words)
        last = each
    return body
