"""A team's own rules: loaded from TOML, and checked however they were made."""

import dataclasses
import re
import sys
from typing import get_args

from ..model import Role
from ..rules import Rule
from .decode import text_of

_FIELDS = [field.name for field in dataclasses.fields(Rule)]


def read_rules(path: str) -> list[Rule]:
    """Raises ValueError, with one line that names the file, the rule and the field."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with open(path, "rb") as file:
            data = file.read()
        tables = tomllib.loads(text_of(data))
        entries = tables.pop("rule", None)
        if tables or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("expected only [[rule]] tables")
        return [_rule(number, entry) for number, entry in enumerate(entries, 1)]
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _rule(number: int, entry: dict[str, object]) -> Rule:
    name = repr(entry["name"]) if "name" in entry else number
    for field in entry.keys() - _FIELDS:
        raise ValueError(f"rule {name}, field {field!r}: unknown (the fields are {', '.join(_FIELDS)})")
    for field in ("name", "pattern"):
        if field not in entry:
            raise ValueError(f"rule {name}, field {field!r}: missing")
    return checked(Rule(**entry))  # type: ignore[arg-type]


def checked(rule: Rule) -> Rule:
    """Return `rule`, or raise ValueError if it cannot work or fails its own examples."""

    def wrong(field: str, why: str) -> ValueError:
        return ValueError(f"rule {rule.name!r}, field {field!r}: {why}")

    for field in _FIELDS:
        value, kind = getattr(rule, field), bool if field == "retryable" else str
        if (value is not None or field == "pattern") and (not isinstance(value, kind) or value == ""):
            raise wrong(field, "must be true or false" if kind is bool else "must be text, and not empty")
    if rule.role not in get_args(Role):
        raise wrong("role", f"must be one of {', '.join(get_args(Role))}")
    try:
        pattern = re.compile(rule.pattern)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise wrong("pattern", str(error)) from None
    if rule.example is not None and not pattern.search(rule.example):
        raise wrong("example", "the pattern does not match it")
    if rule.near_miss is not None and pattern.search(rule.near_miss):
        raise wrong("near_miss", "the pattern matches it")
    return rule
