"""The stacks that no hook can write: of other programs, and of a Python that is suspended or whose GIL is held.

A hook keeps moving its journal's offset, which Linux shows. So a hook that has stopped is noticed with no
signal, no pause and no writing.
"""

from __future__ import annotations

import os
import time

from ..capture import journal, stacks
from ..capture.stacks import SECOND, Trail, kernel_wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    import psutil

    from .descendants import Descendants

SUFFIX = ".outside"
_ANSWER_SECONDS = 0.8
_SPY_SECONDS = 3
_NOTABLE = 2 * SECOND
_SUSPENDED = 40 * SECOND  # Longer than any pause between two looks.


class _Watched:
    def __init__(self, process: psutil.Process, folder: str) -> None:
        self.process, self.stem = process, os.path.join(folder, f"{process.pid}-{time.time_ns()}")
        self.pulse: str | None = None  # The file that shows its journal's offset.
        self.sign: object = None
        self.since = self.longest = self.searches = 0
        self.text = ""

    def find_pulse(self) -> None:
        self.searches += 1
        folder = f"/proc/{self.process.pid}/fd"
        for number in sorted(os.listdir(folder), key=int, reverse=True):
            name = os.path.basename(os.readlink(f"{folder}/{number}"))
            if name.startswith(f"{self.process.pid}-") and name.endswith(journal.SUFFIX):
                self.pulse = f"{folder}info/{number}"
                return

    def sign_of_life(self) -> object:
        try:
            if self.pulse is not None:
                with open(self.pulse, "rb", buffering=0) as file:
                    return file.read(32)
        except OSError:  # It has closed the journal, or become another program.
            self.pulse, self.searches = None, 0
        return self.process.cpu_times()[:2], self.process.num_ctx_switches()


class Onlooker:
    def __init__(self, folder: str, descendants: Descendants) -> None:
        self._folder, self._descendants = folder, descendants
        self._watched: dict[int, _Watched] = {}
        self._looked = 0

    def look(self) -> None:
        import psutil

        now, still = time.time_ns(), []
        resumed, self._looked = now - self._looked > _SUSPENDED, now
        alive = self._descendants.alive
        self._watched = {pid: self._watched.get(pid) or _Watched(each, self._folder) for pid, each in alive.items()}
        for each in self._watched.values():
            try:
                if each.pulse is None and each.searches < 20 and self._is_python(each) and psutil.LINUX:
                    each.find_pulse()
                if (sign := each.sign_of_life()) != each.sign or resumed:
                    self._moved(each, sign, now)
                elif not each.text and now - each.since > max(_NOTABLE, 2 * each.longest):
                    still.append(each)
            except (psutil.Error, OSError):
                pass
        self._describe(still)

    def _is_python(self, each: _Watched) -> bool:
        return bool(self._descendants.rows[each.process.pid].get("python"))

    def _moved(self, each: _Watched, sign: object, now: int) -> None:
        if each.text:
            each.longest = max(each.longest, now - each.since)
            _write(each, each.text + journal.line("ended", time=now))
        each.sign, each.since, each.text = sign, now, ""

    def take_stacks(self) -> None:
        """Have every stack written down now."""
        self.look()
        names = [name for name in os.listdir(self._folder) if name.endswith(journal.SUFFIX)]
        stems = {
            int(pid): name.removesuffix(journal.SUFFIX)
            for name in sorted(names)
            if (pid := name.partition("-")[0]).isdigit()
        }
        silent = {
            pid: os.path.join(self._folder, stem + stacks.SUFFIX) for pid, stem in stems.items() if pid in self._watched
        }
        before = {pid: _written(path) for pid, path in silent.items()}
        with open(os.path.join(self._folder, stacks.REQUEST), "ab") as request:
            request.write(b".")
        deadline = time.monotonic() + _ANSWER_SECONDS
        while silent and time.monotonic() < deadline:
            time.sleep(0.02)
            silent = {pid: path for pid, path in silent.items() if _written(path) == before[pid]}
        self._describe([self._watched[pid] for pid in silent if not self._watched[pid].text])

    def _describe(self, still: list[_Watched]) -> None:
        pythons = [each for each in still if self._is_python(each)]
        for each in still:
            if each not in pythons:
                _describe(each, False)
        if pythons:
            from concurrent.futures import ThreadPoolExecutor

            from .py_spy import AT_ONCE

            with ThreadPoolExecutor(AT_ONCE) as pool:
                pool.map(lambda each: _describe(each, True), pythons[: 4 * AT_ONCE])


def _written(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _describe(each: _Watched, python: bool) -> None:
    import psutil

    trail, pid = Trail(), each.process.pid
    trail.woke = each.since
    try:
        if python:
            from . import py_spy

            for thread in py_spy.threads(pid, _SPY_SECONDS)[:1]:
                py_spy.follow(trail, thread, pid, None, each.since)
    except OSError:  # Then there is no stack.
        pass
    try:
        status = each.process.status()
    except psutil.Error:
        return
    state = "suspended" if status in ("stopped", "tracing-stop") else "frozen" if each.pulse else None
    fields = {
        "state": state,
        "progress": each.since,
        "busy": status == "running" or None,
        "usual": each.longest or None,
    }
    each.text = journal.event("sample", **fields) + trail.text(each.since, kernel_wait(pid))
    _write(each, each.text)


def _write(each: _Watched, text: str) -> None:
    try:
        stacks.write_samples(each.stem + SUFFIX, text)
    except OSError:  # The disk is full, which is for the job to find out.
        pass
