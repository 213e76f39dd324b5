"""A process's journal: the file, open in advance, that takes what a dying process cannot write as a record.

After a fatal signal no Python code runs, and faulthandler can only dump the stack to a descriptor. Between
such dumps go events, one to a line: `@name`, then `key=value` fields, all separated by tabs.
"""

from __future__ import annotations

import os
import sys
import time

from .. import identity, limits
from .guard import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

SUFFIX = ".journal"
BESIDE = "+"  # Between an error file's name and a writer's, in the name of a file beside it.
FIRST_PID = os.getpid()  # Forked children inherit these two.
IMPORTED_NS = time.time_ns()


def is_ours(file: str) -> bool:
    return file.startswith(_FOLDER)


# By a function's own record of it, because the hook's files have other names than their paths.
_FOLDER = os.path.dirname(is_ours.__code__.co_filename)


def writer(pid: int) -> str:
    return f"{identity.host().replace(os.sep, '_')}-{pid}"


def beside(path: str, pid: int, suffix: str) -> str:
    """Name the file that the process `pid` of this host keeps beside the error file `path`."""
    return f"{path}{BESIDE}{writer(pid)}{suffix}"


def proc_stat(pid: int) -> list[str]:
    """Return the fields of Linux's /proc/PID/stat, from the program's name on."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        name, _, rest = file.read().decode("utf-8", "replace").partition("(")[2].rpartition(")")
    return [name, *rest.split()]


# A module is not imported, or another thread is halfway through that. Any other error may be a signal handler's.
_NOT_THERE = (LookupError, AttributeError, TypeError, ValueError, RuntimeError)


def who() -> dict[str, Any]:
    """Return this process's name and its place in the job, as far as they are known by now.

    This reads private attributes, since the job may have patched the functions that give them.
    """
    found = identity.place(os.environ)
    found["name"] = _script()
    try:
        process = vars(_loaded("multiprocessing.process")["_current_process"])
        if process["_parent_pid"] is not None:
            found.update(name=process["_name"][:100], worker=True)
            if found.get("launcher") != "torchrun" and process["_target"].__module__ == "torch.multiprocessing.spawn":
                found.update(launcher="torchrun", rank=int(process["_args"][1]), local_rank=int(process["_args"][1]))
                found.pop("world_size", None)
    except _NOT_THERE:
        pass
    try:
        group = vars(_loaded("torch.distributed.distributed_c10d")["_world"])["_default_pg"]
        if type(group).__module__.startswith("torch."):
            found.update(launcher="torchrun", rank=int(group.rank()), world_size=int(group.size()))
    except _NOT_THERE:
        pass
    return found


def _loaded(module: str) -> dict[str, Any]:
    return vars(sys.modules[module])


def _script() -> str:
    # Arguments can hold secrets, and masking them would cost more than the rest of start-up.
    script = str((getattr(sys, "argv", None) or [""])[0])
    original = getattr(sys, "orig_argv", None) or ()
    if (script == "-m" or script.endswith("__main__.py")) and "-m" in original[:-1]:
        return str(original[original.index("-m") + 1])
    name = "python" if script in ("", "-", "-c", "-m") else os.path.basename(script)
    return name.encode("utf-8", "backslashreplace").decode()


def line(name: str, /, **fields: object) -> str:
    words = [" ".join(f"{key}={value}".split()) for key, value in fields.items() if value is not None]
    return f"@{name}\t" + "\t".join(words) + "\n"


def event(name: str, /, **fields: object) -> str:
    return line(name, **fields, time=time.time_ns())


def dump(stack: list[tuple[CodeType, int]]) -> str:
    """Return a stack as journals have it: an event, and then faulthandler's layout."""
    lines = [f'  File "{code.co_filename}", line {line or "???"} in {code.co_name}\n' for code, line in stack]
    del lines[limits.FRAMES // 2 : -limits.FRAMES // 2]
    return "".join([event("stack"), "Stack (most recent call first):\n", *lines])


class Journal:
    def __init__(self, path: str, **fields: object) -> None:
        self.path = path
        self.descriptor = Descriptor(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600))
        self.descriptor.move_up()
        fields.update(who(), devices=os.environ.get("CUDA_VISIBLE_DEVICES"))
        self.note("process", pid=os.getpid(), parent=os.getppid(), host=identity.host(), **fields)

    def note(self, name: str, /, **fields: object) -> None:
        self.write(event(name, **fields))

    def write(self, text: str) -> None:
        try:
            if self.descriptor.is_ours():
                os.write(self.descriptor.number, text.encode("utf-8", "replace"))
        except OSError:  # The disk is full, which is for the job to find out.
            pass

    def pulse(self, count: int) -> None:
        """Show the supervisor that the hook runs. Writes go to the end of the file, wherever its offset is."""
        if self.descriptor.is_ours():
            os.lseek(self.descriptor.number, count, os.SEEK_SET)

    def discard(self) -> None:
        self.descriptor.close()
        try:
            os.unlink(self.path)
        except OSError:
            pass
