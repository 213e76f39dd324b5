"""A thread that looks at the job now and then, for what no hook is told.

A SIGTERM handler could report the exception in flight, but a process that is blocked in C would then no
longer die of the signal. Looking ahead of time leaves its death exactly as it was.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys

from .guard import block_signals, guarded, reserve, restore_signals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

# Seconds between looks. Each takes the GIL from the job, so they are frequent only while it is young.
_YOUNG, _GROWN, _SECOND_LOOK = 0.04, 0.12, 0.02
YOUNG_LOOKS = 100
_STACK_BYTES = 1 << 20


class _ReleasedWhenFreed:
    def __init__(self, lock: _thread.LockType) -> None:
        self._lock = lock

    def __del__(self) -> None:
        self._lock.release()


class Watcher:
    def __init__(self, look: Callable[[int], bool]) -> None:
        """`look` is told which look this is, and returns whether it saw something worth a second one soon."""
        self._look = look
        self._wanted, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self._wanted.acquire()
        self._running.acquire()
        # A child that a thread forked ends when its last thread does, so the watcher must end with that thread.
        self._starter = _thread._local()
        self._starter.wants = _ReleasedWhenFreed(self._wanted)
        # The thread inherits this mask, so it never takes a signal that the job is waiting for.
        mask = block_signals()
        begun = _thread.allocate_lock()
        begun.acquire()
        size = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(self._watch, (begun,))
            begun.acquire(timeout=1)  # Python 3.14's faulthandler gives up at a thread that has not begun to run.
        except RuntimeError:  # The process may not have another thread, and then nobody looks.
            self._running.release()
        finally:
            _thread.stack_size(size)
            restore_signals(mask)

    def _watch(self, begun: _thread.LockType) -> None:
        begun.release()
        try:
            looks, pause = 0, _YOUNG
            while not self._wanted.acquire(timeout=pause):
                looks += 1
                usual = _YOUNG if looks < YOUNG_LOOKS else _GROWN
                pause = _SECOND_LOOK if guarded(self._look_once, looks, quiet=True) and pause != _SECOND_LOOK else usual
        finally:
            self._running.release()

    def _look_once(self, looks: int) -> bool:
        # A collection would run the job's finalizers in this thread, and within _current_frames it can deadlock.
        with reserve.lock:
            threshold = gc.get_threshold()[0]
            gc.set_threshold(0)
            try:
                return self._look(looks)
            finally:
                if gc.get_threshold()[0] == 0:
                    gc.set_threshold(threshold)

    def stop(self) -> None:
        """End the thread, before the interpreter's shutdown would end it by force."""
        del self._starter
        self._running.acquire(timeout=1)


class ForkWarningFilter:
    """From Python 3.12 on, fork warns of threads. This hides one such warning, if the watcher is the only one.

    It goes straight into the list and takes itself out, because `filterwarnings` has every warning shown anew.
    """

    def __init__(self) -> None:
        self._filters: list[object] = vars(sys.modules.get("warnings") or sys.modules["_warnings"])["filters"]
        self._filter = ("ignore", self, DeprecationWarning, None, 0)
        if len(os.listdir("/proc/self/task")) <= 2:
            self._filters.insert(0, self._filter)

    def match(self, message: str) -> bool:
        if found := "is multi-threaded, use of fork" in message:
            self.remove()
        return found

    def remove(self) -> None:
        if self._filter in self._filters:
            self._filters.remove(self._filter)


def _others_are_still() -> bool:
    """Reading the threads' state reads that of every interpreter, which is safe only if one GIL holds them all."""
    if hasattr(sys, "_is_gil_enabled") and not sys._is_gil_enabled():
        return False
    module = sys.modules.get("_interpreters") or sys.modules.get("_xxsubinterpreters")
    return module is None or len(module.list_all()) == 1


def frames() -> dict[int, FrameType]:
    found = sys._current_frames() if _others_are_still() else {}
    found.pop(_thread.get_ident(), None)  # With this very frame in it, it would be a cycle that keeps the job's alive.
    return found


def calls(frame: FrameType | None) -> list[tuple[CodeType, int]]:
    """Return the code and the line of each call, innermost first."""
    found = []
    while frame is not None:
        found.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return found


def in_flight(thread: int) -> BaseException | None:
    """Return the exception that `thread` is handling or unwinding. Before Python 3.10 there is no telling."""
    readable = hasattr(sys, "_current_exceptions") and _others_are_still()
    found: Any = sys._current_exceptions().get(thread) if readable else None
    error: BaseException | None = found[1] if isinstance(found, tuple) else found
    return error


def will_propagate(frame: FrameType) -> bool:
    """Tell whether `frame`, which holds an exception, is in `finally` or leaving `with`, and not in `except`."""
    import linecache

    lines = linecache.getlines(frame.f_code.co_filename)[: frame.f_lineno]
    depth = sys.maxsize
    for line in reversed(lines):
        code = line.lstrip()
        if code and not code.startswith("#") and len(line) - len(code) < depth:
            if code.startswith("finally") or (depth == sys.maxsize and code.startswith(("with ", "async with "))):
                return True
            if code.startswith(("except", "def ")):
                break
            depth = len(line) - len(code)
    return False
