"""Turn a job's objects into bounded, masked text, however badly they behave."""

from __future__ import annotations

import _thread
import linecache
import re
import reprlib
import sys
import time

from .. import limits, redact

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import FrameType
    from typing import Any

_PLAIN = (str, int, float, bool, bytes, type(None))
_PLAIN_ERRORS = ("subprocess", "urllib.error")  # Modules whose exceptions only format a few attributes.
_PRINTED = ("errno", "strerror", "filename", "filename2", "msg")

_LIBRARIES = ("torch", "numpy", "jax", "jaxlib", "cupy", "tensorflow")
_ABOUT_ARRAYS = re.compile(r"(?i)shape|\bsize|\bdim|dtype|\btype\b|\bcast|device|broadcast|\baxis|tensor")
_STEP = r"""\.(\w+)|\[(?:'([^']*)'|"([^"]*)"|(-?\d{1,9}))\]"""
_EXPRESSION = re.compile(rf"(?<![\w.])([A-Za-z_]\w*)(?:{_STEP})*")
_MOST = 8  # Arrays of one line, and of one list.
_LINES = 8  # Of one statement.


class _Repr(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        # Printing a tensor copies it from a device that may be the very thing that failed.
        if hasattr(type(x), "shape") and hasattr(type(x), "dtype"):
            return _describe_array(x)
        return super().repr1(x, level)

    def repr_str(self, x: str, level: int) -> str:
        # The default drops a string's middle, which can leave the end of a secret with nothing to mark it.
        return repr(x[: 2 * limits.VALUE_CHARS])


class _InertRepr(_Repr):
    def repr1(self, x: Any, level: int) -> str:
        if _is_inert(x) or type(x) in (list, tuple):
            return super().repr1(x, level)
        return f"<{type(x).__name__}>"


def _is_inert(value: Any, depth: int = 3) -> bool:
    """Tell whether `str` and `repr` can describe `value` without running any of the job's code."""
    kind = type(value)
    if kind in _PLAIN or not depth:
        return kind in _PLAIN
    if kind in (list, tuple, set, frozenset, dict):
        parts = (*value, *value.values()) if kind is dict else value
    elif issubclass(kind, BaseException) and _has_plain_text(kind):
        parts = _printed_parts(value)
    else:
        return False
    return len(parts) <= limits.FRAMES and all(_is_inert(part, depth - 1) for part in parts)


def _has_plain_text(kind: type) -> bool:
    owners = (next(base for base in kind.__mro__ if name in vars(base)) for name in ("__str__", "__repr__"))
    return all(owner.__module__ == "builtins" for owner in owners) or kind.__module__ in _PLAIN_ERRORS


def _printed_parts(error: BaseException) -> list[object]:
    """Return what Python's own exceptions make their text of."""
    parts = list(attribute(error, "args"))
    if type(error).__module__ in _PLAIN_ERRORS:
        return [attribute(error, "__dict__").get(name) for name in ("cmd", "code", "msg", "reason")]
    for base in type(error).__mro__:
        if base in (OSError, ImportError, SyntaxError):
            parts += [vars(base)[name].__get__(error) for name in _PRINTED if name in vars(base)]
    return parts


def attribute(error: BaseException, name: str) -> Any:
    """Read what the interpreter stored, past any property or __getattr__ of the job's class."""
    return vars(BaseException)[name].__get__(error)


class Describer:
    """Describes the objects of one record, within one allowance of time for the job's own methods."""

    def __init__(self, job_goes_on: bool = False) -> None:
        """If the job may go on, none of its methods is called: a `__str__` may use up what it reads."""
        self.job_goes_on = job_goes_on
        self.met_own_str = False
        self._secrets = redact.known_secrets()
        self._deadline = time.monotonic() + limits.STR_SECONDS
        self._repr = _InertRepr() if job_goes_on else _Repr()
        self._repr.maxlevel, self._repr.maxother = 2, limits.STATEMENT_CHARS

    def text(self, text: str, limit: int = limits.VALUE_CHARS, source: bool = False) -> str:
        """Mask and cut `text`. Masking comes first, so that no cut leaves half of a secret."""
        seen = limit + limits.STATEMENT_CHARS
        masked = redact.redact(text[:seen], self._secrets, source=source)
        if len(text) > seen:
            masked = f"{masked[: limit - 50]}... [cut from {len(text):,} characters]"
        # A lone surrogate, as an undecodable file name leaves, is not valid in JSON.
        return limits.cut(masked, limit).encode("utf-8", "backslashreplace").decode()

    def message(self, error: BaseException) -> str:
        if _is_inert(error):
            return self.text(_attempt(str, error), limits.MESSAGE_CHARS)
        self.met_own_str = True
        if not self.job_goes_on:
            return self.text(self._in_time(str, error), limits.MESSAGE_CHARS)
        arguments = attribute(error, "args")[: limits.VALUES]
        if len(arguments) == 1 and issubclass(type(arguments[0]), BaseException):  # As in `sys.exit(error)`.
            arguments = attribute(arguments[0], "args")[: limits.VALUES]
        words = (each if type(each) is str else _attempt(self._repr.repr, each) for each in arguments)
        return self.text(", ".join(words), limits.MESSAGE_CHARS)

    def values(self, values: Mapping[str, object], quote: bool) -> dict[str, object]:
        """Describe locals, which are all quoted as `repr` would, or context, whose plain values stay as they are."""
        items = list(values.items())
        described = {
            self.text(str(name)): self._value(str(name), value, quote) for name, value in items[: limits.VALUES]
        }
        if len(items) > limits.VALUES:
            described["..."] = f"{len(items) - limits.VALUES} more were cut"
        return described

    def _value(self, name: str, value: Any, quote: bool) -> object:
        if redact.is_secret(name):
            return redact.MASK
        if not quote:
            if type(value) in (bool, int, float) and abs(value) < 2**53:
                return value
            if type(value) is str or (not self.job_goes_on and _is_text(value)):
                return self.text(_attempt(str, value))
        describe = _attempt if self.job_goes_on or type(value) in _PLAIN else self._in_time
        return self.text(describe(self._repr.repr, value))

    def _in_time(self, describe: Callable[[Any], str], value: object) -> str:
        """Call the job's own code in a thread that can be left behind if it is slow."""
        result = [f"<{type(value).__name__} took too long to describe>"]
        done = _thread.allocate_lock()
        done.acquire()

        def work() -> None:
            result[0] = _attempt(describe, value)
            done.release()

        remaining = self._deadline - time.monotonic()
        if sys.is_finalizing():  # A new thread would never get to run.
            work()
        elif remaining > 0:
            try:
                _thread.start_new_thread(work, ())
            except RuntimeError:  # The process is out of threads.
                work()
            done.acquire(timeout=remaining)
        return result[0]


def _is_text(value: object) -> bool:
    return isinstance(value, str) or hasattr(type(value), "__fspath__")


def _attempt(describe: Callable[[Any], str], value: object) -> str:
    try:
        return describe(value)
    except BaseException:
        if isinstance(value, BaseException):
            return "<exception str() failed>"
        return f"<unprintable {type(value).__name__}>"


def matter_to(message: str) -> bool:
    return bool(_ABOUT_ARRAYS.search(message[:1000]))


def _describe_array(array: Any) -> str:
    device = f", device={array.device}" if hasattr(array, "device") else ""
    return f"{type(array).__name__}(shape={tuple(array.shape)}, dtype={array.dtype}{device})"


def in_statement(frame: FrameType, line: int) -> dict[str, str]:
    """Describe each name, attribute or item in the statement at `line` that is an array, or a list of them."""
    found: dict[str, str] = {}
    scopes = [each for each in (frame.f_locals, frame.f_globals) if type(each).__module__ == "builtins"]
    for expression in _EXPRESSION.finditer(_statement(frame.f_code.co_filename, line)):
        name = expression[1]
        value = next((scope[name] for scope in scopes if name in scope), None)
        for step in re.finditer(_STEP, expression[0]):
            if _is_array(value):
                break
            name, value = name + step[0], _part(value, *step.groups())
        try:
            if len(found) < _MOST and (text := _described(value)):
                found[name] = text
        except Exception:  # A nested or an uninitialised tensor has no shape.
            pass
    return found


def _statement(file: str, line: int) -> str:
    text = ""
    for number in range(line, line + _LINES):
        text += linecache.getline(file, number)[:1000]
        if sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")):
            break
    return text


def _is_array(value: object) -> bool:
    kind = type(value)
    return str(kind.__module__).partition(".")[0] in _LIBRARIES and hasattr(kind, "shape") and hasattr(kind, "dtype")


def _described(value: Any) -> str | None:
    if type(value) in (list, tuple) and value and all(map(_is_array, value[:_MOST])):
        more = f", and {len(value) - _MOST:,} more" if len(value) > _MOST else ""
        return f"[{', '.join(map(_describe_array, value[:_MOST]))}{more}]"
    return _describe_array(value) if _is_array(value) else None


def _part(value: Any, attribute: str | None, key: str | None, other_key: str | None, index: str | None) -> Any:
    if attribute is None:
        if type(value) is dict:
            return value.get(int(index) if index else key or other_key)
        fits = index and type(value) in (list, tuple) and -len(value) <= int(index) < len(value)
        return value[int(index or 0)] if fits else None
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    # A PyTorch module keeps its parts in these, and serves them from a __getattr__.
    tables = (own, *map(own.get, ("_parameters", "_buffers", "_modules")))
    return next((each[attribute] for each in tables if isinstance(each, dict) and attribute in each), None)
