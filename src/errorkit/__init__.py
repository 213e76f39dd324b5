"""When a job made of many processes dies, name the process that failed and say why."""

from __future__ import annotations

from .capture import handler as _handler
from .capture.context import set_context
from .capture.handler import ErrorHandler, get_error_handler
from .capture.record import record

__version__ = "0.2.0"

__all__ = [
    "ChildFailedError",
    "ErrorHandler",
    "Failure",
    "Frame",
    "Group",
    "ProcessFailure",
    "Report",
    "Rule",
    "Triage",
    "explain",
    "get_error_handler",
    "inspect",
    "record",
    "run",
    "set_context",
    "triage",
]

_NOT_AVAILABLE = "<N/A>"  # PyTorch keeps this private, and launchers import it all the same.

# A worker needs none of these, so it does not pay for importing them.
_LAZY = {
    "ChildFailedError": "launch.child_failed",
    "Failure": "model",
    "Frame": "model",
    "Group": "model",
    "ProcessFailure": "launch.process_failure",
    "Report": "model",
    "Rule": "rules",
    "Triage": "model",
    "explain": "api",
    "inspect": "supervise.inspect",
    "run": "supervise.run",
    "triage": "api",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .api import explain, triage
    from .launch.child_failed import ChildFailedError
    from .launch.process_failure import ProcessFailure
    from .model import Failure, Frame, Group, Report, Triage
    from .rules import Rule
    from .supervise.inspect import inspect
    from .supervise.run import run
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'errorkit' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = value = getattr(import_module(f".{_LAZY[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _root_record(error: Any) -> _handler.HandUp | None:
    from .launch.child_failed import root_record

    return root_record(error)


# Choosing among failed children takes the ranking, which capture may not import.
_handler.root_record = _root_record
