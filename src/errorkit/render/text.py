"""A report or a triage as lines of text, each part with a style that a terminal may show."""

import os
import textwrap
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from ..limits import cut
from ..model import Cause, Frame, Group, Report, Triage
from ..redact import printable
from . import triage, wording

Line = list[tuple[str, str]]  # Parts, each with its style: alarm, calm, answer, heading, place, faint or none.

SCREEN = 23  # Rows, with one to spare for the prompt.
UNLIMITED = 10**6  # The width of a pipe or a file.
_LABEL = 12


_STYLES = {
    "alarm": "bold red",
    "calm": "bold green",
    "answer": "bold",
    "heading": "bold",
    "place": "cyan",
    "faint": "dim",
}


class _Detail(NamedTuple):
    frames: int
    output: int
    rows: int  # Of each section.
    fact_lines: int
    summary_lines: int
    stacks: int
    values: int


_EVERYTHING = _Detail(*[10**6] * 7)
# Each shows less than the one before, and the first that fits the screen is used.
_DETAILS = (
    _Detail(6, 3, 4, 4, 6, 16, 8),
    _Detail(4, 2, 3, 3, 6, 8, 6),
    _Detail(3, 0, 2, 3, 4, 6, 4),
    _Detail(2, 0, 1, 2, 3, 4, 3),
    _Detail(1, 0, 1, 1, 2, 3, 2),
)


def plain(result: Report | Triage, verbose: bool = False) -> str:
    return joined(layout(result, UNLIMITED, verbose))


def document(result: Report | Triage, verbose: bool = False) -> str:
    return plain(result, verbose) + "\n"


def joined(lines: list[Line]) -> str:
    return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)


def layout(result: Report | Triage, width: int, verbose: bool) -> list[Line]:
    return _triage(result, width, verbose) if isinstance(result, Triage) else _report(result, width, verbose)


def _report(report: Report, width: int, verbose: bool) -> list[Line]:
    if verbose:
        return [*_lines(report, width, _EVERYTHING), *_in_full(report)]
    if width == UNLIMITED:
        return list(_lines(report, width, _DETAILS[0]))
    for detail in _DETAILS:
        lines = list(_lines(report, width, detail))
        if len(lines) <= SCREEN:
            return lines
    lines = [line for line in lines if line]
    return lines if len(lines) <= SCREEN else [*lines[: SCREEN - 1], [("  ... more with -v", "faint")]]


def wrap(text: str, width: int, most: int) -> list[str]:
    """A word is never broken, since it may be a path."""
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    if len(lines) > most:
        last = lines[most - 1]
        lines[most - 1 :] = [f"{last if len(last) + 4 <= width else last.rpartition(' ')[0] or last} ..."]
    return [printable(line) for line in lines]  # Wrapping can bring "::" to the start of a line.


def _lines(report: Report, width: int, detail: _Detail) -> Iterator[Line]:
    root = report.root_cause
    yield [(cut(wording.title(report), width), "alarm" if root else "calm")]
    if root is not None:
        for line in wrap(wording.one_line(root.summary), width - 2, detail.summary_lines):
            yield [(f"  {line}", "answer")]
        if root.frames:
            yield []
            yield from _frames(root.frames, width, detail)
        yield []
    yield from _facts(report, width - _LABEL - 2, detail)

    busy = [row for row in report.stacks if row.state != "idle" or detail is _EVERYTHING]
    if report.root_cause is None or sum(row.count for row in busy) > 1:
        yield from _section("Stacks", wording.table(busy[: detail.stacks]), len(report.stacks), width)
    for heading, groups in wording.others(report).items():
        if heading != "Restated by" or detail is _EVERYTHING:
            yield from _section(heading, list(_groups(groups[: detail.rows])), len(groups), width)
    attempts = [wording.attempt(each) for each in report.attempts[-detail.rows :]]
    yield from _section("Earlier attempts", attempts, len(report.attempts), width)
    shown, most = map(wording.one_line, report.notes[: detail.rows]), max(2, detail.fact_lines)
    notes = [line for note in shown for line in wrap(note, width - 2, most)]
    yield from _section("Notes", notes, len(notes) + len(report.notes[detail.rows :]), width)


def _facts(report: Report, room: int, detail: _Detail) -> Iterator[Line]:
    output = wording.output(report)[-detail.output :] if detail.output else []
    for label, text in wording.facts(report):
        if label == "Why":
            yield from _labelled("Output", [cut(line, room) for line in output], "faint")
        if label in wording.PATHS:
            yield from _labelled(label, [text], "faint" if label == "Source" else "place")
        else:
            yield from _labelled(label, wrap(text, room, max(detail.fact_lines, 3 if label == "Why" else 0)), "")


def _labelled(label: str, lines: list[str], style: str) -> Iterator[Line]:
    for number, line in enumerate(lines):
        yield [(f"  {'' if number else label:{_LABEL}}", "heading"), (line, style)]


def _frames(frames: tuple[Frame, ...], width: int, detail: _Detail) -> Iterator[Line]:
    rows = wording.folded(frames, detail.frames)
    places = [cut(wording.place(row, short=True), width - 2) if isinstance(row, Frame) else "" for row in rows]
    column = min(max(map(len, places)), width // 2, 50) + 2
    for row, place in zip(rows, places, strict=True):
        if isinstance(row, str):
            yield [(f"  {row}", "faint")]
            continue
        place = f"  {place + '  ':{column}}"
        room = width - len(place)
        code = cut(wording.one_line(row.code or ""), room) if room > 10 else ""
        yield [(place if code else place.rstrip(), "faint" if wording.is_library(row) else "place"), (code, "")]
        values = wording.values(row, frames)
        yield from ([(cut(f"      {value}", width), "")] for value in values[: detail.values])
        yield from [[(f"      ... {len(values) - detail.values:,} more with -v", "faint")]] * (
            len(values) > detail.values
        )


def _groups(groups: list[Group]) -> Iterator[str]:
    crowds = [wording.crowd(group) for group in groups]
    for group, crowd in zip(groups, crowds, strict=True):
        yield f"{crowd:{max(map(len, crowds))}}  {wording.one_line(group.label or group.summary)}"


def _section(heading: str, rows: list[str], total: int, width: int) -> Iterator[Line]:
    if rows:
        yield []
        yield [(heading, "heading"), (f" ({total - len(rows):,} more with -v)" if total > len(rows) else "", "faint")]
        yield from ([(cut(f"  {row}", width), "")] for row in rows)


def _in_full(report: Report) -> Iterator[Line]:
    for group in report.groups:
        yield []
        source = wording.one_line(group.example.source or "")
        yield [(f"{group.role.capitalize()}: {wording.crowd(group)}", "heading"), (f"  {source}", "faint")]
        yield from ([(f"  {line}", "")] for line in wording.traceback(group.example))
    for row in report.stacks:
        if row.frames:
            yield []
            yield [(f"Stack: {wording.members(row).lstrip()}", "heading"), (f"  {wording.doing(row)}", "faint")]
            yield from ([(line, "")] for line in wording.listed(row.frames))
    if report.tree:
        yield []
        yield [("Processes", "heading")]
        yield from ([(f"  {wording.branch(row)}", "")] for row in report.tree)


def _triage(result: Triage, width: int, verbose: bool) -> list[Line]:
    """As many causes as fit the screen are shown in full, and then as many as fit in a line each."""
    most, rows = (10**6, 10**6) if verbose else (3, 2)
    jobs = {job.name: job for job in result.jobs}
    top: list[Line] = [[(triage.totals(result), "alarm" if result.causes else "calm")]]
    bottom: list[Line] = []
    for heading, all_rows in triage.sections(result, most).items():
        more = f" ({len(all_rows) - rows:,} more with -v)" if all_rows[rows:] else ""
        bottom += [[(heading, "heading"), (more, "faint")]]
        bottom += [[(f"  {line}", "")] for row in all_rows[:rows] for line in wrap(row, width - 2, rows)]
    bottom[:0] = [[]] * bool(bottom)

    room = 10**9 if verbose else SCREEN - len(top) - len(bottom)
    for number, cause in enumerate(result.causes):
        lines = list(_cause(cause, triage.facts(cause, jobs, most), width, verbose))
        if number and len(lines) + min(len(result.causes) - number - 1, 3) > room:
            return [*top, *_causes_in_brief(result.causes[number:], width, max(room, 1)), *bottom]
        top, room = top + lines, room - len(lines)
    return top + bottom


def _heading(cause: Cause) -> str:
    return f"{wording.plural(cause.count, 'job')}: {triage.summary(cause)}"


def _cause(cause: Cause, facts: dict[str, str], width: int, verbose: bool) -> Iterator[Line]:
    yield []
    yield from ([(line, "answer")] for line in wrap(_heading(cause), width, 10**6 if verbose else 2))
    if verbose and cause.advice:
        facts["Try"] = wording.one_line(cause.advice)
    for label, value in facts.items():
        lines = [value] if label == "Open" else wrap(value, width - 9, 10**6 if verbose else 1 + (label == "Jobs"))
        for number, line in enumerate(lines):
            yield [(f"  {'' if number else label:7}", "heading"), (line, "place" if label == "Line" else "")]


def _causes_in_brief(causes: tuple[Cause, ...], width: int, room: int) -> Iterator[Line]:
    shown = causes if len(causes) < room else causes[: max(room - 2, 0)]
    yield from [[]] * (room > 1)
    yield from ([(cut(_heading(cause), width), "answer")] for cause in shown)
    if rest := causes[len(shown) :]:
        jobs = wording.plural(sum(cause.count for cause in rest), "job")
        yield [(f"{wording.plural(len(rest), 'more reason')}, for {jobs}, with -v", "faint")]


def show(result: Report | Triage, verbose: bool, stream: TextIO) -> None:
    """Print it to fit the stream, in colour if that is a terminal which wants it."""
    if not stream.isatty():
        print(plain(result, verbose), file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    # rich would take the size of standard input first, which may be another terminal or none.
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else os.get_terminal_size(stream.fileno()).columns or 80
    console = Console(file=stream, soft_wrap=True, color_system=None if os.environ.get("NO_COLOR") else "auto")
    for line in layout(result, max(width, 40), verbose):
        # As Text, so that nothing from the job is taken for rich's markup.
        console.print(Text.assemble(*((text, _STYLES.get(style, "")) for text, style in line)))
