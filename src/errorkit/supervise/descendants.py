"""The processes below the supervisor: who they are, how much memory they hold, how they ended, and ending them."""

from __future__ import annotations

import os
import re
import struct
import sys
import time

from .. import identity, limits
from .descriptors import ready
from .folder import NodeFolder, remove_tree
from .job import python_command, start_helper
from .signals import WITNESS_SOURCE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    import psutil

    from ..read.runs.node import ProcessRow

_PIDFDS = 256
_FAILED_ROWS = 16
_SPARE_DESCRIPTORS = 16  # Finding and stopping processes needs some too.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _EXIT_OFFSET = 0xC040FF0B, 8, 60  # From linux/pidfd.h, Linux 6.15.
_PR_SET_CHILD_SUBREAPER = 36

_LIFELINE = """trap '' HUP INT QUIT TERM USR1 USR2
while read -r line; do pids=$line; done
[ "$pids" = done ] || exec "$@" $pids"""


def adopt_orphans() -> None:
    """Become the parent of what the job orphans, so that none can leave the tree, even in another session."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class Descendants:
    def __init__(self, helpers: Callable[[], set[int]], folder: str | None = None) -> None:
        self._helpers, self._folder = helpers, folder
        self._names: dict[int, tuple[str, int]] = {}  # Each with the number of samples that have seen it.
        self.rows: dict[int, ProcessRow] = {}
        self.alive: dict[int, psutil.Process] = {}
        self.pidfds: dict[int, int] = {}  # To pids. One becomes readable when its process ends.
        self._unreaped: dict[int, int] = {}

    def started(self, pid: int, name: str, rank: int | None) -> None:
        self.rows[pid] = {"pid": pid, "name": name, "rank": rank, "started_ns": time.time_ns()}

    def reaped(self, pid: int, exit_code: int) -> None:
        if pid in self.rows:
            self.rows[pid]["exit_code"] = exit_code
            self.rows[pid].setdefault("ended_ns", time.time_ns())

    def ended(self, pidfd: int) -> None:
        pid = self._unreaped[pidfd] = self.pidfds.pop(pidfd)
        self.rows[pid].setdefault("ended_ns", time.time_ns())

    def table(self) -> list[ProcessRow]:
        """Return a copy of the rows, which the heartbeat's thread can write while sampling goes on."""
        return [row.copy() for row in self.rows.values()]

    def living(self) -> list[ProcessRow]:
        """Return the rows that a heartbeat carries: the commands, what is alive, and the last to have failed."""
        failed = [pid for pid, row in self.rows.items() if row.get("exit_code")][-_FAILED_ROWS:]
        return [
            row.copy() for pid, row in self.rows.items() if pid in self.alive or "parent" not in row or pid in failed
        ]

    def sample(self) -> None:
        import psutil

        found = {}
        helpers = self._helpers()
        for process in psutil.Process().children(recursive=True):
            try:
                if process.pid not in helpers and self._look_at(process):
                    found[process.pid] = process
            except psutil.Error:
                pass
        if sys.platform != "linux":  # With no subreaper, an orphan is no longer below us.
            found = {pid: each for pid, each in self.alive.items() if each.is_running()} | found
        self.alive = found
        self._names = {pid: self._names[pid] for pid in found if pid in self._names}
        self.collect_statuses()
        if len(self.rows) > 2 * limits.PROCESSES:
            watched = {*self.alive, *self.pidfds.values(), *self._unreaped.values()}
            ended = [pid for pid, row in self.rows.items() if pid not in watched and "parent" in row]
            for pid in ended[: -limits.PROCESSES]:
                del self.rows[pid]

    def _look_at(self, process: psutil.Process) -> bool:
        pid = process.pid
        with process.oneshot():
            if process.status() == "zombie" and process.num_threads() <= 1:
                return False
            row = self.rows.get(pid)
            if row is None or "ended_ns" in row:  # It is new, or has the pid of one that ended.
                row = self.rows[pid] = {"pid": pid, "parent": process.ppid(), "started_ns": started_ns(process)}
            if "parent" in row:
                row["name"] = process.name()
            name, samples = self._names.get(pid, ("", 0))
            samples = samples + 1 if name == process.name() else 1
            self._names[pid] = process.name(), samples
            if samples <= 2:  # At first sight, a child may still be its parent's copy, and about to exec.
                row["python"] = samples == 2 and _is_our_python(process, self._folder)
            row["memory"] = process.memory_info().rss or row.get("memory")
        if pid not in self.alive and hasattr(os, "pidfd_open") and len(self.pidfds) + len(self._unreaped) < _PIDFDS:
            self._watch(pid)
        return True

    def _watch(self, pid: int) -> None:
        try:
            pidfd = os.pidfd_open(pid)
        except OSError:
            return
        if pidfd < os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS:
            self.pidfds[pidfd] = pid
        else:
            os.close(pidfd)

    def collect_statuses(self) -> None:
        """Ask the kernel how processes ended that others have reaped. Older kernels do not say."""
        for pidfd in ready(list(self.pidfds), 0) if self.pidfds else ():
            self.ended(pidfd)
        for pidfd, pid in list(self._unreaped.items()):
            import fcntl

            info = bytearray(struct.pack("Q56x", _PIDFD_INFO_EXIT))
            try:
                fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
                if not struct.unpack_from("Q", info)[0] & _PIDFD_INFO_EXIT:
                    continue
                (status,) = struct.unpack_from("i", info, _EXIT_OFFSET)
                self.rows[pid].setdefault("exit_code", os.waitstatus_to_exitcode(status))
            except (OSError, ValueError):
                pass
            del self._unreaped[pidfd]
            os.close(pidfd)

    def signal(self, number: int) -> None:
        """Signal the living. psutil compares start times first, so a reused pid is left alone."""
        import psutil

        self.sample()
        sent = time.time_ns()
        for pid, process in self.alive.items():
            try:
                process.send_signal(number)
            except psutil.Error:
                continue
            self.rows[pid].setdefault("stopped_ns", sent)
            self.rows[pid]["killed"] = number == 9


def is_python(process: psutil.Process) -> bool:
    return bool(re.fullmatch(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", os.path.basename(process.exe())))


def _is_our_python(process: psutil.Process, folder: str | None) -> bool:
    """Tell whether this is an interpreter that should have a journal here, and not one of a nested supervisor's."""
    import psutil

    try:
        if not is_python(process):
            return False
        return process.environ().get(identity.NODE_FOLDER, folder) == folder and WITNESS_SOURCE not in process.cmdline()
    except psutil.Error:
        return False


def started_ns(process: psutil.Process) -> int:
    """psutil adds a boot time in whole seconds, which is too coarse to say which of two steps came first."""
    if sys.platform != "linux":
        return int(process.create_time() * 1e9)
    import psutil

    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    return time.time_ns() - int(max(age, 0) * 1e9)


class Lifeline:
    """If the supervisor is killed, its job is too.

    A shell in a session of its own reads from a pipe, and takes the end of that pipe for the supervisor's death.
    Linux's parent-death signal would reach only the command, and not the processes that it started.
    """

    def __init__(self, folder: NodeFolder | None) -> None:
        node_folder, temporary_root = (folder.path, folder.root if folder.temporary else "") if folder else ("", "")
        self.process = start_helper(
            _LIFELINE, *python_command("descendants"), node_folder, temporary_root, detached=True
        )

    def hold(self, pids: list[int]) -> None:
        """Name the commands that are still running."""
        assert self.process.stdin is not None
        self.process.stdin.write(" ".join(map(str, pids)).encode() + b"\n")

    def release(self) -> None:
        self.process.communicate(b"done\n")


def main() -> None:
    """Kill the job of a supervisor that has died."""
    import psutil

    node_folder, temporary_root, *commands = sys.argv[1:]
    doomed: set[psutil.Process] = set()
    while True:
        # The orphans have left the tree, but they still carry the variable. Stopping them keeps them from forking.
        found = set()
        for process in psutil.process_iter():
            try:
                is_command = str(process.pid) in commands
                if is_command or (node_folder and process.environ().get(identity.NODE_FOLDER) == node_folder):
                    found |= {process, *process.children(recursive=True)} - doomed
            except psutil.Error:
                pass
        for process in found or doomed:
            try:
                process.suspend() if found else process.kill()
            except psutil.Error:
                pass
        if not found:
            break
        doomed |= found
    if temporary_root and os.path.isdir(temporary_root):
        remove_tree(temporary_root)
