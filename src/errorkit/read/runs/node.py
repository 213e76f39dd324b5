"""What is in one supervisor's folder: its own record, and the files of each Python process."""

import os
from typing import Any

from ...evidence import STOP_KINDS, Account, Sample
from .. import errorfile, jsonfile
from ..journal import SUFFIX, Journal, read_journal
from ..jsonfile import integer, text
from ..samples import SUFFIXES, read_samples

RECORD = "node.json"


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
        self.record: dict[str, Any] = record
        self.host, self.exit_code = text(record.get("host")), integer(record.get("exit_code"))
        self.stop = self.part("stop") if self.part("stop").get("kind") in STOP_KINDS else {}

    def part(self, key: str) -> dict[str, Any]:
        return self.record[key] if type(self.record.get(key)) is dict else {}

    def rows(self, key: str, kind: type) -> list[Any]:
        return [row for row in self.record[key] if type(row) is kind] if type(self.record.get(key)) is list else []


class ProcessFiles:
    """The journals, samples, error files and contexts in a node's folder. Unreadable ones go to `problems`."""

    def __init__(self, node: Node, problems: list[str]) -> None:
        self.journals: dict[int, Journal] = {}
        self.records: list[tuple[Account, dict[str, Any]]] = []  # Each with how the hook came by it.
        self.contexts: dict[int | None, dict[str, object] | None] = {}
        self.samples: dict[int | None, dict[str, list[Sample]]] = {}  # By pid, and then by suffix.
        self._sources, self._loops = node.part("sources"), node.part("loops")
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
            journal.stack = tuple(each._replace(code=text(code(f"{each.file}:{each.line}"))) for each in journal.stack)
            self.journals[pid] = journal
        elif name.endswith(SUFFIXES):
            samples = read_samples(read_journal(path), self._sources, self._loops)
            self.samples.setdefault(integer(name.partition("-")[0]), {})[name.rpartition(".")[2]] = samples
        elif name.endswith(".context"):
            self.contexts[integer(name.partition("-")[0])] = errorfile.values(jsonfile.load(path))
        elif name.endswith(".json") and errorfile.is_error_file(data := jsonfile.load(path)):
            marks = {key: errorfile.detail(data).get(key) for key in ("in_flight", "own_str")}
            self.records += [(account, marks) for account in errorfile.accounts(data, path)]
