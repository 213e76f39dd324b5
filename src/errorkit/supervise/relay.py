"""Pass a job's output on as it is written."""

from __future__ import annotations

import errno
import os
import subprocess
import sys
import threading
import time

from .. import limits
from .descriptors import ready
from .tail import Tail

if sys.platform != "win32":
    import fcntl
    import termios

_READ_BYTES = 128 * limits.KIB
_PIPE_BYTES = limits.MIB
_LINGER = 0.15  # For what a job's last children print just after it ends.


class Relay:
    """Stands between the job and this process's standard output and error."""

    def __init__(self) -> None:
        # One channel for both keeps their order, which two would lose.
        self.tail = Tail(merged=os.path.samestat(os.fstat(1), os.fstat(2)))
        ending, self._end = os.pipe()
        self._channels = [_Channel(target, self.tail, ending) for target in ((1,) if self.tail.merged else (1, 2))]
        self.stdout, self.stderr = self._channels[0].inlet, self._channels[-1].inlet

    def start(self) -> None:
        """Call this once the job holds the inlets."""
        for channel in self._channels:
            os.close(channel.inlet)
            channel.start()

    def resize(self) -> None:
        for channel in self._channels:
            channel.resize()

    def blocked(self) -> bool:
        """Tell whether the job is only silent because its reader is slow."""
        return any(channel.writing for channel in self._channels)

    def drained(self, timeout: float) -> bool:
        """Wait for all that the job wrote to be passed on."""
        os.write(self._end, b".")
        for channel in self._channels:
            channel.join(timeout)
        stuck_on_windows = sys.platform == "win32" and not self.blocked()
        return stuck_on_windows or not any(channel.is_alive() for channel in self._channels)


class _Channel(threading.Thread):
    def __init__(self, target: int, tail: Tail, ending: int) -> None:
        """`ending` becomes readable when the job has ended."""
        super().__init__(daemon=True)
        self._target, self._tail, self._ending = target, tail, ending
        self.writing = False
        self._modes: list[object] | None = None
        self._open = True
        if sys.platform != "win32" and os.isatty(target):
            try:
                self._open_terminal()
                return
            except (OSError, termios.error):
                self._modes = None
        self._outlet, self.inlet = os.pipe()
        if sys.platform == "linux":
            try:
                fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            except OSError:
                pass

    def _open_terminal(self) -> None:
        """Behind a pipe a job would stop colouring and start buffering, so it gets a terminal for its output.

        Its input and its controlling terminal stay the real one, and with them Ctrl-C, Ctrl-Z and /dev/tty.
        """
        self._outlet, self.inlet = os.openpty()
        modes = termios.tcgetattr(self._target)
        modes[1] &= ~termios.OPOST  # The real terminal will turn newlines into CRLF, and must be the only one to.
        termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
        self._modes = termios.tcgetattr(self._outlet)
        self.resize()

    def resize(self) -> None:
        if self._modes is not None and self._open:
            fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8)))

    def _mirror_modes(self) -> None:
        """curses sets the keyboard's modes through its output, so those are copied to the real terminal."""
        if self._modes is None:
            return
        try:
            if (modes := termios.tcgetattr(self._outlet)) != self._modes:
                self._modes = modes
                output_modes = termios.tcgetattr(self._target)[1]
                termios.tcsetattr(self._target, termios.TCSANOW, [modes[0], output_modes, *modes[2:]])
        except termios.error:
            pass

    def run(self) -> None:
        try:
            self._pump()
        except OSError:  # A terminal's last writer has closed it, or our reader has gone. Closing tells the job so.
            pass
        finally:
            self._mirror_modes()
            self._open = False
            os.close(self._outlet)

    def _pump(self) -> None:
        while sys.platform == "win32" or self._ending not in ready([self._outlet, self._ending]):
            if not self._pass_on():
                return
        deadline, allowance = time.monotonic() + _LINGER, 2 * _PIPE_BYTES
        while allowance >= 0 and ready([self._outlet], max(0, deadline - time.monotonic())):
            if not (size := self._pass_on()):
                return
            allowance -= size
        # A daemon still has the other end. It would die of its next write if nobody took over.
        heir = subprocess.Popen(
            ["cat"], stdin=self._outlet, stdout=self._target, stderr=subprocess.DEVNULL, cwd="/", start_new_session=True
        )
        heir.returncode = 0

    def _pass_on(self) -> int:
        if data := os.read(self._outlet, _READ_BYTES):
            self._tail.keep(self._target, data)
            self._mirror_modes()
            self._write(memoryview(data))
        return len(data)

    def _write(self, data: memoryview) -> None:
        self.writing = True
        try:
            while data:
                try:
                    data = data[os.write(self._target, data) :]
                except BlockingIOError:
                    ready([self._target], writing=True)
        except OSError as error:
            # After a full disk there may be room again. Closing would kill the job, with a signal it was not due.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
        finally:
            self.writing = False
