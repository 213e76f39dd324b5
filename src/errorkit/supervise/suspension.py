"""Suspend the supervisor along with its job, or else the shell would never give the prompt back."""

import contextlib
import os
import sys
import time

from .commands import start_helper
from .job import python_command
from .signals import raise_now

_LOOK_SECONDS = 0.2


class Suspension:
    def __init__(self) -> None:
        self.stopped: dict[int, int] = {}  # The signal that has each child suspended, by pid.
        self.received: set[int] = set()  # The supervisor's own signals, since it was last suspended.

    def follow(self, pids: list[int]) -> None:
        """Only if someone is there to continue it, since a suspended supervisor keeps no time limit."""
        if pids and all(pid in self.stopped for pid in pids):
            number = self.stopped[pids[0]]
            if number in self.received or _under_job_control():
                self.stopped, self.received = {}, set()
                _suspend(number, pids)


def _under_job_control() -> bool:
    """Tell whether the parent keeps this process in a group apart, as a shell does with a job that it may suspend."""
    try:
        return os.getsid(os.getppid()) == os.getsid(0) and os.getpgid(os.getppid()) != os.getpgrp()
    except OSError:
        return False


def _suspend(number: int, pids: list[int]) -> None:
    """Return when this process is continued. If only the job is, a helper notices, or its output would stall."""
    helper = start_helper('exec "$@"', *python_command("suspension"), *map(str, [os.getpid(), *pids]), detached=True)
    time.sleep(_LOOK_SECONDS / 2)  # For the job's last output, which may put the screen back.
    raise_now(number)
    helper.kill()
    helper.communicate()


def main() -> None:
    import psutil

    supervisor, *pids = map(int, sys.argv[1:])
    while os.getppid() == supervisor:
        time.sleep(_LOOK_SECONDS)
        with contextlib.suppress(psutil.Error):
            awake = any(psutil.Process(pid).status() != psutil.STATUS_STOPPED for pid in pids)
            if awake and psutil.Process(supervisor).status() == psutil.STATUS_STOPPED:
                psutil.Process(supervisor).resume()
