"""Tell a signal that went to the whole process group from one that went to the supervisor alone.

The job stays in the supervisor's group, so a terminal's Ctrl-C, `killpg` and Slurm reach it directly, and passing
those on would deliver them twice. Nothing in a signal says how it was sent. So a witness is kept, an idle child in
the same group, which reports each signal that it gets.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time

from .descriptors import ready

# It starts with all signals blocked, so none is missed. Python writes the number of each to the wakeup descriptor.
SOURCE = """import _signal as s, posix as os
os.set_blocking(1, False); s.set_wakeup_fd(1)
for number in s.valid_signals() - {s.SIGKILL, s.SIGSTOP}: s.signal(number, lambda *_: None)
s.pthread_sigmask(s.SIG_SETMASK, ())
while os.read(0, 1): os.write(1, bytes(1))"""

SPREAD_SECONDS = 0.1  # Between the copies of one signal. Slurm signals a step's processes one by one.
_ANSWER_SECONDS = 5


class Witness:
    def __init__(self) -> None:
        # By a path with no "errorkit" in it, or else `pkill -f errorkit` would look like a signal to the group.
        command = [os.path.realpath(sys.executable), "-I", "-S", "-c", SOURCE]
        self.process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        self._questions, self.reports = self.process.stdin.fileno(), self.process.stdout.fileno()
        self.gone = False
        self._seen: list[tuple[int, float]] = []

    def listen(self) -> bool:
        """Take in what has been reported. Returns whether that held an answer to a question."""
        numbers, now = os.read(self.reports, 4096), time.monotonic()
        self.gone = not numbers
        self._seen = [each for each in self._seen if now - each[1] < 2 * _ANSWER_SECONDS]
        self._seen += [(number, now) for number in numbers if number]
        return self.gone or 0 in numbers

    def saw(self, number: int, arrived: float) -> bool:
        """Tell whether the witness had this signal too, at about the time when it arrived here."""
        try:
            os.write(self._questions, b"?")  # However busy the machine, the answer comes after all earlier reports.
            while ready([self.reports], _ANSWER_SECONDS) and not self.listen():
                pass
        except OSError:
            self.gone = True
        same = [each for each in self._seen if each[0] == number and each[1] > arrived - SPREAD_SECONDS]
        # Real-time signals are counted. Others merge, as the two do that `timeout` sends to its child and its group.
        if same and number >= getattr(signal, "SIGRTMIN", signal.NSIG):
            self._seen.remove(same[0])
        return bool(same)

    def dismiss(self) -> None:
        self.process.kill()
        self.process.communicate()
