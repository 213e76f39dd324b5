"""The guard around all that errorkit does in a job's process, and the reserve that it keeps for a crash."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import enum, and double the hook's cost.
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

SPARE_BYTES = 8 << 20  # Never touched, so they cost address space and no memory.
_HOSTILE_CONDITIONS = (OSError, MemoryError, RecursionError, KeyboardInterrupt, SystemExit, ImportError)


def guarded(action: Callable[..., T], *args: Any, quiet: bool = False) -> T | None:
    """Run `action`. If it fails, say so in one line and go on, so that the job's own error comes out."""
    try:
        return action(*args)
    except BaseException as trouble:
        if os.environ.get("ERRORKIT_STRICT") and not isinstance(trouble, _HOSTILE_CONDITIONS):
            raise
        try:
            if not quiet:
                sys.stderr.write(f"errorkit: could not record ({type(trouble).__name__}, {trouble})\n")
        except BaseException:
            pass
        return None


class Descriptor:
    """A file that errorkit holds open in a process which does not know of it.

    A job may close every descriptor and then open its data. So ours is checked before use, and errorkit neither
    writes to the job's file nor closes it.
    """

    def __init__(self, number: int) -> None:
        self.number, self._identity = number, os.fstat(number)

    def move_up(self) -> None:
        """Take a number that is handed out last."""
        top = min(os.sysconf("SC_OPEN_MAX"), 1024) if hasattr(os, "sysconf") else 0
        for high in range(top - 1, max(top - 32, self.number), -1):
            try:
                os.fstat(high)
            except OSError:
                self.move_to(high)
                break

    def move_to(self, number: int) -> None:
        os.dup2(self.number, number, inheritable=False)
        os.close(self.number)
        self.number = number

    def is_ours(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.number), self._identity)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_ours():
            os.close(self.number)
        self.number = -1


class _CrashReserve:
    """What a process may have run out of when it crashes: descriptors, memory and peace."""

    def __init__(self) -> None:
        self.memory = b""
        self.lock = _thread.RLock()
        self._descriptors: list[Descriptor] = []

    def hold_memory(self) -> None:
        self.memory = self.memory or bytes(SPARE_BYTES)

    def hold(self) -> None:
        """The descriptors keep their low numbers, since freeing one is no help if it is above the job's limit."""
        if not self._descriptors:
            self._descriptors = [Descriptor(number) for number in os.pipe()]
            for each in self._descriptors:
                if each.number <= 2:  # A standard stream is closed, and must stay so.
                    each.move_up()
        self.hold_memory()

    def use(self, action: Callable[..., object], *args: Any) -> BaseException | None:
        """Run `action` with the reserves freed, in one thread at a time, while signals wait.

        Returns what a signal handler of the job's raised meanwhile, as PyTorch's for SIGCHLD does.
        """
        self.memory = b""
        interruption, locked, freed = None, False, []
        mask = block_signals()
        try:
            locked = self.lock.acquire(timeout=10)
            freed, self._descriptors = self._descriptors, []
            for each in freed:
                each.close()
            try:
                action(*args)
            except BaseException as raised:  # Another thread took the signal, and its handler ran in this one.
                if isinstance(raised, OSError) and raised.errno and not isinstance(raised, TimeoutError):
                    raise
                interruption = raised
                action(*args)
        finally:
            guarded(self.hold if freed else self.hold_memory, quiet=True)  # The job may catch this error.
            if locked:
                self.lock.release()
            try:
                restore_signals(mask)
            except BaseException as raised:
                interruption = raised
        return interruption


def block_signals() -> Any:
    if not hasattr(_signal, "pthread_sigmask"):
        return None
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    except BaseException:  # It runs the handler of a signal that has just come, after it has changed the mask.
        restore_signals(mask)
        raise
    return mask


def restore_signals(mask: Any) -> None:
    if mask is not None:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def after_fork(action: Callable[[], object]) -> None:
    """Have `action` run in each forked child, on the platforms that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


reserve = _CrashReserve()
after_fork(lambda: setattr(reserve, "lock", _thread.RLock()))
