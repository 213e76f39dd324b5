"""Tell when a job has shown no sign of life, on any of its nodes, for too long."""

from __future__ import annotations

import os
import time

from .folder import PROGRESS, NodeFolder
from .relay import Relay

_SUSPENDED = 2.0
_HUNG = "hung"


class HangDetector:
    def __init__(self, seconds: float, relay: Relay, folder: NodeFolder | None) -> None:
        self._seconds, self._relay, self._folder = seconds, relay, folder
        self._shared = folder if folder is not None and folder.shared else None
        self.interval = min(seconds / 10, folder.interval if folder else 1)
        self._since = self._asked = time.monotonic()
        self._told = 0.0
        self._announcement: str | None = None
        self._untold = self._reported = False
        self._signs = self._look()

    def _look(self) -> tuple[int, int]:
        try:  # The hook touches this file when the job calls set_context.
            touched = os.stat(os.path.join(self._folder.path, PROGRESS)).st_mtime_ns if self._folder else 0
        except OSError:
            touched = 0
        return self._relay.tail.activity, touched

    def began(self) -> bool:
        """Return True once for each silence that lasts too long."""
        now, signs = time.monotonic(), self._look()
        own = signs != self._signs or self._relay.blocked()
        self._signs, self._untold = signs, self._untold or own
        news = self._news(self._shared) if self._shared else None
        # If this process was not running, as after Ctrl-Z, then neither was the job.
        suspended, self._asked = now - self._asked > self.interval + _SUSPENDED, now
        if own or news == PROGRESS or suspended:
            self._since, self._reported = now, self._reported and suspended and not own
        if self._shared and self._untold and now - self._told > self._seconds / 10:
            self._told, self._untold = now, False
            self._announce(self._shared, PROGRESS)
        # When one node finds a hang, all take their stacks, before stopping any disturbs the rest.
        called = news not in (None, PROGRESS) and now - self._since > self._seconds / 2
        if self._reported or not (called or now - self._since > self._seconds):
            return False
        self._reported = True
        if self._shared and not called:
            self._announce(self._shared, _HUNG)
        return True

    def _announce(self, folder: NodeFolder, news: str) -> None:
        """Tell the other nodes. Only that the file's text changes matters, so no clock is compared."""
        self._announcement = f"{news} {os.urandom(8).hex()}"
        folder.write(PROGRESS, self._announcement.encode(), folder.run)

    def _news(self, folder: NodeFolder) -> str | None:
        """Return what another node has announced since the last call."""
        try:
            with open(os.path.join(folder.run, PROGRESS)) as file:
                known, self._announcement = self._announcement, file.read(100)
        except OSError:
            return None
        return self._announcement.partition(" ")[0] if self._announcement != known else None
