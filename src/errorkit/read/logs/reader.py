"""Hand each line of a log to the parser that knows it."""

import math
from collections.abc import Callable, Sequence

from ... import limits
from ...evidence import Evidence
from ...model import Error
from ...rules import Rule
from . import accounts, launchers, native
from .catalogue import Catalogue, catalogue
from .collection import Collection
from .decode import Source
from .ending import Ending
from .formats import Block
from .lines import Lines
from .prefixes import Line, Origin
from .pytest import FailedTest
from .python import Tracebacks
from .repeats import Repeats
from .reports import PrintedReport
from .scan import scan
from .sighting import Draft, Sighting
from .steps import Steps
from .surroundings import OPENING_LINES, Surroundings
from .work import CLEAN_UP, PROGRESS, SchedulerReport, sign_of

_FOLLOW = 40  # Lines that are read after a failure, to see whether work goes on.
_SEARCHED_BYTES = 4 * limits.MIB  # Of the lines beyond those, in all, that are searched for progress.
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
        if dropped := reader.collection.dropped:
            evidence.notes.append(
                f"{self.path} holds more errors than are kept, so {dropped:,} of the commonest were cut."
            )
        evidence.success, evidence.hosts = reader.ending.success(), reader.surroundings.hosts
        if evidence.success or reader.ending.closed():
            evidence.state = "finished"
        return evidence, tuple(reader.surroundings.recent)


def read_text(text: str) -> list[tuple[Error, ...]]:
    """Return the chains of exceptions in a text that is known to hold a traceback."""
    reader = _Reader(catalogue(()))
    for line in text.split("\n"):
        reader.read_line(line)
    return [each.freeze("", each.origin).what.chain for each in reader.finish() if each.kind == "exception"]


class _Stream:
    """What is being read from one writer."""

    __slots__ = ("block", "report", "test", "tracebacks")

    def __init__(self, begin: Callable[[], Sighting], found: Callable[[Sighting], None]) -> None:
        self.tracebacks = Tracebacks(begin, found)
        self.block: Block | None = None
        self.test: FailedTest | None = None
        self.report: PrintedReport | None = None


class _Reader:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.surroundings, self._lines = catalogue, Surroundings(), Lines()
        self._files = [(0, "")]  # Each with the count of the lines before it.
        self._streams: dict[Origin, _Stream] = {}
        self.collection, self.ending, self._steps = Collection(), Ending(), Steps()
        self._scheduler_report, self._searched = SchedulerReport(), 0
        self._repeats = Repeats(self._parse, self._passed)
        self._stream_limit = limits.STREAMS
        self._number = 1
        self.effort, self.allowed = 0.0, math.inf
        self._follow_until = OPENING_LINES  # The first lines are read to learn how a run begins.

    def begin_file(self, path: str) -> None:
        self._files.append((self._number - 1, path))

    @property
    def idle(self) -> bool:
        return self._number > self._follow_until

    def wanted(self, chunk: bytes, start: int, end: int) -> int:
        if not self.surroundings.awaits_work:
            return end
        limit = min(end, start + _SEARCHED_BYTES - self._searched)
        match = PROGRESS.search(chunk, start, limit)
        self._searched += max(0, (match.start() if match else limit) - start)
        return match.start() if match else end

    def skip(self, lines: int) -> None:
        self.ending.skip(self._number, lines)
        self._number += lines
        self.surroundings.skip(lines)

    def read(self, chunk: bytes, start: int) -> int:
        return self._repeats.read(chunk, start)

    def _parse(self, raw: bytes) -> Tracebacks:
        self.read_line(raw.decode(errors="replace"))
        self.effort += len(raw) / _USUAL_LINE
        self._number += raw.endswith(b"\n")
        return self._streams[self._line.origin].tracebacks

    def _passed(self, lines: int) -> None:
        self.effort += lines * _REPEAT_EFFORT
        self._number += lines
        self._follow_until = self._number + _FOLLOW

    def read_line(self, text: str) -> None:
        for line in self._lines.restore(text):
            self._line = line
            stream = self._streams.get(line.origin) or self._new_stream(line.origin)
            self.effort += 1
            if self.effort > self.allowed:  # One stored line can hold any number.
                return
            if stream.report is not None:
                if stream.report.read(line):
                    self._follow_until = self._number + _FOLLOW
                    continue
                self._end_report(stream.report, stream)
            if PrintedReport.starts(line.text):
                stream.report, self._follow_until = PrintedReport(line, self._begin()), self._number + _FOLLOW
            else:
                self._read(line, stream)

    def _read(self, line: Line, stream: _Stream) -> None:
        self._line = line
        if not self._read_failure(line, stream):
            self._read_ordinary(line, stream)
        elif line.text:
            self._follow_until = self._number + _FOLLOW
        elif line.level in ("E", "FATAL") and not line.time:  # A banner that was all taken for a prefix.
            self.ending.read(self._number, line, "trouble")

    def _read_ordinary(self, line: Line, stream: _Stream) -> None:
        sign, indented = sign_of(line.text.strip()), line.text.startswith(("  ", "\t"))
        names_a_step = self._steps.read(self._number, line.text)
        quoting = stream.block is not None and stream.block.format.quotes_output
        if quoting and not indented and sign in ("progress", "success"):
            stream.block = None
        if quoting and indented and stream.block and stream.block.sighting.ends_job:
            self.ending.quoted_until = self._number
        if names_a_step or (quoting and indented and sign != "trouble"):
            sign, self._follow_until = "noise", self._number + _FOLLOW
        elif self._scheduler_report.holds(line.text):
            sign = "epilogue"
        plain = sign in (None, "trouble", "noise") or (indented and sign != "bar" and line.text[0] == "\t")
        in_message = stream.tracebacks.extend_message(line, plain and not names_a_step)
        self.surroundings.read(line, sign, in_message)
        if in_message and indented:
            self._follow_until = self._number + _FOLLOW
        elif not names_a_step:
            self.ending.read(self._number, line, sign)
        self.ending.over |= (sign == "step" and self.surroundings.step_failed) or line.text.endswith(CLEAN_UP)

    def with_fatal_message(self, sightings: list[Sighting]) -> list[Sighting]:
        if found := self.ending.fatal_message(sightings):
            number, line, errors = found.number, found.line, [Draft(None, found.text)]
            source = self._source(number)
            message = Sighting(number, source, line.origin, line.origin, errors, time=line.time, unsure=True)
            sightings.insert(sum(each.number <= number for each in sightings), message)
        self._steps.assign(sightings)
        return sightings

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
        elif sighting := report.root_cause():
            stream.tracebacks.extend_message(report.held[0], False)
            self._found(sighting)

    def finish(self) -> list[Sighting]:
        for stream in self._streams.values():
            if stream.report is not None:
                self._end_report(stream.report, stream)
            stream.tracebacks.abandon()
        del self._streams, self._repeats  # They refer back to this reader, and the collector may be off.
        return self.collection.sightings

    def _new_stream(self, origin: Origin) -> _Stream:
        if len(self._streams) >= self._stream_limit:
            streams, recent = list(self._streams.items()), limits.STREAMS // 2
            busy = [item for item in streams[:-recent] if item[1].tracebacks.busy]
            self._streams = dict(busy[-10 * limits.STREAMS :] + streams[-recent:])
            self._stream_limit = len(self._streams) + recent
        stream = self._streams[origin] = _Stream(self._begin, self._found)
        return stream

    def _read_failure(self, line: Line, stream: _Stream) -> bool:
        if stream.test is not None and stream.test.read(line.text.strip()):
            return True
        if stream.tracebacks.read(line):
            return True
        text, block = line.text.strip(), stream.block
        if FailedTest.starts(text):
            stream.test = FailedTest(self._begin(), self._found)
            return True
        if block is not None and block.read(text):
            if block.format is launchers.TORCHRUN_ENTRY:  # The traceback that follows is that rank's.
                stream.tracebacks.subject = block.sighting.origin
            return True
        matched = self.catalogue.match(text, line.level)
        if matched is None:
            if text.startswith(("=====", "*****", "traceback : ")):
                stream.tracebacks.subject = None
            return False
        stream.tracebacks.extend_message(line, False)
        stream.block = Block(*matched, self._begin())
        self._found(stream.block.sighting)
        if stream.block.sighting.is_complaint or stream.block.format is native.BY_LEVEL["FATAL"]:
            self.surroundings.remember(line, "trouble")
        return True

    def _begin(self) -> Sighting:
        line = self._line
        source = self._source(self._number)
        sighting = Sighting(self._number, source, line.origin, line.origin, [], time=line.time, speaker=line.speaker)
        self.surroundings.introduce(sighting, line)
        return sighting

    def _found(self, sighting: Sighting) -> None:
        self.effort += _FAILURE_EFFORT
        self.collection.add(sighting)
        self.surroundings.follow(sighting)
