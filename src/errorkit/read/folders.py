"""Find the files that may be evidence: in a folder, or beside an error file."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from .. import limits
from .journal import SUFFIX
from .jsonfile import complaint
from .runs.node import RECORD, is_node

PACKED = r"(?:\.(?:gz|bz2|xz|zst))?$"
_PART = rf"(?:[.-][\d-]+)?{PACKED}"
_LOG = r"log|(?:std)?(?:out|err)|output|error|[oe]\d+|OU|ER"
_LOG_NAME = re.compile(rf"(?i)(?:\.(?:{_LOG})|log\.(?:jsonl|ndjson)){_PART}")
_TEXT_NAME = re.compile(rf"(?i)(?:\.txt|^[^.]+){_PART}")
# What is plainly code, data or settings. Any other file that is passed over could be a log.
_NO_LOG = re.compile(
    r"(?i)\.(?:py[cio]?|ipynb|[bc]?a?sh|sbatch|slurm|pbs|[rmcho]|jl|cc|[ch]pp|cu|f\d*|java|jar|go|rs|js|smk|nf|so|a"
    r"|md|rst|tex|html?|css|xml|ya?ml|toml|ini|cfg|conf|config|lock|pid|[ct]sv|npy|npz|pkl|pickle|parquet|h5|hdf5|nc"
    rf"|pth?|ckpt|safetensors|bin|onnx|db|sqlite|png|jpe?g|gif|svg|pdf|wav|mp[34]){_PART}|tfevents"
)
_ROTATED = re.compile(r"(?P<log>.+)[.-](?:(?P<date>\d{4}-?\d\d-?\d\d[\d_-]*)|(?P<age>\d{1,3}))(?:\.[a-z2]{2,3})?")
_NOT_A_JOBS = {"__pycache__", "node_modules", "site-packages"}


@dataclass
class Found:
    """What may be evidence under some paths."""

    arguments: Sequence[str]
    files: dict[str, bool] = field(default_factory=dict)  # Whether each was named.
    nodes: list[str] = field(default_factory=list)  # The folders of supervisors.
    folders: list[str] = field(default_factory=list)  # All that were searched.
    problems: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # A note, if there are such files.
    lost: set[str] | None = None  # The nodes whose heartbeat has stopped, if they were already watched.


def find(arguments: Sequence[str]) -> Found:
    found = Found(arguments)
    finder = _Finder(found.problems)
    for path in arguments:
        is_folder = path != "-" and os.path.isdir(path)
        found.files |= {} if is_folder else {path: True}
        for file in finder.within(path) if is_folder else finder.beside(path):
            found.files.setdefault(file, False)
    found.nodes, found.folders, found.unread = sorted(finder.nodes), finder.folders, unread_note(finder.unread)
    return found


def unread_note(paths: list[str]) -> list[str]:
    """Return a note on the files that were passed over for their names, and could be logs."""
    names = ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if paths[3:] else "")
    return [f"What could be a log was not read: {names}. Name a file to have it read."] if names else []


class _Finder:
    def __init__(self, problems: list[str]) -> None:
        self.folders: list[str] = []  # All that were searched.
        self.nodes: set[str] = set()  # Those of supervisors, which are read whole, and not searched.
        self._problems = problems
        self.unread: list[str] = []
        self._seen: set[tuple[int, int]] = set()
        self._listings: dict[str, dict[str, list[str]]] = {}

    def beside(self, path: str) -> list[str]:
        """Return the files that other processes wrote beside an error file, because they shared its path."""
        folder, name = os.path.split(path)
        if folder not in self._listings:
            self._listings[folder] = neighbours(folder)
        return self._listings[folder].get(name, [])

    def within(self, folder: str, depth: int = 0) -> Iterator[str]:
        try:
            found = os.stat(folder)
            if (found.st_dev, found.st_ino) in self._seen:
                return
            self._seen.add((found.st_dev, found.st_ino))
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as problem:
            self._problems.append(complaint(folder, problem))
            return
        if any(entry.name == RECORD for entry in entries) and is_node(folder):
            self.nodes.add(os.path.realpath(folder))
            return
        self.folders.append(folder)
        for entry in entries:
            try:
                is_folder, is_file = entry.is_dir(), entry.is_file()
            except OSError:  # A loop of symbolic links.
                continue
            if entry.name.startswith(".") or entry.name in _NOT_A_JOBS:
                continue
            if is_folder and depth >= limits.FOLDER_DEPTH:
                self._problems.append(f"{entry.path} is over {limits.FOLDER_DEPTH} folders deep, and was not read.")
            elif is_folder:
                yield from self.within(entry.path, depth + 1)
            elif is_file and (entry.name.endswith((".json", SUFFIX)) or _may_be_text(entry.name)):
                yield entry.path
            elif is_file and not _NO_LOG.search(entry.name):
                self.unread.append(entry.path)


def is_named_as_a_log(path: str) -> bool:
    return bool(_LOG_NAME.search(path)) and os.path.basename(path) != "a.out"


def _may_be_text(name: str) -> bool:
    return bool(_LOG_NAME.search(name) or _TEXT_NAME.search(name))


def rotations(paths: Collection[str]) -> dict[str, list[str]]:
    """Map each log that was rotated to its older parts, the oldest first. Numbers that begin at 0 are ranks."""
    parts: dict[str, list[re.Match[str]]] = {}
    for part in filter(None, map(_ROTATED.fullmatch, paths)):
        if part["log"] in paths:
            parts.setdefault(part["log"], []).append(part)
    return {
        log: [part[0] for part in sorted(older, key=lambda part: (part["date"] or "", -int(part["age"] or 0)))]
        for log, older in parts.items()
        if all(part["date"] or 0 < int(part["age"]) <= len(older) for part in older)
    }


def neighbours(folder: str) -> dict[str, list[str]]:
    """Map the name of each error file in `folder` to the files that were written beside it."""
    found: dict[str, list[str]] = {}
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return found
    for name in names:
        if "+" in name and name.endswith((".json", SUFFIX)):
            found.setdefault(name.rpartition("+")[0], []).append(os.path.join(folder, name))
    return {name: sorted(paths) for name, paths in found.items()}
