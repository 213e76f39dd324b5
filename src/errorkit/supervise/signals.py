"""Signals that reach the supervisor: each is the job's, and must reach it once.

They are all blocked, and one thread waits for them. Handlers would merge two that come close together, and would
lose which signals were ignored, which the job must inherit.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque

from ..capture.guard import guarded
from .descriptors import ready
from .job import python_command, start_helper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model import Kind

_SHELLS = ("sh", "ash", "bash", "busybox", "dash", "fish", "ksh", "mksh", "tcsh", "zsh")
_STOP_REQUESTS = {"SIGHUP": "hung up on", "SIGINT": "interrupted", "SIGQUIT": "told to quit", "SIGTERM": "told to stop"}

# It starts with all signals blocked, so none is missed. Python writes the number of each to the wakeup descriptor.
WITNESS_SOURCE = """import _signal as s, posix as os
os.set_blocking(1, False); s.set_wakeup_fd(1)
for number in s.valid_signals() - {s.SIGKILL, s.SIGSTOP}: s.signal(number, lambda *_: None)
s.pthread_sigmask(s.SIG_SETMASK, ())
while os.read(0, 1): os.write(1, bytes(1))"""

SPREAD_SECONDS = 0.1  # Between the copies of one signal. Slurm signals a step's processes one by one.
_ANSWER_SECONDS = 5

_LOOK_SECONDS = 0.2


def stop_meant_by(number: int) -> tuple[Kind, str] | None:
    """Return the kind of stop that a signal from outside is, if it is one, and words for it."""
    name = next((each.name for each in signal.Signals if each == number), "")
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    if name == "SIGXCPU" or (name == "SIGTERM" and end.isdigit() and time.time() >= int(end)):
        return "timeout", f"the scheduler sent {name}"
    return ("cancelled", f"{_STOP_REQUESTS[name]} from outside ({name})") if name in _STOP_REQUESTS else None


def parent_is_a_shell() -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")) in _SHELLS
    except OSError:
        return sys.platform != "win32" and os.isatty(0)


def _ignored_by_the_shell() -> set[int]:
    """Python ignores these two as it starts, and forgets what they were. A shell passes on what it has itself."""
    with open(f"/proc/{os.getppid()}/status", "rb") as file:
        mask = int(file.read().partition(b"SigIgn:")[2].split()[0], 16)
    return {number for number in (signal.SIGPIPE, signal.SIGXFSZ) if mask >> (number - 1) & 1 and parent_is_a_shell()}


def raise_now(number: int) -> None:
    """Let a signal do to this process what it does by default."""
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


class Signals:
    """Make this before any thread, since a thread inherits which signals are blocked."""

    def __init__(self) -> None:
        self.witness: Witness | None = None
        self.on_resize = lambda: False  # Returns whether the job must be told again.
        self._arrived: deque[tuple[int, float, int, bool]] = deque()
        self._early: set[int] = set()
        if sys.platform == "win32":
            signal.signal(signal.SIGINT, lambda number, frame: self._note(number))
            return
        self._wakeup, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._ignored = guarded(_ignored_by_the_shell, quiet=True) or set()
        if signal.signal(signal.SIGCHLD, lambda number, frame: None) == signal.SIG_IGN:
            self._ignored.add(signal.SIGCHLD)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def post_witness(self) -> None:
        self.witness = guarded(Witness, quiet=True)
        self._early = set(signal.sigpending())  # The job was not there to get these, whoever they were sent to.

    def dismiss_witness(self) -> None:
        if self.witness is not None:
            self.witness.dismiss()
            self.witness = None

    def restore(self) -> None:
        """In the job's process, put back what the supervisor was started with."""
        for number in self._ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def start(self) -> None:
        if sys.platform != "win32":
            threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        while True:
            if (number := signal.sigwait(signal.valid_signals())) != signal.SIGCHLD:
                self._note(number)
            guarded(os.write, self._waker, b".", quiet=True)

    def _note(self, number: int) -> None:
        again = number == getattr(signal, "SIGWINCH", None) and guarded(self.on_resize, quiet=True)
        self._arrived.append((number, time.monotonic(), time.time_ns(), bool(again) or number in self._early))
        self._early.discard(number)

    def waiting(self) -> bool:
        return bool(self._arrived)

    def wait(self, others: list[int], timeout: float) -> list[int]:
        """Wait for a signal or a child, or for some of these descriptors, which are returned."""
        if sys.platform == "win32":
            time.sleep(min(timeout, 0.05))
            return []
        if self._arrived:
            timeout = min(timeout, max(0, self._arrived[0][1] + SPREAD_SECONDS - time.monotonic()))
        reports = [self.witness.reports] if self.witness and not self.witness.gone else []
        found = ready([self._wakeup, *reports, *others], timeout)
        if self._wakeup in found:
            os.read(self._wakeup, 4096)
        if self.witness and self.witness.reports in found:
            self.witness.listen()
        return [number for number in found if number in others]

    def take(self, at_once: bool = False) -> list[tuple[int, int, bool]]:
        """Return the signals that are due, each with its time and whether the whole group has had it."""
        due = []
        while self._arrived and (at_once or time.monotonic() >= self._arrived[0][1] + SPREAD_SECONDS):
            number, arrived, time_ns, missed = self._arrived.popleft()
            if self.witness is not None and not self.witness.gone:
                broadcast = not at_once and self.witness.saw(number, arrived)
            else:
                broadcast = number == signal.SIGINT and os.isatty(0)
            due.append((number, time_ns, broadcast and not missed))
        return due


class Witness:
    """Tells a signal that went to the whole process group from one that went to the supervisor alone.

    The job stays in the supervisor's group, so a terminal's Ctrl-C, `killpg` and Slurm reach it directly, and passing
    those on would deliver them twice. Nothing in a signal says how it was sent. So an idle child is kept in the same
    group, which reports each signal that it gets.
    """

    def __init__(self) -> None:
        # By a path with no "errorkit" in it, or else `pkill -f errorkit` would look like a signal to the group.
        command = [os.path.realpath(sys.executable), "-I", "-S", "-c", WITNESS_SOURCE]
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


class Suspension:
    """Suspends the supervisor along with its job, or else the shell would never give the prompt back."""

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
    helper = start_helper('exec "$@"', *python_command("signals"), *map(str, [os.getpid(), *pids]), detached=True)
    time.sleep(_LOOK_SECONDS / 2)  # For the job's last output, which may put the screen back.
    raise_now(number)
    helper.kill()
    helper.communicate()


def main() -> None:
    """Continue a suspended supervisor once its job is continued."""
    import psutil

    supervisor, *pids = map(int, sys.argv[1:])
    while os.getppid() == supervisor:
        time.sleep(_LOOK_SECONDS)
        with contextlib.suppress(psutil.Error):
            awake = any(psutil.Process(pid).status() != psutil.STATUS_STOPPED for pid in pids)
            if awake and psutil.Process(supervisor).status() == psutil.STATUS_STOPPED:
                psutil.Process(supervisor).resume()
