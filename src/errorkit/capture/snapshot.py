"""An exception and its process as plain data: the contents of an error file."""

from __future__ import annotations

import _thread
import linecache
import os
import re
import sys
import time

from .. import identity, limits
from . import journal, values
from .context import shared
from .values import Describer, attribute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    Json = dict[str, Any]

KEY = "errorkit"
VERSION = 1

_ENVIRONMENT = (
    "CUDA_VISIBLE_DEVICES",
    "JOB_COMPLETION_INDEX",
    "MASTER_ADDR",
    "MASTER_PORT",
    "ROCR_VISIBLE_DEVICES",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
)
_LIBRARY = re.compile(r"-packages|/lib(?:64)?/python|\\Lib\\|^<frozen ")
_LINKS = {
    "cause": "The above exception was the direct cause of the following exception:",
    "context": "During handling of the above exception, another exception occurred:",
}


_RAISE = compile("raise", "", "exec").co_code[-2]  # The opcode. Its module needs an extension.


def snapshot(
    error: BaseException, callers: FrameType | None = None, job_goes_on: bool = False, **detail: object
) -> Json:
    """Describe `error`. If it has not reached the top of its stack yet, `callers` is the frame above it."""
    now = time.time_ns()
    describe = Describer(job_goes_on)
    # Reading the locals of a frame that is still running would keep them alive.
    chain = _Walk(describe, with_arrays=not detail.get("in_flight")).chain(error, callers)
    newest = chain[-1]
    if describe.met_own_str:
        detail["own_str"] = True
    return envelope(
        f"{type(error).__name__}: {newest['message']}",
        callstack(chain),
        now,
        {
            "errors": chain,
            "host": identity.host(),
            "pid": os.getpid(),
            "ppid": os.getppid(),
            **journal.who(),
            "run": identity.run_id(os.environ),
            "thread": describe.text(_thread_name()),
            "command": describe.text(" ".join(map(str, getattr(sys, "argv", None) or ())), limits.STATEMENT_CHARS),
            "env": {name: describe.text(os.environ[name]) for name in _ENVIRONMENT if name in os.environ},
            "context": context(describe),
            **detail,
        },
    )


def wants_locals() -> bool:
    return os.environ.get("ERRORKIT_LOCALS", "0") not in ("", "0")


def _thread_name() -> str:
    # Never import threading here: it takes whichever thread imports it for the main one, and waits for that at exit.
    threads = getattr(sys.modules.get("threading"), "_active", {})
    return str(getattr(threads.get(_thread.get_ident()), "_name", "MainThread"))


def context(describe: Describer) -> Json:
    values = {name: value for name, value in shared["context"].copy().items() if value is not None}
    return describe.values(values, quote=False)


def envelope(message: str, stack: str, time_ns: int, detail: Json) -> Json:
    """Wrap errorkit's detail in the nested format that torchrun and TorchX read."""
    extra = {"py_callstack": stack, "timestamp": str(time_ns // 10**9)}
    return {
        "message": {"message": message, "extraInfo": extra, "errorCode": 1},
        # Nanoseconds are text, because they are past the integers of JavaScript and of jq.
        KEY: {"version": VERSION, "time_ns": str(time_ns), **detail},
    }


def callstack(chain: list[Json]) -> str:
    """Write a chain out as Python would print it, from the text that is already masked and cut."""
    lines: list[str] = []
    for error in chain:
        if lines:
            lines += ["", _LINKS[error["link"]], ""]
        if error["frames"]:
            lines.append("Traceback (most recent call last):")
        for frame in error["frames"]:
            if frame["file"] is None:
                lines.append(f"  {frame['function']}")
                continue
            lines.append(f'  File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}')
            if frame["code"]:
                lines.append(f"    {frame['code']}")
        lines.append(f"{error['type']}: {error['message']}" if error["message"] else error["type"])
        lines += error.get("notes", ())
        for number, member in enumerate(error.get("members", ()), 1):
            lines.append(f"+---------------- {number} ----------------")
            lines += [f"| {line}" for line in callstack(member).splitlines()]
    return "\n".join(lines) + "\n"


class _Walk:
    """One walk over an exception's chain and groups, which may be cyclic or endless."""

    def __init__(self, describe: Describer, with_arrays: bool) -> None:
        self.describe, self.with_arrays = describe, with_arrays
        self.seen: set[int] = set()
        self.budget = limits.ERRORS
        self.locals_chars = 0
        self.with_locals = wants_locals()

    def chain(self, error: BaseException, callers: FrameType | None = None, depth: int = 0) -> list[Json]:
        links: list[tuple[BaseException, str | None]] = []
        current: BaseException | None = error
        while current is not None and (not links or id(current) not in self.seen):
            self.seen.add(id(current))
            cause = attribute(current, "__cause__")
            hidden = attribute(current, "__suppress_context__")
            links.append((current, "context" if cause is None else "cause"))
            current = cause if cause is not None or hidden else attribute(current, "__context__")
        links[-1] = (links[-1][0], None)

        dropped = len(links) - limits.CHAIN
        if dropped > 0:  # The oldest say where it began, and the newest how it ended.
            del links[limits.CHAIN // 2 : -limits.CHAIN // 2]
        self.budget -= len(links)
        chain = [self._error(each, link, callers if each is error else None, depth) for each, link in reversed(links)]
        if dropped > 0:
            chain[-1].setdefault("notes", []).append(f"[{dropped:,} exceptions were cut from the middle of this chain]")
        return chain

    def _error(self, error: BaseException, link: str | None, callers: FrameType | None, depth: int) -> Json:
        kind = type(error)
        module = "" if kind.__module__ in ("builtins", "__main__", "__mp_main__") else f"{kind.__module__}."
        message = self.describe.message(error)
        frames, explicit = self._frames(error, callers, self.with_arrays and values.matter_to(message))
        data: Json = {
            "type": self.describe.text(module + kind.__qualname__),
            "message": message,
            "link": link,
            "explicit": explicit,
            "frames": frames,
        }
        if issubclass(kind, SyntaxError):
            file, line, source = (vars(SyntaxError)[name].__get__(error) for name in ("filename", "lineno", "text"))
            if type(file) is str and type(line) is int:
                frames.append(self._frame(file, line, "<module>", source if type(source) is str else ""))
        notes = attribute(error, "__dict__").get("__notes__")
        notes = [note for note in notes if isinstance(note, str)] if isinstance(notes, (list, tuple)) else []
        if len(notes) > limits.VALUES:
            notes[limits.VALUES :] = [f"[{len(notes) - limits.VALUES:,} more notes were cut]"]
        # By name, so that the backport for Python 3.10 counts too.
        if any(base.__name__ == "BaseExceptionGroup" for base in kind.__mro__):
            members = error.exceptions  # type: ignore[attr-defined]
            kept = [
                self.chain(each, None, depth + 1) for each in members if self.budget > 0 and depth < limits.GROUP_DEPTH
            ]
            data["members"] = kept
            if len(kept) < len(members):
                notes.append(f"[{len(members) - len(kept):,} members of this group were cut]")
        if notes:
            data["notes"] = [self.describe.text(note, limits.STATEMENT_CHARS) for note in notes]
        return data

    def _frames(self, error: BaseException, callers: FrameType | None, with_arrays: bool) -> tuple[list[Json], bool]:
        calls: list[tuple[FrameType, int]] = []
        while callers is not None:
            calls.append((callers, callers.f_lineno))
            callers = callers.f_back
        calls.reverse()
        explicit = False
        entry = attribute(error, "__traceback__")
        while entry is not None:
            calls.append((entry.tb_frame, entry.tb_lineno))
            if entry.tb_next is None and 0 <= entry.tb_lasti < len(entry.tb_frame.f_code.co_code):
                explicit = entry.tb_frame.f_code.co_code[entry.tb_lasti] == _RAISE
            entry = entry.tb_next

        calls = [call for call in calls if not journal.is_ours(call[0].f_code.co_filename)]
        dropped = len(calls) - limits.FRAMES
        if dropped > 0:
            del calls[limits.FRAMES // 2 : -limits.FRAMES // 2]
        frames = []
        # The last frame failed, and the last outside a library is the line that its owner can change.
        own = [frame for frame, _ in calls if with_arrays and not _LIBRARY.search(frame.f_code.co_filename)]
        failing = [*own[-1:], calls[-1][0]] if with_arrays and calls else []
        for frame, line in calls:
            file = frame.f_code.co_filename
            try:
                source = linecache.getline(file, line or 0, None if self.describe.job_goes_on else frame.f_globals)
            except Exception:  # A loader of the job's failed, or the interpreter is shutting down.
                source = ""
            frames.append(self._frame(file, line, frame.f_code.co_name, source))
            if self.with_locals:
                frames[-1]["locals"] = self._locals(frame)
            if frame in failing and (shapes := values.in_statement(frame, line or 0)):
                named = {self.describe.text(name): limits.cut(text, limits.KIB) for name, text in shapes.items()}
                frames[-1]["locals"] = {**named, **frames[-1].get("locals", {}), **named}
        if dropped > 0:
            gap = {"function": f"[{dropped:,} frames were cut]", "file": None, "line": None, "code": None}
            frames.insert(limits.FRAMES // 2, gap)
        return frames, explicit

    def _locals(self, frame: FrameType) -> Json:
        if self.locals_chars > limits.LOCALS_CHARS:
            return {"...": "cut, as this record has too many locals"}
        variables = {name: value for name, value in frame.f_locals.items() if not str(name).startswith("__")}
        described = self.describe.values(variables, quote=True)
        self.locals_chars += sum(len(name) + len(str(value)) for name, value in described.items())
        return described

    def _frame(self, file: str, line: int | None, function: str, source: str) -> Json:
        return {
            "function": function,
            "file": file.encode("utf-8", "backslashreplace").decode(),
            "line": line,
            "code": self.describe.text(source.strip(), source=True) or None,
        }
