"""The shapes of the arrays that a failing line names. Finding them runs none of the job's code."""

from __future__ import annotations

import linecache
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_LIBRARIES = ("torch", "numpy", "jax", "jaxlib", "cupy", "tensorflow")
_ABOUT_ARRAYS = re.compile(r"(?i)shape|\bsize|\bdim|dtype|\btype\b|\bcast|device|broadcast|\baxis|tensor")
_STEP = r"""\.(\w+)|\[(?:'([^']*)'|"([^"]*)"|(-?\d{1,9}))\]"""
_EXPRESSION = re.compile(rf"(?<![\w.])([A-Za-z_]\w*)(?:{_STEP})*")
_MOST = 8  # Arrays of one line, and of one list.
_LINES = 8  # Of one statement.


def matter_to(message: str) -> bool:
    return bool(_ABOUT_ARRAYS.search(message[:1000]))


def describe(array: Any) -> str:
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
        return f"[{', '.join(map(describe, value[:_MOST]))}{more}]"
    return describe(value) if _is_array(value) else None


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
