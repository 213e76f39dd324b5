"""What is in one supervisor's folder: its record, the files of each process, and the table that they make together."""

import os
from collections.abc import Iterator
from typing import Any, TypedDict

from ... import limits
from ...evidence import STOP_KINDS, Account, Loop, Process, Sample
from ...model import Kind
from .. import errorfile, jsonfile
from ..journal import SAMPLE_SUFFIXES, SUFFIX, Event, Journal, collective, read_journal, read_samples
from ..jsonfile import integer

RECORD = "node.json"

_FILE_CLOCK_NS = 5 * 10**6  # Files are dated by a clock that ticks every few milliseconds.
_START_UP_NS = 2 * 10**9


class ProcessRow(TypedDict, total=False):
    pid: int
    parent: int  # The supervisor's own commands have none.
    name: str
    rank: int | None
    python: bool  # It should have loaded the hook.
    memory: int | None  # Resident bytes, when last seen.
    started_ns: int
    stopped_ns: int  # When the supervisor first signalled it.
    killed: bool
    ended_ns: int
    exit_code: int


class Stop(TypedDict, total=False):
    kind: Kind
    message: str
    signal: str | None
    time_ns: int


class Memory(TypedDict, total=False):
    used: int
    before: int | None  # At the beat before.
    limit: int
    kills: int  # By the kernel, while the job ran.


class OutputTrouble(TypedDict, total=False):
    message: str
    fatal: bool  # It alone failed the job.


class NodeRecord(TypedDict, total=False):
    """node.json. A reader may find any key missing, and takes one of the wrong type for missing."""

    errorkit_node: int  # The format's version. It comes first, as the mark of such a file.
    host: str
    clock: str  # Times compare only where this is the same.
    nodes: int
    launcher: str | None
    world_size: int | None
    container: bool
    snapshot: bool  # `inspect` wrote it, so it has no heartbeat.

    # With each heartbeat
    beat: int
    beat_seconds: int
    time_ns: int
    memory: Memory | None
    processes: list[ProcessRow]
    pruned: bool  # The files of old processes were deleted.
    inspected: int  # The requests that were answered.
    stop: Stop | None

    # When there is something to explain
    stderr: list[str]  # Its last lines.
    stderr_may_be_last: bool
    output_dropped: int  # Bytes.
    sources: dict[str, str]  # The lines that stacks point at, by "FILE:LINE".
    loops: dict[str, list[Loop]]  # Around those lines.

    # At the end
    exit_code: int
    oom: Memory
    output_kept: int  # Bytes, if there was no room for all.
    output_trouble: OutputTrouble


def is_node(folder: str) -> bool:
    path = os.path.join(folder, RECORD)
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return b'"errorkit_node"' in file.read(256)
    except OSError:
        return False


class Node:
    """A supervisor's record. Raises OSError or ValueError if that cannot be read."""

    def __init__(self, folder: str) -> None:
        self.folder, self.path = folder, os.path.join(folder, RECORD)
        self.refresh()

    def refresh(self) -> None:
        record, self.written = jsonfile.load(self.path), os.stat(self.path).st_mtime
        if type(record) is not dict or "errorkit_node" not in record:
            raise ValueError("is not a supervisor's record")
        self.record: NodeRecord = jsonfile.checker(NodeRecord)(record)
        self.host, self.exit_code, stop = self.record.get("host"), self.record.get("exit_code"), self.record.get("stop")
        self.stop = stop if stop and stop.get("kind") in STOP_KINDS else None


class ProcessFiles:
    """The journals, samples, error files and contexts in a node's folder. Unreadable ones go to `problems`."""

    def __init__(self, node: Node, problems: list[str]) -> None:
        self.journals: dict[int, Journal] = {}
        self.records: list[tuple[Account, dict[str, Any]]] = []  # Each with how the hook came by it.
        self.contexts: dict[int | None, dict[str, object] | None] = {}
        self.samples: dict[int | None, dict[str, list[Sample]]] = {}  # By pid, and then by suffix.
        self._sources, self._loops = node.record.get("sources", {}), node.record.get("loops", {})
        # The pid and the start time are in each name, so a process that reused a pid comes after the first.
        for entry in sorted(os.scandir(node.folder), key=lambda entry: entry.name):
            try:
                if entry.name != RECORD and entry.is_file():
                    self._read(entry.name, entry.path)
            except FileNotFoundError:  # The job is still running, and took a record back.
                pass
            except (OSError, ValueError) as problem:
                problems.append(jsonfile.complaint(entry.path, problem))

    def _read(self, name: str, path: str) -> None:
        if name.endswith(SUFFIX) and (pid := (journal := read_journal(path)).number("pid")):
            code = self._sources.get
            journal.stack = tuple(each._replace(code=code(f"{each.file}:{each.line}")) for each in journal.stack)
            self.journals[pid] = journal
        elif name.endswith(SAMPLE_SUFFIXES):
            samples = read_samples(read_journal(path), self._sources, self._loops)
            self.samples.setdefault(integer(name.partition("-")[0]), {})[name.rpartition(".")[2]] = samples
        elif name.endswith(".context"):
            self.contexts[integer(name.partition("-")[0])] = errorfile.values(jsonfile.load(path))
        elif name.endswith(".json") and errorfile.is_error_file(data := jsonfile.load(path)):
            marks = {key: errorfile.detail(data).get(key) for key in ("in_flight", "own_str")}
            self.records += [(account, marks) for account in errorfile.accounts(data, path)]


class Table:
    def __init__(self, node: Node, files: ProcessFiles) -> None:
        self.processes: dict[int, Process] = {}
        self.memory: dict[int | None, int] = {}
        self.signalled: dict[int | None, int] = {}  # When a process of the job first told each to stop.
        self.killed: set[int | None] = set()  # Those that one sent SIGKILL.
        self.finished: dict[int | None, int] = {}  # The status of those that reached the end of their program.
        self.caught: set[int | None] = set()  # Those that were seen to run on after their last call to exit.
        self.shut_down: set[int | None] = set()  # Those whose interpreter began to shut down.
        self.obeyed: set[int | None] = set()  # Those that called exit from their handler of a stop signal.
        self.pythons: list[int] = []  # Interpreters that ran for long enough to have loaded the hook.
        self._blank = Process(
            node.host, 0, None, "process", source=f"{node.path}:1", seen_ns=node.record.get("time_ns")
        )

        # The better informed witnesses come last.
        journals = files.journals
        events = [(pid, *event) for pid, journal in journals.items() for event in journal.events]
        for _, name, event in events:
            if name == "ancestor" and (pid := integer(event.get("pid"))):
                self.update(pid, parent=integer(event.get("parent")), name=event.get("name"))
        # Under `srun torchrun`, Slurm's task is the launcher, and only torchrun's workers are ranks.
        launchers = {each.process.get("launcher") for each in journals.values()}
        self._ranking = "torchrun" if "torchrun" in launchers else None
        for row in node.record.get("processes", []):
            self._add_row(row, node.record.get("launcher"))
        self._seen_to_end = {pid: each.ended_ns for pid, each in self.processes.items()}
        for witness, name, event in events:
            self._add_event(witness, name, event)
        for pid, journal in journals.items():
            self._add_journal(pid, journal, files.contexts.get(pid))
        for pid in files.samples.keys() & self.processes.keys():
            self._add_samples(self.processes[pid or 0], files.samples[pid])
        self._date_crashes(node, journals)
        self._settle_ranks()

    def update(self, pid: int, **fields: Any) -> None:
        known = self.processes.get(pid) or self._blank._replace(pid=pid)
        self.processes[pid] = known._replace(**{key: value for key, value in fields.items() if value is not None})

    def line(self, pid: int | None) -> Iterator[Process]:
        """Yield a process, and then its ancestors."""
        for _ in range(limits.TREE_DEPTH):
            if pid is None or pid not in self.processes:
                return
            yield self.processes[pid]
            pid = self.processes[pid].parent

    def _rank(self, rank: object, launcher: object) -> int | None:
        return integer(rank) if self._ranking in (None, launcher) else None

    def _add_row(self, row: ProcessRow, launcher: object) -> None:
        if pid := row.get("pid"):
            numbers = {key: row.get(key) for key in ("parent", "started_ns", "ended_ns", "exit_code")}
            self.update(pid, name=row.get("name"), rank=self._rank(row.get("rank"), launcher), **numbers)
            self.memory[pid] = row.get("memory") or 0
            if stopped := row.get("stopped_ns"):
                self.signalled[pid] = stopped
            started = row.get("started_ns", 0)
            if row.get("python") and not started < (stopped or 0) < started + _START_UP_NS:
                self.pythons.append(pid)
            if row.get("killed"):
                self.killed.add(pid)

    def _add_event(self, witness: int, name: str, event: Event) -> None:
        pid, code, time = (integer(event.get(key)) for key in ("pid", "code", "time"))
        if name == "signalled" and time:
            self.signalled[pid] = min(time, self.signalled.get(pid, time))
            if event.get("signal") == "9":
                self.killed.add(pid)
        elif name == "reaped" and (pid or code):
            pid = pid or self._shell_of(witness, code)
            known = self.processes.get(pid, self._blank)
            unnamed = known.name == self._blank.name
            self.update(pid, parent=witness, exit_code=code, name=event.get("name") if unnamed else None)
            self.update(pid, ended_ns=known.ended_ns or time, reaped_ns=time)
        elif name == "caught" and witness in self.processes:
            self.caught.add(witness)
            self.finished.pop(witness, None)
            self.processes[witness] = self.processes[witness]._replace(ended_ns=self._seen_to_end.get(witness))
        elif name in ("exit", "end"):
            if name == "exit":
                self.caught.discard(witness)
                self.obeyed.update([witness] if "handler" in event else [])
            else:
                self.shut_down.add(witness)
            self.finished[witness] = (code or 0) if name == "exit" else self.finished.get(witness, 0)
            known = self.processes.get(witness, self._blank)
            self.update(witness, ended_ns=min(filter(None, (known.ended_ns, time)), default=None))

    def _shell_of(self, parent: int, code: int | None) -> int:
        """`os.system` gives no pid. If no other source saw its shell, that gets a negative one, which reports hide."""
        unclaimed = (each for each in self.processes.values() if each.parent == parent and each.reaped_ns is None)
        same = (each for each in unclaimed if each.exit_code == code or (each.exit_code, each.name) == (None, "sh"))
        return next((each.pid for each in same), -len(self.processes) - 2)

    def _add_journal(self, pid: int, journal: Journal, context: object) -> None:
        who = journal.process
        self.update(
            pid,
            parent=journal.number("parent"),
            name=who.get("name"),
            rank=self._rank(who.get("rank"), who.get("launcher")),
            started_ns=journal.number("time"),
            arguments=who.get("arguments"),
            worker="worker" in who,
            stack=journal.stack,
            collectives=tuple(collective(event) for name, event in journal.events if name == "collective"),
            exiting=pid in self.shut_down,
            context=context,
            source=f"{journal.path}:1",
        )

    def _add_samples(self, process: Process, found: dict[str, list[Sample]]) -> None:
        process = process._replace(samples=(*found.get("outside", ()), *found.get("stack", ())))
        signalled = self.signalled.get(process.pid)
        sample = process.sample_at(signalled - 10**9 if signalled else process.ended_ns or process.seen_ns or 0)
        calls = sample.threads[0].calls if sample else []
        # A memory kill comes when a process has just begun to do something, and not where it last stood still.
        sudden = process.exit_code == -9 and not signalled
        if calls and calls[-1].arrived and not (process.stack or sudden):
            process = process._replace(stack=tuple(each.frame for each in calls))
        self.processes[process.pid] = process

    def _date_crashes(self, node: Node, journals: dict[int, Journal]) -> None:
        """A journal's date tells when its process crashed, once that is put on the node's clock."""
        now = node.record.get("time_ns")
        for pid, journal in journals.items():
            if now and journal.fatal:
                ended = max(now - int((node.written - journal.written) * 1e9), journal.number("time") or 0)
                seen, signalled = self.processes[pid].ended_ns, self.signalled.get(pid)
                # A pool that loses a worker signals them all, the dead one too, and only then reaps them.
                if signalled and ended < signalled + _FILE_CLOCK_NS and signalled <= (seen or ended):
                    seen = signalled - 1
                self.update(pid, ended_ns=seen or ended)

    def _settle_ranks(self) -> None:
        # A launcher can inherit RANK itself. It is no rank if its children have other ranks than its own.
        for each in list(self.processes.values()):
            parent = self.processes.get(each.parent or 0)
            if parent and None not in (each.rank, parent.rank) and each.rank != parent.rank:
                self.processes[parent.pid] = parent._replace(rank=None)
        for pid, each in self.processes.items():
            rank = next((above.rank for above in self.line(pid) if above.rank is not None), None)
            stopped = pid in self.signalled and (each.ended_ns is None or self.signalled[pid] < each.ended_ns)
            self.processes[pid] = each._replace(rank=rank, stopped_ns=self.signalled[pid] if stopped else None)
