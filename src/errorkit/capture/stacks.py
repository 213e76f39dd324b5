"""Write down where the main thread is: when it stands still, and when the supervisor asks.

The watcher does this, holding the GIL. A signal handler would also see a thread that is blocked in C with the GIL,
but it reads frames that are half made, which can crash, and its signal wakes a sleep in C.
"""

from __future__ import annotations

import os
import time

from .. import limits
from . import journal, watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType, FrameType

SUFFIX = ".stack"
REQUEST = "stacks-wanted"  # In a node's folder. It grows by a byte for each request.

# Seconds. A job that often stands still and goes on is given longer each time, to spare a shared file system.
_FIRST_PATIENCE, _LONGEST_PATIENCE = 0.2, 10.0


def calls(frame: FrameType | None) -> list[tuple[CodeType, int]]:
    """Return the code and the line of each call, innermost first."""
    found = []
    while frame is not None:
        found.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return found


def dump(frames: Iterable[tuple[str, int, str]], **fields: object) -> str:
    """Return a stack as journals have it: an event, and then faulthandler's layout."""
    lines = [f'  File "{file}", line {line or "???"} in {function}\n' for file, line, function in frames]
    del lines[limits.FRAMES // 2 : -limits.FRAMES // 2]
    return "".join([journal.event("stack", **fields), "Stack (most recent call first):\n", *lines])


def dump_of(stack: list[tuple[CodeType, int]], **fields: object) -> str:
    return dump(((code.co_filename, line, code.co_name) for code, line in stack), **fields)


class Stacks:
    def __init__(self, stem: str, thread: int, own: journal.Journal) -> None:
        self._path, self._request = stem + SUFFIX, os.path.join(os.path.dirname(stem), REQUEST)
        self._thread, self._journal = thread, own
        self._answered = self._requests()
        self._place: list[tuple[int, int]] = []
        self._since, self._due, self._patience = 0.0, 0.0, _FIRST_PATIENCE
        self._written = False

    def _requests(self) -> int:
        try:
            return os.stat(self._request).st_size
        except OSError:
            return 0

    def look(self) -> None:
        if (requests := self._requests()) != self._answered:
            self._answered = requests
            if stack := self.now():
                self._journal.write(dump_of(stack))
        place, now = self._innermost(), time.monotonic()
        if place != self._place:
            self.retract()
            self._place, self._since, self._due = place, now, now + self._patience
        elif place and now >= self._due:
            # Written again and again, since a stack that the watcher could not go on seeing is not to be trusted.
            self._written, self._due = True, now + max(1.0, (now - self._since) / 4)
            with open(self._path + ".tmp", "w", encoding="utf-8", errors="replace") as file:
                file.write(dump_of(self.now(), still_ms=int(1000 * (now - self._since))))
            os.replace(self._path + ".tmp", self._path)

    def now(self) -> list[tuple[CodeType, int]]:
        return calls(watcher.frame_of(self._thread))

    def _innermost(self) -> list[tuple[int, int]]:
        """Identify the main thread's place, more cheaply than by lines."""
        frame = watcher.frame_of(self._thread)
        place: list[tuple[int, int]] = []
        while frame is not None and len(place) < limits.FRAMES:
            place.append((id(frame.f_code), frame.f_lasti))
            frame = frame.f_back
        return place

    def retract(self) -> None:
        if self._written:
            self._written, self._patience = False, min(1.2 * self._patience, _LONGEST_PATIENCE)
            os.unlink(self._path)
