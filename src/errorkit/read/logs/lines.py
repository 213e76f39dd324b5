"""Give back a line as it was first written, without what storing and shipping did to it, and say who wrote it."""

import functools
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import limits
from ...model import zeroed


class Origin(NamedTuple):
    """Who wrote a line. Lines with equal origins form one stream."""

    rank: int | None = None
    local_rank: int | None = None
    task: int | None = None  # Of Slurm or MPI: a rank, unless it is a launcher with ranks of its own.
    host: str | None = None
    pid: int | None = None
    label: str | None = None


class Line(NamedTuple):
    origin: Origin
    text: str  # With the indentation that it had after its prefixes.
    time: str | None = None
    level: str | None = None  # Its first letter, or "FATAL", which is not glog's "F".
    speaker: str | None = None  # The id of the process or thread in a glog prefix.


NOBODY = Origin()

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d[-/]\d\d(?:[-/]\d{2,4})?|[A-Z][a-z]{2} [ \d]\d)"
_TIME = rf"(?:{_DATE},?[T _])?{_CLOCK}(?:Z| UTC| ?[+-]\d\d:?\d\d)?"
_FORMS = (
    r"\[rank(?P<rank>\d{1,9})\]:",
    r"\[rank:? (?P<rank>\d{1,9})\]:?",
    r"\[[\w@.-]{1,80},(?P<task>\d{1,9})\](?:\[[^\]]{1,80}\])?<std\w{3}>:",  # mpirun --tag-output
    r"\[(?P<task>\d{1,9})\](?:<std\w{3}>:|(?= ))",  # Horovod, and mpiexec -prepend-rank
    r"\[[a-z_]{0,20}(?P<local_rank>\d{1,4})\]:",  # torchrun --tee
    r"\[(?P<host>[\w.-]{1,63}):(?P<pid>\d{3,9})\](?<!\.py:\d{3}\])(?<!\.py:\d{4}\])",  # Open MPI's own lines
    # srun --label. The frames of Rust's and Node's backtraces are numbered in the same way.
    r"(?P<task>\d{1,6}):(?: |$)(?!\s?(?:0x[0-9a-f]+ |[\w<]\S{0,200}::|rust_begin_unwind|main$|_\w+$))",
    r"\([\w .:<>\[\]-]{0,80}?pid=(?P<pid>\d{1,9})(?:, ip=(?P<host>[\w.:]{1,45}))?\)",  # Ray and vLLM
    r"\[pod/(?P<host>[\w.-]{1,253})/[\w.-]{1,63}\]",  # kubectl logs --prefix
    r"\[?(?P<level>[IWEF])\d{3,8} (?P<time>" + _CLOCK + r")(?: +(?P<speaker>\d+))? \S{1,200}:\d+\]",  # glog
    r"\[?(?P<level>[IWEF]) \S{1,200}\.(?:cc|cpp|cu|h):\d+\]",  # TensorFlow's and c10's shorter form of it
    rf"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) (?P<time>{_TIME})(?: [A-Z]{{3,4}})? \d{{4}}:?",  # ctime(3) and date(1)
    rf"\[?(?P<time>{_TIME})\]?(?: -| \||:(?= ))?",
    r"\[?(?P<level>DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)(?::[\w.]{1,100}:|(?:\]:?|:| -| +\|)?(?= |$))",
    r"[\[{][\w./-]{1,100}\.(?:py|cc|cpp):\d+(?::\w+)?[\]}]",
    r"std(?:out|err) [FP](?= |$)",  # Kubernetes' log files
    r">",
    r"##\[(?P<level>error)\]",  # GitHub Actions and Azure Pipelines
    r"[^\t]{1,80}\t[^\t]{1,200}\t(?=\d{4}-\d\d-\d\dT)",  # gh run view --log
)


def _numbered(forms: tuple[str, ...]) -> str:
    """Join the forms into one pattern. A group's name may occur only once, so each gets its form's number."""
    return "|".join(form.replace("(?P<", f"(?P<n{number}_") for number, form in enumerate(forms))


_KNOWN = re.compile(rf"[ \t]{{0,8}}(?:{_numbered(_FORMS)})(?:(?<! ) )?")
_FIELDS = [name.partition("_")[2] for name in sorted(_KNOWN.groupindex, key=_KNOWN.groupindex.__getitem__)]
_LONGEST = 600  # Characters, of all of a line's prefixes.
_NUMBERS = ("rank", "local_rank", "task", "pid")
VARYING = re.compile(rf"{_TIME}|(?<![.\d])\d+\.\d+(?![.\d])|\d{{8,}}")  # From one of a writer's lines to the next.
_DIGITS = re.compile(r"\d+")
_HOST = re.compile(r"([\w.-]+):")
_RANK = re.compile(r"(?i)(?<![a-z_])rank[ =:_-]?(\d{1,9})")


def _level_of(word: str) -> str:
    return "FATAL" if word.upper() == "FATAL" else word[0].upper()


class _Layout(NamedTuple):
    """Where a line's text begins after the known prefixes, and where in those each field stands."""

    body: int
    fields: tuple[tuple[str, slice], ...]

    def line(self, text: str) -> Line:
        return _line(text[self.body :], {name: text[place] for name, place in self.fields}, NOBODY)


def _layout(text: str, position: int = 0) -> _Layout:
    fields = []
    while position < _LONGEST and (match := _KNOWN.match(text, position)):
        last = match.lastindex or 0  # No form has more than three groups.
        groups = (number for number in range(max(1, last - 2), last + 1) if match[number])
        fields += [(_FIELDS[number - 1], slice(*match.span(number))) for number in groups]
        position = match.end()
    return _Layout(position, tuple(fields))


def _line(text: str, fields: dict[str, str], outer: Origin) -> Line:
    time, level, speaker = fields.pop("time", None), fields.pop("level", None), fields.pop("speaker", None)
    if fields:
        outer = outer._replace(**{key: int(value) if key in _NUMBERS else value for key, value in fields.items()})  # type: ignore[arg-type]
    return Line(outer, text, time, level and _level_of(level), speaker)


class _Prefixes:
    """Takes prefixes off the lines of one log: the known ones, and those that this log teaches."""

    def __init__(self) -> None:
        self._candidates: dict[str, set[str]] = {}
        self._shapes: dict[str, bool] = {}  # Each learned pattern, and whether its numbers tell writers apart.
        self.learned: re.Pattern[str] | None = None

    def split(self, text: str, outer: Origin = NOBODY) -> Line:
        position = 0
        fields: dict[str, str] = {}
        while True:
            position, places = _layout(text, position)
            fields.update((name, text[place]) for name, place in places)
            if not (self.learned and position < _LONGEST and (match := self.learned.match(text, position))):
                return _line(text[position:], fields, outer)
            position, fields = match.end(), self._describe(match) | fields

    def _describe(self, match: re.Match[str]) -> dict[str, str]:
        prefix = match[0].strip()
        label = VARYING.sub("", prefix)
        tells_apart = list(self._shapes.values())[(match.lastindex or 1) - 1]
        fields = {"label": label if tells_apart else _DIGITS.sub("", label)}
        if rank := _RANK.search(prefix):
            fields["rank"] = rank[1]
        elif host := _HOST.fullmatch(prefix):  # As pdsh prints it.
            fields["host"] = host[1]
        if time := re.search(_TIME, prefix):
            fields["time"] = time[0]
        return fields

    def learn(self, lead: str, before_frame: bool) -> bool:
        """Consider the text before a traceback's header or frame. Return whether that revealed a new prefix."""
        lead = lead.strip()
        if not 0 < len(lead) <= 300 or len(self._shapes) >= limits.LEARNED_PREFIXES:
            return False
        shape = r"\s*\d+".join(re.escape(part.rstrip()) for part in _DIGITS.split(lead))
        steady = VARYING.sub("", lead)
        seen = self._candidates.get(shape)
        if seen is None or not before_frame:
            if len(self._candidates) > 10_000:
                self._candidates.clear()
            self._candidates.setdefault(shape, set()).add(steady)
            return False
        if shape in self._shapes:
            return False
        # If the header and the frame differ in a number, it counts lines and does not name their writer.
        self._shapes[shape] = steady in seen
        ordered = sorted(self._shapes, key=len, reverse=True)
        self._shapes = {each: self._shapes[each] for each in ordered}
        self.learned = re.compile(r"[ \t]{0,8}(?:" + "|".join(f"({each})" for each in ordered) + r")[ \t]?")
        return True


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
_TIMED = re.compile(rf" (?=\[?(?=\d{{4}}-){_TIME})")
# In a line whose digits are 0: a sign of JSON, colour, escapes or redrawing, or an address, whose digits matter.
_DAMAGE = re.compile(r"[\r\n\x1b\\]|\}$|\^\[|#000|\[[0;]+m|&quot;|0x")
_DECORATION = " \t|+│╭─-"


@functools.lru_cache(maxsize=limits.LINE_SHAPES)
def _layout_if_intact(shape: bytes) -> _Layout | None:
    """Most lines need nothing undone, and differ from an earlier one only in their digits."""
    text = shape.decode().rstrip()
    if _DAMAGE.search(text):
        return None
    found = _layout(text)
    words = len(text) - len(text[found.body :].lstrip(_DECORATION))
    starts = [match.start() for match in (*_SPACED.finditer(text), *_GLUED.finditer(text))]
    return found if len(starts) <= 3 and max(starts, default=0) <= words else None


def if_intact(raw: str) -> Line | None:
    """Return a line that needs nothing undone but its known prefixes."""
    found = _layout_if_intact(zeroed(raw)) if len(raw) < 500 and raw.isascii() else None
    return found and found.line(raw.rstrip())


class Lines:
    def __init__(self) -> None:
        self._prefixes = _Prefixes()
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
        return "\n".join(texts), Line(origin, "", first(_JSON_TIME), _level_of(level) if level else None)
