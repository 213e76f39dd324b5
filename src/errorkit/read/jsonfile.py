"""JSON as other writers and people leave it, and a report that was saved as JSON."""

import functools
import json
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, Union, get_args, get_origin, is_typeddict

import orjson

from .. import limits
from ..model import SCHEMA, Report
from .decode import text_of

_hints = functools.cache(typing.get_type_hints)


class TooManyValuesError(ValueError):
    """It was not parsed, so it may not be JSON at all."""


def load(path: str) -> Any:
    with open(path, "rb") as file:
        # Asking for the limit outright would allocate that much for every file.
        return loads(file.read(min(os.fstat(file.fileno()).st_size, limits.JSON_BYTES) + 1))


def loads(data: bytes) -> Any:
    """Parse `data`. Raises ValueError, with a phrase that can follow the file's name."""
    if len(data) > limits.JSON_BYTES:
        raise ValueError(f"is over the limit of {limits.JSON_BYTES // limits.MIB} MiB for JSON")
    if len(data) > limits.JSON_CONTAINERS:
        _check_counts(data.decode("latin-1"))
    try:
        return orjson.loads(data)
    except ValueError:
        pass
    # orjson refuses a BOM, UTF-16, NaN, lone surrogates and raw control characters.
    text = text_of(data).strip("\x1a \t\r\n")
    if not text:
        raise ValueError("is empty")
    _check_counts(text)  # In UTF-16, the bytes did not show where the strings are.
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"is cut off or is not JSON ({error})") from None


def _check_counts(text: str) -> None:
    """Count the brackets and commas outside strings, since neither parser can be stopped part of the way."""
    text = text.replace("\\\\", "").replace('\\"', "")
    containers = values = quotes = 0
    for start in range(0, len(text), limits.MIB):
        pieces = text[start : start + limits.MIB].split('"')
        outside = "".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        containers += outside.count("{") + outside.count("[")
        values += outside.count(",")
        if containers > limits.JSON_CONTAINERS:
            raise TooManyValuesError(f"is over the limit of {limits.JSON_CONTAINERS:,} lists and objects for JSON")
        if values > limits.JSON_VALUES:
            raise TooManyValuesError(f"is over the limit of {limits.JSON_VALUES:,} values for JSON")


def integer(value: object) -> int | None:
    """Return `value` if it is a whole number of a sane size, or is one written as text."""
    if value is None:
        return None
    if type(value) is str and 0 < len(value) < 21 and value.isascii() and value.removeprefix("-").isdigit():
        value = int(value)
    return value if type(value) is int and -(2**63) < value < 2**63 else None


def text(value: object) -> str | None:
    return value if type(value) is str else None


@functools.cache
def checker(kind: Any) -> Callable[[Any], Any]:
    """Return a function that gives parsed JSON the type `kind`, or None. Keys and items that do not fit are dropped."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return checker(parts[0])
    if origin is Literal:
        return lambda data: data if data in parts else None
    if origin is list:
        item = checker(parts[0])
        return lambda data: [each for each in map(item, data) if each is not None] if type(data) is list else None
    if origin is dict or is_typeddict(kind):
        fields = {} if parts else {name: checker(hint) for name, hint in _hints(kind).items()}
        other = checker(parts[1] if parts else None)

        def mapping(data: Any) -> dict[str, Any] | None:
            if type(data) is not dict:
                return None
            return {key: each for key, value in data.items() if (each := fields.get(key, other)(value)) is not None}

        return mapping
    if hasattr(kind, "_fields"):  # JSON has a named tuple as a list.
        columns = [checker(hint) for hint in _hints(kind).values()]

        def row(data: Any) -> Any:
            if type(data) is not list or len(data) != len(columns):
                return None
            values = [column(each) for column, each in zip(columns, data, strict=True)]
            return None if None in values else kind(*values)

        return row
    return integer if kind is int else lambda data: data if type(data) is kind else None


def complaint(path: str, problem: OSError | ValueError) -> str:
    """Say in one sentence why a file could not be read."""
    if isinstance(problem, FileNotFoundError):
        return f"{path} does not exist."
    return f"{path} cannot be read ({problem.strerror})." if isinstance(problem, OSError) else f"{path} {problem}."


def is_report(data: object) -> bool:
    return isinstance(data, dict) and "schema" in data and "root_cause" in data


def read_report(data: dict[str, Any]) -> Report:
    """Raises ValueError, with a phrase that can follow the file's name."""
    if SCHEMA not in (data["schema"], integer(data["schema"])):
        raise ValueError(f"is a report of schema {str(data['schema'])[:20]}, and this errorkit reads schema {SCHEMA}")
    report: Report = _load(Report, data, "report")
    return report


def _load(kind: Any, data: Any, where: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if data is None else _load(parts[0], data, where)
    if origin is Literal and data in parts:
        return data
    if origin is tuple and type(data) is list and (parts[-1] is ... or len(data) == len(parts)):
        return tuple(_load(parts[0], each, where) for each in data)
    if origin is Mapping and type(data) is dict:
        return {key: _load(parts[1], value, where) for key, value in data.items()}
    if kind is int and (number := integer(data)) is not None:
        return number
    if (kind is not int and type(data) is kind) or (kind is object and not isinstance(data, (dict, list))):
        return data
    if origin is None and kind not in (int, str, bool, object) and type(data) is dict:
        fields = {
            name: _load(hint, data[name], f"{where}.{name}") for name, hint in _hints(kind).items() if name in data
        }
        try:
            return kind(**fields)
        except TypeError:
            raise ValueError(f"is a damaged report, as {where} lacks a key") from None
    raise ValueError(f"is a damaged report, as {where} has the wrong type")
