"""Sort what was found into jobs, by the names of its files and runs."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from . import torchrun
from .folders import PACKED, Found, is_named_as_a_log, rotations, unread_note
from .journal import SUFFIX
from .runs import run_of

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
