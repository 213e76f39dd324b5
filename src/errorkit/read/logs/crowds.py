"""A crowd's lines have few shapes. A shape is a line with every digit as 0, so a new time or rank makes no new one."""

import io
import json
import re
import string
from collections.abc import Callable
from operator import itemgetter
from typing import Protocol

from ... import limits
from ...model import ZEROS, Frame
from .lines import VARYING, Line

_VARYING = re.compile(VARYING.pattern.encode())
_LONGEST_LINE = 2000
_STACKS = 10_000
_BRANCHES = 64  # Lines that are remembered after one stack.
_WORDS = (string.ascii_lowercase + string.digits).encode()


class Stack:
    """The frames of a traceback so far, and what each line that has come next made of them."""

    __slots__ = ("after", "frames")

    def __init__(self, frames: tuple[Frame, ...]) -> None:
        self.frames = frames
        self.after: dict[bytes, Stack] = {}


class Writer(Protocol):
    stack: Stack | None  # None unless it is within a plain traceback.


# Where lines of one shape say who wrote them, and what. The rest is their time.
_Parts = tuple[Callable[[bytes], object], slice]
_UNKNOWN: _Parts = (lambda raw: None), slice(0)


class Crowd:
    """Thousands of ranks print the same frames, in any order. Each is parsed for the first, and looked up after."""

    def __init__(self) -> None:
        self._parts: dict[bytes, _Parts | None] = {}
        self._stacks: dict[tuple[Frame, ...], Stack] = {}
        self.writers: dict[object, Writer] = {}

    def follow(self, chunk: bytes, start: int) -> int:
        """Take the known lines from `start` on, and return where they end."""
        parts_of, writer_of, lines = self._parts.get, self.writers.get, io.BytesIO(chunk)
        lines.seek(start)
        for raw in lines:
            who, what = parts_of(raw.translate(ZEROS)) or _UNKNOWN
            writer = writer_of(who(raw))
            if writer is None or writer.stack is None or (stack := writer.stack.after.get(raw[what])) is None:
                return lines.tell() - len(raw)
            writer.stack = stack
        return len(chunk)

    def learn(self, raw: bytes, line: Line, writer: Writer, before: Stack | None, frames: tuple[Frame, ...]) -> None:
        """Remember that `raw` was parsed as `line`, which took its writer from `before` to `frames`."""
        if len(self._parts) >= limits.LINE_SHAPES or len(self._stacks) >= _STACKS:
            self._parts, self._stacks = {}, {}
        if len(raw) > _LONGEST_LINE or not line.text:
            return
        if (shape := raw.translate(ZEROS)) not in self._parts:
            self._parts[shape] = _take_apart(raw, line)
        if parts := self._parts[shape]:
            self.writers[parts[0](raw)] = writer
            writer.stack = self._stacks.get(frames) or self._stacks.setdefault(frames, Stack(frames))
            if before is not None and len(before.after) < _BRANCHES:
                before.after[raw[parts[1]]] = writer.stack


def _take_apart(raw: bytes, line: Line) -> _Parts | None:
    text = line.text.encode()
    if text not in raw:
        text = json.dumps(line.text)[1:-1].encode()
    if (start := raw.rfind(text)) < 0:
        return None
    what = slice(start, start + len(text))
    times = [*_VARYING.finditer(raw, 0, what.start), *_VARYING.finditer(raw, what.stop)]
    edges = sorted([0, what.start, what.stop, len(raw), *(edge for time in times for edge in time.span())])
    around = [slice(*span) for span in zip(edges[::2], edges[1::2], strict=True)]
    if line.origin.host and not any(line.origin.host.encode() in raw[each] for each in around):
        return None  # Some of its name looks like a time.
    return itemgetter(*around), what


class Flood:
    """Past the limit on errors, the commonest are cut. So text that only repeats the last need not be parsed."""

    def __init__(self) -> None:
        self._earlier: list[set[bytes]] = [set(), set()]

    def repeats(self, chunk: bytes, any_words: bool) -> bool:
        """Tell whether the last two chunks had every shape. With `any_words`, only capitals and punctuation count."""
        shapes = set((chunk.translate(None, _WORDS) if any_words else chunk.translate(ZEROS)).split(b"\n"))
        earlier, self._earlier = self._earlier, [self._earlier[1], shapes]
        return all(shapes <= each for each in earlier)
