"""A `Triage` as text, Markdown or HTML, or as the tasks to submit again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ..limits import cut
from ..model import Cause, JobResult, SuspectHost, Triage
from . import html, markdown, stacks, text
from .text import Line
from .wording import one_line, plural, ranges

_CAUSES = 100  # In Markdown and HTML.
_OTHERS = {"unknown": "Logs that just stop", "running": "Still running"}


def _totals(triage: Triage) -> str:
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


def _summary(cause: Cause) -> str:
    doubt = (
        "Cause not found. First seen: " if cause.role != "cause" else "" if cause.confidence == "high" else "Likely: "
    )
    return doubt + one_line(cause.summary)


def _facts(cause: Cause, jobs: dict[str, JobResult], most: int) -> dict[str, str]:
    frame = cause.frame
    facts = {
        "Line": f"{stacks.place(frame, short=True)}  {one_line(frame.code or '')}".rstrip() if frame else "",
        "Jobs": _members(map(jobs.__getitem__, cause.jobs), most),
        "Retry": {True: "can help", False: "will not help", None: "not known to help"}[cause.retryable],
        "Open": one_line(cause.source or ""),
    }
    return {label: value for label, value in facts.items() if value}


def _host(suspect: SuspectHost) -> str:
    host = one_line(suspect.host)
    if suspect.jobs is None:
        return f"{host}: {plural(suspect.failed, 'job')} failed there, and {suspect.others_failed:,} on other hosts"
    elsewhere = f"{suspect.others_failed:,} of {suspect.others_jobs:,} on other hosts"
    return f"{host}: {suspect.failed:,} of {plural(suspect.jobs, 'job')} failed there, and {elsewhere}"


def _sections(triage: Triage, most: int) -> dict[str, list[str]]:
    sections = {"Suspect hosts": list(map(_host, triage.suspect_hosts))}
    for outcome, heading in _OTHERS.items():
        if jobs := [job for job in triage.jobs if job.outcome == outcome]:
            sections[heading] = [_members(jobs, most)]
    sections["Notes"] = list(map(one_line, triage.notes))
    return {heading: rows for heading, rows in sections.items() if rows}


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


def plain(triage: Triage, verbose: bool = False) -> str:
    return text.joined(layout(triage, text.UNLIMITED, verbose))


def layout(triage: Triage, width: int, verbose: bool) -> list[Line]:
    """As many causes as fit the screen are shown in full, and then as many as fit in a line each."""
    most, rows = (10**6, 10**6) if verbose else (3, 2)
    jobs = {job.name: job for job in triage.jobs}
    top: list[Line] = [[(_totals(triage), "alarm" if triage.causes else "calm")]]
    bottom: list[Line] = []
    for heading, all_rows in _sections(triage, most).items():
        more = f" ({len(all_rows) - rows:,} more with -v)" if all_rows[rows:] else ""
        bottom += [[(heading, "heading"), (more, "faint")]]
        bottom += [[(f"  {line}", "")] for row in all_rows[:rows] for line in text.wrap(row, width - 2, rows)]
    bottom[:0] = [[]] * bool(bottom)

    room = 10**9 if verbose else text.SCREEN - len(top) - len(bottom)
    for number, cause in enumerate(triage.causes):
        lines = list(_in_full(cause, _facts(cause, jobs, most), width, verbose))
        if number and len(lines) + min(len(triage.causes) - number - 1, 3) > room:
            return [*top, *_in_brief(triage.causes[number:], width, max(room, 1)), *bottom]
        top, room = top + lines, room - len(lines)
    return top + bottom


def _in_full(cause: Cause, facts: dict[str, str], width: int, verbose: bool) -> Iterator[Line]:
    yield []
    heading = f"{plural(cause.count, 'job')}: {_summary(cause)}"
    yield from ([(line, "answer")] for line in text.wrap(heading, width, 10**6 if verbose else 2))
    if verbose and cause.advice:
        facts["Try"] = one_line(cause.advice)
    for label, value in facts.items():
        lines = [value] if label == "Open" else text.wrap(value, width - 9, 10**6 if verbose else 1 + (label == "Jobs"))
        for number, line in enumerate(lines):
            yield [(f"  {'' if number else label:7}", "heading"), (line, "place" if label == "Line" else "")]


def _in_brief(causes: tuple[Cause, ...], width: int, room: int) -> Iterator[Line]:
    shown = causes if len(causes) < room else causes[: max(room - 2, 0)]
    yield from [[]] * (room > 1)
    yield from ([(cut(f"{plural(cause.count, 'job')}: {_summary(cause)}", width), "answer")] for cause in shown)
    if rest := causes[len(shown) :]:
        jobs = plural(sum(cause.count for cause in rest), "job")
        yield [(f"{plural(len(rest), 'more reason')}, for {jobs}, with -v", "faint")]


def _left_out(triage: Triage) -> list[str]:
    return [f"{len(triage.causes) - _CAUSES:,} more reasons are in the JSON."] if triage.causes[_CAUSES:] else []


def as_markdown(triage: Triage) -> str:
    jobs = {job.name: job for job in triage.jobs}
    lines = [f"### {_totals(triage)}", ""]
    for cause in triage.causes[:_CAUSES]:
        lines += [f"**{plural(cause.count, 'job')}:** {markdown.code(_summary(cause))}", ""]
        for label, value in _facts(cause, jobs, 10).items():
            lines.append(f"- **{label}:** {value if label == 'Retry' else markdown.code(value)}")
        lines += [f"- **Try:** {markdown.prose(cause.advice)}", ""] if cause.advice else [""]
    for heading, rows in (_sections(triage, 10) | {"Left out": _left_out(triage)}).items():
        lines += [f"**{heading}**", "", *(f"- {markdown.prose(row)}" for row in rows), ""] if rows else []
    return "\n".join(lines)


def as_html(triage: Triage) -> str:
    tag, jobs = html.tag, {job.name: job for job in triage.jobs}
    causes = (
        tag(
            "article",
            tag("p", html.chip("cause", plural(cause.count, "job")), " ", _summary(cause), class_="summary"),
            html.definitions([*_facts(cause, jobs, 30).items(), *([("Try", cause.advice)] if cause.advice else [])]),
        )
        for cause in triage.causes[:_CAUSES]
    )
    sections = _sections(triage, 30) | {"Left out": _left_out(triage)}
    return html.page(
        f"errorkit: {_totals(triage)}",
        tag("header", tag("h1", _totals(triage)), class_="failed" if triage.causes else "healthy"),
        *causes,
        *(html.section(heading, (tag("p", row) for row in rows)) for heading, rows in sections.items()),
    )
