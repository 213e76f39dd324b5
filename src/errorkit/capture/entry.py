"""What is set up while a process is inside `@record`, so that a crash finds everything ready."""

from __future__ import annotations

import _weakref
import atexit
import faulthandler
import os
import sys

from . import journal
from .context import shared
from .guard import after_fork, reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The journal is removed when the entrypoint returns, so that success leaves no file. A function that is
# entered this often is no entrypoint: its journal stays until exit, and its calls cost next to nothing.
_ENTRIES_BEFORE_SETTLING = 100


class _Entry:
    def __init__(self) -> None:
        self.settled = False
        self.depth = 0
        self._entries = 0
        self._store: Any = None
        self._given: str | None = None
        self._absolute: str | None = None
        self._journal: journal.Journal | None = None

    def store(self) -> Any:
        """Return the module that records. It is loaded on entry, since importing may no longer work at the crash."""
        if self._store is None:
            from . import store

            self._store = store
        return self._store

    def prepare(self, path: str | None) -> None:
        self.store()
        if path != self._given or not self._entries:
            self.close()
            self._given, self._absolute, self._entries = path, path and os.path.abspath(path), 0
        elif path and not self.depth:
            self._absolute = os.path.abspath(path)
        self._entries += 1
        self.settled = self._entries >= _ENTRIES_BEFORE_SETTLING
        try:
            reserve.hold()
            if self._journal is None and not shared["hooked"]:  # The hook has a journal of its own.
                self._open(self._absolute)
        except OSError:  # If this path is still unwritable when there is an error, that is said then.
            _dump_to_stderr()

    def _open(self, path: str | None) -> None:
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            _dump_to_stderr()
            return
        path = os.path.realpath(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if _Destination.is_free():
            self._journal = journal.Journal(journal.beside(path, os.getpid(), journal.SUFFIX))
            _Destination(self._journal.descriptor.number).take()

    def resolve(self, path: str) -> str:
        """Return what `path` meant on entry, before the job changed its working directory."""
        return self._absolute if path == self._given and self._absolute else path

    def close(self) -> None:
        if self._journal is not None:
            closing, self._journal = self._journal, None
            _dump_to_stderr()
            closing.discard()

    def forget_parent(self) -> None:
        if self._journal is not None:
            _dump_to_stderr()
            self._journal.descriptor.close()
        self._journal, self.settled, self._entries = None, False, min(self._entries, 1)


class _Destination:
    """Where faulthandler writes. It has only one and will not say which, but it lets go of one that is replaced."""

    _current: Any = None

    def __init__(self, number: int) -> None:
        self.fileno = lambda: number

    @staticmethod
    def is_free() -> bool:
        """Tell whether the job has not chosen one itself."""
        return not faulthandler.is_enabled() or bool(_Destination._current and _Destination._current())

    def take(self) -> None:
        # Reading the stacks of threads that are running can crash, and turn a SIGABRT into a SIGSEGV.
        faulthandler.enable(self, all_threads=False)
        _Destination._current = _weakref.ref(self)


def _dump_to_stderr() -> None:
    if _Destination.is_free():
        try:
            _Destination(sys.stderr.fileno()).take()
        except (OSError, ValueError, RuntimeError, AttributeError):  # Standard error is closed, or is no file.
            faulthandler.disable()


entry = _Entry()
atexit.register(entry.close)
after_fork(entry.forget_parent)
