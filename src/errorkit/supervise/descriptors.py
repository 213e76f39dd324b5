"""The supervisor's descriptors, whichever ones it was started with."""

import os
import select
import sys

from ..capture.guard import guarded


def fill_closed_streams() -> None:
    """Keep errorkit's own files from landing on a standard descriptor that was closed. The job finds it closed."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(number)


def say(complaint: str) -> None:
    """Print a line of errorkit's own, if standard error can take it."""
    guarded(os.write, 2, f"errorkit: {complaint}\n".encode(errors="backslashreplace"), quiet=True)


def ready(
    numbers: list[int], timeout: float | None = None, writing: bool = False, broken: int | None = None
) -> list[int]:
    """Wait until some of these can be read, or written, and return them. On Linux, also until a pipe is `broken`."""
    if sys.platform != "linux":  # macOS cannot poll a terminal.
        return select.select([] if writing else numbers, numbers if writing else [], [], timeout)[writing]
    # select refuses a number past 1,023, which is where ours are if that many were inherited.
    poll = select.poll()
    for number in numbers:
        poll.register(number, select.POLLOUT if writing else select.POLLIN)
    if broken is not None:
        poll.register(broken, 0)
    return [number for number, _ in poll.poll(None if timeout is None else 1000 * timeout)]
