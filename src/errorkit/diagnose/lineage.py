"""The way down from a job's launcher to the process that failed, where no supervisor saw the tree."""

import re
from collections.abc import Sequence

from ..model import Frame
from .events import Event

_LOADER = re.compile(r"in (DataLoader worker) process (\d+)")
_STARTED_A_CHILD = re.compile(r"ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception")
_MOST = 8


def workers(event: Event) -> tuple[str, ...]:
    """Name the worker that an error was passed on from."""
    steps = []
    for error in event.what.chain:
        if error.link == "quote" and (loader := _LOADER.search(error.message[:200])):
            steps.append(" ".join(loader.groups()))
        elif error.short_type.endswith("RemoteTraceback") and not steps:
            steps.append("pool worker")
    return tuple(steps)


def is_a_process(event: Event) -> bool:
    """multiprocessing heads a worker's traceback with its name, just as threading does a thread's."""
    frames = [frame for error in event.what.chain for frame in error.frames[:1]]
    return event.who.thread is not None and not event.account.recorded and any(map(_begins_a_worker, frames))


def _begins_a_worker(frame: Frame) -> bool:
    return frame.function == "_bootstrap" and (frame.file or "").endswith("process.py")


def path(event: Event, wrappers: Sequence[Event]) -> tuple[str, ...]:
    """In a log, each parent that waited for the failure then prints a traceback of its own."""
    parents = sorted(
        (each for each in wrappers[: 100 * _MOST] if each.follows(event) and _reports_a_child(each)),
        key=lambda each: each.account.when or ("", 0),
        reverse=True,
    )
    above = [*dict.fromkeys(filter(None, map(_script, parents)))][:_MOST]
    below = [f"process {event.who.thread}"] if is_a_process(event) else []
    script, rank = None if below else _script(event), event.who.rank
    own = script or ("a child process" if above and not below else None)
    if rank is not None:
        own = f"{script} (rank {rank})" if script else f"rank {rank}"
    steps = tuple(dict.fromkeys((*above, *filter(None, [own]), *below)))
    return steps if above or below or workers(event) else ()


def _reports_a_child(wrapper: Event) -> bool:
    by_type = any(_STARTED_A_CHILD.search(error.type or "") for error in wrapper.what.chain)
    return by_type or bool(wrapper.meaning.rule and "(?P<code>" in wrapper.meaning.rule.pattern)


def _script(event: Event) -> str | None:
    """Name a program by the file at the top of its stack."""
    frames = event.what.chain[-1].frames if event.what.chain else event.meaning.frames
    top = next((frame for frame in frames[:4] if frame.function == "<module>" and frame.file), None)
    name = re.split(r"[/\\]", top.file or "")[-2:] if top else []
    return (
        "torchrun" if name in (["distributed", "run.py"], ["distributed", "launch.py"]) else next(reversed(name), None)
    )
