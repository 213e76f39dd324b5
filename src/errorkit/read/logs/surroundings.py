"""The ordinary lines around failures: what led up to each, and what followed it."""

import re
from collections import deque

from ... import limits
from ...evidence import Work
from .prefixes import NOBODY, Line, Origin
from .severity import is_routine
from .sighting import Sighting
from .work import Sign, first_diagnostic, sign_of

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


class Surroundings:
    def __init__(self) -> None:
        self.recent: deque[str] = deque(maxlen=limits.OUTPUT_LINES)
        self._last: Sighting | None = None
        self._seen = self._progress = 0
        self._opening: list[str] = []  # The first lines. If they come again, so has the job.
        self.hosts: set[str] = set()  # Job scripts often begin by saying where they run.
        self._trouble, self.step_failed = "", False
        self._lead_in: tuple[Line, Sign | None] | None = None
        self._dying: set[Origin] = set()

    def introduce(self, sighting: Sighting, line: Line) -> None:
        """Tell a sighting that begins at `line` what came before it."""
        lead_in, sign = self._lead_in or (line, None)
        if lead_in.origin == line.origin and lead_in.speaker is None:  # A glog line is a launcher's, or C++'s.
            # A warning introduces a traceback only if it is about one, and so does a word on trying again.
            about_it = lead_in.level == "E" or (lead_in.level == "W" and sign in ("retry", "trouble"))
            sighting.logged = lead_in is not line and line.level is None and about_it
            sighting.retry = line.level == "W" or (sighting.logged and (sign == "retry" or lead_in.level == "W"))
            sighting.retry_before = sign == "retry" or lead_in.level == "W"
        self._seen += 1
        if self._seen <= _EXCERPTS:
            sighting.output = tuple(self.recent)
            sighting.last_words = first_diagnostic(self.recent) or (self._trouble * (self._trouble in self.recent))
        self._lead_in = None
        self._dying.discard(line.origin)

    def follow(self, sighting: Sighting) -> None:
        """Credit what comes next to `sighting`."""
        self._last, self._progress = sighting, 0
        self.step_failed |= sighting.ends_job

    @property
    def awaits_work(self) -> bool:
        return self._last is not None and self._progress < _ENOUGH_PROGRESS

    def skip(self, lines: int) -> None:
        self.recent.clear()
        self._lead_in = None
        if self._last is not None:
            _add_work(self._last, NOBODY, Work(chatter=lines / 50))

    def remember(self, line: Line, sign: Sign | None) -> None:
        self.recent.append(limits.cut(_LEVELS.get(line.level or "", "") + line.text.strip(), _LINE_CHARS))
        if (sign == "trouble" and not is_routine(line)) or line.level in _LEVELS:
            self._trouble = self.recent[-1]

    def read(self, line: Line, sign: Sign | None, in_message: bool) -> None:
        """Take a line that is no failure, though it may be `in_message` of one."""
        if sign == "noise" or (in_message and line.text.startswith((" ", "\t"))):
            return
        if sign not in ("restart", "step"):
            self.remember(line, sign)
        self._lead_in = line, sign
        if self._last is None:
            if len(self._opening) < OPENING_LINES:
                self._opening.append(line.text)
                self.hosts.update(_HOST.findall(line.text) if sign != "progress" else ())
        elif in_message:
            _add_work(self._last, line.origin, Work(anything=True))
        else:
            # Slower ranks print those lines late too. Only the very first is believed before any word of an exit.
            again = line.text in (self._opening if line.origin in self._dying else self._opening[:1])
            self._credit(self._last, line, "restart" if again else sign)

    def _credit(self, last: Sighting, line: Line, sign: Sign | None) -> None:
        last.lines_after += 1
        if sign == "restart" or (sign == "step" and not self.step_failed):
            last.restart = line.time or ""
            self._dying.discard(line.origin)
        elif sign == "retry":
            last.retry |= last.lines_after <= _NEARBY
            last.ignored |= last.lines_after == 1 and line.text.endswith("(ignored)")  # As make says it.
            if sign_of(_ATTEMPT.sub("", line.text)) == "success":  # As in "attempt 3 succeeded".
                sign = "success"
        elif sign == "ending":
            self._dying.add(line.origin)
        self._progress += sign == "progress"
        if sign in ("progress", "bar"):  # A progress bar is drawn once more as its process dies.
            _add_work(last, line.origin, Work(progress=1 if sign == "progress" else 0.4))
        elif sign in (None, "success") and line.origin not in self._dying:
            _add_work(last, line.origin, Work(0, 1 if line.level in ("I", "D") else 0.04, sign == "success", True))


def _add_work(last: Sighting, origin: Origin, work: Work) -> None:
    if last.work is None:
        last.work = {}
    last.work[origin] = last.work[origin].plus(work) if origin in last.work else work
