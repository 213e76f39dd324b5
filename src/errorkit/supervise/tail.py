"""The end of a job's output, within a bound."""

import threading
import time
from collections import deque

from .. import limits

_CHUNK_OVERHEAD = 128
_SAME_MOMENT = 0.05  # Two pipes do not keep the order of what is written to both within about this long.


class Tail:
    def __init__(self, merged: bool) -> None:
        self.merged = merged  # Both streams come as stream 1.
        self.activity = 0  # Grows with each piece of output.
        self.dropped = 0
        self._kept: deque[tuple[int, bytes]] = deque()
        self._size = 0
        self._last = {1: 0.0, 2: 0.0}
        self._lock = threading.Lock()

    def keep(self, stream: int, data: bytes) -> None:
        with self._lock:
            self.activity += 1
            self._last[stream] = time.monotonic()
            self._kept.append((stream, data))
            self._size += len(data) + _CHUNK_OVERHEAD
            while self._size > limits.OUTPUT_BYTES:
                oldest = len(self._kept.popleft()[1])
                self._size -= oldest + _CHUNK_OVERHEAD
                self.dropped += oldest

    def output(self, streams: tuple[int, ...] = (1, 2)) -> bytes:
        """Return what was kept, with the streams mixed only between lines."""
        with self._lock:
            kept = [each for each in self._kept if each[0] in streams]
        parts: list[bytes] = []
        unfinished: dict[int, list[bytes]] = {1: [], 2: []}
        for stream, data in kept:
            end = data.rfind(b"\n") + 1
            if end:
                parts += [*unfinished[stream], data[:end]]
                unfinished[stream] = []
            unfinished[stream].append(data[end:])
        return b"".join(parts) + b"\n".join(filter(None, map(b"".join, unfinished.values())))

    def may_end_on_stderr(self) -> bool:
        return self._last[2] > self._last[1] - _SAME_MOMENT

    def ends_within_a_line(self, wanted: int) -> bool:
        last = next((data for stream, data in reversed(self._kept) if self.merged or stream == wanted), b"\n")
        return not last.endswith(b"\n")
