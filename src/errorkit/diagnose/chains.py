"""Within one process: which exception of a chain leads."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from ..model import Error, Frame
from ..rules import Rule
from ..rules.rule import CONTROL_FLOW

# With no source to go by, these are taken for accidents, and other types for a `raise`.
_ACCIDENTS = ("AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError")


def lead(chain: Sequence[Error], rule_of: Callable[[Error], Rule | None]) -> int:
    """Return the index of the error that says best what went wrong."""
    index = len(chain) - 1
    while index and chain[index].link and _yields(chain[index], chain[index - 1], rule_of):
        index -= 1
    return index


def _yields(error: Error, older: Error, rule_of: Callable[[Error], Rule | None]) -> bool:
    if error.link == "quote" or (error.is_exit and error.number is not None):
        return True
    older_rule, rule = rule_of(older), rule_of(error)
    if older_rule and older_rule.category == CONTROL_FLOW and error.link == "context":
        return False
    if rule and rule.role == "wrapper":
        return True
    # A pool raises a copy of its worker's error, from a carrier of the worker's traceback.
    if older.link == "quote" and older.short_type.endswith("RemoteTraceback"):
        return True
    return older.gist == error.gist or (error.link == "context" and not _deliberate(error, older))


def _deliberate(error: Error, handled: Error) -> bool:
    """Tell whether `error` was raised on purpose by the code that was handling the other."""
    if error.type == "SystemExit":
        return True
    if not (error.frames and handled.frames):
        return error.short_type not in _ACCIDENTS
    handler, last = handled.frames[0], error.frames[-1]
    if (last.file, last.function) == (handler.file, handler.function):
        return error.short_type not in _ACCIDENTS if error.explicit is None else error.explicit
    # The handler may leave the `raise` to a helper.
    return bool(error.explicit) and any(word in (last.function or "").lower() for word in ("raise", "throw", "fail"))


def frames(chain: Sequence[Error], index: int) -> tuple[Frame, ...]:
    """Return an error's frames. Its traceback starts where it was caught, so those that masked it add the callers."""
    stack = chain[index].frames
    for masking in takewhile(lambda error: error.link == "context", chain[index + 1 :]):
        stack = (_callers(masking.frames, stack) or ()) + stack
    return stack


def deepened(stack: tuple[Frame, ...], cause: Error | None) -> tuple[Frame, ...]:
    """Carry a stack on into that of the error that it was raised from, if that has more of the job's own code."""
    deeper = cause.frames if cause and any(not frame.in_library for frame in cause.frames[1:]) else ()
    callers = _callers(stack, deeper)
    return stack + deeper if callers is None else callers + deeper if callers == stack[:-1] else stack


def _callers(outer: tuple[Frame, ...], inner: tuple[Frame, ...]) -> tuple[Frame, ...] | None:
    return next((outer[:depth] for depth, frame in enumerate(outer) if inner and frame[:2] == inner[0][:2]), None)
