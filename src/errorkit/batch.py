"""Explain many jobs, on all the cores that this process may use."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import replace

import psutil

from . import limits, redact
from .diagnose import diagnose
from .diagnose.tally import Tallied, tallied, tally
from .evidence import Evidence
from .model import Report, Triage
from .read.folders import Found, JobFiles, is_named_as_a_log, split
from .read.paths import NoEvidenceError, read_found
from .read.runs import lost_among
from .rules import Rule

_NO_LOGS = "Some text files were left out, as nothing shows that they are logs. Name a file to have it counted."
_Result = tuple[Tallied | None, list[str]]  # With notes.


def triage_found(
    found: Found, rules: list[Rule], progress: Callable[[int, int], None]
) -> tuple[Triage, dict[tuple[str, ...], Found]]:
    """Return the result, and the files of each job by its `paths`. `progress` takes a step and the total."""
    if "-" in found.files:
        raise ValueError("triage reads files and folders. Give one job's output to `errorkit explain -`.")
    (jobs, notes), lost = split(found), lost_among(found.nodes)
    for job in jobs:
        job.found.lost = lost.intersection(job.found.nodes)
    rows, files = [], {}
    for job, (row, more) in zip(jobs, _each(functools.partial(_explain, rules), jobs), strict=True):
        notes += more
        if row is not None:
            rows.append(row)
            files[row.job.paths] = job.found
        progress(1, len(jobs))
    if not rows:
        raise ValueError(notes[0] if notes else f"No log, run or report is in {', '.join(found.arguments)}.")
    return tally(rows, list(map(_safe, notes))), files


def _each(explain: Callable[[JobFiles], _Result], jobs: Sequence[JobFiles]) -> Iterator[_Result]:
    # Only a fork needs no guard in the caller's script, and a fork is safe only with no other thread, native or not.
    forks = (
        sys.platform == "linux" and psutil.Process().num_threads() == 1 and not multiprocessing.current_process().daemon
    )
    workers = min(len(os.sched_getaffinity(0)), len(jobs), limits.WORKERS) if forks else 1
    if workers < 2:
        yield from map(explain, jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin_work)
    try:
        yield from pool.map(explain, jobs, chunksize=min(64, len(jobs) // (8 * workers) + 1))
    except BrokenExecutor:
        raise ValueError("A process that was reading the jobs was killed, perhaps for want of memory.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin_work() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # After Ctrl-C, only the parent has anything to say.
    gc.freeze()  # Or the collector would write to every page that is shared with the parent.


def read_job(found: Found, rules: list[Rule]) -> Evidence | Report:
    """A job that prints nothing leaves an empty log, and that is no fault of the file."""
    files = {path: named for path, named in found.files.items() if not _is_an_empty_log(path)}
    if found.files and not (files or found.nodes):
        return Evidence()
    return read_found(replace(found, files=files), rules, lambda size: None)


def _is_an_empty_log(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path) and is_named_as_a_log(path)


def _explain(rules: list[Rule], job: JobFiles) -> _Result:
    found = job.found
    paths = [*found.files, *dict.fromkeys(_near(os.path.dirname(node)) for node in found.nodes)] or [job.name]
    try:
        evidence = read_job(found, rules)
        report, hosts = (
            (evidence, set()) if isinstance(evidence, Report) else (diagnose(evidence, rules), evidence.hosts)
        )
    except NoEvidenceError:  # Settings, results and the like.
        return None, []
    except ValueError as problem:
        return None, [str(problem)]
    except Exception as problem:
        if os.environ.get("ERRORKIT_STRICT"):
            raise
        return None, [f"{paths[0]} could not be explained, through a bug in errorkit ({type(problem).__name__})."]
    if not (report.failed or report.state != "unknown" or found.nodes or job.is_surely_a_job()):
        return None, [_NO_LOGS]
    row = tallied(_safe(job.name), (job.array, job.task), list(map(_safe, paths)), report, set(map(_safe, hosts)))
    if row.cause is not None:
        source = paths[0] if isinstance(evidence, Report) else _to_open(row.cause.source or paths[0], found)
        row = row._replace(cause=replace(row.cause, source=_safe(source)))
    return row, list(report.notes)


def _to_open(source: str, found: Found) -> str:
    """In a supervisor's folder, what a person can read is the job's output."""
    node = os.path.dirname(source)
    return _near(
        output if node in found.nodes and os.path.isfile(output := os.path.join(node, "output.log")) else source
    )


def _near(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), "")).removeprefix("./")


def _safe(text: str) -> str:
    return redact.redact(text).encode("utf-8", "backslashreplace").decode()
