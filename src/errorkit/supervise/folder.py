"""A supervisor's own folder within a run's, and its heartbeat there. Nodes share no file that needs a lock."""

from __future__ import annotations

import json
import os
import re
import threading
import time

from .. import identity, limits
from ..capture.guard import guarded
from . import memory
from .descriptors import say
from .job import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ..read.runs.node import NodeRecord

PROGRESS = "progress"
INSPECT = "inspect-wanted"  # It grows by a byte for each request.
_FAILED, _NOTIFIED = ".failed", ".notified"  # Marks in the run's folder.
_BLOCK, _RECORD_BLOCKS = 4096, 32


class NodeFolder:
    """Raises OSError if there is nowhere at all to write."""

    def __init__(self, job: Job) -> None:
        self.temporary = job.folder is None
        if job.folder is not None:
            try:
                self.root = os.path.abspath(job.folder)
                self.path = make_node_folder(self.root, job.run_name(), job.slot())
            except OSError as error:
                self.temporary = True
                say(f"cannot use {job.folder} ({error.strerror}), so the evidence goes to a temporary folder")
        if self.temporary:
            self.root = temporary_root()
            self.path = make_node_folder(self.root, job.run_name(), job.slot())
        self.run = os.path.dirname(self.path)
        nodes, place = job.supervisors(), identity.place(os.environ)
        self.shared = not self.temporary and (nodes > 1 or job.shared_name() is not None)
        self.interval = min(30, max(1, nodes // 100))  # About 100 writes a second for the whole job.
        self.record: NodeRecord = {
            "errorkit_node": 1,
            "host": identity.host(),
            "clock": _clock(),
            "nodes": nodes,
            "launcher": "torchrun" if job.nprocs else place.get("launcher"),
            "world_size": job.nprocs,
            "container": "KUBERNETES_SERVICE_HOST" in os.environ,
            "memory": None,
            "inspected": 0,
            "beat": 0,
            "beat_seconds": self.interval,
        }
        self._lock = threading.Lock()
        self._ended = threading.Event()
        guarded(self.write, PROGRESS, b"", quiet=True)
        guarded(self.write, INSPECT, b"", quiet=True)
        guarded(self.update, quiet=True)

    def write(self, name: str, data: bytes, folder: str | None = None) -> None:
        draft = os.path.join(self.path, f".{name}.tmp")
        try:
            with open(draft, "wb") as file:
                file.write(data)
            os.replace(draft, os.path.join(folder or self.path, name))
        except OSError:
            guarded(os.unlink, draft, quiet=True)
            raise

    def update(self, **fields: Unpack[NodeRecord]) -> None:
        with self._lock:
            self.record.update({**fields, "beat": self.record["beat"] + 1, "time_ns": time.time_ns()})
            self.write("node.json", json.dumps(self.record).encode())

    def start_beating(self) -> None:
        def beat() -> None:
            gauge = guarded(memory.Gauge, quiet=True)
            while not self._ended.is_set():
                self.record["memory"] = guarded(gauge.read, quiet=True) if gauge else None
                guarded(self.update, quiet=True)
                time.sleep(self.interval)  # A timed wait on the event never ends under a shim such as faketime.

        threading.Thread(target=beat, daemon=True).start()

    def finish(self, output: bytes, fields: NodeRecord) -> None:
        """Write the end record. If this folder is full, its contents move to where there is room."""
        self._ended.set()
        try:
            self.write("output.log", output)
            self.update(**fields)
        except OSError:
            guarded(self._move, len(output), quiet=True)
            self.update(**fields)
            # Under a limit on the size of files no place is better, and the end of the output matters most.
            while output and not guarded(self._write_output, output, quiet=True):
                output = output[len(output) // 2 + 1 :]
                self.update(output_kept=len(output))

    def _write_output(self, output: bytes) -> bool:
        self.write("output.log", output)
        return True

    def _move(self, more: int) -> None:
        import shutil

        sizes = [entry.stat().st_size for entry in os.scandir(self.path)] if os.path.isdir(self.path) else []
        full, self.root = self.root, temporary_root(more + sum(sizes) + _BLOCK * (len(sizes) + _RECORD_BLOCKS))
        self.run = os.path.join(self.root, os.path.basename(self.run))
        moved = os.path.join(self.run, os.path.basename(self.path))
        os.makedirs(moved, exist_ok=True)
        if sizes:
            shutil.copytree(self.path, moved, dirs_exist_ok=True)
        self.path = moved
        if self.temporary:
            remove_tree(full)

    def remove(self) -> None:
        self._ended.set()
        with self._lock:
            remove_tree(self.root)

    def evidence(self) -> list[str]:
        """Return the folders that this node's report is made from: its run's, and those of the runs before it."""
        if self.record["nodes"] > limits.NODES_READ_BY_ALL and self.path != min(self._nodes()):
            return [self.path]
        number, _, own = os.path.basename(self.run).partition("-")
        runs = [(each, name) for each, name in list_runs(self.root) if each < int(number) or name == own]
        return [os.path.join(self.root, f"{each:04}-{name}") for each, name in runs if _task(name) == _task(own)]

    def _nodes(self) -> list[str]:
        return [entry.path for entry in os.scandir(self.run) if entry.is_dir() and not entry.name.startswith(".")]

    def inspections(self) -> int:
        """Count the requests of `errorkit inspect`. On NFS only opening a file shows that it has grown."""
        try:
            with open(os.path.join(self.path, INSPECT), "rb") as file:
                return file.seek(0, os.SEEK_END)
        except OSError:
            return 0

    def all_have_begun(self) -> bool:
        return not self.shared or len(self._nodes()) >= self.record["nodes"]

    def mark_failed(self) -> None:
        if self.shared:
            os.makedirs(os.path.join(self.run, _FAILED), exist_ok=True)

    def is_marked_failed(self) -> bool:
        """Tell whether a node of this run has failed, and no message has gone out."""
        failed, notified = (os.path.exists(os.path.join(self.run, name)) for name in (_FAILED, _NOTIFIED))
        return failed and not notified

    def claim_the_message(self) -> bool:
        """Return True to only the first node of this run that asks."""
        try:
            os.mkdir(os.path.join(self.run, _NOTIFIED))
        except FileExistsError:
            return False
        except OSError:  # The disk is full. Two messages are better than none.
            pass
        return True

    def prune(self, alive: set[int]) -> None:
        """Drop the oldest files of ended processes, so that a job which starts millions does not fill the disk."""
        names = os.listdir(self.path)
        if len(names) > 2 * limits.PROCESSES:
            matches = (re.match(r"(\d+)-(\d+)\.", name) for name in names)
            files = [(int(found[2]), found.string) for found in matches if found and int(found[1]) not in alive]
            for _, name in sorted(files)[: -limits.PROCESSES]:
                os.unlink(os.path.join(self.path, name))
            self.update(pruned=True)


def _task(run: str) -> str | None:
    return run.partition("+")[0] if run.startswith("task-") else None


def _clock() -> str:
    """Name this process's clock. Processes on one host can disagree, in containers for example."""
    try:
        with open("/proc/uptime") as file:
            return f"{identity.host()}@{round((time.time() - float(file.read().split()[0])) / 10)}"
    except (OSError, ValueError, IndexError):
        return identity.host()


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name)[:150]


def list_runs(root: str) -> list[tuple[int, str]]:
    """Return the number and the name of each run in `root`."""
    matches = (re.fullmatch(r"(\d+)-(.+)", name) for name in os.listdir(root))
    return sorted((int(found[1]), found[2]) for found in matches if found)


def make_node_folder(root: str, name: str, slot: int | str | None) -> str:
    """Make this supervisor's folder. A run that already has its slot is an earlier one of the same name."""
    os.makedirs(root, 0o700, exist_ok=True)
    unique = f"{_safe(identity.host())}-{os.getpid()}"
    name = _safe(name)
    node = unique if slot is None else _safe(f"node-{slot}")
    runs = list_runs(root)
    again = [int(each.rpartition("~")[2]) for _, each in runs if re.fullmatch(rf"{re.escape(name)}~\d+", each)]
    generation = max(again, default=1)
    while True:
        wanted = name if generation == 1 else f"{name}~{generation}"
        numbers = [number for number, each in runs if each == wanted] or [max([0, *(number for number, _ in runs)]) + 1]
        folders = [os.path.join(root, f"{number:04}-{wanted}", node) for number in numbers]
        if not any(map(os.path.exists, folders)):
            os.makedirs(os.path.dirname(folders[0]), 0o700, exist_ok=True)
            try:
                os.mkdir(folders[0], 0o700)
                return folders[0]
            except FileExistsError:
                pass
        generation += 1


def temporary_root(room: int = 1) -> str:
    """Make a private folder in the first of the usual places that can take this many bytes."""
    # Importing tempfile takes as long as the rest of start-up.
    for parent in filter(None, (os.environ.get("TMPDIR"), os.environ.get("TEMP"), "/tmp", "/var/tmp", "/dev/shm")):
        root = os.path.abspath(os.path.join(parent, f"errorkit-{os.urandom(4).hex()}"))
        try:
            os.mkdir(root, 0o700)
            with open(os.path.join(root, "room"), "wb") as file:  # A full disk still takes an empty file.
                file.write(bytes(room))
            os.unlink(file.name)
            return root
        except OSError as error:
            problem = error
            remove_tree(root)
    raise problem


def remove_tree(folder: str) -> None:
    # Not shutil's, which imports three compression libraries.
    for parent, _, files in os.walk(folder, topdown=False):
        for name in files:
            guarded(os.unlink, os.path.join(parent, name), quiet=True)
        guarded(os.rmdir, parent, quiet=True)
