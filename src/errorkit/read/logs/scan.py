"""Stream a log of any size, and pass on only the lines around its markers."""

import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Protocol

from ... import limits
from ...model import ZEROS
from .. import decode
from .catalogue import Catalogue, Find, Markers
from .line_kinds import is_progress

_LINES_BEFORE = 24
_LAST_LINES = 400
_LAST_BYTES = 64 * limits.KIB
_BYTES_BEFORE = 8 * limits.KIB
_SAMPLED_CHUNKS = 32  # After an error, the ends of this many chunks are read, to see whether work went on.
_STEADY_LINES = 12  # Of progress in a row. No message before so much work is taken for the fatal one.


class Listener(Protocol):
    effort: float  # What it has parsed of this file, in lines of usual length.
    allowed: float  # Past this effort, it stops.

    @property
    def idle(self) -> bool:
        """Whether lines may be skipped until the next marker."""

    @property
    def has_errors(self) -> bool: ...

    def wanted(self, chunk: bytes, start: int, end: int) -> int:
        """Return a place in the first line that it would read though it has no marker, or else `end`."""

    def skip(self, lines: int) -> None: ...

    def repeats(self, chunk: bytes) -> bool:
        """Tell whether it has more errors than it can keep, and those in `chunk` are like the last."""

    def cut(self, lines: int) -> None:
        """Skip lines that repeat."""

    def read(self, chunk: bytes, start: int) -> int:
        """Read at least one line from `start`, and return where reading stopped."""


def scan(source: decode.Source, catalogue: Catalogue, listener: Listener) -> list[str]:
    """Feed `listener` from `source`, and return notes on it. Raises ValueError if it is empty or is not text."""
    notes: list[str] = []
    markers = catalogue.markers
    calm = packed = 0
    listener.effort, listener.allowed = 0, math.inf
    held = b""  # A chunk with no marker. Its last lines are read only if a marker or the log's end comes next.
    chunks, end = _whole_lines(decode.blocks(source, notes), markers, notes), bytearray()
    for chunk, last_lines in _without_repeats(_but_the_end(chunks, catalogue, end), listener):
        if listener.effort > listener.allowed:
            listener.skip(_count_lines(chunk, 0, len(chunk)))
            continue
        find = markers.finder(chunk)
        calm = calm + 1 if listener.idle and len(chunk) > _BYTES_BEFORE and find(0) == len(chunk) else 0
        if source.compressed and not calm:  # Parsing is far slower than unpacking, so it has its own limit.
            # A decompressor reads far ahead, so what was read of the file overstates what these lines took in it.
            packed = min(source.total, packed + len(zlib.compress(chunk, 1)))
            listener.allowed = limits.ARCHIVE_LINES + packed / limits.ARCHIVE_BYTES_PER_LINE
        if calm > (_SAMPLED_CHUNKS if listener.has_errors else 0):
            listener.skip(_count_lines(held, 0, len(held)))
            held = chunk
        else:
            _feed(listener, held, None)
            _feed(listener, chunk, None if calm else find, last_lines)
            held = b""
    _feed(listener, held, None)
    if listener.effort > listener.allowed:
        notes.append(f"was cut in the middle, since it unpacks to over {limits.ARCHIVE_LINES:,} lines about errors")
    listener.allowed = math.inf
    _feed(listener, bytes(end), lambda position: position)
    return notes


def _without_repeats(chunks: Iterator[tuple[bytes, int]], listener: Listener) -> Iterator[tuple[bytes, int]]:
    """Of chunks in a row that repeat, keep only the last, in which a new error may begin."""
    last: list[tuple[bytes, int]] = []
    for each in chunks:
        if listener.repeats(each[0]):
            for chunk, _ in last:
                listener.cut(_count_lines(chunk, 0, len(chunk)))
            last = [each]
        else:
            yield from (*last, each)
            last = []
    yield from last


def _but_the_end(chunks: Iterator[bytes], catalogue: Catalogue, end: bytearray) -> Iterator[tuple[bytes, int]]:
    """Hold back the log's last lines, which are all read, and leave them in `end`.

    With each chunk comes the number of its own last lines that may lead up to a marker in what follows.
    """
    last = b""
    for chunk in chunks:
        if len(chunk) < _LAST_BYTES and len(last) < 2 * limits.MIB:
            last += chunk
        else:
            yield from [(last, _LINES_BEFORE)] if last else []
            last = chunk
    start = _back_up(last, 0, len(last), _LAST_LINES, _LAST_BYTES)
    start = last.rfind(b"\n", max(0, start - _BYTES_BEFORE), start) + 1 or start * (start > _BYTES_BEFORE)
    lead_in, near_the_end = _LINES_BEFORE, _back_up(last, start, len(last), 4 * _STEADY_LINES, _BYTES_BEFORE)
    steady = _steady_work(last, near_the_end) or _routine(last, start, catalogue)
    if steady and catalogue.markers.finder(last[start:steady])(0) == steady - start:
        start, lead_in = steady, 0
    end += last[start:]
    yield last[:start], lead_in


def _steady_work(chunk: bytes, start: int) -> int | None:
    """Return where the last run of enough progress lines begins, if one lies after `start`."""
    position, count = len(chunk), 0
    while count < _STEADY_LINES and position > start:
        before = max(start, chunk.rfind(b"\n", start, position - 1) + 1)
        position, count = before, count + 1 if is_progress(chunk[before:position]) else 0
    return position if count == _STEADY_LINES else None


def _routine(chunk: bytes, start: int, catalogue: Catalogue) -> int | None:
    """Return a place shortly before the first line after `start` that is not routine output, if that is far."""
    shapes = chunk[start:].translate(ZEROS).split(b"\n")
    telling = next((shape for shape in dict.fromkeys(shapes) if not catalogue.is_routine(shape)), None)
    skipped = shapes[: max(0, (len(shapes) if telling is None else shapes.index(telling)) - _STEADY_LINES)]
    return start + sum(map(len, skipped)) + len(skipped) if skipped else None


def _feed(listener: Listener, chunk: bytes, find: Find | None, last_lines: int = _LINES_BEFORE) -> None:
    """`find` gives the next marker, if there is one. The end of the chunk counts as a marker too."""
    position, marker = 0, -1
    while position < len(chunk):
        if listener.effort > listener.allowed:
            listener.skip(_count_lines(chunk, position, len(chunk)))
            return
        if position > marker and listener.idle:
            marker = find(position) if find else len(chunk)
            start = _back_up(
                chunk, position, marker, _LINES_BEFORE if marker < len(chunk) else last_lines, _BYTES_BEFORE
            )
            if (wanted := listener.wanted(chunk, position, start)) < start:
                marker, start = wanted, _back_up(chunk, position, wanted, 0, _BYTES_BEFORE)
            if start > position:
                listener.skip(_count_lines(chunk, position, start))
                position = start
        if position < len(chunk):
            position = listener.read(chunk, position)


def _count_lines(chunk: bytes, start: int, end: int) -> int:
    # `replace` finds its byte with memchr, and so is about twice as fast as `count` on lines of usual length.
    if end - start > len(chunk) // 2:
        return len(chunk) - len(chunk.replace(b"\n", b"")) - chunk.count(b"\n", end) - chunk.count(b"\n", 0, start)
    return chunk.count(b"\n", start, end)


def _back_up(chunk: bytes, earliest: int, position: int, lines: int, size: int) -> int:
    """Return the start of the line that is `lines` before `position`, or `size` bytes if that is nearer."""
    floor = max(earliest, position - size)
    before, *after = chunk[floor:position].rsplit(b"\n", lines + 1)
    return floor + len(before) + 1 if len(after) > lines else floor


def _whole_lines(blocks: Iterable[bytes], markers: Markers, notes: list[str]) -> Iterator[bytes]:
    """Regroup `blocks` so that none ends within a line, unless that line is past the limit."""
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if end:
            yield b"".join((rest, memoryview(block)[:end]))
            rest = block[end:]
        elif len(rest := rest + block) > limits.LINE_BYTES:
            # The cut goes ahead of any marker near the end, so that a failure there stays in one piece.
            tail = rest[-2 * _BYTES_BEFORE :]
            end = len(rest) - len(tail) + markers.finder(tail)(0) - 256
            note = f"has a line of over {limits.LINE_BYTES // limits.MIB} MiB, which was read in pieces"
            if note not in notes:
                notes.append(note)
            yield rest[:end]
            rest = rest[end:]
    yield rest
