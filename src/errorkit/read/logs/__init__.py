"""Logs, read into `Evidence`.

`scan` finds the places worth reading, and `lines` undoes what happened to them on the way. Each line is handed here to
the parser that knows it, and `accounts` adds what followed each error.
"""

import math
import re
from collections.abc import Callable, Sequence

from ... import limits
from ...evidence import Evidence
from ...model import Error
from ...rules import Rule
from ..decode import Source
from . import accounts, launchers, native
from .catalogue import Catalogue, catalogue
from .crowds import Crowd, Flood, Stack
from .ending import Ending
from .failures import Failures, LoggedFailure, PartialError
from .formats import Block
from .line_kinds import CLEAN_UP, PROGRESS, SchedulerReport, kind_of
from .lines import Line, Lines, Origin
from .python import FailedTest, Tracebacks
from .reports import PrintedReport
from .scan import scan
from .surroundings import OPENING_LINES, Steps, Surroundings

_FOLLOW = 40  # Lines that are read after a failure, to see whether work goes on.
_SEARCHED_BYTES = 4 * limits.MIB  # Of the lines beyond those, in all, that are searched for progress.
_REDRAWS = 2 * limits.KIB  # Of a line that is drawn again and again, so much is read at a time.
_LINE_OR_REDRAW = re.compile(rb"\r?\n|\r")
_OPEN_AT_A_CUT = 64  # Tracebacks, which are lost. Where more are printed line about, all are read to their ends.
_USUAL_LINE = 200  # Bytes, which take as long to parse as a line's beginning does.
_FAILURE_EFFORT = 2  # Besides that of its lines, since it is also kept and ranked.
_REPEAT_EFFORT = 0.05  # Of a line that is passed over, because it was parsed before.


class Log:
    """One log, which may have been rotated into several files."""

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self._reader = _Reader(catalogue(tuple(rules)))
        self._notes: list[str] = []
        self.path = ""  # Of the last part that was read.

    def read(self, source: Source, path: str) -> "Log":
        """Read the next part. Raises ValueError if it is empty or binary."""
        self._reader.begin_file(path)
        self._notes += [f"{path} {note}." for note in scan(source, self._reader.catalogue, self._reader)]
        self.path = path
        return self

    def finish(self, local_rank: int | None = None) -> tuple[Evidence, tuple[str, ...]]:
        """Return what the log shows, and its last lines. `local_rank` is who wrote it, if its place says so."""
        reader = self._reader
        evidence = accounts.evidence(reader.with_fatal_message(reader.finish()), self.path, local_rank)
        evidence.notes += self._notes
        if dropped := reader.found.dropped:
            more = f", and so were {reader.lines_cut:,} lines like theirs" if reader.lines_cut else ""
            evidence.notes.append(
                f"{self.path} holds more errors than are kept, so {dropped:,} of the commonest were cut{more}."
            )
        evidence.success, evidence.hosts = reader.ending.success(), reader.surroundings.hosts
        if evidence.success or reader.ending.closed():
            evidence.state = "finished"
        return evidence, tuple(reader.surroundings.recent)


def read_text(text: str) -> list[tuple[Error, ...]]:
    """Return the chains of exceptions in a text that is known to hold a traceback."""
    reader = _Reader(catalogue(()))
    for line in text.split("\n"):
        reader.read_lines(reader.lines.restore(line))
    return [each.freeze("", each.origin).what.chain for each in reader.finish() if each.kind == "exception"]


class _Stream:
    """What is being read from one writer."""

    __slots__ = ("block", "report", "stack", "test", "tracebacks")

    def __init__(self, begin: Callable[[], LoggedFailure], found: Callable[[LoggedFailure], None]) -> None:
        self.tracebacks = Tracebacks(begin, found)
        self.block: Block | None = None
        self.test: FailedTest | None = None
        self.report: PrintedReport | None = None
        self.stack: Stack | None = None

    def catch_up(self) -> None:
        """Give the parser the frames that were only looked up."""
        if self.stack is not None and self.stack.frames:
            self.tracebacks.take(self.stack.frames)
        self.stack = None


class _Reader:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.surroundings, self.lines = catalogue, Surroundings(), Lines()
        self._files = [(0, "")]  # Each with the count of the lines before it.
        self._streams: dict[Origin, _Stream] = {}
        self.found, self.ending, self._steps = Failures(), Ending(), Steps()
        self._scheduler_report, self._searched = SchedulerReport(), 0
        self._crowd, self._flood, self.lines_cut = Crowd(), Flood(), 0
        self._stream_limit = limits.STREAMS
        self._number = 1
        self._in_traceback = False  # The line just parsed was part of one.
        self.effort, self.allowed = 0.0, math.inf
        self._to_follow = OPENING_LINES  # The first lines are read to learn how a run begins.

    def begin_file(self, path: str) -> None:
        self._files.append((self._number - 1, path))

    @property
    def idle(self) -> bool:
        return self._to_follow <= 0

    @property
    def has_errors(self) -> bool:
        return bool(self.found.failures)

    def wanted(self, chunk: bytes, start: int, end: int) -> int:
        if not self.surroundings.awaits_work:
            return end
        limit = min(end, start + _SEARCHED_BYTES - self._searched)
        match = PROGRESS.search(chunk, start, limit)
        self._searched += max(0, (match.start() if match else limit) - start)
        return match.start() if match else end

    def skip(self, lines: int) -> None:
        self.ending.skip(self._number, lines)
        self._number, self._to_follow = self._number + lines, self._to_follow - lines
        self.surroundings.skip(lines)
        if lines:
            self.lines.task = None

    def repeats(self, chunk: bytes) -> bool:
        if not self.found.dropped:
            return False
        marked = self.catalogue.markers.finder(chunk)(0) < len(chunk)
        repeats = self._flood.repeats(chunk if marked else b"", self.found.all_distinct)
        return repeats and marked and len(self._within_tracebacks()) <= _OPEN_AT_A_CUT

    def cut(self, lines: int) -> None:
        self.skip(lines)
        self.lines_cut += lines
        for stream in self._within_tracebacks():
            stream.catch_up()
            stream.tracebacks.reset()

    def _within_tracebacks(self) -> list[_Stream]:
        return [stream for stream in self._streams.values() if stream.tracebacks.busy]

    def read(self, chunk: bytes, start: int) -> int:
        end = chunk.find(b"\n", start, start + _REDRAWS) + 1
        if not end:
            end = match.end() if (match := _LINE_OR_REDRAW.search(chunk, start + _REDRAWS)) else len(chunk)
        elif self._crowd.writers and self.lines.task is None and (known := self._crowd.follow(chunk, start)) > start:
            lines = chunk.count(b"\n", start, known)
            self.effort += lines * _REPEAT_EFFORT
            self._number, self._to_follow = self._number + lines, _FOLLOW
            return known
        self._parse(chunk[start:end])
        return end

    def _parse(self, raw: bytes) -> None:
        self._to_follow -= _FOLLOW if raw.endswith(b"\r") else 1
        lines = self.lines.restore(raw.decode(errors="replace"))
        stream = self._streams.get(lines[0].origin)
        before, self._in_traceback = stream.stack if stream else None, False
        self.read_lines(lines)
        if self._in_traceback and len(lines) == 1:
            stream = self._streams[lines[0].origin]
            if (frames := stream.tracebacks.so_far()) is not None:
                self._crowd.learn(raw, lines[0], stream, before, frames)
        self.effort += len(raw) / _USUAL_LINE
        self._number += raw.endswith(b"\n")

    def read_lines(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self._line = line
            stream = self._streams.get(line.origin) or self._new_stream(line.origin)
            stream.catch_up()
            self.effort += 1
            if self.effort > self.allowed:  # One stored line can hold any number.
                return
            if stream.report is not None:
                if stream.report.read(line):
                    self._to_follow = _FOLLOW
                    continue
                self._end_report(stream.report, stream)
            if PrintedReport.starts(line.text):
                stream.report, self._to_follow = PrintedReport(line, self._begin()), _FOLLOW
            else:
                self._read(line, stream)

    def _read(self, line: Line, stream: _Stream) -> None:
        self._line = line
        if not self._read_failure(line, stream):
            self._read_ordinary(line, stream)
        elif line.text:
            self._to_follow = _FOLLOW
        elif line.level in ("E", "FATAL") and not line.time:  # A banner that was all taken for a prefix.
            self.ending.read(self._number, line, "trouble")

    def _read_ordinary(self, line: Line, stream: _Stream) -> None:
        kind, indented = kind_of(line.text.strip()), line.text.startswith(("  ", "\t"))
        names_a_step = self._steps.read(self._number, line.text)
        quoting = stream.block is not None and stream.block.format.quotes_output
        if quoting and not indented and kind in ("progress", "success"):
            stream.block = None
        if quoting and indented and stream.block and stream.block.failure.ends_job:
            self.ending.quoted_until = self._number
        if names_a_step or (quoting and indented and kind != "trouble"):
            kind, self._to_follow = "noise", _FOLLOW
        elif self._scheduler_report.holds(line.text):
            kind = "epilogue"
        plain = kind in (None, "trouble", "noise") or (indented and kind != "bar" and line.text[0] == "\t")
        in_message = stream.tracebacks.extend_message(line, plain and not names_a_step)
        self.surroundings.read(line, kind, in_message)
        if in_message and indented:
            self._to_follow = _FOLLOW
        elif not names_a_step:
            self.ending.read(self._number, line, kind)
        self.ending.over |= (kind == "step" and self.surroundings.step_failed) or line.text.endswith(CLEAN_UP)

    def with_fatal_message(self, failures: list[LoggedFailure]) -> list[LoggedFailure]:
        if found := self.ending.fatal_message(failures):
            number, line, errors = found.number, found.line, [PartialError(None, found.text)]
            source = self._source(number)
            message = LoggedFailure(number, source, line.origin, line.origin, errors, time=line.time, unsure=True)
            failures.insert(sum(each.number <= number for each in failures), message)
        self._steps.assign(failures)
        return failures

    def _source(self, number: int) -> str:
        before, path = (
            self._files[-1] if number > self._files[-1][0] else max(each for each in self._files if each[0] < number)
        )
        return f"{path}:{number - before}"

    def _end_report(self, report: PrintedReport, stream: _Stream) -> None:
        stream.report = None
        if not report.confirmed:
            for line in report.held:
                self._read(line, stream)
        elif failure := report.root_cause():
            stream.tracebacks.extend_message(report.held[0], False)
            self._found(failure)

    def finish(self) -> list[LoggedFailure]:
        for stream in self._streams.values():
            if stream.report is not None:
                self._end_report(stream.report, stream)
            stream.catch_up()
            stream.tracebacks.abandon()
        del self._streams, self._crowd  # They refer back to this reader, and the collector may be off.
        return self.found.failures

    def _new_stream(self, origin: Origin) -> _Stream:
        if len(self._streams) >= self._stream_limit:
            streams, recent = list(self._streams.items()), limits.STREAMS // 2
            busy = [item for item in streams[:-recent] if item[1].tracebacks.busy]
            self._streams = dict(busy[-10 * limits.STREAMS :] + streams[-recent:])
            self._stream_limit = len(self._streams) + recent
            self._crowd.writers.clear()
        stream = self._streams[origin] = _Stream(self._begin, self._found)
        return stream

    def _read_failure(self, line: Line, stream: _Stream) -> bool:
        if stream.test is not None and stream.test.read(line.text.strip()):
            return True
        if stream.tracebacks.read(line):
            self._in_traceback = True
            return True
        text, block = line.text.strip(), stream.block
        if FailedTest.starts(text):
            stream.test = FailedTest(self._begin(), self._found)
            return True
        if block is not None and block.read(text):
            if block.format is launchers.TORCHRUN_ENTRY:  # The traceback that follows is that rank's.
                stream.tracebacks.subject = block.failure.origin
            return True
        matched = self.catalogue.match(text, line.level)
        if matched is None:
            if text.startswith(("=====", "*****", "traceback : ")):
                stream.tracebacks.subject = None
            return False
        stream.tracebacks.extend_message(line, False)
        stream.block = Block(*matched, self._begin())
        self._found(stream.block.failure)
        if stream.block.failure.is_complaint or stream.block.format is native.BY_LEVEL["FATAL"]:
            self.surroundings.remember(line, "trouble")
        return True

    def _begin(self) -> LoggedFailure:
        line = self._line
        source = self._source(self._number)
        failure = LoggedFailure(
            self._number, source, line.origin, line.origin, [], time=line.time, speaker=line.speaker
        )
        self.surroundings.introduce(failure, line)
        return failure

    def _found(self, failure: LoggedFailure) -> None:
        self.effort += _FAILURE_EFFORT
        self.found.add(failure)
        self.surroundings.follow(failure)
