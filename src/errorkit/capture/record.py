"""`record`: the decorator and `with` block for entrypoints."""

from __future__ import annotations

import functools
import os
import sys

from .guard import guarded, reserve
from .handler import ErrorHandler, entry, get_error_handler, hand_up, is_child_failed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    from typing_extensions import ParamSpec

    P = ParamSpec("P")
    R = TypeVar("R")

# Flags of a code object. `inspect` has names for them, and takes ten times as long to import as errorkit.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_MARK = "_errorkit_recorded"
_SPARE_FRAMES = 100


class Recording:
    """Records what is raised inside it, as a `with` block or around the functions that it decorates."""

    def __init__(self, handler: ErrorHandler, name: str | None = None) -> None:
        self._handler, self._name = handler, name

    def __enter__(self) -> None:
        try:
            if hasattr(self._handler, "set_entrypoint_fn_name"):  # A handler made for an older PyTorch has none.
                self._handler.set_entrypoint_fn_name(self._name)
            self._handler.initialize()
        except RecursionError:  # Let the job meet the limit in its own code.
            pass
        entry.depth += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        entry.depth -= 1
        if error is None and entry.settled:
            self._succeeded()
            return
        if kind is MemoryError:  # Until this is freed, there may be no room for the smallest object.
            reserve.memory = b""
        # The stack may be full. Threads finish in any order, so each takes back its share and restores nothing.
        sys.setrecursionlimit(sys.getrecursionlimit() + _SPARE_FRAMES)
        try:
            if error is not None:
                guarded(self._record, error)
            if not (entry.settled or entry.depth):
                guarded(entry.close)
        finally:
            try:
                sys.setrecursionlimit(sys.getrecursionlimit() - _SPARE_FRAMES)
            except RecursionError:  # It cannot be set to the very depth that it is set from.
                pass
        if error is None:
            self._succeeded()

    def _succeeded(self) -> None:
        try:
            if hasattr(self._handler, "record_success"):
                self._handler.record_success()
        except RecursionError:  # The job itself was within the limit.
            pass

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        if isinstance(fn, (staticmethod, classmethod)):
            return type(fn)(self(fn.__func__))
        if not callable(fn):
            raise TypeError(f"record decorates a function, not {type(fn).__name__}")
        inner: Any = fn
        while isinstance(inner, functools.partial):
            inner = inner.func
        flags = getattr(getattr(inner, "__code__", None), "co_flags", 0)
        wrap = _WRAPPERS[flags & (_GENERATOR | _COROUTINE | _ASYNC_GENERATOR)]
        return functools.wraps(fn)(wrap(Recording(self._handler, getattr(fn, "__qualname__", None)), fn))

    def _record(self, error: BaseException) -> None:
        if not _is_failure(error):
            return
        # An inner use marks the exception for the outer ones, and the outermost takes the mark off.
        this = (os.getpid(), type(self._handler).__qualname__)
        recorded = vars(error).pop(_MARK, ())
        if entry.depth:
            vars(error)[_MARK] = {*recorded, this}
        if this in recorded:
            return
        if is_child_failed(error):
            hand_up(self._handler, error)
        else:
            self._handler.record_exception(error)


def _is_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code is not None and not isinstance(error.code, int)
    return not isinstance(error, (KeyboardInterrupt, GeneratorExit)) and type(error).__name__ != "CancelledError"


def _reraise_unless_success(exit: SystemExit) -> None:
    if exit.code != 0:
        raise


def _function(recording: Recording, fn: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with recording:
                return fn(*args, **kwargs)
        except SystemExit as exit:
            _reraise_unless_success(exit)

    return wrapper


def _generator(recording: Recording, fn: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with recording:
                return (yield from fn(*args, **kwargs))
        except SystemExit as exit:
            _reraise_unless_success(exit)

    return wrapper


def _coroutine(recording: Recording, fn: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with recording:
                return await fn(*args, **kwargs)
        except SystemExit as exit:
            _reraise_unless_success(exit)

    return wrapper


def _async_generator(recording: Recording, fn: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with recording:
                # There is no `yield from` for these, so what the caller sends and throws is passed on by hand.
                generator = fn(*args, **kwargs)
                step = generator.asend(None)
                while True:
                    try:
                        value = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = generator.asend((yield value))
                    except BaseException as thrown:
                        step = generator.athrow(thrown)
        except SystemExit as exit:
            _reraise_unless_success(exit)

    return wrapper


_WRAPPERS = {0: _function, _GENERATOR: _generator, _COROUTINE: _coroutine, _ASYNC_GENERATOR: _async_generator}

if TYPE_CHECKING:

    @overload
    def record(fn: Callable[P, R], error_handler: ErrorHandler | None = None) -> Callable[P, R]: ...
    @overload
    def record(*, error_handler: ErrorHandler | None = None) -> Recording: ...


def record(fn: Any = None, error_handler: ErrorHandler | None = None) -> Any:
    """Write an entrypoint's error to the error file, where its parent finds it, and let the error go on.

    Use it as `@record`, `@record(error_handler=...)` or `with record():`. A decorated function that calls
    `sys.exit(0)` returns None. A `with` block lets that exit through, since the code after it must not run.
    """
    recording = Recording(get_error_handler() if error_handler is None else error_handler)
    return recording if fn is None else recording(fn)
