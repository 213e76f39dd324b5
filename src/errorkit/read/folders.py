"""Find the files that may be evidence, and sort them into jobs by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import limits
from . import torchrun
from .journal import SUFFIX, read_crash
from .jsonfile import complaint
from .runs import run_of
from .runs.node import RECORD, is_node

# Files that their extension gives away, each with its reader. JSON and logs are told apart by their contents.
READERS = {SUFFIX: read_crash}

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

_STREAM = r"(?<![A-Za-z])(?:(?:std)?(?:out|err)|outputs?|errors?|logs?|OU|ER)(?![A-Za-z])"
# All that the files of one job may differ in. In "job.o77" and "job.e77", that is the letter.
_INCIDENTAL = re.compile(rf"[._-]?{_STREAM}|(?<=\.)[oe](?=\d)|(?:\.txt|\.json)?{PACKED}")
_SLURM_NAME = re.compile(rf"slurm-(?P<array>\d{{1,10}})(?:_(?P<task>\d{{1,7}}))?\.(?:out|err){PACKED}")
_NAMES = (
    re.compile(r"\.[oe](?P<array>\d{1,10})(?:[.-](?P<task>\d{1,7}))?" + PACKED),  # PBS and Grid Engine
    re.compile(r"^(?P<array>\d{1,10})(?:\[(?P<task>\d{1,7})\])?\..*\.(?:OU|ER)" + PACKED),  # PBS's spool
    # Slurm's %A_%a and LSF's %J_%I. With another mark between them, small numbers are more likely settings.
    re.compile(rf"(?<!\d)(?P<array>\d{{1,10}})_(?P<task>\d{{1,7}})\.(?:out|err|log|txt|json){PACKED}"),
    re.compile(rf"(?<!\d)(?P<array>\d{{4,10}})[.-](?P<task>\d{{1,7}})\.(?:out|err){PACKED}"),
    re.compile(rf"(?<!\d)(?P<array>\d{{1,10}})(?P<task>)\.(?:out|err){PACKED}"),
)
_TASK_RUN = re.compile(r"task-(?P<array>\d{1,10})_(?P<task>\d{1,9})\+")
_SLURM_RUN = re.compile(r"(?:^|\+)slurm-(?P<job>\d+)\.\w+\.(?P<restart>\d+)")
_BATCH_RUN = re.compile(r"(?:pbs|lsf)-(?P<job>\d+)|(?:k8s|kubeflow)-[^~]*")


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
            elif is_file and (entry.name.endswith((".json", *READERS)) or _may_be_text(entry.name)):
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


class JobFiles(NamedTuple):
    name: str
    array: int | None
    task: int | None
    found: Found

    def is_surely_a_job(self) -> bool:
        """A text file that only has a digit in its name may as well hold results."""
        files = self.found.files.items()
        return not files or any(named or _is_evidence(os.path.basename(path)) for path, named in files)


def _is_evidence(name: str) -> bool:
    return is_named_as_a_log(name) or bool(re.search(rf"{_STREAM}|\.json$", name))


def is_array(found: Found) -> bool:
    """Tell whether this is surely of several tasks. Numbers in other names than Slurm's own may be one job's ranks."""
    names = (os.path.basename(path) for path in found.files if "slurm-" in path)
    matches = (*map(_SLURM_NAME.fullmatch, names), *(_TASK_RUN.match(run_of(node)[1]) for node in found.nodes))
    return len({(each["array"], each["task"]) for each in matches if each and each["task"]}) > 1


def split(found: Found) -> tuple[list[JobFiles], list[str]]:
    """Return the jobs, and notes on what belongs to none."""
    jobs: dict[object, JobFiles] = {}

    def job(key: object, name: str, numbered: re.Match[str] | None) -> Found:
        if key not in jobs:
            array, task = (int(numbered["array"]), int(numbered["task"])) if numbered else (None, None)
            jobs[key] = JobFiles(f"{array}_{task}" if numbered else name, array, task, Found([name]))
        return jobs[key].found

    owners: dict[str, set[object]] = defaultdict(set)  # The jobs that have each of a scheduler's ids.
    for node, key, ids in _runs(found.nodes):
        job(key, key[1], _TASK_RUN.match(run_of(node)[1])).nodes.append(node)
        for each in ids:
            owners[each].add(key)

    whole = {part: log for log, parts in rotations(found.files).items() for part in parts}
    slurm_logs = {os.path.splitext(path)[0] for path in found.files if _SLURM_NAME.fullmatch(os.path.basename(path))}
    seen, unread = set(), []
    for path, named in found.files.items():
        base = whole.get(path) or (path.rpartition("+")[0] if path.endswith((".json", SUFFIX)) else "") or path
        folder, name = os.path.split(base)
        if (absolute := os.path.abspath(path)) in seen:
            continue
        seen.add(absolute)
        if where := torchrun.place(path):
            job(where[0], where[0], None).files[path] = named
        elif named or _is_evidence(name) or re.search(r"\d", name):
            numbered = next(filter(None, (pattern.search(name) for pattern in _NAMES)), None)
            id = "_".join(filter(None, numbered.group("array", "task"))) if numbered else ""
            slurm_log = os.path.join(folder, f"slurm-{id}")
            stem = _stem(f"{slurm_log}.out" if slurm_log in slurm_logs else base)
            owner = next(iter(owners[id])) if len(owners.get(id, ())) == 1 else stem
            job(owner, base.removeprefix("./"), numbered if numbered and numbered["task"] else None).files[path] = named
        else:
            unread.append(path)
    for folder in found.folders:
        if where := torchrun.place(os.path.join(folder, "")):
            job(where[0], where[0], None).folders.append(folder)
    return list(jobs.values()), found.problems + found.unread + unread_note(unread)


def _stem(path: str) -> str:
    """Streams are told apart in a file's name, or by its folder, as in out/7 and err/7."""
    above, folder = os.path.split(os.path.dirname(os.path.abspath(path)))
    name = _INCIDENTAL.sub("", os.path.basename(path))
    return os.path.join(above, "" if name and re.fullmatch(_STREAM, folder) else folder, name)


def _runs(nodes: list[str]) -> list[tuple[str, tuple[str, str], list[str]]]:
    """Return each supervisor's folder, the folder and the name of its job, and its scheduler's ids for that."""
    runs = [(node, os.path.dirname(os.path.dirname(node)), run_of(node)[1]) for node in nodes]
    slurm_runs = (_SLURM_RUN.search(name) for _, _, name in runs)
    requeued = {each["job"] for each in slurm_runs if each and each["restart"] != "0"}
    keyed = []
    for node, root, name in runs:
        task, slurm, batch = _TASK_RUN.match(name), _SLURM_RUN.search(name), _BATCH_RUN.match(name)
        ids = [each["job"] for each in (slurm, batch) if each and each["job"]]
        if task:
            ids.append(name := f"{task['array']}_{task['task']}")
        elif slurm and slurm["job"] in requeued:  # Otherwise each step is a job, as in a sweep within an allocation.
            name = f"slurm-{slurm['job']}"
        keyed.append((node, (root, batch[0] if batch and not task else name), ids))
    return keyed
