"""`ErrorHandler`: where a process's error goes, and what is set up so that a crash finds everything ready."""

from __future__ import annotations

import _thread
import _weakref
import atexit
import faulthandler
import os
import sys

from .. import identity
from . import journal
from .context import shared
from .guard import after_fork, guarded, reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # The root cause among failed children: its error file if it left one, its exit code, and its record.
    HandUp = tuple[str | None, int, dict[str, Any]]
    from typing import Any

root_record: Callable[[Any], HandUp | None] | None = None  # The package supplies it.
_handing_up: dict[int, dict[str, Any]] = {}  # By thread: the record behind the file given to dump_error_file.

# The journal is removed when the entrypoint returns, so that success leaves no file. A function that is
# entered this often is no entrypoint: its journal stays until exit, and its calls cost next to nothing.
_ENTRIES_BEFORE_SETTLING = 100


class ErrorHandler:
    """Writes a process's error to the file that TORCHELASTIC_ERROR_FILE names.

    Subclass it to change the path or to send the error elsewhere too, and pass an instance to `record`.
    """

    _fn_name: str | None = None

    def set_entrypoint_fn_name(self, fn_name: str | None) -> None:
        """Keep the decorated function's qualified name in `_fn_name`. `record` calls this before `initialize`."""
        self._fn_name = fn_name

    def _get_error_file_path(self) -> str | None:
        """Return where the error goes, or None to have it only logged."""
        return os.environ.get(identity.ERROR_FILE)

    def initialize(self) -> None:
        """Prepare for a crash, fatal signals included. `record` calls this before the entrypoint."""
        if not entry.settled:
            guarded(lambda: entry.prepare(self._path()))

    def record_exception(self, e: BaseException) -> None:
        """Write `e`, raised or not, to the error file. This never raises."""
        guarded(reserve.use, self._record_exception, e)

    def record_success(self) -> None:
        """Do nothing. `record` calls this when the entrypoint returns."""

    def maybe_enrich_signal_failure_message(self, message: str, error_file: str) -> str:
        """Return what `ChildFailedError` shows for a child that a signal killed. An override may add to it."""
        return message

    def dump_error_file(self, rootcause_error_file: str, error_code: int = 0) -> None:
        """Make a child's error file this process's own, with the child's exit code in it."""
        record = _handing_up.get(_thread.get_ident())
        if record is None:
            record = entry.store().read(rootcause_error_file)
        if error_code:
            self.override_error_code_in_rootcause_data(rootcause_error_file, record, error_code)
        guarded(self._store, record)

    def override_error_code_in_rootcause_data(
        self, rootcause_error_file: str, rootcause_error: dict[str, Any], error_code: int = 0
    ) -> None:
        """Set `message.errorCode` in a child's record. The flat format has no place for it."""
        if isinstance(rootcause_error.get("message"), dict):
            rootcause_error["message"]["errorCode"] = error_code

    def _write_error_file(self, file_path: str, error_msg: str) -> None:
        entry.store().publish(file_path, error_msg)

    def _path(self) -> str | None:
        path = self._get_error_file_path()
        return os.fspath(path) if path else None

    def _record_exception(self, error: BaseException) -> None:
        # Within an outer `record`, which will not record it again, the traceback has yet to reach the top.
        traceback = error.__traceback__ if entry.depth else None
        self._store(entry.store().snapshot(error, traceback and traceback.tb_frame.f_back))

    def _store(self, record: dict[str, Any]) -> None:
        path = self._path()
        if path is None:
            import logging

            logging.getLogger("errorkit").warning("errorkit: no error file, as %s is not set", identity.ERROR_FILE)
            return
        self._write_error_file(entry.resolve(path), entry.store().signed(record))


def get_error_handler() -> ErrorHandler:
    """Return the handler that `record` uses by default."""
    return ErrorHandler()


def is_child_failed(error: object) -> bool:
    """Tell by its shape, so that PyTorch's class counts too."""
    return hasattr(type(error), "get_first_failure") and isinstance(getattr(error, "failures", None), dict)


def hand_up(handler: ErrorHandler, error: BaseException) -> None:
    """Pass on the root cause among a launcher's failed children, in place of the launcher's own traceback."""
    root = root_record(error) if root_record else None
    if root is None:
        return
    file, exit_code, record = root
    if file is None:
        ErrorHandler._store(handler, record)
        return
    # Subclasses override dump_error_file, and its signature has no room for what the launcher adds to the file.
    _handing_up[_thread.get_ident()] = record
    try:
        handler.dump_error_file(file, exit_code)
    finally:
        del _handing_up[_thread.get_ident()]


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
