"""Run a job to its end, disturb it as little as possible, and leave the evidence in a folder."""

from __future__ import annotations

import os
import signal
import sys
import time

from .. import identity
from ..capture.guard import guarded
from . import commands, memory
from .descendants import Descendants, adopt_orphans
from .descriptors import fill_closed_streams, ready
from .folder import NodeFolder
from .hang_detector import HangDetector
from .job import Job
from .lifeline import Lifeline
from .relay import Relay
from .signals import Signals, stop_meant_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable
    from typing import Any

TIMED_OUT = 124
_SETTLE = 0.25  # After a rank fails, for the others to write down what they were already raising.
_DUMP_SECONDS = 0.3
_UNKILLABLE = 30  # Seconds after SIGKILL. A process that is stuck in a driver may never go.
_SAMPLING_SHARE = 1 / 400  # Of one core, once start-up is over.
_STALE_STOP_NS = 3600 * 10**9  # A job that ran on for this long had shrugged the signal off.


class Supervisor:
    """This takes over the process's signals and children, so it needs a process to itself."""

    def __init__(self, job: Job, report_hang: Callable[[NodeFolder], object] = lambda folder: None) -> None:
        fill_closed_streams()
        self.job, self._report_hang = job, report_hang
        self._signals = Signals()
        self.folder = guarded(NodeFolder, job)
        self.relay = Relay()
        self.descendants = Descendants(self._helpers)
        self.commands: list[subprocess.Popen[bytes]] = []
        self.cancelled = False  # Any thread may set this, to have the job stopped.
        self.start_error: str | None = None
        self._lifeline: Lifeline | None = None
        self._status: int | None = None
        self._stop: dict[str, Any] | None = None
        self._timers: dict[Callable[[], object], float] = {}
        self._stopping = False
        self._give_up = 0.0  # Until then, a stop waits for descendants too.
        self._pause = 0.04

    def run(self) -> int:
        """Return the job's exit status, as a shell would give it."""
        kills = guarded(memory.kills) or 0
        guarded(adopt_orphans, quiet=True)
        if sys.platform != "win32":
            self._lifeline = guarded(Lifeline, self.folder, quiet=True)
            self._signals.post_witness()
        self._start()
        while self._running() or (self.descendants.alive and time.monotonic() < self._give_up):
            self._wait()
            self._pass_on_signals()
            self._reap()
            self._run_timers()
        status = self._status or 0
        if status - 128 in (signal.SIGINT, signal.SIGTERM) and self._stop is None:
            time.sleep(0.05)  # Whoever signalled the command may be about to signal this process too.
        self._pass_on_signals()
        if self._lifeline is not None:
            guarded(self._lifeline.release, quiet=True)
        self._signals.dismiss_witness()
        while not self.relay.drained(0.5) and not self._signals.pending:
            pass
        if self.folder is not None:
            guarded(self._leave_evidence, self.folder, status, kills)
        return status

    def _helpers(self) -> set[int]:
        return {each.pid for each in (self._signals.witness, self._lifeline and self._lifeline.process) if each}

    def _running(self) -> list[subprocess.Popen[bytes]]:
        return [command for command in self.commands if command.returncode is None]

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers[action] = time.monotonic() + seconds

    def _start(self) -> None:
        job, name = self.job, os.path.basename(self.job.command[0])
        own_rank = identity.place(os.environ).get("rank")
        try:
            for rank, env in enumerate(commands.environments(job, self.folder.path if self.folder else None)):
                self.commands.append(commands.start(job.command, env, self.relay.stdout, self.relay.stderr))
                self.descendants.started(self.commands[-1].pid, name, rank if job.nprocs else own_rank)
        except OSError as error:
            self._status = 127 if isinstance(error, FileNotFoundError) else 126
            self.start_error = f"cannot run {job.command[0]}: {error.strerror}"
            self.relay.tail.keep(2, f"{self.start_error}\n".encode(errors="replace"))
            self.descendants.rows[-1] = {"pid": -1, "name": name, "exit_code": self._status}
            self._after(0, self._begin_stopping)
        self.relay.start()
        self._hold()
        self._after(self._pause, self._sample)
        if self.folder is not None:
            self.folder.record["processes"] = self.descendants.table()
            self.folder.start_beating()
        if job.timeout:
            self._after(job.timeout, lambda: self._end("timeout", f"reached after {job.timeout:g} s"))
        if job.hang_timeout:
            self._hangs = HangDetector(job.hang_timeout, self.relay, self.folder)
            self._after(self._hangs.interval, self._listen)

    def _hold(self) -> None:
        if self._lifeline is not None:
            guarded(self._lifeline.hold, [command.pid for command in self._running()], quiet=True)

    def _wait(self) -> None:
        timeout = min(max(0.0, min(self._timers.values(), default=float("inf")) - time.monotonic()), 1.0)
        if self._signals.wakeup is None:
            time.sleep(min(timeout, 0.05))
            return
        for number in ready([self._signals.wakeup, *self.descendants.pidfds], timeout):
            if number == self._signals.wakeup:
                os.read(number, 4096)
            else:
                self.descendants.ended(number)

    def _run_timers(self) -> None:
        if self.cancelled and not self._stopping:
            self._end("cancelled", "its launcher gave up on it")
        for action, due in list(self._timers.items()):
            if due <= time.monotonic():
                del self._timers[action]
                guarded(action)

    def _pass_on_signals(self) -> None:
        if self._signals.resized:
            self._signals.resized = False
            guarded(self.relay.resize, quiet=True)
        arrived = time.time_ns()
        for number, broadcast in self._signals.take():
            for command in self._running():
                if not broadcast or (sys.platform != "win32" and os.getpgid(command.pid) != os.getpgrp()):
                    guarded(os.kill, command.pid, number, quiet=True)  # Not yet reaped, so the pid is still its own.
            if stop := stop_meant_by(name := signal.Signals(number).name):
                self._note_stop(*stop, name, arrived)

    def _reap(self) -> None:
        running = {command.pid: command for command in self._running()}
        for pid, code in self._wait_for_any():
            self.descendants.reaped(pid, code)
            if pid in running:
                running[pid].returncode = code
                self._hold()
                if code and self._status is None:
                    self._status = 128 - code if code < 0 else code
                    # After a signal from outside, the other ranks are already stopping in their own time.
                    if self.job.nprocs and not (self._stop and self._stop["signal"]):
                        self._after(_SETTLE, self._begin_stopping)
        if self._begin_stopping in self._timers and not self._running():
            self._timers[self._begin_stopping] = 0

    def _wait_for_any(self) -> list[tuple[int, int]]:
        """Reap every child, since orphans come to a subreaper and to PID 1."""
        if sys.platform == "win32":
            return [(each.pid, each.returncode) for each in self._running() if each.poll() is not None]
        ended = []
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                ended.append((found[0], os.waitstatus_to_exitcode(found[1])))
                if self._signals.witness is not None and found[0] == self._signals.witness.pid:
                    self._signals.witness.returncode = ended[-1][1]
        except ChildProcessError:
            pass
        return ended

    def _sample(self) -> None:
        self._after(max(self._pause, 1.0), self._sample)  # In case this fails.
        began = time.thread_time()
        self.descendants.sample()
        if self._pause >= 1 and self.folder is not None:
            guarded(self.folder.prune, set(self.descendants.alive), quiet=True)
        # Most jobs that fail do so early, so the first looks are close together.
        self._pause = self._pause * 1.25 if self._pause < 1 else max(1, (time.thread_time() - began) / _SAMPLING_SHARE)
        self._after(0.05 if self._stopping else min(self._pause, 30), self._sample)

    def _listen(self) -> None:
        self._after(self._hangs.interval, self._listen)
        if self._stop is not None or self._stopping or not self._hangs.began():
            return
        self._note_stop("hang", f"no output for {self.job.hang_timeout:g} s")
        patience = _DUMP_SECONDS + (2 * self._hangs.interval + 1 if self.folder and self.folder.shared else 0)
        self._after(patience, self._hung)
        if self.folder is not None and sys.platform != "win32":
            hooked = {int(pid) for name in os.listdir(self.folder.path) if (pid := name.partition("-")[0]).isdigit()}
            self.descendants.signal(signal.SIGURG, hooked, stopping=False)

    def _hung(self) -> None:
        if self.job.on_hang == "stop":
            self._end("hang", "")
            return
        self._stop = None
        if self.folder is not None:
            from .evidence import gather

            try:
                output, fields = gather(self.folder.path, self.relay.tail)
                self.folder.write("output.log", output)
                self.folder.update(processes=self.descendants.table(), **fields)
                self._report_hang(self.folder)
            finally:
                self.folder.update(stop=None)

    def _note_stop(self, kind: str, message: str, signal: str | None = None, time_ns: int | None = None) -> None:
        if self._stop is None and not self._stopping:
            self._stop = {"kind": kind, "message": message, "signal": signal, "time_ns": time_ns or time.time_ns()}
            if self.folder is not None:
                self.folder.record["stop"] = self._stop
                guarded(self.folder.update, quiet=True)

    def _end(self, kind: str, message: str) -> None:
        self._note_stop(kind, message)
        self._status = self._status or TIMED_OUT
        self._begin_stopping()

    def _begin_stopping(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._after(self.job.grace_period, self._kill)
            self._give_up = time.monotonic() + self.job.grace_period + _UNKILLABLE
            self._after(0.05, self._sample)
            self.descendants.signal(signal.SIGTERM)

    def _kill(self) -> None:
        self._after(0.05, self._kill)  # Again and again, since one may have forked in between.
        self.descendants.signal(getattr(signal, "SIGKILL", signal.SIGTERM))

    def _leave_evidence(self, folder: NodeFolder, status: int, kills_before: int) -> None:
        if folder.temporary and not status:
            folder.update(exit_code=0, stop=None)
            return
        from .evidence import gather

        self.descendants.collect_statuses()
        output, fields = gather(folder.path, self.relay.tail)
        if kills := memory.kills() - kills_before:
            fields["oom"] = {"kills": kills, "limit": memory.limit()}
        stopped = status and self._stop and time.time_ns() - self._stop["time_ns"] < _STALE_STOP_NS
        processes = self.descendants.table()
        folder.finish(output, exit_code=status, stop=self._stop if stopped else None, processes=processes, **fields)
