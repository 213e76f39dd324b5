"""Tell what each file is, and give it to its reader."""

import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

from .. import limits
from ..evidence import Account, Evidence, Instant
from ..model import Report
from ..rules import Rule
from . import errorfile, jsonfile, torchrun
from .decode import Source, text_of
from .folders import READERS, Found, is_named_as_a_log, rotations
from .logs import Log
from .logs.line_kinds import final_trouble
from .runs import read_runs

_OURS = re.compile(r'^\{\s*"(?:message|schema)"|"extraInfo"')
_JSON_LINES = re.compile(rb"\{.*\}\r?\n\s*\{")
_JSON_FIRST_LINE = re.compile(rb"\{.*\}\r?\n\s*\S")
_STDIN = "standard input"
_FIRST_READ = 64 * limits.KIB


class NoEvidenceError(ValueError):
    """All was read, and none of it is about a job."""


def read_found(found: Found, rules: Sequence[Rule], progress: Callable[[int], None]) -> Evidence | Report:
    """Read one job's files. A saved report, given alone, is returned as it is.

    Raises ValueError, with one line for a user, if nothing could be read.
    """
    reader = _Reader(rules, progress, found)
    if reader.reports and len(found.arguments) == 1:
        return reader.reports[0]
    parts = [reader.logs] if reader.logs is not None else []
    if reader.agents:
        parts.append(torchrun.latest(list(reader.agents.values())))
    if found.nodes:
        parts += filter(None, [read_runs(found.nodes, rules, reader.problems, found.lost)])
    if reader.reports:
        reader.problems.append("A saved report can only be explained by itself, and was left out.")
    reader.problems += found.unread
    if not parts and reader.unnamed_report and len(found.files) == 1:
        return jsonfile.read_report(reader.unnamed_report)
    if not parts:
        more = f" {len(reader.problems) - 1:,} more could not be read." if len(reader.problems) > 1 else ""
        if reader.problems:
            raise ValueError(reader.problems[0] + more)
        raise NoEvidenceError(f"No error file or log is in {', '.join(found.arguments)}.")
    evidence = Evidence(notes=reader.problems)
    for part in parts:
        evidence.add(part)
    if reader.log_paths and evidence.accounts:
        evidence.accounts = _with_ages(evidence.accounts, reader.log_paths)
    return evidence


def _with_ages(accounts: list[Account], logs: list[str]) -> list[Account]:
    """Date each error file and printed report against the newest log, by the file server's clock."""

    def written(path: str) -> float:
        return os.path.getmtime(path) if os.path.isfile(path) else math.nan

    newest = max((time for time in map(written, logs) if time >= 0), default=0.0)
    for index, each in enumerate(accounts):
        if each.witness in ("record", "report") and each.source:
            age = newest - written(each.source.rpartition(":")[0])
            accounts[index] = each._replace(age=age) if age > 0 else each
    return accounts


class _Reader:
    def __init__(self, rules: Sequence[Rule], progress: Callable[[int], None], found: Found) -> None:
        self._rules, self._progress = rules, progress
        self.logs: Evidence | None = None
        self._log: Log | None = None  # The one whose parts are being read.
        self.log_paths: list[str] = []
        self.agents: dict[str, torchrun.Agent] = {}
        self.reports: list[Report] = []
        self.unnamed_report: Any = None  # It counts only if it is all that was found.
        self.problems = list(found.problems)
        self._read(found.files)
        self._count_empty_attempts(found.folders)

    def _read(self, files: dict[str, bool]) -> None:
        rotated = rotations(files)
        older = {part for parts in rotated.values() for part in parts}
        for path in (each for each in files if each not in older):
            for part in (*rotated.get(path, ()), path):
                self._attempt(part, files[part])
            self._end_log(files[path])

    def _count_empty_attempts(self, folders: list[str]) -> None:
        """An attempt of torchrun's that left no file is still the latest."""
        for folder in folders:
            if where := torchrun.place(os.path.join(folder, "")):
                self._agent(where[0]).attempt(where[1])

    def _attempt(self, path: str, named: bool) -> None:
        try:
            self._read_file(path, named)
        except (OSError, ValueError) as problem:
            self.problems.append(jsonfile.complaint(_STDIN if path == "-" else path, problem))

    def _agent(self, folder: str) -> torchrun.Agent:
        if folder not in self.agents:  # torchrun names it for the run, and adds eight random characters.
            self.agents[folder] = torchrun.Agent(os.path.basename(folder)[:-9], folder=folder)
        return self.agents[folder]

    def _read_file(self, path: str, named: bool) -> None:
        if path == "-":
            self._read_stream(sys.stdin.buffer, _STDIN, named)
            return
        if read := READERS.get(path[path.rfind(".") :]):
            accounts, attempt = read(path)
            if accounts:
                self._home(path, None, attempt).accounts += accounts
            return
        # Setting up a buffer takes longer than reading a record. A pipe needs one, or its reads come up short.
        with open(path, "rb", buffering=-1 if named and not path.endswith(".json") else 0) as file:
            self._read_stream(file, path, named)

    def _read_stream(self, file: IO[bytes], path: str, named: bool) -> None:
        """Tell JSON from a log. In a folder, a file that is neither gets a note only if its name promised one."""
        data = file.read(_FIRST_READ)
        must_be_json = path.endswith((".json", ".JSON"))
        if must_be_json or (b"{" in data[:64] and _start(data).startswith("{")):
            # Data sets and JSON lines can be huge, and only a record or a report is worth reading whole.
            if len(data) == _FIRST_READ and _OURS.search(_start(data)) and not _JSON_LINES.match(data):
                data += file.read(limits.JSON_BYTES + 1 - len(data))
            try:
                parsed = jsonfile.loads(data)
                if self._read_json(parsed, path, named):
                    return
                if not (isinstance(parsed, dict) and "log" in parsed):
                    raise ValueError("is JSON, but is neither an error file nor a report")
            except ValueError as problem:
                # A log can begin with JSON, and be full of brackets.
                whole = data[-100:].rstrip().endswith(b"}") and not _JSON_FIRST_LINE.match(data)
                if whole and isinstance(problem, jsonfile.TooManyValuesError):
                    raise
                if must_be_json and not _JSON_LINES.match(data):
                    if named or "error" in os.path.basename(path) or _start(data).startswith('{"message"'):
                        raise
                    return
        # A log can begin with a hole, where it was truncated under its writer. With no such name, this is data.
        if named or data.strip(b"\0") or is_named_as_a_log(path):
            try:
                self._log = self._log or Log(self._rules)
                self._log.read(Source(file, data, self._progress), path)
            except ValueError as problem:
                if named or (is_named_as_a_log(path) and str(problem) != "is empty"):
                    raise

    def _read_json(self, data: Any, path: str, named: bool) -> bool:
        if jsonfile.is_report(data):
            if named:
                self.reports.append(jsonfile.read_report(data))
            else:
                self.unnamed_report = data
            return True
        if not errorfile.is_error_file(data):
            return False
        if type(data["message"]) is str and (path.endswith(".log") or "level" in data):  # A line of a JSON log.
            return False
        detail = errorfile.detail(data)
        home = self._home(path, jsonfile.text(detail.get("run")), jsonfile.integer(detail.get("attempt")))
        accounts = errorfile.accounts(data, path)
        if where := torchrun.place(path):
            accounts = [_under_agent(each, where[0], where[2]) for each in accounts]
        home.accounts += accounts
        home.world_size = jsonfile.integer(detail.get("world_size")) or home.world_size
        return True

    def _home(self, path: str, run: str | None, attempt: int | None) -> Evidence:
        if where := torchrun.place(path):
            return self._agent(where[0]).attempt(where[1])
        if run is None and attempt is None:  # Nothing says that it is from another run than the rest.
            self.logs = self.logs or Evidence()
            return self.logs
        return self.agents.setdefault(run or "", torchrun.Agent(run or "")).attempt(attempt or 0)

    def _end_log(self, named: bool) -> None:
        log, self._log = self._log, None
        if log is None or not (path := log.path):
            return
        where = torchrun.place(path)
        evidence, tail = log.finish(where[2] if where else None)
        if named and not evidence.accounts and (trouble := final_trouble(tail)):
            evidence.notes.append(f'{path} ends in what may be an error, in no known form: "{trouble}".')
        self._home(path, None, None).add(evidence)
        self.log_paths.append(path)


def _under_agent(account: Account, folder: str, local_rank: int | None) -> Account:
    """A folder of torchrun's belongs to one agent, so its files share a clock."""
    who = account.who if account.who.local_rank is not None else account.who._replace(local_rank=local_rank)
    when = account.when or (None if account.time_ns is None else Instant(folder, account.time_ns))
    return account._replace(who=who, when=when)


def _start(data: bytes) -> str:
    return text_of(data[:4096]).lstrip()
