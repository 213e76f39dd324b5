"""Undo what storing, shipping and pasting did to a line, and give back the lines that were first written."""

import functools
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ... import limits
from ...model import zeroed
from .prefixes import NOBODY, TIME, Layout, Line, Origin, Prefixes, layout, level_of

# Colour codes, also as they look once the escape character was dropped or spelled out.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|␛|\\x1b|\\u001b|\\033|#033|\ufffd)\[[0-?]{0,32}[@-~]|\x1b\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\)"
    r"|\[(?:0|[0-9]{1,2}(?:;[0-9]{1,3}){1,5}|[349][0-9]|[12])m(?!s\b)"
)
_ESCAPED_NEWLINE = re.compile(r"(?:\\r)?\\{1,2}n|#012")
_JSON_TEXT = ("log", "message", "msg", "textPayload", "event", "text", "MESSAGE")
_JSON_TRACE = ("exc_info", "exception", "stack_trace", "stacktrace", "traceback", "stack", "error")
_JSON_TIME = ("time", "timestamp", "@timestamp", "asctime")

# What begins a line wherever it is found. Processes write over each other, so not even a space need come first.
_HEADER = r"(?:Original |Exception Group )?Traceback \(most recent call last\)"
_FRAME = r"File [\"“][^\"”]{0,1024}[\"”], line \d"
_GLUED = re.compile(
    rf"(?P<header>{_HEADER})|(?P<frame>{_FRAME})|\[(?:rank|default)\d+\]:|terminate called|Fatal Python e"
)
# What begins a line whose newline has become a space.
_STARTS = (
    r"During handling of the|The above exception was|Process \S{1,80}: Traceback|-- Process \d+ terminated",
    r"Exception (?:in thread|ignored|raised from)|(?:Current t|T)hread 0x[0-9a-f]{8}|Extension modules:|\+-[+-]-{8}",
    r"what\(\):|Stack trace returned|\[bt\] |frame #\d|CUDA kernel errors might",
    r"Caused by: \w+\.|at [\w$./<>]{1,300} ?\((?:[^() ]{1,300}:\d+|Native M|Unknown S)|(?<=\^ )\w*Error: |Node\.js v\d",
    r"panic: |goroutine \d+ \[|thread '[^']{0,80}' (?:\(\d+\) )?panicked|note: run with",
    r"\S{1,200}: line \d+: +\d+ |(?<![\d :\]] )(?:Segmentation fault|Aborted|Bus error) \(core dumped\)",
    r"srun: |slurmstepd[:-]|g?make(?:\[\d+\])?: \*\*\*|##\[error\]|(?:mpi\w{3,4}|prterun) (?:noticed|detected)",
    r"(?:time|host|rank|exitcode|traceback) {1,8}: |error_file: |Root Cause \(|={20}|-{20}|errorkit: ",
    r"\[?[IWEF]\d{3,4} \d\d:\d\d:\d\d|\([\w-]{1,40} pid=\d+\)",
)
_SPACED = re.compile(f" (?={'|'.join(_STARTS)})")
_TIMED = re.compile(rf" (?=\[?(?=\d{{4}}-){TIME})")
# In a line whose digits are 0: a sign of JSON, colour, escapes or redrawing, or an address, whose digits matter.
_DAMAGE = re.compile(r"[\r\n\x1b\\]|\}$|\^\[|#000|\[[0;]+m|&quot;|0x")
_DECORATION = " \t|+│╭─-"


@functools.lru_cache(maxsize=limits.LINE_SHAPES)
def _layout_if_intact(shape: bytes) -> Layout | None:
    """Most lines need nothing undone, and differ from an earlier one only in their digits."""
    text = shape.decode().rstrip()
    if _DAMAGE.search(text):
        return None
    found = layout(text)
    words = len(text) - len(text[found.body :].lstrip(_DECORATION))
    starts = [match.start() for match in (*_SPACED.finditer(text), *_GLUED.finditer(text))]
    return found if len(starts) <= 3 and max(starts, default=0) <= words else None


def if_intact(raw: str) -> Line | None:
    """Return a line that needs nothing undone but its known prefixes."""
    found = _layout_if_intact(zeroed(raw)) if len(raw) < 500 and raw.isascii() else None
    return found and found.line(raw.rstrip())


class Lines:
    def __init__(self) -> None:
        self._prefixes = Prefixes()
        self.task: int | None = None  # Whose line is still being redrawn.

    def restore(self, raw: str) -> Sequence[Line]:
        if self._prefixes.learned is None and self.task is None and (line := if_intact(raw)):
            return (line,)
        return list(self._restore(raw))

    def _restore(self, raw: str) -> Iterator[Line]:
        if "{" in raw and raw.rstrip().endswith("}") and (unwrapped := self._from_json(raw)):
            raw, outer = unwrapped
        else:
            outer = Line(NOBODY, "")
        if "[" in raw or "\x1b" in raw:
            raw = _COLOUR.sub("", raw)
        if not raw.isascii():
            raw = raw.replace("\xa0", " ").replace("\ufeff", "")
        if "File &quot;" in raw:
            raw = html.unescape(raw)
        if "last):\\" in raw or "last):#012" in raw:  # A traceback in a string's repr, or in syslog.
            raw = _ESCAPED_NEWLINE.sub("\n", raw).replace('\\"', '"').replace("\\'", "'")
        # A carriage return hides what came before it on a screen, but in a log that may be the error.
        origin = outer.origin if self.task is None else outer.origin._replace(task=self.task)
        for part in raw.rstrip("\r\n").replace("\r\n", "\n").replace("\r", "\n").split("\n"):
            for line in self._unflatten(part.rstrip(), origin):
                origin = origin._replace(task=line.origin.task)  # srun labels a line once, however it is redrawn.
                if outer.time or outer.level:
                    line = line._replace(time=line.time or outer.time, level=outer.level)
                yield line
        self.task = origin.task if raw.endswith("\r") else None

    def _unflatten(self, text: str, outer: Origin) -> Iterator[Line]:
        """Split `text` wherever something that begins a line stands within it."""
        starts = {match.start(): match.lastgroup for match in (*_SPACED.finditer(text), *_GLUED.finditer(text))}
        if len(starts) > 3 or (starts and len(text) > 500):  # In a line that is intact, a date begins nothing.
            starts.update((match.start(), None) for match in _TIMED.finditer(text))
        ends = [*sorted(starts), len(text)]
        position = 0
        while position < len(text) or not position:
            head = text[position : position + 1000]
            line = self._prefixes.split(head, outer)
            body = position + len(head) - len(line.text)
            words = position + len(head) - len(line.text.lstrip(_DECORATION))
            end = ends[min(bisect_right(ends, words), len(ends) - 1)]
            kind = None if position else starts.get(end)
            if kind and self._prefixes.learn(text[body:end], kind == "frame"):
                continue
            for start in range(body, end or 1, limits.STATEMENT_CHARS - 256) or [body]:  # They overlap a little.
                yield Line(line.origin, text[start : min(end, start + limits.STATEMENT_CHARS)].rstrip(), *line[2:])
            position = end + text.startswith(" ", end) or 1
            if position < len(text):
                # What follows came through the same task, pod or actor, perhaps from another rank.
                outer = line.origin._replace(rank=outer.rank, local_rank=outer.local_rank)

    def _from_json(self, raw: str) -> tuple[str, Line] | None:
        start = raw.find('{"')
        try:
            entry = json.loads(raw[start:]) if start >= 0 else {}
        except (ValueError, RecursionError):
            return None

        def first(keys: tuple[str, ...]) -> str | None:
            return next((entry[key] for key in keys if isinstance(entry.get(key), str)), None)

        texts = [text.rstrip("\n") for text in (first(_JSON_TEXT), first(_JSON_TRACE)) if text is not None]
        lead = self._prefixes.split(raw[:start])
        if not texts or lead.text.strip():
            return None
        origin = lead.origin._replace(
            **{key: entry[key] for key in ("rank", "pid") if type(entry.get(key)) is int and 0 <= entry[key] < 2**31},
            host=first(("host", "hostname")) or lead.origin.host,
        )
        level = first(("level", "levelname", "severity"))
        return "\n".join(texts), Line(origin, "", first(_JSON_TIME), level_of(level) if level else None)
