"""The report as one HTML file, with no script and nothing to fetch."""

import html
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from ..model import Frame, Group, Report, Role, StackGroup
from ..redact import printable
from . import stacks, wording

_GROUPS = 50
_HOST_ROWS = 24
_CELLS = 32
_ROLES: tuple[Role, ...] = ("cause", "fallout", "stopped", "wrapper", "handled")


class _Markup(str):
    """Text that is already HTML. Everything else is escaped on its way into a tag."""


def _tag(name: str, *children: object, **attributes: str) -> _Markup:
    written = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, _Markup) else html.escape(printable(str(child))) for child in children)
    return _Markup(f"<{name}{written}>{inside}</{name}>")


def _section(heading: str, children: Iterable[_Markup]) -> _Markup:
    parts = list(children)
    return _tag("section", _tag("h2", heading), *parts, id=heading.split()[0].lower()) if parts else _Markup()


def _pre(lines: Iterable[str]) -> _Markup:
    return _tag("pre", "\n".join(lines))


def _chip(role: Role, text: object = None) -> _Markup:
    return _tag("span", role if text is None else text, class_=f"role {role}", title=role)


def document(report: Report) -> str:
    groups = report.groups[:_GROUPS]
    extra = len(report.groups) - len(groups)
    left_out = [f"{extra:,} more groups are in the JSON report."] if extra else []
    body = _tag(
        "main",
        _verdict(report),
        _section("Stacks", map(_stack, report.stacks)),
        _section("Timeline", _timeline(groups)),
        _section("Ranks by host", _hosts(groups)),
        _section("Errors", map(_details, groups)),
        _section("Processes", [_pre(map(wording.branch, report.tree))] if report.tree else []),
        _section("Earlier attempts", (_tag("p", wording.attempt(each)) for each in report.attempts)),
        _section("Notes", (_tag("p", note) for note in [*report.notes, *left_out])),
    )
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"{_tag('title', wording.verdict(report))}<style>{style}</style></head><body>{body}</body></html>\n"
    )


def _verdict(report: Report) -> _Markup:
    root = report.root_cause
    parts = [_tag("h1", wording.title(report))]
    if root is not None:
        parts.append(_tag("p", root.summary, class_="summary"))
        parts.append(_tag("table", *map(_frame, stacks.folded(root.frames, 8)), class_="frames"))
    parts.append(_tag("dl", *(_Markup(_tag("dt", label) + _tag("dd", text)) for label, text in wording.facts(report))))
    return _tag("header", *parts, class_="failed" if root else "healthy")


def _frame(row: Frame | str) -> _Markup:
    if isinstance(row, str):
        return _tag("tr", _tag("td", row, colspan="2"), class_="faint")
    place = _tag("td", stacks.place(row, short=True), title=stacks.place(row))
    return _tag("tr", place, _tag("td", row.code or ""), class_="faint" if row.in_library else "")


def _stack(row: StackGroup) -> _Markup:
    state, who = _tag("span", row.state, class_=f"role {row.state}"), _tag("b", wording.members(row).lstrip())
    summary = _tag("summary", state, who, f" {wording.doing(row)} ", _tag("code", stacks.brief(row.frames)))
    indent = f"margin-left:{1.5 * min(max(row.depth, 0), 10)}rem"
    return _tag("details", summary, _pre(stacks.listed(row.frames) or ["No Python stack."]), style=indent)


def _timeline(groups: tuple[Group, ...]) -> Iterable[_Markup]:
    timed = [(each, each.example.time_ns) for each in groups if each.example.time_ns]
    spans = {id(group): (began, group.last_time_ns or began) for group, began in timed}
    times = [time for span in spans.values() for time in span] or [0]
    start, length = min(times), max(times) - min(times) or 1
    for group in sorted(groups, key=lambda each: (spans.get(id(each), (max(times) + 1,))[0], _line_number(each))):
        bar = _Markup()
        if span := spans.get(id(group)):
            left, width = 97 * (span[0] - start) / length, 97 * max(span[1] - span[0], 0) / length
            bar = _tag("span", class_=f"bar {group.role}", style=f"left:{left:.1f}%;width:{width:.1f}%")
        time = wording.when(group.example) or (f"line {_line_number(group)}" if _line_number(group) > 1 else "")
        label = _tag("span", _tag("b", wording.crowd(group)), " ", group.label or group.summary, class_="what")
        track = _tag("span", bar, class_="track") if spans else _chip(group.role)
        kind = "event" if spans else "event untimed"
        yield _tag("div", _tag("span", time, class_="faint"), track, label, class_=kind)
    if len({host for each in groups for host in each.hosts}) > 1 and spans:
        yield _tag("p", "Each time is by its own host's clock, and those may disagree.", class_="faint")


def _line_number(group: Group) -> int:
    number = (group.example.source or "").rpartition(":")[2]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 12 else 0


def _hosts(groups: tuple[Group, ...]) -> Iterable[_Markup]:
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
        fates = frozenset(roles[rank] for rank in ranks)
        alike[host if len(hosts) <= 8 or ("cause" in fates and len(alike) < _HOST_ROWS // 2) else fates].append(host)

    rows = [(names, sorted(rank for name in names for rank in hosts[name])) for names in alike.values()]
    rows.sort(key=lambda row: min(_ROLES.index(roles[rank]) for rank in row[1]) > 0)
    for names, ranks in rows:
        name = names[0] if len(names) == 1 else f"{len(names):,} hosts"
        heading = _tag("b", name, title=", ".join(names[:20]))
        yield _tag("div", heading, _tag("span", *_cells(ranks, roles)), class_="host")
    if rows:
        yield _tag("p", *(_chip(role) for role in _ROLES if role in roles.values()), class_="legend")


def _cells(ranks: list[int], roles: dict[int, Role]) -> Iterable[_Markup]:
    if len(ranks) <= _CELLS:
        yield from (_chip(roles[rank], rank) for rank in ranks)
        return
    for role in _ROLES:
        if some := [rank for rank in ranks if roles[rank] == role]:
            yield _chip(role, f"{wording.plural(len(some), 'rank')}: {wording.ranges(some, 6)}")


def _details(group: Group) -> _Markup:
    example = group.example
    summary = _tag("summary", _chip(group.role), _tag("b", wording.crowd(group)), " ", group.summary)
    output = [_tag("h3", "Output before it"), _pre(example.output)] if example.output else []
    source = _tag("p", ", ".join(filter(None, (wording.subject(example), example.source))), class_="faint")
    return _tag("details", summary, source, _pre(stacks.traceback(example)), *output)
