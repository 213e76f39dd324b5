"""Error files: errorkit's own, and the nested and flat ones of PyTorch."""

import functools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, cast, get_args

from .. import limits
from ..evidence import Account, Instant, What, Who
from ..model import MAIN_THREADS, Chaining, Error, Frame, Kind
from .jsonfile import integer, text
from .logs import read_text

KEY = "errorkit"
_LAST_SECOND = 32_503_680_000  # Of the year 2999. A larger timestamp is in a finer unit.
_TYPED = re.compile(r"([A-Za-z_][\w.]{0,200}(?:Error|Exception|Exit|Interrupt))(?:: |$)")
_QUOTES = re.compile(r'Traceback \(most recent call last\)|^  File "', re.MULTILINE)
_DEATHS = tuple(kind for kind in get_args(Kind) if kind != "exception")
_NO_DETAIL: dict[str, Any] = {}
_recent_stacks: list[tuple[object, tuple[Frame, ...]]] = []


def is_error_file(data: object) -> bool:
    """Tell whether `data` has either format."""
    message = data.get("message") if isinstance(data, dict) else None
    return isinstance(message, str) or (isinstance(message, dict) and ("extraInfo" in message or "message" in message))


def detail(data: dict[str, Any]) -> dict[str, Any]:
    """Return errorkit's own part of a record. A later version may add keys to it, and changes none."""
    found = data.get(KEY)
    return found if type(found) is dict else _NO_DETAIL


def seconds(data: dict[str, Any]) -> float | None:
    """Return the time that PyTorch's part of a record gives."""
    message = data["message"]
    extra = message.get("extraInfo") if type(message) is dict else None
    stamp = extra.get("timestamp") if type(extra) is dict else data.get("timestamp")
    try:
        try:
            value = float(stamp)  # type: ignore[arg-type]
        except ValueError:
            value = datetime.fromisoformat(str(stamp).strip().replace("Z", "+00:00")).timestamp()
    except (TypeError, ValueError, OverflowError, OSError):
        return None
    for unit in (1, 1e3, 1e6, 1e9):
        if 0 <= value / unit < _LAST_SECOND:
            return value / unit
    return None


def time_ns(data: dict[str, Any]) -> int | None:
    """Return a record's time, as finely as it gives it."""
    fine = integer(detail(data).get("time_ns"))
    if fine is not None and fine >= 0:
        return fine
    coarse = seconds(data)
    return None if coarse is None else min(round(coarse * 1e6) * 1000, 2**63 - 1)


def accounts(data: dict[str, Any], path: str) -> list[Account]:
    """Return the account in a record, or one for each member of its exception group."""
    ours, time = detail(data), time_ns(data)
    host, env, context, steps = text(ours.get("host")), ours.get("env"), ours.get("context"), ours.get("path")
    message, kind = data["message"], ours.get("kind")
    who = Who(
        integer(ours.get("rank")),
        integer(ours.get("local_rank")),
        host,
        integer(ours.get("pid")),
        text(ours.get("thread")),
        tuple(map(str, steps[: limits.TREE_DEPTH])) if type(steps) is list else (),
    )
    # In a file that errorkit wrote, errorCode is a placeholder until a parent has seen the real one.
    code = integer(ours.get("exit_code") if ours else message.get("errorCode") if type(message) is dict else None)
    signal = text(ours.get("signal"))
    if kind in _DEATHS:
        whats = [What(cast(Kind, kind), (), code, signal, text(ours.get("message")) or "", _frames(ours.get("frames")))]
    else:
        chains = list(_chains(ours.get("errors"), [limits.ERRORS])) or _foreign_chains(message)
        whats = [What("exception", chain, code, signal) for chain in chains]
    # PyTorch's files name no host, so their times say nothing about each other until their place gives a clock.
    when = None if time is None or host is None else Instant(host, time)
    devices = text(env.get("CUDA_VISIBLE_DEVICES")) if type(env) is dict else None
    ended, context = "process" if who.thread in MAIN_THREADS else "thread", values(context) if context else None
    return [Account("record", who, what, when, path + ":1", ended, time, context, devices) for what in whats]  # type: ignore[arg-type]


def values(data: object) -> dict[str, object] | None:
    """Return a context, or a frame's locals, as names and plain values."""
    if type(data) is not dict:
        return None
    items = list(data.items())[: limits.VALUES + 1]
    return {name: value if _is_plain(value) else str(value) for name, value in items if type(value) not in (dict, list)}


def _is_plain(value: object) -> bool:
    """Tell whether JSON can carry a value as it is, which it cannot with NaN or a huge number."""
    return isinstance(value, str) or (isinstance(value, (int, float)) and abs(value) < 2**53)


def _frames(data: object) -> tuple[Frame, ...]:
    """Ranks record the same frames, and comparing them with the last ones read is much quicker than converting."""
    for known, frames in _recent_stacks[:]:
        if data == known:
            return frames
    frames = tuple(
        Frame(
            text(frame.get("function")),
            text(frame.get("file")),
            integer(frame.get("line")),
            text(frame.get("code")),
            tuple((name, str(value)) for name, value in (values(frame.get("locals")) or {}).items()),
        )
        for frame in (data[-limits.FRAMES - 2 :] if type(data) is list else ())
        if type(frame) is dict
    )
    _recent_stacks[:] = [(data, frames), *_recent_stacks[:3]]
    return frames


def _chains(errors: object, budget: list[int], depth: int = 0) -> Iterator[tuple[Error, ...]]:
    """Yield a chain once for each member of the newest group in it, with that member ahead of the group."""
    chain: list[Error] = []
    members: list[object] = []
    for data in errors[-limits.CHAIN :] if type(errors) is list else ():
        if type(data) is not dict:
            continue
        budget[0] -= 1
        link, explicit, notes = data.get("link"), data.get("explicit"), data.get("notes")
        error = Error(
            text(data.get("type")),
            limits.cut(text(data.get("message")) or "", limits.MESSAGE_CHARS),
            _frames(data.get("frames")),
            cast(Chaining, link) if link in ("cause", "context") and chain else None,
            explicit if type(explicit) is bool else None,
            tuple(note for note in notes[: limits.VALUES + 2] if type(note) is str) if type(notes) is list else (),
        )
        if type(data.get("members")) is list and data["members"] and depth < limits.GROUP_DEPTH:
            chain, members = [error._replace(link="quote")], data["members"]
        else:
            chain += _with_quoted(error)
    if not members:
        yield from [tuple(chain)] if chain else []
        return
    inner = [each for member in members if budget[0] > 0 for each in _chains(member, budget, depth + 1)]
    for member in inner or [()]:
        yield (*member, *chain)


def _with_quoted(error: Error) -> tuple[Error, ...]:
    """Put the traceback that an error's message quotes, if it does, ahead of that error."""
    if "\n" not in error.message or error.short_type.endswith("ChildFailedError") or not _QUOTES.search(error.message):
        return (error,)
    quoted = [chain for chain in _parse(error.message) if chain[-1].frames]
    if not quoted:
        return (error,)
    oldest, *newer = quoted[0]
    return (oldest._replace(link=error.link and "cause"), *newer, error._replace(link="quote"))


@functools.lru_cache(maxsize=256)
def _parse(traceback: str) -> list[tuple[Error, ...]]:
    return read_text(traceback)


def _foreign_chains(message: Any) -> list[tuple[Error, ...]]:
    stack: object = message
    if type(message) is dict:
        extra = message.get("extraInfo")
        stack, message = extra.get("py_callstack") if type(extra) is dict else None, message.get("message")
    if type(stack) is list:  # As old versions of PyTorch wrote it.
        stack = "\n".join(line.rstrip("\n") for line in stack if type(line) is str)
    message = limits.cut(text(message) or "", limits.MESSAGE_CHARS)
    typed = _TYPED.match(message)
    frameless = Error(typed[1], message[typed.end() :]) if typed else Error(None, message)
    if type(stack) is not str or "File " not in stack:
        return [(frameless,)]
    if len(stack) > limits.LINE_BYTES:
        stack = stack[: limits.LINE_BYTES // 2] + "\n" + stack[-limits.LINE_BYTES // 2 :]
    # Most are one plain traceback, whose frames are the same on every rank though its message is not.
    head, _, last = stack.rstrip("\n").rpartition("\n")
    name, _, words = last.partition(": ")
    if typed and words == frameless.message and name.endswith(typed[1]) and head.count("Traceback") == 1:
        plain = _parse(f"{head}\n{name}: .")
        if plain and plain[0][-1].type == name:
            return [(plain[0][-1]._replace(message=words),)]
    chains = _parse(stack)
    if not chains or chains[0][-1].type is None:  # Frames alone, with no header or no exception line.
        chains = _parse(f"Traceback (most recent call last):\n{stack.rstrip()}\nException")
        return [(frameless._replace(frames=chains[0][-1].frames),)] if chains else [(frameless,)]
    return chains
