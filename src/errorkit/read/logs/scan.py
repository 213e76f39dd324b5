"""Stream a log of any size, and pass on only the lines around its markers."""

import functools
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from ... import limits
from . import decode

_LINES_BEFORE = 24
_LAST_LINES = 400
_LAST_BYTES = 64 * limits.KIB
_BYTES_BEFORE = 8 * limits.KIB
_SAMPLED_CHUNKS = 32  # After a marker, the ends of this many chunks are read, to see whether work went on.
_WORTH_HYPERSCAN = 2 * limits.MIB  # Below this, importing it takes longer than it saves.


class Listener(Protocol):
    effort: float  # What it has parsed of this file, in lines of usual length.
    allowed: float  # Past this effort, it stops.

    @property
    def idle(self) -> bool:
        """Whether lines may be skipped until the next marker."""

    def wanted(self, chunk: bytes, start: int, end: int) -> int:
        """Return a place in the first line that it would read though it has no marker, or else `end`."""

    def skip(self, lines: int) -> None: ...

    def read(self, chunk: bytes, start: int) -> int:
        """Read at least one line from `start`, and return where reading stopped."""


def scan(source: decode.Source, markers: tuple[bytes, ...], listener: Listener) -> list[str]:
    """Feed `listener` from `source`, and return notes on it. Raises ValueError if it is empty or is not text."""
    notes: list[str] = []
    total = calm = packed = 0
    listener.effort, listener.allowed = 0, math.inf
    held = b""  # A chunk with no marker. Its last lines are read only if a marker or the log's end comes next.
    for chunk in _but_the_end(_whole_lines(decode.blocks(source, notes), markers, notes), end := bytearray()):
        if listener.effort > listener.allowed:
            listener.skip(_count_lines(chunk, 0, len(chunk)))
            continue
        total += len(chunk)
        fast = _hyperscan(markers) if total > _WORTH_HYPERSCAN else None
        find = functools.partial(fast, memoryview(chunk)) if fast else _plain_finder(chunk, markers)
        calm = calm + 1 if listener.idle and len(chunk) > _BYTES_BEFORE and find(0) == len(chunk) else 0
        if source.compressed and not calm:  # Parsing is far slower than unpacking, so it has its own limit.
            # A decompressor reads far ahead, so what was read of the file overstates what these lines took in it.
            packed = min(source.total, packed + len(zlib.compress(chunk, 1)))
            listener.allowed = limits.ARCHIVE_LINES + packed / limits.ARCHIVE_BYTES_PER_LINE
        if calm > _SAMPLED_CHUNKS:
            listener.skip(_count_lines(held, 0, len(held)))
            held = chunk
        else:
            _feed(listener, held, None)
            _feed(listener, chunk, None if calm else find)
            held = b""
    _feed(listener, held, None)
    if listener.effort > listener.allowed:
        notes.append(f"was cut in the middle, since it unpacks to over {limits.ARCHIVE_LINES:,} lines about errors")
    listener.allowed = math.inf
    _feed(listener, bytes(end), lambda position: position)
    return notes


def _but_the_end(chunks: Iterator[bytes], end: bytearray) -> Iterator[bytes]:
    """Hold back the log's last lines, which are all read, and leave them in `end`."""
    last = b""
    for chunk in chunks:
        if len(chunk) < _LAST_BYTES and len(last) < 2 * limits.MIB:
            last += chunk
        else:
            yield last
            last = chunk
    start = _back_up(last, 0, len(last), _LAST_LINES, _LAST_BYTES)
    start = last.rfind(b"\n", max(0, start - _BYTES_BEFORE), start) + 1 or start * (start > _BYTES_BEFORE)
    end += last[start:]
    yield last[:start]


def _feed(listener: Listener, chunk: bytes, find: Callable[[int], int] | None) -> None:
    """`find` gives the next marker, if there is one. The end of the chunk counts as a marker too."""
    position, marker = 0, -1
    while position < len(chunk):
        if listener.effort > listener.allowed:
            listener.skip(_count_lines(chunk, position, len(chunk)))
            return
        if position > marker and listener.idle:
            marker = find(position) if find else len(chunk)
            start = _back_up(chunk, position, marker, _LINES_BEFORE, _BYTES_BEFORE)
            if (wanted := listener.wanted(chunk, position, start)) < start:
                marker, start = wanted, _back_up(chunk, position, wanted, 0, _BYTES_BEFORE)
            if start > position:
                listener.skip(_count_lines(chunk, position, start))
                position = start
        position = listener.read(chunk, position)


def _count_lines(chunk: bytes, start: int, end: int) -> int:
    # `replace` finds its byte with memchr, and so is about twice as fast as `count` on lines of usual length.
    if start == 0 and end > len(chunk) // 2:
        return len(chunk) - len(chunk.replace(b"\n", b"")) - chunk.count(b"\n", end)
    return chunk.count(b"\n", start, end)


def _back_up(chunk: bytes, earliest: int, position: int, lines: int, size: int) -> int:
    """Return the start of the line that is `lines` before `position`, or `size` bytes if that is nearer."""
    floor = max(earliest, position - size)
    for _ in range(lines + 1):
        position = chunk.rfind(b"\n", floor, position)
        if position < 0:
            return floor
    return position + 1


def _plain_finder(chunk: bytes, markers: tuple[bytes, ...]) -> Callable[[int], int]:
    upcoming = dict.fromkeys(markers, -1)

    def find(start: int) -> int:
        for marker, position in upcoming.items():
            if position < start:
                found = chunk.find(marker, start)
                upcoming[marker] = found + len(marker) - 1 if found >= 0 else len(chunk)
        return min(upcoming.values())

    return find


@functools.lru_cache(maxsize=4)
def _database(markers: tuple[bytes, ...]) -> Any:
    import hyperscan

    database = hyperscan.Database()
    database.compile([re.escape(marker) for marker in markers], ids=list(range(len(markers))))
    return database


def _hyperscan(markers: tuple[bytes, ...]) -> Callable[[memoryview, int], int] | None:
    try:
        import hyperscan

        database = _database(markers)
    except Exception:  # It has no wheel for this platform, or does not support this processor.
        return None
    scratch = hyperscan.Scratch(database)

    def find(chunk: memoryview, start: int) -> int:
        ends: list[int] = []

        def stop_at_first(marker: int, begin: int, end: int, flags: int, context: object) -> bool:
            ends.append(end)
            return True

        try:
            database.scan(chunk[start:], stop_at_first, scratch=scratch)
        except hyperscan.ScanTerminated:
            return start + ends[0] - 1
        return len(chunk)

    return find


def _whole_lines(blocks: Iterable[bytes], markers: tuple[bytes, ...], notes: list[str]) -> Iterator[bytes]:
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
            end = len(rest) - len(tail) + _plain_finder(tail, markers)(0) - 256
            note = f"has a line of over {limits.LINE_BYTES // limits.MIB} MiB, which was read in pieces"
            if note not in notes:
                notes.append(note)
            yield rest[:end]
            rest = rest[end:]
    yield rest
