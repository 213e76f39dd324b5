"""`ProcessFailure`: what a launcher knows about one child that failed."""

import functools
import glob
import os
import signal
import time
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any

from .. import exits, identity
from ..capture import store
from ..capture.journal import SUFFIX
from ..evidence import Account, Afterwards, Evidence, Instant, Sender, What, Who
from ..read import errorfile, jsonfile
from ..read.decode import Source
from ..read.folders import neighbours
from ..read.journal import read_journal
from ..read.logs import Log
from ..read.logs.accounts import take_fatal_message
from ..read.logs.line_kinds import last_words

NOT_AVAILABLE = "<N/A>"
_NO_TRACEBACK = "To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html"


@dataclass
class ProcessFailure:
    """A failed child: its exit code, and whatever it left at `error_file`. Files are read here and now.

    `stopped` says whether the launcher ended the child, `host` is where it ran if that was not here, and
    `log_file` holds its output. Raises ValueError if the error file is JSON of neither known format.
    """

    local_rank: int
    pid: int
    exitcode: int
    error_file: str
    _: KW_ONLY
    stopped: bool | None = None
    host: str | None = None
    log_file: str | os.PathLike[str] | None = None
    error_file_data: dict[str, Any] = field(init=False)
    message: Any = field(init=False)  # Text for a flat file or for none, and the inner dict for a nested one.
    timestamp: int = field(init=False)

    def __post_init__(self) -> None:
        self._evidence = Evidence()
        self._time_ns: int | None = None
        self._unreadable = ""
        self._last_words = ""
        self._output: tuple[str, ...] = ()
        self.error_file_data, self.message, self.timestamp = {"message": "<NONE>"}, "", int(time.time())
        path = os.fspath(self.error_file or "")
        self.error_file = NOT_AVAILABLE
        if os.path.isfile(path):
            self._load(path)
        # The file may be another process's, if they share the path. A fatal signal leaves a journal instead.
        if path and errorfile.detail(self.error_file_data).get("pid") != self.pid:
            self._look_beside(path)
        if self.log_file is not None:
            self._read_log(os.fspath(self.log_file))

        if not self.message and self.exitcode < 0:
            self.message = f"Signal {-self.exitcode} ({self.signal_name()}) received by PID {self.pid}"
        elif not self.message:
            self.error_file_data["errorTraits"] = {"category": "system_terminated_error", "retryability": "False"}
            self.message = _NO_TRACEBACK
        if self._unreadable:
            self.message += f" (the error file is unreadable: {self._unreadable})"

    def signal_name(self) -> str:
        """Return the name of the signal that killed the child, or "<N/A>"."""
        try:
            return signal.Signals(-self.exitcode).name
        except ValueError:
            return NOT_AVAILABLE

    def timestamp_isoformat(self) -> str:
        """Return the time of the failure as YYYY-MM-DD_HH:MM:SS."""
        return datetime.fromtimestamp(self.timestamp).isoformat(sep="_")

    def _load(self, path: str) -> None:
        try:
            data = jsonfile.load(path)
        except (OSError, ValueError) as problem:
            self._unreadable = jsonfile.complaint(path, problem).rstrip(".")
            self._evidence.notes.append(f"An error file is unreadable: {self._unreadable}.")
            return
        if not errorfile.is_error_file(data):
            raise ValueError(f"{path} is not an error file: it has no message in the flat or the nested format")
        self._take(data, path)

    def _take(self, data: dict[str, Any], path: str) -> None:
        self.error_file, self.error_file_data, self.message, self._unreadable = path, data, data["message"], ""
        seconds, fine = errorfile.seconds(data), errorfile.time_ns(data)
        self.timestamp = int(seconds or 0)
        self._time_ns = fine if fine and fine % 10**9 else None
        accounts = errorfile.accounts(data, path)
        earlier = self._is_from_an_earlier_run(path, errorfile.detail(data))
        self._evidence.accounts = [] if earlier else accounts
        self._evidence.earlier = [(path, Evidence(accounts))] if earlier else []

    def _is_from_an_earlier_run(self, path: str, detail: dict[str, Any]) -> bool:
        """A child that is killed writes no file, and then the one at its path may be an earlier child's."""
        writer = str(detail.get("writer")).rpartition("-")[2]
        if self.pid in (detail.get("pid"), detail.get("ppid")) or writer == str(self.pid):
            return False
        if detail.get("ppid") == os.getpid() and detail.get("host") == _this_host():
            return (jsonfile.integer(detail.get("pid")) or self.pid) < self.pid  # Pids are handed out in order.
        # With no pid to go by, an old file is believed if the child exited as it would have after an exception.
        return (
            ("pid" in detail or self.exitcode != 1)
            and os.path.exists(path)
            and os.stat(path).st_mtime_ns < _launched_ns()
        )

    def _look_beside(self, path: str) -> None:
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
        files = _neighbours(folder).get(name, [])
        mine = [file for file in files if file.rpartition(".")[0].endswith(f"-{self.pid}")]
        records = [file for file in mine if file.endswith(".json")]
        if records:
            self._load(next((file for file in records if f"+{self.host or identity.host()}-" in file), records[0]))
        if not exits.decode(self.exitcode).crashed:
            return
        # Under `errorkit run` the journal is in the run's folder. Under a shell, the child is the shell's.
        if hooked := os.environ.get(identity.NODE_FOLDER):
            mine += glob.glob(os.path.join(glob.escape(hooked), f"{self.pid}-*{SUFFIX}"))
        for file in mine or (files if self.exitcode > 0 else ()):
            try:
                journal = read_journal(file) if file.endswith(SUFFIX) else None
            except OSError:
                continue
            if journal and self.pid in (journal.number("pid"), journal.number("parent")) and (crash := journal.crash()):
                self._evidence.accounts.append(crash)

    def _read_log(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                log, tail = Log().read(Source(file), path).finish()
        except OSError as problem:
            self._evidence.notes.append(jsonfile.complaint(path, problem))
        except ValueError:  # It printed nothing.
            pass
        else:
            self._last_words = last_words(tail, take_fatal_message(log))
            self._evidence.accounts += log.accounts
            self._evidence.notes += log.notes
            self._output = tail

    def _death(self, rank: int) -> Account:
        name = self.signal_name()
        named = name if name != NOT_AVAILABLE else exits.decode(self.exitcode).signal if self.exitcode < 0 else None
        sender: Sender | None = None
        if self.stopped is not None and named not in _FAULTS:
            sender = "launcher" if self.stopped else "outside"
        words = self._last_words if named in (None, "SIGABRT") else ""
        what = What("signal" if named else "exit", (), self.exitcode, named, words, sender=sender)
        who = Who(rank, self.local_rank, self.host or _this_host(), self.pid)
        return Account("launcher", who, what, ended="process", output=self._output)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_last_words": last_words(state["_output"])}, **state)
        if not isinstance(old := state["_evidence"], Evidence):
            self._evidence = Evidence([_pickled_account(**each) for each in old.failures], notes=old.notes)


def converted(theirs: Any, path: str) -> ProcessFailure:
    """Make a failure from PyTorch's, whose file may be gone by now."""
    failure = ProcessFailure(theirs.local_rank, theirs.pid, theirs.exitcode, path)
    data = getattr(theirs, "error_file_data", None)
    if failure.error_file == NOT_AVAILABLE != theirs.error_file and errorfile.is_error_file(data):
        failure._take(data, theirs.error_file)  # type: ignore[arg-type]
    return failure


def evidence_of(failure: ProcessFailure, rank: int) -> tuple[Evidence, Account]:
    """Return what the child left, and its death as the launcher saw it."""
    return failure._evidence, failure._death(rank)


def time_of(failure: ProcessFailure) -> tuple[int, bool, int]:
    """Return a key that sorts failures, PyTorch's too, by time. Within a second, those with a finer time lead."""
    fine = getattr(failure, "_time_ns", None)
    return failure.timestamp, fine is None, fine or 0


def _pickled_account(**old: Any) -> Account:
    """Convert a failure that version 0.1.0 had read, and pickled."""
    what = What(old["kind"], old["chain"], old["exit_code"], old["signal"], old["message"], old["frames"])
    return Account(
        "log" if old["time_ns"] is None else "record",
        Who(*(old[name] for name in Who._fields)),
        what._replace(sender="launcher") if old["role"] == "stopped" else what,
        None if old["clock"] is None else Instant(old["clock"], old["tick"]),
        ended=None if old["doubtful"] else "process",
        devices=old["gpu"],
        afterwards=Afterwards(ignored=old["role"] == "handled"),
        **{name: old[name] for name in ("source", "time_ns", "context", "logged_at", "output")},
    )


_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")  # No launcher stops a child with these.
_this_host = functools.cache(identity.host)
_launched_ns = functools.cache(store.started_ns)


def _neighbours(folder: str) -> dict[str, list[str]]:
    """List a folder once for all the failures in it, if it has not changed within its clock's resolution."""
    try:
        changed = os.stat(folder or ".").st_mtime_ns
    except OSError:
        return {}
    return neighbours(folder) if abs(time.time_ns() - changed) < 10**8 else _listing(os.path.abspath(folder), changed)


@functools.lru_cache(maxsize=1)
def _listing(folder: str, changed: int) -> dict[str, list[str]]:
    return neighbours(folder)
