"""What stands before a line's text, and what it says about who wrote the line and when."""

import re
from typing import NamedTuple

from ... import limits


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
TIME = rf"(?:{_DATE},?[T _])?{_CLOCK}(?:Z| UTC| ?[+-]\d\d:?\d\d)?"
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
    rf"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) (?P<time>{TIME})(?: [A-Z]{{3,4}})? \d{{4}}:?",  # ctime(3) and date(1)
    rf"\[?(?P<time>{TIME})\]?(?: -| \||:(?= ))?",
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
VARYING = re.compile(rf"{TIME}|(?<![.\d])\d+\.\d+(?![.\d])|\d{{8,}}")  # From one of a writer's lines to the next.
_DIGITS = re.compile(r"\d+")
_HOST = re.compile(r"([\w.-]+):")
_RANK = re.compile(r"(?i)(?<![a-z_])rank[ =:_-]?(\d{1,9})")


def level_of(word: str) -> str:
    return "FATAL" if word.upper() == "FATAL" else word[0].upper()


class Layout(NamedTuple):
    """Where a line's text begins after the known prefixes, and where in those each field stands."""

    body: int
    fields: tuple[tuple[str, slice], ...]

    def line(self, text: str) -> Line:
        return _line(text[self.body :], {name: text[place] for name, place in self.fields}, NOBODY)


def layout(text: str, position: int = 0) -> Layout:
    fields = []
    while position < _LONGEST and (match := _KNOWN.match(text, position)):
        last = match.lastindex or 0  # No form has more than three groups.
        groups = (number for number in range(max(1, last - 2), last + 1) if match[number])
        fields += [(_FIELDS[number - 1], slice(*match.span(number))) for number in groups]
        position = match.end()
    return Layout(position, tuple(fields))


def _line(text: str, fields: dict[str, str], outer: Origin) -> Line:
    time, level, speaker = fields.pop("time", None), fields.pop("level", None), fields.pop("speaker", None)
    if fields:
        outer = outer._replace(**{key: int(value) if key in _NUMBERS else value for key, value in fields.items()})  # type: ignore[arg-type]
    return Line(outer, text, time, level and level_of(level), speaker)


class Prefixes:
    """Takes prefixes off the lines of one log: the known ones, and those that this log teaches."""

    def __init__(self) -> None:
        self._candidates: dict[str, set[str]] = {}
        self._shapes: dict[str, bool] = {}  # Each learned pattern, and whether its numbers tell writers apart.
        self.learned: re.Pattern[str] | None = None

    def split(self, text: str, outer: Origin = NOBODY) -> Line:
        position = 0
        fields: dict[str, str] = {}
        while True:
            position, places = layout(text, position)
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
        if time := re.search(TIME, prefix):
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
