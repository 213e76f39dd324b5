"""Signals that reach the supervisor, and whether the job has had them too.

The job stays in the supervisor's process group, so a terminal's Ctrl-C, `killpg` and Slurm reach it directly,
and passing those on would deliver them twice. Nothing in a signal says how it was sent. So a witness, an idle
child in the same group, is kept: if it died of the signal, the signal went to everyone.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time

from ..capture.guard import guarded
from . import commands

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_WITNESS_SECONDS = 0.1  # Slurm signals a step's processes one by one.
_STOP_REQUESTS = {"SIGHUP": "hung up on", "SIGINT": "interrupted", "SIGQUIT": "told to quit", "SIGTERM": "told to stop"}


def stop_meant_by(name: str) -> tuple[str, str] | None:
    """Return the kind of stop that a signal from outside is, if it is one, and words for it."""
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    if name == "SIGXCPU" or (name == "SIGTERM" and end.isdigit() and time.time() >= int(end)):
        return "timeout", f"the scheduler sent {name}"
    return ("cancelled", f"{_STOP_REQUESTS[name]} from outside ({name})") if name in _STOP_REQUESTS else None


class Signals:
    def __init__(self) -> None:
        self._pending: list[int] = []
        self.resized = False
        self.witness: subprocess.Popen[bytes] | None = None
        if sys.platform == "win32":
            self.wakeup: int | None = None
            signal.signal(signal.SIGINT, self._note)
            return
        self.wakeup, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (getattr(signal, name) for name in _PASSED_ON):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup. The job must inherit that.
                signal.signal(number, self._note)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.signal(signal.SIGWINCH, lambda number, frame: setattr(self, "resized", True))

    def _note(self, number: int, frame: object) -> None:
        self._pending.append(number)

    def post_witness(self) -> None:
        self.dismiss_witness()
        self.witness = guarded(commands.start_helper, "ulimit -c 0; exec cat", quiet=True)

    def dismiss_witness(self) -> None:
        if self.witness is not None:
            self.witness.kill()
            self.witness.communicate()
            self.witness = None

    @property
    def pending(self) -> bool:
        return bool(self._pending)

    def take(self) -> list[tuple[int, bool]]:
        """Return the signals that have come, each with whether it went to the whole group."""
        if not self._pending:
            return []
        if self.witness is None:
            broadcast = {signal.SIGINT} if os.isatty(0) else set()
        else:
            deadline = time.monotonic() + _WITNESS_SECONDS
            while self.witness.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
            broadcast = {-(self.witness.returncode or 0)}  # type: ignore[arg-type]
        # `timeout` signals its child and then its group, which is one request.
        numbers, self._pending = dict.fromkeys(self._pending), []
        if self.witness is not None and self.witness.returncode is not None:
            self.post_witness()
        return [(number, number in broadcast) for number in numbers]
