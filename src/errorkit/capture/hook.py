"""Attach an observer to a Python descendant of `errorkit run`, with no change to its code, output or death."""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys

from .. import identity
from . import watcher
from .context import shared
from .guard import after_fork, guarded, reserve
from .observer import Observer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_observer: Observer
_fork_filter: watcher.ForkWarningFilter | None = None
# The job's own. Those that this module imports are copies.
_builtins, _os, _sys = (sys.modules[name] for name in ("builtins", "os", "sys"))


# The modules that the hook runs with other built-ins than its own.
_SHARED = ("isolation", "os", "collections.abc", "_frozen_importlib_external", "importlib._bootstrap_external")


def install() -> None:
    global _observer
    try:
        _observer = Observer(os.environ[identity.NODE_FOLDER])
    except (KeyError, OSError):  # The run is over and this is a daemon's child, or the folder is full.
        return
    # A job that has asked for faulthandler expects the dump on standard error, and it is read from there.
    shared["hooked"] = not faulthandler.is_enabled()
    if shared["hooked"]:
        # Reading the stacks of threads that are running can crash, and turn a SIGABRT into a SIGSEGV.
        faulthandler.enable(_observer.journal.descriptor.number, all_threads=False)
    guarded(_observer.note_ancestors, quiet=True)
    reserve.hold_memory()
    _watch_exceptions()
    _watch_processes()
    atexit.register(lambda: guarded(_observer.at_exit, quiet=True))
    after_fork(lambda: guarded(_start_in_forked_child, sys._getframe().f_back, quiet=True))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: guarded(_before_fork, sys._getframe().f_back, quiet=True), after_in_parent=_after_fork
        )
    if "--multiprocessing-fork" in sys.argv:
        _watch_worker()


def _watch_exceptions() -> None:
    _patch(_sys, "excepthook", before=lambda caller, args: _observer.uncaught(args[1]))
    # `threading` takes its default hook from `_thread` when it is imported.
    module, name = ("threading", "excepthook") if "threading" in sys.modules else ("_thread", "_excepthook")
    _patch(sys.modules[module], name, before=lambda caller, args: _observer.thread_died(args[0].exc_value))


def _watch_worker() -> None:
    """multiprocessing catches a worker's exception, and calls no hook: it only prints it."""
    _observer.journal.note("identity", worker=True)

    def printing(caller: FrameType | None, args: object) -> None:
        error = sys.exc_info()[1]
        if caller is not None and caller.f_code.co_name == "_bootstrap" and error is not None:
            _observer.uncaught(error)

    _patch(sys.modules.get("traceback") or _builtins.__import__("traceback"), "print_exc", before=printing)


def _watch_processes() -> None:
    for module, name in ((_sys, "exit"), (_builtins, "exit"), (_builtins, "quit")):
        _patch(module, name, before=lambda caller, args: _observer.exit_called(caller, args[0] if args else None))
    _patch(
        _os, "_exit", before=lambda caller, args: _observer.exit_called(caller, args[0] if args else None, final=True)
    )
    for name in ("kill", "killpg"):
        _patch(_os, name, before=lambda caller, args: _observer.signal_sent(*args))
    if hasattr(os, "WIFSIGNALED"):
        for name in ("wait", "waitpid", "wait3", "wait4"):
            _patch(_os, name, after=lambda caller, args, result: _observer.child_ended(caller, *result[:2]))
        _patch(_os, "system", after=lambda caller, args, status: _observer.child_ended(None, None, status, args))


def _is_for_exec(caller: FrameType | None) -> bool:
    """Tell whether this fork is for a preexec_fn, after which another program takes over."""
    return caller is not None and caller.f_globals.get("__name__") == "subprocess"


def _before_fork(caller: FrameType | None) -> None:
    global _fork_filter
    # A child that is forked during a look would inherit half of a module, and a collector that is paused.
    reserve.lock.acquire(timeout=10)
    if sys.version_info >= (3, 12) and not _is_for_exec(caller):
        _fork_filter = watcher.ForkWarningFilter()


def _after_fork() -> None:
    try:
        reserve.lock.release()
    except RuntimeError:  # The lock timed out before the fork.
        pass


def _start_in_forked_child(caller: FrameType | None) -> None:
    global _observer
    if _is_for_exec(caller):
        return
    if _fork_filter is not None:
        _fork_filter.remove()
    inherited, grandparent = _observer.journal.descriptor, _observer.parent
    _observer = Observer(_observer.folder)
    # faulthandler keeps the number that it was given, so the new journal takes over the parent's.
    if inherited.is_ours():
        _observer.journal.descriptor.move_to(inherited.number)
    if caller is not None and caller.f_globals.get("__name__") == "multiprocessing.forkserver":
        _observer.journal.note("identity", parent=grandparent)  # The server only forks on its behalf.
    if "multiprocessing.process" in sys.modules:
        _watch_worker()


def observe(action: Callable[..., object], *args: Any) -> None:
    """Run `action` in one of the job's threads. It cannot fail, but a signal handler that interrupts it can."""
    try:
        action(*args)
    except BaseException as trouble:
        if _is_the_jobs(trouble):
            raise
        guarded(_raise, trouble, quiet=True)


def _raise(trouble: BaseException) -> None:
    raise trouble


def _is_the_jobs(trouble: BaseException) -> bool:
    entry, ours = trouble.__traceback__, sys._getframe().f_builtins
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        if frame.f_builtins is not ours and frame.f_globals.get("__name__") not in _SHARED:
            return True
    return type(trouble) is KeyboardInterrupt


class _StandIn:
    """Behaves like the function that it replaces. Like a built-in, it does not bind as a method, and it pickles."""

    def __init__(self, module: Any, name: str, before: Any, after: Any) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__module__, self.__name__, self.__doc__ = module.__name__, name, self.__wrapped__.__doc__
        self._before, self._after = before, after

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._before:
            observe(self._before, sys._getframe().f_back, (*args, *kwargs.values()))
        try:
            result = self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            # From Python 3.11 on, this keeps the stand-in out of the job's traceback.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if self._after:
            observe(self._after, sys._getframe().f_back, args, result)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__name__


def _patch(
    module: Any, name: str, before: Callable[..., object] | None = None, after: Callable[..., object] | None = None
) -> None:
    """Call `before(caller, args)` and `after(caller, args, result)` around `module.name`, if there is one."""
    if hasattr(module, name) and not isinstance(getattr(module, name), _StandIn):
        setattr(module, name, _StandIn(module, name, before, after))
