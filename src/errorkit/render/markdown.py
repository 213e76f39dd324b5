"""A report or a triage as Markdown, for a ticket or a chat."""

import re
from collections.abc import Iterable

from ..limits import cut
from ..model import Group, Report, Triage
from . import triage, wording

_ROWS = 10
_STACKS = 30
_TRACEBACK_LINES = 120
_PROSE_FACTS = ("Why", "Try", "Same error")


def prose(text: str) -> str:
    """Escape what Markdown, or a site's mentions and links, would act on."""
    return re.sub(r"([\\`*_\[\]<>|~&#!$@]|:(?=//)|(?<=www)\.)", r"\\\1", wording.one_line(text))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least - 1, *map(len, re.findall("`+", text))]) + "`"


def code(text: str) -> str:
    text = wording.one_line(text)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _block(lines: Iterable[str]) -> list[str]:
    text = "\n".join(cut(line, 2000) for line in lines)
    return [_ticks(text, 3) + "text", text, _ticks(text, 3), ""]


def _row(group: Group) -> str:
    return f"{wording.crowd(group)}: {prose(group.label) if group.label else code(group.summary)}"


def brief(report: Report) -> str:
    return code(wording.verdict(report)) + "\n"


def document(result: Report | Triage, verbose: bool = False) -> str:
    return _triage(result) if isinstance(result, Triage) else _report(result)


def _report(report: Report) -> str:
    root = report.root_cause
    lines = [f"### {prose(wording.title(report))}", ""]
    if root is not None:
        stack = wording.traceback(root) if root.frames or len(root.chain) > 1 else []
        if (extra := len(stack) - _TRACEBACK_LINES) > 0:
            stack[_TRACEBACK_LINES // 2 : -_TRACEBACK_LINES // 2] = [f"  ... {extra:,} lines were cut"]
        lines += [code(root.summary), "", *(_block(stack) if stack else [])]
    for label, text in wording.facts(report):
        lines.append(f"- **{label}:** {prose(text) if label in _PROSE_FACTS else code(text)}")
    lines.append("")
    if report.stacks:
        more = [f"... and {len(report.stacks) - _STACKS:,} more"] if report.stacks[_STACKS:] else []
        lines += ["**Stacks**", "", *_block([*wording.table(report.stacks[:_STACKS]), *more])]
    if output := wording.output(report):
        lines += ["**Last output**", "", *_block(output)]

    sections = {heading: list(map(_row, groups)) for heading, groups in wording.others(report).items()}
    sections["Earlier attempts"] = [code(wording.attempt(each)) for each in reversed(report.attempts)]
    sections["Notes"] = [prose(note) for note in report.notes]
    for heading, rows in sections.items():
        if rows:
            more = [f"- and {len(rows) - _ROWS:,} more"] if len(rows) > _ROWS else []
            lines += [f"**{heading}**", "", *(f"- {row}" for row in rows[:_ROWS]), *more, ""]
    return "\n".join(lines)


def _triage(result: Triage) -> str:
    jobs = {job.name: job for job in result.jobs}
    lines = [f"### {triage.totals(result)}", ""]
    for cause in result.causes[: triage.CAUSES]:
        lines += [f"**{wording.plural(cause.count, 'job')}:** {code(triage.summary(cause))}", ""]
        for label, value in triage.facts(cause, jobs, 10).items():
            lines.append(f"- **{label}:** {value if label == 'Retry' else code(value)}")
        lines += [f"- **Try:** {prose(cause.advice)}", ""] if cause.advice else [""]
    for heading, rows in (triage.sections(result, 10) | {"Left out": triage.left_out(result)}).items():
        lines += [f"**{heading}**", "", *(f"- {prose(row)}" for row in rows), ""] if rows else []
    return "\n".join(lines)
