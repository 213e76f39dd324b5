"""Thousands of ranks print the same frames, one after another or line about. Each such line is parsed once."""

import re
from collections import deque
from collections.abc import Callable

from ... import limits
from ...model import Frame
from .python import Tracebacks

Stack = tuple[Frame, ...]

_HEADER = b"Traceback (most recent call last):\n"
# A prefix, which srun may have padded, and the rest of an indented line.
_INDENTED = re.compile(rb"((?: {1,8}\d{1,6}:|\S{1,100})(?: \S{1,100}){0,4}|)(  [^\n]{1,1000}\n)")
_STEPS = 10_000
_LONGEST_HEADER = 600  # With its prefix, which is kept.


class Repeats:
    def __init__(self, parse: Callable[[bytes], Tracebacks], passed: Callable[[int], None]) -> None:
        """`parse` reads a line, and returns its writer's tracebacks. `passed` is told how many needed no parsing."""
        self._parse, self._passed = parse, passed
        self._writers: dict[bytes, Tracebacks] = {}  # By prefix.
        self._stacks: dict[Stack, Stack] = {}  # One of each, so that its id can stand for it.
        self._steps: dict[tuple[int, bytes], Stack] = {}  # What a stack becomes after a line.
        self._whole: deque[tuple[list[bytes], Stack]] = deque(maxlen=4)

    def read(self, chunk: bytes, start: int) -> int:
        """Read at least one line from `start`, and return where reading stopped."""
        if self._writers and (end := self._known_lines(chunk, start)) > start:
            return end
        end = chunk.find(b"\n", start) + 1 or len(chunk)
        match = _INDENTED.match(chunk, start) if self._writers else None
        writer = match and self._writers.get(match[1])
        before = writer.so_far() if writer else None
        tracebacks = self._parse(chunk[start:end])
        after = tracebacks.so_far()
        if after == () and end - start < _LONGEST_HEADER and chunk.endswith(_HEADER, start, end):
            return self._after_header(chunk, end, chunk[start : end - len(_HEADER)], tracebacks)
        if match and tracebacks is writer and before is not None and after:
            if len(self._steps) >= _STEPS:
                self._steps, self._stacks = {}, {}
            before, after = (self._stacks.setdefault(each, each) for each in (before, after))
            self._steps[id(before), match[2]] = after
            tracebacks.take(after)
        return end

    def _known_lines(self, chunk: bytes, start: int) -> int:
        position = start
        while (match := _INDENTED.match(chunk, position)) and (writer := self._writers.get(match[1])):
            if (stack := self._steps.get((id(writer.so_far()), match[2]))) is None:
                break
            writer.take(stack)
            position = match.end()
        if position > start:
            self._passed(chunk.count(b"\n", start, position))
        return position

    def _after_header(self, chunk: bytes, start: int, prefix: bytes, tracebacks: Tracebacks) -> int:
        """Most stacks come in one piece, and then one comparison finds them."""
        indent = prefix + b"  "
        for lines, stack in self._whole:
            text = indent.join(lines)
            if chunk.startswith(text, start) and not chunk.startswith(indent, start + len(text)):
                tracebacks.take(stack)
                self._passed(len(lines) - 1)
                return start + len(text)
        if len(self._writers) >= limits.STREAMS:
            self._writers.clear()
        self._writers[prefix.rstrip()] = tracebacks
        end = self._known_lines(chunk, start)
        lines = chunk[start:end].splitlines(keepends=True)
        ended = chunk.startswith(prefix, end) and not chunk.startswith(indent, end)
        if ended and (found := tracebacks.so_far()) and all(line.startswith(indent) for line in lines):
            self._whole.appendleft(([b"", *(line[len(indent) :] for line in lines)], found))
        return end
