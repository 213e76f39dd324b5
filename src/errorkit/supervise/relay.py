"""Pass a job's output on as it is written, and keep its end."""

from __future__ import annotations

import os
import signal
import stat
import subprocess
import sys
import threading
import time
from collections import deque

from .. import limits
from .descriptors import ready

_CHUNK_OVERHEAD = 128
_SAME_MOMENT = 0.05  # Two pipes do not keep the order of what is written to both within about this long.


class Tail:
    def __init__(self, merged: bool) -> None:
        self.merged = merged  # Both streams come as stream 1.
        self.activity = 0  # Grows with each piece of output.
        self.dropped = 0
        self._kept: deque[tuple[int, bytes]] = deque()
        self._size = 0
        self._last = {1: 0.0, 2: 0.0}
        self._lock = threading.Lock()

    def keep(self, stream: int, data: bytes) -> None:
        with self._lock:
            self.activity += 1
            self._last[stream] = time.monotonic()
            self._kept.append((stream, data))
            self._size += len(data) + _CHUNK_OVERHEAD
            while self._size > limits.OUTPUT_BYTES:
                oldest = len(self._kept.popleft()[1])
                self._size -= oldest + _CHUNK_OVERHEAD
                self.dropped += oldest

    def output(self, streams: tuple[int, ...] = (1, 2)) -> bytes:
        """Return what was kept, with the streams mixed only between lines."""
        with self._lock:
            kept = [each for each in self._kept if each[0] in streams]
        parts: list[bytes] = []
        unfinished: dict[int, list[bytes]] = {1: [], 2: []}
        for stream, data in kept:
            end = data.rfind(b"\n") + 1
            if end:
                parts += [*unfinished[stream], data[:end]]
                unfinished[stream] = []
            unfinished[stream].append(data[end:])
        return b"".join(parts) + b"\n".join(filter(None, map(b"".join, unfinished.values())))

    def may_end_on_stderr(self) -> bool:
        return self._last[2] > self._last[1] - _SAME_MOMENT

    def ends_within_a_line(self, wanted: int) -> bool:
        last = next((data for stream, data in reversed(self._kept) if self.merged or stream == wanted), b"\n")
        return not last.endswith(b"\n")


if sys.platform != "win32":
    import fcntl

    from .terminal import Terminal

_READ_BYTES = 128 * limits.KIB
_PIPE_BYTES = limits.MIB
_BROKEN_PIPE = 141  # As a shell gives SIGPIPE.
_LINGER = 0.15  # For what a job's last children print just after it ends.


class Relay:
    """Stands between the job and this process's standard output and error."""

    def __init__(self) -> None:
        self.trouble: str | None = None
        self.failed_the_job = False
        targets = [target for target in (1, 2) if _takes_output(target)]
        # One channel for both keeps their order, which two would lose.
        self.tail = Tail(merged=len(targets) == 2 and os.path.samestat(os.fstat(1), os.fstat(2)))
        ending, self._end = os.pipe()
        self._channels = [
            _Channel(target, self.tail, ending) for target in (targets[:1] if self.tail.merged else targets)
        ]
        inlets = {channel.target: channel.inlet for channel in self._channels}
        self.stdout, self.stderr = inlets.get(1), inlets.get(1 if self.tail.merged else 2)

    def start(self) -> None:
        """Call this once the job holds the inlets."""
        for channel in self._channels:
            os.close(channel.inlet)
            channel.start()

    def resize(self) -> bool:
        """Give the job's terminals the size of the real ones. Returns whether that changed any."""
        return True in [channel.terminal.resize() for channel in self._channels if channel.terminal]

    def blocked(self) -> bool:
        """Tell whether the job is only silent because its reader is slow."""
        return any(channel.writing for channel in self._channels)

    def end(self) -> None:
        os.write(self._end, b".")

    def drained(self, timeout: float) -> bool:
        """Wait for all that the job wrote to be passed on, once it has ended."""
        for channel in self._channels:
            channel.join(timeout)
        stuck_on_windows = sys.platform == "win32" and not self.blocked()
        return stuck_on_windows or not any(channel.is_alive() for channel in self._channels)

    def settle(self, status: int) -> int:
        """Return the run's status, which is not 0 if output was lost and the job could not find that out itself."""
        loss = next((channel.loss for channel in self._channels if channel.loss), None)
        if loss is not None and not isinstance(loss, ConnectionError):
            self.trouble, self.failed_the_job = f"some output was lost: {loss.strerror}", not status
            return status or 1
        if any(channel.reader_gone for channel in self._channels) and (status or loss):
            status = status or _BROKEN_PIPE
            self.trouble, self.failed_the_job = "the reader of the output had gone", status == _BROKEN_PIPE
        return status


def _takes_output(target: int) -> bool:
    """If every write is bound to fail, the job gets this descriptor as it is, and meets the failure itself."""
    try:
        if not (os.isatty(target) or stat.S_ISSOCK(os.fstat(target).st_mode)):
            os.write(target, b"")
    except OSError:
        return False
    return os.get_inheritable(target)


class _Channel(threading.Thread):
    def __init__(self, target: int, tail: Tail, ending: int) -> None:
        """`ending` becomes readable when the job has ended."""
        super().__init__(daemon=True)
        self.target, self._tail, self._ending = target, tail, ending
        self.writing = self.reader_gone = False
        self.loss: OSError | None = None
        self.terminal = Terminal.open(target) if sys.platform != "win32" and os.isatty(target) else None
        if self.terminal is not None:
            self._outlet, self.inlet = self.terminal.outlet, self.terminal.inlet
            return
        self._outlet, self.inlet = os.pipe()
        if sys.platform == "linux":
            try:
                fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            except OSError:
                pass

    def run(self) -> None:
        try:
            self._pump()
        except ConnectionError:  # Closing tells the job so.
            self.reader_gone = True
        except OSError:  # A terminal's last writer has closed it, or the real one has hung up.
            pass
        finally:
            terminal, self.terminal = self.terminal, None
            if terminal is not None:
                terminal.mirror_modes()
            os.close(self._outlet)

    def _pump(self) -> None:
        while self._wait():
            if not self._pass_on():
                return
        deadline, allowance = time.monotonic() + _LINGER, 2 * _PIPE_BYTES
        while allowance >= 0 and ready([self._outlet], max(0, deadline - time.monotonic())):
            if not (size := self._pass_on()):
                return
            allowance -= size
        # A daemon still has the other end. It would die of its next write if nobody took over.
        heir = subprocess.Popen(
            ["cat"],
            stdin=self._outlet,
            stdout=self.target,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
        )
        heir.returncode = 0

    def _wait(self) -> bool:
        """Wait for output. Returns False when the job has ended, and raises if our reader has gone."""
        if sys.platform == "win32":
            return True
        sources = [self._outlet, self._ending]
        if self.terminal is not None:
            return self._ending not in self.terminal.wait(sources)
        found = ready(sources, broken=self.target if stat.S_ISFIFO(os.fstat(self.target).st_mode) else None)
        if found == [self.target]:
            raise BrokenPipeError
        return self._ending not in found

    def _pass_on(self) -> int:
        if data := os.read(self._outlet, _READ_BYTES):
            self._tail.keep(self.target, data)
            if self.terminal is not None:
                self.terminal.mirror_modes()
            self._write(memoryview(data))
        return len(data)

    def _write(self, data: memoryview) -> None:
        self.writing = True
        try:
            while data:
                try:
                    data = data[os.write(self.target, data) :]
                except BlockingIOError:
                    ready([self.target], writing=True)
        except OSError as error:
            # After a full disk there may be room again. Closing would kill the job, with a signal it was not due.
            if not isinstance(error, ConnectionError) and self.terminal is None:
                self.loss = self.loss or error
                return
            if self.terminal is None and not self._job_writes_on():
                self.loss = self.loss or error
            raise
        finally:
            self.writing = False

    def _job_writes_on(self) -> bool:
        """Tell whether the job still holds its end, and so can find out that the reader has gone."""
        return sys.platform != "linux" or not ready([], _LINGER, broken=self._outlet)
