"""JSON as other writers and people leave it."""

import json
import os
from typing import Any

import orjson

from .. import limits
from .encoding import text_of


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


def complaint(path: str, problem: OSError | ValueError) -> str:
    """Say in one sentence why a file could not be read."""
    if isinstance(problem, FileNotFoundError):
        return f"{path} does not exist."
    return f"{path} cannot be read ({problem.strerror})." if isinstance(problem, OSError) else f"{path} {problem}."
