"""Suspend the supervisor for as long as its job is suspended."""

import contextlib
import os
import sys
import time

from .commands import start_helper
from .job import python_command
from .signals import raise_now

_LOOK_SECONDS = 0.2


def under_job_control() -> bool:
    """Tell whether the parent keeps this process in a group apart, as a shell does with a job that it may suspend."""
    try:
        return os.getsid(os.getppid()) == os.getsid(0) and os.getpgid(os.getppid()) != os.getpgrp()
    except OSError:
        return False


def suspend(number: int, pids: list[int]) -> None:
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
