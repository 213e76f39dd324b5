"""Stand-ins for the few functions through which a process exits, signals its children or learns of their deaths."""

from __future__ import annotations

import sys

from .guard import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


# The modules that the hook runs with other built-ins than its own.
_SHARED = ("isolation", "os", "collections.abc", "_frozen_importlib_external", "importlib._bootstrap_external")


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


class _Spy:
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


def spy(
    module: Any, name: str, before: Callable[..., object] | None = None, after: Callable[..., object] | None = None
) -> None:
    """Call `before(caller, args)` and `after(caller, args, result)` around `module.name`, if there is one."""
    if hasattr(module, name) and not isinstance(getattr(module, name), _Spy):
        setattr(module, name, _Spy(module, name, before, after))
