"""A second terminal for the job's output. Behind a pipe a job would stop colouring and start buffering.

Its input and its controlling terminal stay the real one, and with them Ctrl-C, Ctrl-Z, /dev/tty and keys typed ahead.
"""

from __future__ import annotations

import fcntl
import os
import termios
import time

from .descriptors import ready

_LOOK_SECONDS = 0.05
_OUTPUT, _LOCAL = 1, 3  # Places in a list of modes.


class Terminal:
    @classmethod
    def open(cls, real: int) -> Terminal | None:
        try:
            return cls(real)
        except (OSError, termios.error):
            return None

    def __init__(self, real: int) -> None:
        self._real = real
        self.outlet, self.inlet = os.openpty()
        self._name = os.ttyname(self.inlet)
        modes = termios.tcgetattr(real)
        modes[_OUTPUT] &= ~termios.OPOST  # The real terminal will turn newlines into CRLF, and must be the only one to.
        termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
        self._first_modes = self._modes = termios.tcgetattr(self.outlet)
        self._is_read = False  # By a program that is still running, as far as the modes show.
        self.resize()

    def resize(self) -> bool:
        size, before = (fcntl.ioctl(each, termios.TIOCGWINSZ, bytes(8)) for each in (self._real, self.outlet))
        fcntl.ioctl(self.outlet, termios.TIOCSWINSZ, size)
        return size != before

    def mirror_modes(self) -> None:
        """curses sets the keyboard's modes through its output, so those are copied to the real terminal."""
        try:
            if (modes := termios.tcgetattr(self.outlet)) != self._modes and self._in_foreground():
                self._modes, self._is_read = modes, False
                output_modes = termios.tcgetattr(self._real)[_OUTPUT]
                termios.tcsetattr(self._real, termios.TCSANOW, [modes[0], output_modes, *modes[2:]])
        except termios.error:
            pass

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._real) == os.getpgrp()
        except OSError:  # It is not the controlling terminal, so nobody takes turns on it.
            return True

    def wait(self, sources: list[int]) -> list[int]:
        """Return those that can be read, when there are some. Until then, keep the keyboard working."""
        while True:
            wants_keys = self._modes != self._first_modes and not self._modes[_LOCAL] & termios.ICANON
            keyboard = [self._real] if wants_keys and self._in_foreground() else []
            found = ready([*sources, *keyboard], 2 * _LOOK_SECONDS)
            self.mirror_modes()
            if self._real in found:
                found.remove(self._real)
                self._offer_keys()
            if found:
                return found

    def _offer_keys(self) -> None:
        """Pagers read keys from the terminal of standard error. Keys that anyone else would read are left alone."""
        try:
            if not self._is_read:
                time.sleep(_LOOK_SECONDS)
                self._is_read = bool(ready([self._real], 0)) and self._has_reader()
            if self._is_read:
                # Opened anew, since the shell's descriptor may be for writing only, and must go on blocking.
                keyboard = os.open(os.ttyname(self._real), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
                try:
                    os.write(self.outlet, os.read(keyboard, 1024))
                finally:
                    os.close(keyboard)
        except OSError:
            self._is_read = False

    def _has_reader(self) -> bool:
        inlet = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.read(inlet, 0)
            if self._modes[_LOCAL] & termios.ECHO:
                return False
            # One that polls shows only by taking a byte, and NUL is the key that means least.
            os.write(self.outlet, b"\0")
            time.sleep(_LOOK_SECONDS)
            untaken = ready([inlet], 0)
            termios.tcflush(inlet, termios.TCIFLUSH)
            return not untaken
        except BlockingIOError:  # Linux lets one process read at a time.
            return True
        finally:
            os.close(inlet)
