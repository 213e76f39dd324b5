"""Run a job to its end, disturb it as little as possible, and leave the evidence in a folder."""

from __future__ import annotations

import os
import signal
import sys
import time

from .. import identity
from ..capture.guard import guarded
from . import memory
from .descendants import Descendants, Lifeline, adopt_orphans
from .descriptors import fill_closed_streams, ready
from .folder import NodeFolder
from .hang_detector import HangDetector
from .job import Job, start
from .relay import Relay
from .signals import Signals, Suspension, parent_is_a_shell, raise_now, stop_meant_by
from .stacks import Onlooker

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable

    from ..model import Kind
    from ..read.runs.node import NodeRecord, Stop

TIMED_OUT = 124
_SETTLE = 0.25  # After a rank fails, for the others to write down what they were already raising.
_STALLED = 2.0  # How long a reader may take nothing, once the job has been stopped.
_UNKILLABLE = 30  # Seconds after SIGKILL. A process that is stuck in a driver may never go.
_SAMPLING_SHARE = 1 / 400  # Of one core, once start-up is over.
_WATCHED_AFTER = 0.2  # The pause between looks after a second. A shorter job cannot hang.
_STALE_STOP_NS = 3600 * 10**9  # A job that ran on for this long had shrugged the signal off.


class Supervisor:
    """This takes over the process's signals and children, so it needs a process to itself."""

    def __init__(self, job: Job, report_hang: Callable[[NodeFolder], object] = lambda folder: None) -> None:
        fill_closed_streams()
        self.job, self._report_hang = job, report_hang
        self._signals = Signals()
        self.folder = guarded(NodeFolder, job)
        self.relay = Relay()
        self.descendants = Descendants(self._helpers, self.folder.path if self.folder else None)
        self._onlooker = self.folder and Onlooker(self.folder.path, self.descendants)
        self._signals.on_resize = self.relay.resize
        self.commands: list[subprocess.Popen[bytes]] = []
        self.cancelled = False  # Any thread may set this, to have the job stopped.
        self.start_error: str | None = None
        self._lifeline: Lifeline | None = None
        self._suspension = Suspension()
        self._status: int | None = None
        self._stop: Stop | None = None
        self._timers: dict[Callable[[], object], float] = {}
        self._stopping = False
        self._give_up = 0.0  # Until then, a stop waits for descendants too.
        self._deadline = time.monotonic() + (job.timeout or float("inf"))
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
            if not (self._stopping or self._signals.waiting()):
                guarded(self._suspension.follow, [command.pid for command in self._running()], quiet=True)
            self._run_timers()
        status = self._status or 0
        self._wait_for_own_signal()
        self._stop = self._stop if status else None  # The job got over it.
        self._pass_on_signals(at_once=True)
        if self._lifeline is not None:
            guarded(self._lifeline.release, quiet=True)
        self._signals.dismiss_witness()
        self.relay.end()
        status = self._finish_output(status)
        if self.folder is not None:
            guarded(self._leave_evidence, self.folder, status, kills)
        return status

    def _finish_output(self, status: int) -> int:
        """Pass on the last of the output, and return the status, which is not 0 if some was lost."""
        if not self.wait_for_reader(self.relay.drained, [1, 2]):
            self.relay.trouble = "some output was lost, as its reader had stalled"
            return status or self._status or 128 + signal.Signals[(self._stop or {}).get("signal") or "SIGTERM"]
        return self.relay.settle(status)

    def wait_for_reader(self, done: Callable[[float], bool], streams: list[int]) -> bool:
        """Wait for some writing to be `done`, but not for a stalled reader once the job was told to stop."""
        activity, since = self.relay.tail.activity, time.monotonic()
        while not done(0.1):
            self._pass_on_signals(at_once=True)
            flowing = sys.platform == "win32" or len(ready(streams, 0, writing=True)) == len(streams)
            if flowing or activity != self.relay.tail.activity:
                activity, since = self.relay.tail.activity, time.monotonic()
            elif time.monotonic() - since > _STALLED:
                if time.monotonic() > self._deadline:
                    self._time_is_up()
                if self._stop is not None or time.monotonic() > self._deadline:
                    return False
        return True

    def exit_as_interrupted(self) -> None:
        """A shell ends its loop on Ctrl-C only if its child died of it. It gives the same status either way."""
        if any(command.returncode == -signal.SIGINT for command in self.commands) and parent_is_a_shell():
            raise_now(signal.SIGINT)

    def _helpers(self) -> set[int]:
        return {each.process.pid for each in (self._signals.witness, self._lifeline) if each}

    def _running(self) -> list[subprocess.Popen[bytes]]:
        return [command for command in self.commands if command.returncode is None]

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers[action] = time.monotonic() + seconds

    def _start(self) -> None:
        job, name = self.job, os.path.basename(self.job.command[0])
        restore = None if sys.platform == "win32" else self._signals.restore
        own_rank = identity.place(os.environ).get("rank")
        try:
            for rank, env in enumerate(job.environments(self.folder.path if self.folder else None)):
                self.commands.append(start(job.command, env, self.relay.stdout, self.relay.stderr, restore))
                self.descendants.started(self.commands[-1].pid, name, rank if job.nprocs else own_rank)
        except OSError as error:
            self._status = 127 if isinstance(error, FileNotFoundError) else 126
            self.start_error = f"cannot run {job.command[0]}: {error.strerror}"
            self.relay.tail.keep(2, f"{self.start_error}\n".encode(errors="replace"))
            self.descendants.rows[-1] = {"pid": -1, "name": name, "exit_code": self._status}
            self._after(0, self._begin_stopping)
        self._signals.start()
        self.relay.start()
        self._hold()
        self._after(self._pause, self._sample)
        if self.folder is not None:
            self.folder.record["processes"] = self.descendants.table()
            self.folder.start_beating()
            self._after(1, self._answer_inspections)
        if job.timeout:
            self._after(job.timeout, self._time_is_up)
        if job.hang_timeout:
            self._hangs = HangDetector(job.hang_timeout, self.relay, self.folder)
            self._after(self._hangs.interval, self._listen)

    def _time_is_up(self) -> None:
        self._end("timeout", f"reached after {self.job.timeout:g} s")

    def _hold(self) -> None:
        if self._lifeline is not None:
            guarded(self._lifeline.hold, [command.pid for command in self._running()], quiet=True)

    def _wait(self) -> None:
        timeout = min(max(0.0, min(self._timers.values(), default=float("inf")) - time.monotonic()), 1.0)
        for pidfd in self._signals.wait(list(self.descendants.pidfds), timeout):
            self.descendants.ended(pidfd)

    def _run_timers(self) -> None:
        if self.cancelled and not self._stopping:
            self._end("cancelled", "its launcher gave up on it")
        for action, due in list(self._timers.items()):
            if due <= time.monotonic():
                del self._timers[action]
                guarded(action)

    def _pass_on_signals(self, at_once: bool = False) -> None:
        for number, arrived, broadcast in self._signals.take(at_once):
            self._suspension.received.add(number)
            for command in self._running():
                if not broadcast or (sys.platform != "win32" and os.getpgid(command.pid) != os.getpgrp()):
                    guarded(os.kill, command.pid, number, quiet=True)  # Not yet reaped, so the pid is still its own.
            if stop := stop_meant_by(number):
                if self._stop is None and self._pause >= 1:  # SIGKILL may follow before the job has ended.
                    self._after(1, self._publish)
                self._note_stop(*stop, signal.Signals(number).name, arrived)

    def _reap(self) -> None:
        running = {command.pid: command for command in self._running()}
        for pid, code in self._wait_for_any():
            self.descendants.reaped(pid, code)
            if pid in running:
                running[pid].returncode = code
                self._hold()
                if code and self._status is None:
                    self._status = 128 - code if code < 0 else code
                    if self.job.nprocs:
                        self._after(_SETTLE, self._stop_other_ranks)
        if self._stop_other_ranks in self._timers and not self._running():
            self._wait_for_own_signal()
            self._pass_on_signals(at_once=True)
            self._timers[self._stop_other_ranks] = 0

    def _wait_for_own_signal(self) -> None:
        """Whoever signalled the command may be about to signal this process too. That counts only before clean-up."""
        if (self._status or 0) - 128 in (signal.SIGINT, signal.SIGTERM) and self._stop is None and not self._stopping:
            time.sleep(0.05)

    def _stop_other_ranks(self) -> None:
        if not (self._stop and self._stop["signal"]):  # After one from outside, they are stopping in their own time.
            self._begin_stopping()

    def _wait_for_any(self) -> list[tuple[int, int]]:
        """Reap every child, since orphans come to a subreaper and to PID 1."""
        if sys.platform == "win32":
            return [(each.pid, each.returncode) for each in self._running() if each.poll() is not None]
        ended = []
        try:
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                self._suspension.stopped.pop(pid, None)
                if os.WIFSTOPPED(status):
                    self._suspension.stopped[pid] = os.WSTOPSIG(status)
                elif not os.WIFCONTINUED(status):
                    ended.append((pid, os.waitstatus_to_exitcode(status)))
                    if self._signals.witness is not None and pid == self._signals.witness.process.pid:
                        self._signals.witness.process.returncode = ended[-1][1]
        except ChildProcessError:
            pass
        return ended

    def _sample(self) -> None:
        self._after(max(self._pause, 1.0), self._sample)  # In case this fails.
        began = time.thread_time()
        self.descendants.sample()
        if self.folder and self._onlooker and self._pause >= _WATCHED_AFTER and not self._stopping:
            self._onlooker.look()
            self.folder.record["processes"] = self.descendants.living()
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
        self._after(2 * self._hangs.interval + 1 if self.folder and self.folder.shared else 0, self._hung)
        self._take_stacks()

    def _take_stacks(self) -> None:
        if self._onlooker:
            self.descendants.sample()
            self._onlooker.take_stacks()

    def _answer_inspections(self) -> None:
        assert self.folder is not None
        self._after(1, self._answer_inspections)
        if (wanted := self.folder.inspections()) > self.folder.record["inspected"]:
            self._take_stacks()
            self._publish({"inspected": wanted})

    def _publish(self, more: NodeRecord | None = None) -> None:
        """Add to the folder what a report needs, while the job still runs."""
        if self.folder is not None:
            from .evidence import gather

            output, fields = gather(self.folder.path, self.relay.tail)
            self.folder.record.update({"processes": self.descendants.table(), **fields, **(more or {})})
            try:
                self.folder.write("output.log", output)
                self.folder.update()
            except OSError:  # The disk is full, which is for the job to find out.
                pass

    def _hung(self) -> None:
        if self.job.on_hang == "stop":
            self._end("hang", "")
            return
        self._stop = None
        if self.folder is not None:
            try:
                self._publish()
                self._report_hang(self.folder)
            finally:
                self.folder.update(stop=None)

    def _note_stop(self, kind: Kind, message: str, signal: str | None = None, time_ns: int | None = None) -> None:
        if self._stop is None and not self._stopping:
            self._stop = {"kind": kind, "message": message, "signal": signal, "time_ns": time_ns or time.time_ns()}
            if self.folder is not None:
                self.folder.record["stop"] = self._stop
                guarded(self.folder.update, quiet=True)

    def _end(self, kind: Kind, message: str) -> None:
        self._note_stop(kind, message)
        self._status = self._status or TIMED_OUT
        self._begin_stopping()

    def _begin_stopping(self) -> None:
        if not self._stopping:
            self._stopping = True
            if not (self._stop and self._stop["kind"] == "hang"):
                guarded(self._take_stacks, quiet=True)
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
        if self.relay.trouble:
            fields["output_trouble"] = {"message": self.relay.trouble, "fatal": self.relay.failed_the_job}
        if kills := memory.kills() - kills_before:
            fields["oom"] = {"kills": kills, "limit": memory.limit()}
        stopped = status and self._stop and time.time_ns() - self._stop["time_ns"] < _STALE_STOP_NS
        fields["stop"], fields["processes"] = self._stop if stopped else None, self.descendants.table()
        folder.finish(output, {"exit_code": status, **fields})
