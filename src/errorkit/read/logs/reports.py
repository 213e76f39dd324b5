"""errorkit's own report, as it was printed into a log. Its other rows quote errors that must not count again."""

import re

from ...model import Frame
from .failures import LoggedFailure
from .formats import Block, Format
from .lines import Line

_WHO = r"(?:(?:rank (?P<rank>\d+)|pid (?P<pid>\d+)|local rank \d+) ?)?(?:on (?P<host>[^\s,:]+))?"
VERDICT = Format(
    markers=("root cause", "cause not found"),
    first=r"^errorkit: (?:root cause|(?P<unsure>likely root cause|cause not found, first seen))"
    rf"(?:, {_WHO})?: (?P<summary>.+)",
    innermost_first=False,
    ended="job",
    witness="report",
    reported_at_exit=True,
    example="errorkit: root cause, rank 2 on gpu-07: ValueError: batch 17 has 0 rows",
)
_TITLE = Format(
    markers=("Root cause", "No failure"),
    first=rf"^Root cause(?P<unsure> \(likely\)|: not in this evidence)?(?:[:,] {_WHO}(?: \(pid (?P<_pid>\d+)\))?"
    r"(?:(?:, |at )?\d.*)?)?$|^No failure(?: so far: .*)?$",
    more=(r"(?P<summary>.+)",),
    ended="job",
    witness="report",
    reported_at_exit=True,
    innermost_first=False,
    example="Root cause: rank 2 on gpu-07 (pid 4121), 14:02:11.204",
)
MARKERS = _TITLE.markers

_FRAME = re.compile(r"  (?P<file>\S+):(?P<line>\d{1,9}) in (?P<function>\S+)(?: +(?P<code>.+))?$")
_WHY = re.compile(r"^  Why {6,9}\S")
_HEADING = re.compile(
    r"(?:Other causes|Fallout|Restated by|Handled|Earlier attempts|Notes|Processes|Stacks)(?: \(.* more with -v\))?$"
    r"|(?:Cause|Fallout|Wrapper|Stopped|Handled): (?:rank )?\d"
)
_ROWS_BEFORE_WHY = 300


class PrintedReport:
    """The lines from a report's title on. Until its "Why" row comes, they may be anything."""

    def __init__(self, title: Line, failure: LoggedFailure) -> None:
        self.held, self.confirmed = [title], False
        self._failure = failure

    @staticmethod
    def starts(text: str) -> bool:
        return text.startswith(MARKERS) and bool(_TITLE.first_pattern.match(text))

    def read(self, line: Line) -> bool:
        """Take `line`, unless the report is over."""
        indented = line.text.startswith("  ") or not line.text
        if self.confirmed:
            return indented or bool(_HEADING.match(line.text) or VERDICT.first_pattern.match(line.text))
        if not indented or len(self.held) > _ROWS_BEFORE_WHY:
            return False
        self.held.append(line)
        self.confirmed = bool(_WHY.match(line.text))
        return True

    def root_cause(self) -> LoggedFailure | None:
        """Return what a confirmed report names. That of a healthy job names nothing."""
        title, *rows = (line.text for line in self.held)
        match = _TITLE.first_pattern.match(title)
        if not match or title.startswith("No failure"):
            return None
        block = Block(_TITLE, match, self._failure)
        if match["_pid"]:
            self._failure.origin = self._failure.origin._replace(pid=int(match["_pid"][:9]))
        block.read(" ".join(row.strip() for row in rows[: rows.index("") if "" in rows else -1]))
        for row in filter(None, map(_FRAME.match, rows)):
            self._failure.errors[-1].add_frame(Frame(row["function"], row["file"], int(row["line"]), row["code"]))
        return self._failure
