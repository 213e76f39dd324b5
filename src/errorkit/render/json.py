"""A report or a triage as JSON. The files in schemas/ describe them."""

from collections.abc import Mapping
from typing import Any

import orjson

from ..model import (
    SCHEMA,
    Attempt,
    Branch,
    Cause,
    Error,
    Failure,
    Frame,
    Group,
    JobResult,
    Report,
    StackGroup,
    SuspectHost,
    Triage,
)

# These are released, so a field of the model reaches the JSON only by being listed here.
_KEYS: dict[type, str] = {
    Report: "failed state root_cause confidence reasons groups advice retryable suspect_hosts fingerprint attempts "
    "tree notes stacks",
    Failure: "summary kind exception_type message chain rank local_rank host pid time_ns source thread path context "
    "gpu exit_code signal logged_at output frames role ranks",
    Error: "type message frames link explicit notes",
    Frame: "function file line code locals",
    Group: "summary role count ranks hosts example label last_time_ns",
    Attempt: "name summary rank host fingerprint",
    Branch: "depth name count ranks outcome",
    StackGroup: "depth name count ranks state doing seconds frames",
    Triage: "jobs causes suspect_hosts notes",
    JobResult: "name failed state confidence array task fingerprint retryable hosts paths",
    Cause: "fingerprint summary count jobs retryable confidence role frame advice source",
    SuspectHost: "host failed jobs others_failed others_jobs",
}


def data(report: Report | Triage) -> dict[str, Any]:
    return {"schema": SCHEMA, **_plain(report)}


def document(report: Report | Triage, verbose: bool = False) -> str:
    return orjson.dumps(data(report), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()


def _plain(value: Any) -> Any:
    if keys := _KEYS.get(type(value)):
        fields = ((key, getattr(value, key)) for key in keys.split())
        # Nanoseconds are text, because they are past the integers of JavaScript and of jq.
        return {key: str(each) if key.endswith("_ns") and each is not None else _plain(each) for key, each in fields}
    if isinstance(value, tuple):
        return value if value and type(value[0]) is int else [_plain(each) for each in value]
    return dict(value) if isinstance(value, Mapping) else value
