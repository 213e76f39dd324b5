"""The ordinary lines around failures: what led up to each, and what followed it."""

import re
from collections import deque

from ... import limits
from ...evidence import Work
from .failures import LoggedFailure
from .line_kinds import LineKind, first_diagnostic, is_routine, kind_of
from .lines import NOBODY, Line, Origin

OPENING_LINES = 8
_NEARBY = 3  # Lines within which a word about retrying is about the failure before them.
_ENOUGH_PROGRESS = 20  # Lines. More would change no verdict.
_EXCERPTS = 2000  # Failures that keep the lines before them. Those of a crowd are all alike.
_LINE_CHARS = limits.STATEMENT_CHARS // 4
_LEVELS = {"E": "ERROR: ", "C": "CRITICAL: ", "FATAL": "FATAL: "}
_HOST = re.compile(
    r"(?:[Rr]unning on|\b[Hh]ost(?:name)?|\b[Nn]ode|SLURMD_NODENAME)(?: host| node)?[ :=<]{1,4}"
    r"([a-z][a-z_-]{0,30}\d[\w-]{0,30})(?![\w\[:-])"
)
_ATTEMPT = re.compile(r"(?i)attempt|retr")

STEP_MARKERS = ("Error in rule ", "Error executing process", "Exception in rule ", "Error in checkpoint ")

# Snakemake names it after the step's own output, and Nextflow before.
_FAILED_STEP = re.compile(
    r"(?:Error|Exception) (?:in|executing) (?P<rule>(?:rule|checkpoint) \w+)"
    r"|Error executing process > '(?P<process>[^']+)'"
)
_STEP_REACH = 300  # Lines.


class Surroundings:
    def __init__(self) -> None:
        self.recent: deque[str] = deque(maxlen=limits.OUTPUT_LINES)
        self._last: LoggedFailure | None = None
        self._seen = self._progress = 0
        self._opening: list[str] = []  # The first lines. If they come again, so has the job.
        self.hosts: set[str] = set()  # Job scripts often begin by saying where they run.
        self._trouble, self.step_failed = "", False
        self._lead_in: tuple[Line, LineKind | None] | None = None
        self._dying: set[Origin] = set()

    def introduce(self, failure: LoggedFailure, line: Line) -> None:
        """Tell a failure that begins at `line` what came before it."""
        lead_in, kind = self._lead_in or (line, None)
        if lead_in.origin == line.origin and lead_in.speaker is None:  # A glog line is a launcher's, or C++'s.
            # A warning introduces a traceback only if it is about one, and so does a word on trying again.
            about_it = lead_in.level == "E" or (lead_in.level == "W" and kind in ("retry", "trouble"))
            failure.logged = lead_in is not line and line.level is None and about_it
            failure.retry = line.level == "W" or (failure.logged and (kind == "retry" or lead_in.level == "W"))
            failure.retry_before = kind == "retry" or lead_in.level == "W"
        self._seen += 1
        if self._seen <= _EXCERPTS:
            failure.output = tuple(self.recent)
            failure.last_words = first_diagnostic(self.recent) or (self._trouble * (self._trouble in self.recent))
        self._lead_in = None
        self._dying.discard(line.origin)

    def follow(self, failure: LoggedFailure) -> None:
        """Credit what comes next to `failure`."""
        self._last, self._progress = failure, 0
        self.step_failed |= failure.ends_job

    @property
    def awaits_work(self) -> bool:
        return self._last is not None and self._progress < _ENOUGH_PROGRESS

    def skip(self, lines: int) -> None:
        self.recent.clear()
        self._lead_in = None
        if self._last is not None:
            _add_work(self._last, NOBODY, Work(chatter=lines / 50))

    def remember(self, line: Line, kind: LineKind | None) -> None:
        self.recent.append(limits.cut(_LEVELS.get(line.level or "", "") + line.text.strip(), _LINE_CHARS))
        if (kind == "trouble" and not is_routine(line)) or line.level in _LEVELS:
            self._trouble = self.recent[-1]

    def read(self, line: Line, kind: LineKind | None, in_message: bool) -> None:
        """Take a line that is no failure, though it may be `in_message` of one."""
        if kind == "noise" or (in_message and line.text.startswith((" ", "\t"))):
            return
        if kind not in ("restart", "step"):
            self.remember(line, kind)
        self._lead_in = line, kind
        if self._last is None:
            if len(self._opening) < OPENING_LINES:
                self._opening.append(line.text)
                self.hosts.update(_HOST.findall(line.text) if kind != "progress" else ())
        elif in_message:
            _add_work(self._last, line.origin, Work(anything=True))
        else:
            # Slower ranks print those lines late too. Only the very first is believed before any word of an exit.
            again = line.text in (self._opening if line.origin in self._dying else self._opening[:1])
            self._credit(self._last, line, "restart" if again else kind)

    def _credit(self, last: LoggedFailure, line: Line, kind: LineKind | None) -> None:
        last.lines_after += 1
        if kind == "restart" or (kind == "step" and not self.step_failed):
            last.restart = line.time or ""
            self._dying.discard(line.origin)
        elif kind == "retry":
            last.retry |= last.lines_after <= _NEARBY
            last.ignored |= last.lines_after == 1 and line.text.endswith("(ignored)")  # As make says it.
            if kind_of(_ATTEMPT.sub("", line.text)) == "success":  # As in "attempt 3 succeeded".
                kind = "success"
        elif kind == "ending":
            self._dying.add(line.origin)
        self._progress += kind == "progress"
        if kind in ("progress", "bar"):  # A progress bar is drawn once more as its process dies.
            _add_work(last, line.origin, Work(progress=1 if kind == "progress" else 0.4))
        elif kind in (None, "success") and line.origin not in self._dying:
            _add_work(last, line.origin, Work(0, 1 if line.level in ("I", "D") else 0.04, kind == "success", True))


def _add_work(last: LoggedFailure, origin: Origin, work: Work) -> None:
    if last.work is None:
        last.work = {}
    last.work[origin] = last.work[origin].plus(work) if origin in last.work else work


class Steps:
    def __init__(self) -> None:
        self._named: deque[tuple[int, str, bool]] = deque(maxlen=100)

    def read(self, number: int, text: str) -> bool:
        """Take a line if it names a step that failed."""
        if match := _FAILED_STEP.search(text):
            self._named.append((number, match["rule"] or f"process {match['process']}", bool(match["rule"])))
        return bool(match)

    def assign(self, failures: list[LoggedFailure]) -> None:
        for each in failures if self._named else ():
            number, name, _ = min(self._named, key=lambda named: _distance(each.number, named[0], named[2]))
            each.task = name if abs(number - each.number) <= _STEP_REACH else None


def _distance(failure: int, name: int, name_comes_after: bool) -> tuple[bool, int]:
    return (name > failure) != name_comes_after, abs(name - failure)
