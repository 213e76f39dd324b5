"""A report or a triage as one HTML file, with no script and nothing to fetch."""

import html
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from ..model import Frame, Group, Report, Role, StackGroup, Triage
from ..redact import printable
from . import triage, wording

_GROUPS = 50
_HOST_ROWS = 24
_CELLS = 32
_ROLES: tuple[Role, ...] = ("cause", "fallout", "stopped", "wrapper", "handled")


class Markup(str):
    """Text that is already HTML. Everything else is escaped on its way into a tag."""


def tag(name: str, *children: object, **attributes: str) -> Markup:
    written = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Markup) else html.escape(printable(str(child))) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>")


def _section(heading: str, children: Iterable[Markup]) -> Markup:
    parts = list(children)
    return tag("section", tag("h2", heading), *parts, id=heading.split()[0].lower()) if parts else Markup()


def _pre(lines: Iterable[str]) -> Markup:
    return tag("pre", "\n".join(lines))


def _chip(role: Role, text: object = None) -> Markup:
    return tag("span", role if text is None else text, class_=f"role {role}", title=role)


def _definitions(facts: Iterable[tuple[str, str]]) -> Markup:
    return tag("dl", *(Markup(tag("dt", label) + tag("dd", text)) for label, text in facts))


def document(result: Report | Triage, verbose: bool = False) -> str:
    return _triage(result) if isinstance(result, Triage) else _report(result)


def _report(report: Report) -> str:
    groups = report.groups[:_GROUPS]
    extra = len(report.groups) - len(groups)
    left_out = [f"{extra:,} more groups are in the JSON report."] if extra else []
    return _page(
        wording.verdict(report),
        _verdict(report),
        _section("Stacks", map(_stack, report.stacks)),
        _section("Timeline", _timeline(groups) if groups[1:] else []),
        _section("Ranks by host", _hosts(groups)),
        _section("Errors", map(_details, groups)),
        _section("Processes", [_pre(map(wording.branch, report.tree))] if report.tree else []),
        _section("Earlier attempts", (tag("p", wording.attempt(each)) for each in report.attempts)),
        _section("Notes", (tag("p", note) for note in [*report.notes, *left_out])),
    )


def _page(title: str, *parts: Markup) -> str:
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"{tag('title', title)}<style>{style}</style></head><body>{tag('main', *parts)}</body></html>\n"
    )


def _verdict(report: Report) -> Markup:
    root = report.root_cause
    parts = [tag("h1", wording.title(report))]
    if root is not None:
        parts.append(tag("p", root.summary, class_="summary"))
        parts.append(
            tag("table", *(_frame(row, root.frames) for row in wording.folded(root.frames, 8)), class_="frames")
        )
    parts.append(_definitions(wording.facts(report)))
    return tag("header", *parts, class_="failed" if root else "healthy")


def _frame(row: Frame | str, frames: tuple[Frame, ...]) -> Markup:
    if isinstance(row, str):
        return tag("tr", tag("td", row, colspan="2"), class_="faint")
    place = tag("td", wording.place(row, short=True), title=wording.place(row))
    values = (tag("div", value, class_="value") for value in wording.values(row, frames))
    return tag("tr", place, tag("td", row.code or "", *values), class_="faint" if wording.is_library(row) else "")


def _stack(row: StackGroup) -> Markup:
    state, who = tag("span", row.state, class_=f"role {row.state}"), tag("b", wording.members(row).lstrip())
    summary = tag("summary", state, who, f" {wording.doing(row)} ", tag("code", wording.brief(row.frames)))
    indent = f"margin-left:{1.5 * min(max(row.depth, 0), 10)}rem"
    return tag("details", summary, _pre(wording.listed(row.frames) or ["No Python stack."]), style=indent)


def _timeline(groups: tuple[Group, ...]) -> Iterable[Markup]:
    timed = [(each, each.example.time_ns) for each in groups if each.example.time_ns]
    spans = {id(group): (began, group.last_time_ns or began) for group, began in timed}
    times = [time for span in spans.values() for time in span] or [0]
    start, length = min(times), max(times) - min(times) or 1
    for group in sorted(groups, key=lambda each: (spans.get(id(each), (max(times) + 1,))[0], _line_number(each))):
        bar = Markup()
        if span := spans.get(id(group)):
            left, width = 97 * (span[0] - start) / length, 97 * max(span[1] - span[0], 0) / length
            bar = tag("span", class_=f"bar {group.role}", style=f"left:{left:.1f}%;width:{width:.1f}%")
        time = wording.when(group.example) or (f"line {_line_number(group)}" if _line_number(group) > 1 else "")
        label = tag("span", tag("b", wording.crowd(group)), " ", group.label or group.summary, class_="what")
        track = tag("span", bar, class_="track") if spans else _chip(group.role)
        kind = "event" if spans else "event untimed"
        yield tag("div", tag("span", time, class_="faint"), track, label, class_=kind)
    if len({host for each in groups for host in each.hosts}) > 1 and spans:
        yield tag("p", "Each time is by its own host's clock, and those may disagree.", class_="faint")


def _line_number(group: Group) -> int:
    number = (group.example.source or "").rpartition(":")[2]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 12 else 0


def _hosts(groups: tuple[Group, ...]) -> Iterable[Markup]:
    """Yield a row for each host, with hosts whose ranks all fared alike in one."""
    roles: dict[int, Role] = {}
    homes: dict[int, str] = {}
    for group in sorted(groups, key=lambda each: -_ROLES.index(each.role)):
        roles.update(dict.fromkeys(group.ranks, group.role))
        homes.update((rank, host) for host, ranks in group.hosts.items() for rank in ranks)
    hosts: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(roles):
        hosts[homes.get(rank, "host unknown")].append(rank)
    alike: dict[object, list[str]] = defaultdict(list)
    for host, ranks in hosts.items():
        outcomes = frozenset(roles[rank] for rank in ranks)
        alike[host if len(hosts) <= 8 or ("cause" in outcomes and len(alike) < _HOST_ROWS // 2) else outcomes].append(
            host
        )

    rows = [(names, sorted(rank for name in names for rank in hosts[name])) for names in alike.values()]
    rows.sort(key=lambda row: min(_ROLES.index(roles[rank]) for rank in row[1]) > 0)
    for names, ranks in rows:
        name = names[0] if len(names) == 1 else f"{len(names):,} hosts"
        heading = tag("b", name, title=", ".join(names[:20]))
        yield tag("div", heading, tag("span", *_cells(ranks, roles)), class_="host")
    if rows:
        yield tag("p", *(_chip(role) for role in _ROLES if role in roles.values()), class_="legend")


def _cells(ranks: list[int], roles: dict[int, Role]) -> Iterable[Markup]:
    if len(ranks) <= _CELLS:
        yield from (_chip(roles[rank], rank) for rank in ranks)
        return
    for role in _ROLES:
        if some := [rank for rank in ranks if roles[rank] == role]:
            yield _chip(role, f"{wording.plural(len(some), 'rank')}: {wording.ranges(some, 6)}")


def _details(group: Group) -> Markup:
    example = group.example
    summary = tag("summary", _chip(group.role), tag("b", wording.crowd(group)), " ", group.summary)
    output = [tag("h3", "Output before it"), _pre(example.output)] if example.output else []
    source = tag("p", ", ".join(filter(None, (wording.subject(example), example.source))), class_="faint")
    return tag("details", summary, source, _pre(wording.traceback(example)), *output)


def _triage(result: Triage) -> str:
    jobs = {job.name: job for job in result.jobs}
    causes = (
        tag(
            "article",
            tag("p", _chip("cause", wording.plural(cause.count, "job")), " ", triage.summary(cause), class_="summary"),
            _definitions([*triage.facts(cause, jobs, 30).items(), *([("Try", cause.advice)] if cause.advice else [])]),
        )
        for cause in result.causes[: triage.CAUSES]
    )
    sections = triage.sections(result, 30) | {"Left out": triage.left_out(result)}
    return _page(
        f"errorkit: {triage.totals(result)}",
        tag("header", tag("h1", triage.totals(result)), class_="failed" if result.causes else "healthy"),
        *causes,
        *(_section(heading, (tag("p", row) for row in rows)) for heading, rows in sections.items()),
    )
