"""What the hook writes down about one process: its identity, its errors, its exit and its children's."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import os
import sys
import time

from .. import identity, limits
from . import journal, watcher
from .context import shared
from .guard import SPARE_BYTES, room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

# What writing a record imports. A file of the job's with one of these names would be run in its place.
_NEEDED = (
    *("collections", "copyreg", "enum", "functools", "json", "keyword", "linecache", "opcode", "operator"),
    *("re", "reprlib", "token", "tokenize", "types"),
)
_TOP = ("<module>", "_run_module_as_main")
_LEAVING = frozenset({"exit_called", "_exit_function", "_shutdown"})  # A multiprocessing worker leaves from within.
_FIRST_CONTEXT_PAUSE, _LONGEST_CONTEXT_PAUSE = 0.04, 10.0


class Observer:
    """The capture of one process. A forked child starts its own."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.stem = os.path.join(folder, f"{os.getpid()}-{time.time_ns()}")
        self.pid, self.main_thread = os.getpid(), _thread.get_ident()
        self.who = journal.who()
        arguments = " ".join(getattr(sys, "orig_argv", sys.argv)).encode("utf-8", "replace")
        digest = int.from_bytes(arguments, "big") % (2**31 - 1)
        self.journal = journal.Journal(self.stem + journal.SUFFIX, arguments=digest)
        self.context = _ContextCopy(self.stem)
        self.events = self.thread_errors = 0
        self.died = False  # The main thread's record is final.
        self.exiting = False  # The record is of a call to exit.
        self.looks_since_exit: int | None = None
        self.sighted: tuple[int, int] | None = None
        self.flying = False
        self.unwinding_since: dict[int, str] = {}  # By the id of the exception, when it was first recorded.
        self.watcher = watcher.Watcher(self.look)

    def take_signals(self, fatal: bool) -> None:
        if fatal:
            self.journal.take_fatal_signals()
        if hasattr(faulthandler, "register"):
            # SIGURG asks for the stacks, because a process that has no handler for it ignores it.
            for number in (_signal.SIGTERM, _signal.SIGURG):
                if _signal.getsignal(number) == _signal.SIG_DFL:
                    faulthandler.register(number, self.journal.descriptor.number, chain=number == _signal.SIGTERM)

    def note_ancestors(self) -> None:
        """Name the shells and other programs above this process, which may be gone before anyone else looks."""
        pid = os.getppid()
        while pid > 1 and str(pid) != os.environ.get(identity.SUPERVISOR):
            name, _, parent, *_ = journal.proc_stat(pid)
            self.journal.note("ancestor", pid=pid, parent=parent, name=name)
            pid = int(parent)

    def note_identity(self) -> None:
        # A rank is forgotten when its process group is destroyed, so what was once known is kept.
        who = {**self.who, **journal.who()}
        if who != self.who:
            self.who = who
            self.journal.note("identity", **who)

    def write(self, suffix: str, error: BaseException, callers: FrameType | None = None, **detail: object) -> None:
        self.note_identity()
        if isinstance(error, MemoryError):
            bytes(SPARE_BYTES // 2)  # Importing with no memory can crash. If this raises, the output is the evidence.
        if id(error) in self.unwinding_since:  # A slow `finally` would date it after all that it led to.
            detail["time_ns"] = self.unwinding_since[id(error)]
        if _can_import():
            from .snapshot import snapshot
            from .store import write

            write(self.stem + suffix, snapshot(error, callers, **detail))

    def retract(self) -> None:
        try:
            os.unlink(self.stem + ".json")
        except FileNotFoundError:
            pass

    def uncaught(self, error: BaseException) -> None:
        self.died = True
        interrupted = isinstance(error, KeyboardInterrupt)
        self.journal.note("exit", code=130 if interrupted else 1)
        # Importing can run `eval`, after which Python forgets to die of the SIGINT, and exits 1.
        if not interrupted:
            room.use(self.write, ".json", error)

    def thread_died(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit) and self.thread_errors < limits.ERRORS:
            self.thread_errors += 1
            room.use(self.write, f".thread-{self.thread_errors}.json", error)

    def exit_called(self, caller: FrameType | None, status: object, final: bool = False) -> None:
        """A `final` exit raises nothing, so it cannot be caught, however long a tool that wraps it may take."""
        if _thread.get_ident() != self.main_thread or self.died:
            return
        status = int(status) if isinstance(status, int) else status  # Python does not print a bool or an enum.
        code = 0 if status is None else status if isinstance(status, int) else 1
        # multiprocessing only passes on the status of a worker that has already ended.
        passing_on = caller is not None and caller.f_globals.get("__package__") == "multiprocessing"
        self.note_identity()
        self.journal.note("exit", code=code & 0xFF, handler="SIGTERM" if _in_sigterm_handler(caller) else None)
        if passing_on:
            return
        self.exiting, self.looks_since_exit = bool(code), None if final else 0
        if not code:
            self.retract()
            if "rank" in self.who and self.journal.descriptor.is_ours():
                faulthandler.dump_traceback(self.journal.descriptor.number, all_threads=False)
            return
        exit = SystemExit(status)
        exit.__context__ = sys.exc_info()[1]  # As in `except Exception: sys.exit(1)`.
        room.use(self.write, ".json", exit, caller)

    def child_ended(self, caller: FrameType | None, pid: int | None, status: int, command: Any = None) -> None:
        if pid == 0 or os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
            return
        self.events += 1
        if self.events > limits.PROCESSES * (2 if status else 1):
            return
        if caller is not None and caller.f_globals.get("__name__") == "subprocess":
            command = caller.f_locals["self"].args
        first = command[0] if command and isinstance(command, (list, tuple)) else command
        words = os.fsdecode(first).split() if first else []
        name = next((os.path.basename(word) for word in words if "=" not in word), None)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self.journal.note("reaped", pid=pid, code=code, name=name)

    def signal_sent(self, pid: int, number: int) -> None:
        if number in (_signal.SIGTERM, _signal.SIGINT, getattr(_signal, "SIGKILL", None)) and pid != self.pid:
            self.events += 1
            if self.events <= 2 * limits.PROCESSES:
                self.journal.note("signalled", pid=abs(pid), signal=int(number))

    def look(self, looks: int) -> bool:
        """Run by the watcher, many times a second, so the usual case does next to nothing."""
        if self.died:
            return False
        if looks < 8 or looks % 8 == 0 or ("rank" not in self.who and "torch" in sys.modules):
            self.note_identity()
        self.context.refresh()
        error = watcher.in_flight(self.main_thread)
        if self.looks_since_exit is not None and error is None:
            self._notice_caught_exit()
        if self.flying or error is not None:
            with room.lock:
                if not (self.died or self.exiting):
                    self._follow(error if isinstance(error, Exception) else None)
        else:
            self.sighted = None
        return self.sighted is not None and not self.flying

    def _notice_caught_exit(self) -> None:
        """An exit was caught if the main thread is still within its script, two looks later."""
        names = [code.co_name for code in _stack(sys._current_frames().get(self.main_thread))]
        with room.lock:
            if self.looks_since_exit is not None and names and names[-1] in _TOP and _LEAVING.isdisjoint(names):
                self.looks_since_exit += 1
                if self.looks_since_exit == 2:
                    self.exiting, self.looks_since_exit = False, None
                    self.journal.note("caught")

    def _follow(self, error: BaseException | None) -> None:
        """Keep a record of an exception for as long as it is in flight, if that is longer than a moment."""
        entry = None if error is None else error.__traceback__
        previous, self.sighted = self.sighted, None
        if error is not None and entry is not None:
            self.sighted = (id(error), id(entry))
            if self.sighted == previous:
                if not self.flying:
                    self.flying = True
                    fate = "unwinding" if _can_import() and watcher.will_propagate(entry.tb_frame) else "handling"
                    self.unwinding_since = {id(error): str(time.time_ns())} if fate == "unwinding" else {}
                    self.write(".json", error, entry.tb_frame.f_back, in_flight=fate, thread="MainThread")
                return
        if self.flying:
            self.flying, self.unwinding_since = False, {}
            self.retract()

    def at_exit(self) -> None:
        self.watcher.stop()
        # The job replaced sys.excepthook. pytest sets this variable too, for errors that did not reach the top.
        error = getattr(sys, "last_value", None)
        entry = getattr(sys, "last_traceback", None)
        if error is not None and entry is not None and not self.died and entry.tb_frame.f_code.co_name in _TOP:
            self.uncaught(error)
        elif self.flying and not (self.died or self.exiting):
            self.retract()
        self.note_identity()
        self.journal.note("end")


class _ContextCopy:
    """Lets the supervisor see what `set_context` was told: as progress, and for a death that leaves no record."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._written = self._announced = shared["updates"]
        self._write_pause, self._write_due, self._announce_due = _FIRST_CONTEXT_PAUSE, 0.0, 0.0
        self._announce_pause = float(os.environ.get(identity.PROGRESS_SECONDS, 0))

    def refresh(self) -> None:
        now, updates = time.monotonic(), shared["updates"]
        if self._announce_pause and updates != self._announced and now >= self._announce_due:
            self._announced, self._announce_due = updates, now + self._announce_pause
            os.utime(os.path.join(os.path.dirname(self._stem), "progress"))
        if updates != self._written and now >= self._write_due and _can_import():
            self._written, self._write_due = updates, now + self._write_pause
            # The pauses grow, to spare a shared file system.
            self._write_pause = min(1.2 * self._write_pause, _LONGEST_CONTEXT_PAUSE)
            with room.lock:
                from .snapshot import context
                from .store import write

                write(self._stem + ".context", context())


def _stack(frame: FrameType | None) -> list[CodeType]:
    """Return the code of each call, innermost first."""
    codes = []
    while frame is not None:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes


def _in_sigterm_handler(frame: FrameType | None) -> bool:
    # Only exact types are asked for their attributes, so that none of the job's code runs.
    handler = _signal.getsignal(_signal.SIGTERM)
    function = handler.__func__ if type(handler).__name__ == "method" else handler
    return type(function).__name__ == "function" and function.__code__ in _stack(frame)


def _can_import() -> bool:
    folder = sys.path[0] if sys.path else os.path.dirname(os.__file__)
    return folder == os.path.dirname(os.__file__) or not any(
        name not in sys.modules and os.path.exists(os.path.join(folder, f"{name}.py")) for name in _NEEDED
    )
