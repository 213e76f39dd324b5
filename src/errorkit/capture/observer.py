"""What the hook writes down about one process: its identity, its errors, its exit and its children's."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
import time

from .. import identity, limits
from . import journal, watcher
from .context import is_path, shared
from .guard import SPARE_BYTES, guarded, reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .stacks import Stacks

_TOP = ("<module>", "_run_module_as_main")
_LEAVING = frozenset({"exit_called", "_exit_function", "_shutdown"})  # A multiprocessing worker leaves from within.
_FIRST_CONTEXT_PAUSE, _LONGEST_CONTEXT_PAUSE = 0.04, 10.0


class Observer:
    """The capture of one process. A forked child starts its own."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.stem = os.path.join(folder, f"{os.getpid()}-{time.time_ns()}")
        self.pid, self.parent, self.main_thread = os.getpid(), os.getppid(), _thread.get_ident()
        self.who = journal.who()
        arguments = " ".join(getattr(sys, "orig_argv", sys.argv)).encode("utf-8", "replace")
        digest = int.from_bytes(arguments, "big") % (2**31 - 1)
        self.journal = journal.Journal(self.stem + journal.SUFFIX, arguments=digest)
        self.context = _ContextCopy(self.stem)
        self.task = _thread.get_native_id() if hasattr(_thread, "get_native_id") else None
        self.stacks: Stacks | None = None
        self.events = self.thread_errors = self.exits = 0
        self.died = False  # The main thread's record is final.
        self.reached_top = False  # That record's error went up through the whole script.
        self.died_ns: str | None = None  # When, if the record lacks what only the job's own code can tell.
        self.exiting = False  # The record is of a call to exit.
        self.looks_since_exit: int | None = None
        self.seen_error: tuple[int, int] | None = None
        self.flying = False
        self.unwinding_since: dict[int, str] = {}  # By the id of the exception, when it was first recorded.
        self.watcher = watcher.Watcher(self.look)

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
        if who != self.who and self.events < 2 * limits.PROCESSES:
            self.who, self.events = who, self.events + 1
            self.journal.note("identity", **who)

    def write(self, suffix: str, error: BaseException, callers: FrameType | None = None, **detail: Any) -> None:
        self.note_identity()
        if issubclass(type(error), MemoryError):
            bytes(SPARE_BYTES // 2)  # Importing with no memory can crash. If this raises, the output is the evidence.
        # A slow `finally`, or the import below, would date it after all that it led to.
        detail.setdefault("time_ns", self.unwinding_since.get(id(error)) or str(time.time_ns()))
        from . import snapshot, store

        record = snapshot.snapshot(error, callers, **{"job_goes_on": True, **detail})
        store.write(self.stem + suffix, record)
        if self.died and suffix == ".json":
            ours = record[snapshot.KEY]
            self.died_ns = ours["time_ns"] if "own_str" in ours or ours["context"] or snapshot.wants_locals() else None

    def retract(self) -> None:
        try:
            os.unlink(self.stem + ".json")
        except FileNotFoundError:
            pass

    def uncaught(self, error: BaseException) -> None:
        entry = _traceback(error)
        from_the_top = _is_from_the_top(entry)
        # Cython shows a destructor's error through the excepthook, and so may follow the fatal one with its own.
        if self.reached_top and not from_the_top:
            return
        self.died, self.reached_top = True, from_the_top
        interrupted = issubclass(type(error), KeyboardInterrupt)
        self.exits += 1
        if self.exits <= limits.EXITS + 1:  # A job can call its excepthook, and go on.
            self.journal.note("exit", code=130 if interrupted else 1)
            guarded(self._note_collectives, entry, quiet=True)
        # Importing can run `eval`, after which Python forgets to die of the SIGINT, and exits 1.
        if not interrupted:
            reserve.use(self.write, ".json", error)

    def _note_collectives(self, entry: Any) -> None:
        """If a collective failed, say which. This comes first, as the launcher is about to kill the process."""
        stack: list[tuple[CodeType, int]] = []
        while entry is not None and "torch.distributed" in sys.modules:
            stack.append((entry.tb_frame.f_code, entry.tb_lineno))
            entry = entry.tb_next
        if stack and stack[-1][0].co_filename.endswith("distributed_c10d.py"):
            from .collectives import recorded

            self.journal.write(journal.dump(stack[::-1]) + recorded())

    def thread_died(self, error: BaseException | None) -> None:
        if error is not None and type(error) is not SystemExit and self.thread_errors < limits.ERRORS:
            self.thread_errors += 1
            reserve.use(self.write, f".thread-{self.thread_errors}.json", error)

    def exit_called(self, caller: FrameType | None, status: Any, final: bool = False) -> None:
        """A `final` exit raises nothing, so it cannot be caught, however long a tool that wraps it may take."""
        if _thread.get_ident() != self.main_thread or self.died:
            return
        if self.exits >= limits.EXITS and not final:
            self._forget_exit()
            return
        self.exits += 1
        if issubclass(type(status), int):
            status = int.__index__(status)  # Python does not print a bool or an enum.
        code = 0 if status is None else status if type(status) is int else 1
        # multiprocessing only passes on the status of a worker that has already ended.
        passing_on = caller is not None and caller.f_globals.get("__package__") == "multiprocessing"
        self.note_identity()
        self.journal.note("exit", code=code & 0xFF, handler="SIGTERM" if _in_sigterm_handler(caller) else None)
        if passing_on:
            return
        self.exiting, self.looks_since_exit = bool(code), None if final else 0
        if not code:
            self.retract()
            if "rank" in self.who:
                self.journal.write(journal.dump(watcher.calls(caller)))
            return
        exit = SystemExit(status)
        exit.__context__ = sys.exc_info()[1]  # As in `except Exception: sys.exit(1)`.
        if (interruption := reserve.use(lambda: self.write(".json", exit, caller, job_goes_on=not final))) is not None:
            raise interruption

    def _forget_exit(self) -> None:
        if self.looks_since_exit is not None:
            self.exiting, self.looks_since_exit = False, None
            self.journal.note("caught")

    def child_ended(self, caller: FrameType | None, pid: int | None, status: int, command: Any = None) -> None:
        if pid == 0 or os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
            return
        self.events += 1
        if self.events > limits.PROCESSES * (2 if status else 1):
            return
        if caller is not None and caller.f_globals.get("__name__") == "subprocess":
            command = caller.f_locals["self"].args
        first = command[0] if type(command) in (list, tuple) and command else command
        words = os.fsdecode(first).split() if type(first) in (str, bytes) or is_path(first) else []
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
        if looks < watcher.YOUNG_LOOKS or looks % 4 == 0:
            guarded(self._look_at_stacks, quiet=True)
        if self.died:
            return False
        if looks < 8 or looks % 8 == 0 or ("rank" not in self.who and "torch" in sys.modules):
            self.note_identity()
        self.context.refresh()
        if self.seen_error is not None and self.seen_error == _identity(watcher.in_flight(self.main_thread)):
            # This takes a while, and holding the exception meanwhile would keep its frames alive.
            from . import store  # noqa: F401
        error = watcher.in_flight(self.main_thread)
        if self.looks_since_exit is not None and error is None:
            self._notice_caught_exit()
        if not self.exiting:
            self._follow(error if issubclass(type(error), Exception) else None)
        return self.seen_error is not None and not self.flying

    def _look_at_stacks(self) -> None:
        if self.stacks is None:
            from .stacks import Stacks  # A process that ends at once does not pay for this.

            self.stacks = Stacks(self.stem, self.main_thread, self.task, self.journal)
        self.stacks.look()

    def _notice_caught_exit(self) -> None:
        """An exit was caught if the main thread is still within its script, two looks later."""
        names = [code.co_name for code, _ in watcher.calls(watcher.frames().get(self.main_thread))]
        if self.looks_since_exit is not None and names and names[-1] in _TOP and _LEAVING.isdisjoint(names):
            self.looks_since_exit += 1
            if self.looks_since_exit == 2:
                self._forget_exit()

    def _follow(self, error: BaseException | None) -> None:
        """Keep a record of an exception for as long as it is in flight, if that is longer than a moment."""
        previous, self.seen_error = self.seen_error, _identity(error)
        if error is not None and self.seen_error is not None and self.seen_error == previous:
            if not self.flying:
                self.flying, frame = True, _traceback(error).tb_frame
                stage = "unwinding" if watcher.will_propagate(frame) else "handling"
                self.unwinding_since = {id(error): str(time.time_ns())} if stage == "unwinding" else {}
                self.write(".json", error, frame.f_back, in_flight=stage, thread="MainThread")
        elif self.flying:
            self.flying, self.unwinding_since = False, {}
            self.retract()

    def at_exit(self) -> None:
        """This runs after the job's own exit handlers, so nothing is left for an exception's `__str__` to disturb."""
        self.watcher.stop()
        if self.stacks is not None:
            guarded(self.stacks.close, quiet=True)
        # pytest sets these variables too, for errors that did not reach the top.
        error, entry = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
        if error is not None and _is_from_the_top(entry):
            if not self.died:  # The job replaced sys.excepthook.
                self.uncaught(error)
            if self.died_ns is not None:
                reserve.use(lambda: self.write(".json", error, job_goes_on=False, time_ns=self.died_ns))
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
        if updates != self._written and now >= self._write_due:
            self._written, self._write_due = updates, now + self._write_pause
            # The pauses grow, to spare a shared file system.
            self._write_pause = min(1.2 * self._write_pause, _LONGEST_CONTEXT_PAUSE)
            from .snapshot import context
            from .store import write
            from .values import Describer

            write(self._stem + ".context", context(Describer(job_goes_on=True)))


def _traceback(error: BaseException) -> Any:
    return vars(BaseException)["__traceback__"].__get__(error)


def _is_from_the_top(entry: Any) -> bool:
    return entry is not None and entry.tb_frame.f_code.co_name in _TOP


def _identity(error: BaseException | None) -> tuple[int, int] | None:
    entry = None if error is None else _traceback(error)
    return entry and (id(error), id(entry))


def _in_sigterm_handler(frame: FrameType | None) -> bool:
    # Only exact types are asked for their attributes, so that none of the job's code runs.
    handler = _signal.getsignal(_signal.SIGTERM)
    function = handler.__func__ if type(handler).__name__ == "method" else handler
    return type(function).__name__ == "function" and any(code is function.__code__ for code, _ in watcher.calls(frame))
