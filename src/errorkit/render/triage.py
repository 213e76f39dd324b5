"""The phrases of a `Triage` that every format shares, and the tasks to submit again."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ..model import Cause, JobResult, SuspectHost, Triage
from .wording import one_line, place, plural, ranges

CAUSES = 100  # In Markdown and HTML.
_OTHERS = {"unknown": "Logs that just stop", "running": "Still running"}


def totals(triage: Triage) -> str:
    counts = Counter(job.outcome for job in triage.jobs)
    failed = (
        f"{counts['failed']:,} failed for {plural(len(triage.causes), 'reason')}" if triage.causes else "none failed"
    )
    words = {"finished": "finished", "running": "still running", "unknown": "with no sign of an end"}
    others = (f"{counts[outcome]:,} {label}" for outcome, label in words.items() if counts[outcome])
    return f"{plural(len(triage.jobs), 'job')}: {', '.join((failed, *others))}"


def _members(jobs: Iterable[JobResult], most: int) -> str:
    """List jobs, with the tasks of each array as ranges."""
    arrays: dict[int | None, set[int]] = defaultdict(set)
    names = []
    for job in jobs:
        if job.task is None:
            names.append(one_line(job.name))
        else:
            arrays[job.array].add(job.task)
    names[:0] = [
        f"{'task' if len(tasks) == 1 else 'tasks'} {ranges(sorted(tasks), 2 * most)} of array {array}"
        for array, tasks in arrays.items()
    ]
    return "; ".join(names[:most]) + (f"; and {len(names) - most:,} more" if names[most:] else "")


def summary(cause: Cause) -> str:
    doubt = (
        "Cause not found. First seen: " if cause.role != "cause" else "" if cause.confidence == "high" else "Likely: "
    )
    return doubt + one_line(cause.summary)


def facts(cause: Cause, jobs: dict[str, JobResult], most: int) -> dict[str, str]:
    frame = cause.frame
    values = {
        "Line": f"{place(frame, short=True)}  {one_line(frame.code or '')}".rstrip() if frame else "",
        "Jobs": _members(map(jobs.__getitem__, cause.jobs), most),
        "Retry": {True: "can help", False: "will not help", None: "not known to help"}[cause.retryable],
        "Open": one_line(cause.source or ""),
    }
    return {label: value for label, value in values.items() if value}


def _host(suspect: SuspectHost) -> str:
    host = one_line(suspect.host)
    if suspect.jobs is None:
        return f"{host}: {plural(suspect.failed, 'job')} failed there, and {suspect.others_failed:,} on other hosts"
    elsewhere = f"{suspect.others_failed:,} of {suspect.others_jobs:,} on other hosts"
    return f"{host}: {suspect.failed:,} of {plural(suspect.jobs, 'job')} failed there, and {elsewhere}"


def sections(triage: Triage, most: int) -> dict[str, list[str]]:
    rows = {"Suspect hosts": list(map(_host, triage.suspect_hosts))}
    for outcome, heading in _OTHERS.items():
        if jobs := [job for job in triage.jobs if job.outcome == outcome]:
            rows[heading] = [_members(jobs, most)]
    rows["Notes"] = list(map(one_line, triage.notes))
    return {heading: each for heading, each in rows.items() if each}


def tasks(triage: Triage, only_retryable: bool) -> tuple[str, list[str]]:
    """Return the indices to submit again, as `sbatch --array` takes them, and what the list may lack."""
    latest = {job.task: job for job in sorted(triage.jobs, key=lambda job: (job.array or 0, job.failed))}
    latest.pop(None, None)
    if not latest:
        raise ValueError("none of these jobs is known to be a task of an array")

    def listed(jobs: Iterable[JobResult]) -> str:
        return ranges(sorted(job.task or 0 for job in jobs), len(latest)).replace(" ", "")

    ended = {job for job in latest.values() if job.failed and job.state != "running"}
    doubts = list(map(one_line, triage.notes))
    if len(arrays := {job.array for job in triage.jobs} - {None}) > 1:
        doubts.append(f"these are {len(arrays):,} arrays, and for each index the latest one decides")
    for outcome, heading in _OTHERS.items():
        if indices := listed(job for job in latest.values() if job.state == outcome and job not in ended):
            doubts.append(f"not listed ({heading.lower()}): {indices}")
    if others := sum(job.failed and job.task is None for job in triage.jobs):
        doubts.append(f"not listed (no array index): {plural(others, 'failed job')}")
    return listed(job for job in ended if job.retryable or not only_retryable), doubts


def left_out(triage: Triage) -> list[str]:
    return [f"{len(triage.causes) - CAUSES:,} more reasons are in the JSON."] if triage.causes[CAUSES:] else []
