"""The phrases, and the stacks folded or in full, that every format shares."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from ..model import (
    ARRAY,
    Attempt,
    Branch,
    Error,
    Failure,
    Frame,
    Group,
    Report,
    Role,
    StackGroup,
    duration,
    headline,
    own_frame,
    without_c_stack,
)
from ..redact import printable

HEADINGS: dict[Role, str] = {
    "cause": "Other causes",
    "fallout": "Fallout",
    "stopped": "Fallout",
    "wrapper": "Restated by",
    "handled": "Handled",
}
PATHS = ("File", "Source")  # These facts are never cut or wrapped, so that they can be copied.
_DECORATION = re.compile(
    r"^(?:[\W\d_]*$|([^\w\s])\1{9}|##\s?\[|\(\w+\)$|[A-Z][a-z]+(?: [a-z]+)?:$"
    r"|Exception raised from |srun: |\[c10d\] |nccl\w+Error: )"
)
_VARYING = re.compile(r"\d+%\|.*|[\d.,:]*\d[\d.,:]*")
_OPEN_ENDS = {"running": " so far: the job is still running", "unknown": " so far: nothing shows that the job finished"}

_LINKS = {"cause": "That led to:", "context": "While it was being handled:", "quote": "It was passed on as:"}
# How a call is passed along, or an abort carried out. Each is matched as "FILE FUNCTION".
_PLUMBING = re.compile(
    r"runpy|importlib\._bootstrap|contextlib\.py|multiprocessing[/\\](?:process|spawn|popen_\w+|context)\.py"
    r"| (?:_wrapped_call_impl|_call_impl|wrapper|wrapped|decorated?(?:_context|_main)?|_?_get_result|reraise|result)$"
    r"| _*(?:GI_+)?(?:g?signal|raise|abort|pthread_kill\w*|restore_rt|cxa_(?:re)?throw|libc_start\w*|start)$"
    r"| (?:__assert_fail|std::terminate|__cxxabiv1::|__gnu_cxx::__verbose_t|google::LogMessage)"
    r"| c10::(?:Error::Error|detail::torch\w*Fail)"
)
_DEFINITION = re.compile(r"<(?:function|module|class|built-in|type>)")


def one_line(text: object) -> str:
    return printable(" ".join(printable(str(text)).split()))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def ranges(ranks: Sequence[int], most: int = 4) -> str:
    """Write sorted ranks as "0-1, 3-61"."""
    starts = [index for index in range(len(ranks)) if not index or ranks[index] != ranks[index - 1] + 1]
    spans = [(ranks[start], ranks[end - 1]) for start, end in pairwise([*starts, len(ranks)][: most + 1])]
    words = [str(low) if low == high else f"{low}-{high}" for low, high in spans]
    return ", ".join(words + ["..."] * (len(starts) > most))


def crowd(group: Group) -> str:
    if not group.ranks and group.example.kind in ("timeout", "cancelled") and group.example.pid is None:
        return "the job"
    if not group.ranks:
        return plural(group.count, "process" if group.count == 1 or group.example.pid else "time")
    if group.count == 1:
        return f"rank {group.ranks[0]}"
    ranks = f"rank {group.ranks[0]}" if len(group.ranks) == 1 else f"{len(group.ranks):,} ranks ({ranges(group.ranks)})"
    return ranks + (f" and {group.count - len(group.ranks):,} more" if group.count > len(group.ranks) else "")


def clock_time(time_ns: int) -> str:
    try:
        moment = datetime.fromtimestamp(time_ns // 10**9)
    except (OverflowError, OSError, ValueError):
        return ""
    return f"{moment:%H:%M:%S}" + (f".{time_ns // 10**6 % 1000:03}" if time_ns % 10**9 else "")


def when(failure: Failure) -> str:
    logged = re.search(r"\d\d:\d\d:\d\d(?:[.,]\d{1,3})?", failure.logged_at or "")
    return clock_time(failure.time_ns) if failure.time_ns else logged[0] if logged else ""


def who(failure: Failure | Attempt) -> str:
    words = [f"rank {failure.rank}"] if failure.rank is not None else []
    return one_line(" ".join([*words, f"on {failure.host}"] if failure.host else words))


def subject(failure: Failure) -> str:
    """Say which process failed, and when."""
    name = who(failure)
    if failure.rank is None and failure.local_rank is not None:
        name = f"local rank {failure.local_rank} {name}".rstrip()
    if failure.pid is not None:
        name = f"{name} (pid {failure.pid})" if "rank " in name else f"pid {failure.pid} {name}".rstrip()
    time = when(failure)
    return f"{name}, {time}" if name and time else name or (time and f"at {time}")


def title(report: Report) -> str:
    root = report.root_cause
    if root is None:
        return "No failure" + _OPEN_ENDS.get(report.state, "") * (
            report.state == "running" or report.confidence != "high"
        )
    if root.role != "cause":
        return "Root cause: not in this evidence"
    name, who = "Root cause" + ("" if report.confidence == "high" else " (likely)"), subject(root)
    return (", " if who.startswith(("at ", "on ")) else ": ").join(filter(None, (name, who)))


def verdict(report: Report) -> str:
    """The whole report in one line, for the end of a log."""
    root = report.root_cause
    if root is None:
        return f"errorkit: n{title(report)[1:]}"
    name = "root cause" if report.confidence == "high" else "likely root cause"
    if root.role != "cause":
        name = "cause not found, first seen"
    return f"errorkit: {', '.join(filter(None, (name, who(root))))}: {one_line(root.summary)}"


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """Yield the labelled lines that go under the verdict."""
    root = report.root_cause
    why = " ".join([*report.reasons, f"{report.confidence.capitalize()} confidence."])
    if root is None:
        yield "Why", one_line(why)
        return
    thread = [] if root.in_main_thread else [f"thread {root.thread}"]
    masking = [each for each in root.chain[-1:] if each.type != root.exception_type and not each.is_exit]
    first, frame = report.groups[0] if report.groups else None, own_frame(root.frames)
    retry = {True: "A retry can help.", False: "A retry will not help." * bool(report.advice), None: ""}
    lines = {
        "First seen": subject(root) if root.role != "cause" else "",
        "Same error": crowd(first) if first and first.count > 1 and (first.ranks or root.pid) else "",
        "Note": " ".join(note for error in root.chain if error.type == root.exception_type for note in error.notes),
        "Hidden by": " ".join(f"{each.type}: {headline(each.message)}" for each in masking if each.link == "context"),
        "File": f"{frame.file}:{frame.line}" if frame and frame.line and re.search(r"[/\\]", frame.file or "") else "",
        "Process": " > ".join([*root.path, *thread]) if root.path[1:] or thread or _is_a_worker(root) else "",
        "Stopped by": stop.summary if (stop := _ending(report)) else "",
        "GPU": root.gpu or "",
        "Context": ", ".join(f"{name}={value}" for name, value in (root.context or {}).items()),
        "Why": why,
        "Try": f"{report.advice or ''} {retry[report.retryable]}",
        "Suspect": ", ".join(report.suspect_hosts[:8]) + (", ..." if len(report.suspect_hosts) > 8 else ""),
        "Source": root.source or "",
    }
    yield from (
        (label, printable(text).replace("\n", " ") if label in PATHS else one_line(text))
        for label, text in lines.items()
        if text.strip()
    )


def _is_a_worker(failure: Failure) -> bool:
    return any(step.startswith(("process ", "DataLoader ", "pool ")) for step in failure.path)


def output(report: Report) -> list[str]:
    """Return the lines before the failure that add something: no banner, no repeat, and the last of those alike."""
    root = report.root_cause
    if root is None:
        return []
    known = one_line(" ".join(f"{each.summary} {each.example.message[:2000]}" for each in report.groups[:20]))
    last: dict[str, str] = {}
    for line in map(one_line, root.output):
        speaker = re.search(r"\bRank (\d{1,9})\]", line)
        if speaker and root.rank not in (None, int(speaker[1])):
            continue
        if not _DECORATION.search(line) and line.removeprefix("ERROR: ") not in known:
            shape = _VARYING.sub("#", line)
            last.pop(shape, None)
            last[shape] = line
    return list(last.values())


def _ending(report: Report) -> Group | None:
    """Return the stop that ended a hang. A time limit says most, and then a supervisor."""
    hung = report.root_cause is not None and report.root_cause.kind == "hang"
    stops = [each for each in report.groups if hung and each.example.kind in ("timeout", "cancelled")]
    return max(stops, key=lambda each: (each.example.kind == "timeout", each.example.pid is None), default=None)


def members(row: StackGroup) -> str:
    """Say whose stack this is."""
    if row.ranks and not row.depth:
        return f"rank {row.ranks[0]}" if row.count == 1 else f"{plural(row.count, 'rank')} ({ranges(row.ranks, 3)})"
    return "  " * min(max(row.depth, 0), 10) + one_line(row.name if row.count == 1 else f"{row.count:,} x {row.name}")


def doing(row: StackGroup) -> str:
    return one_line(row.doing) + (f", {duration(row.seconds)}" if row.seconds else "")


def attempt(earlier: Attempt) -> str:
    name = ", ".join(filter(None, (earlier.name, who(earlier))))
    return one_line(f"{name}: {earlier.summary or 'no failure'}")


def branch(row: Branch) -> str:
    name = row.name if row.count == 1 else f"{row.count:,} x {row.name}"
    ranks = f" ({'rank' if len(row.ranks) == 1 else 'ranks'} {ranges(row.ranks)})" if row.ranks else ""
    return "  " * min(max(row.depth, 0), 40) + one_line(f"{name}{ranks}: {row.outcome}")


def others(report: Report) -> dict[str, list[Group]]:
    """Return the groups other than the root cause's, under their headings."""
    sections: dict[str, list[Group]] = {heading: [] for heading in HEADINGS.values()}
    for group in report.groups[1 if report.root_cause else 0 :]:
        repeats = group.role == "handled" and report.groups[0].summary.startswith(group.summary.removesuffix("..."))
        # The stacks say more about those that were stopped.
        if not ((report.stacks and group.role == "stopped") or (repeats and report.root_cause)):
            sections[HEADINGS[group.role]].append(group)
    return {heading: groups for heading, groups in sections.items() if groups}


def place(frame: Frame, short: bool = False) -> str:
    file = re.split(r"[/\\]", frame.file)[-1] if short and frame.file else frame.file
    where = f"{file}:{frame.line}" if file and frame.line is not None else file
    return one_line(" in ".join(filter(None, (where, frame.function))))


def _is_plumbing(frame: Frame) -> bool:
    return bool(_PLUMBING.search(f"{frame.file or ''} {frame.function}")) and (frame.in_library or frame.line is None)


def is_library(frame: Frame) -> bool:
    return frame.in_library or (frame.function or "").startswith(("java.", "jdk.", "sun.", "scala."))


def folded(frames: Sequence[Frame], most: int) -> list[Frame | str]:
    """Return the job's own innermost frames, and the very last one, with words in place of the others."""
    spawned = len(frames) > 1 and frames[1].function == "spawn_main"  # By `python -c`, whose line is not the job's.
    frames = [frame for frame in frames[spawned:] if not _is_plumbing(frame)] or frames
    # Tracebacks that were written over each other have a frame twice, once with no source.
    distinct = [
        index for index, frame in enumerate(frames) if index + 1 == len(frames) or frame[:3] != frames[index + 1][:3]
    ]
    own = [index for index in distinct if not is_library(frames[index])] or distinct[-3:]
    last = len(frames) - 1, len(without_c_stack(tuple(frames))) - 1
    shown = sorted({*own[-most:], *last})[-most:] if most > 1 and frames else own[-1:]
    rows: list[Frame | str] = []
    for previous, index in zip([-1, *shown], shown, strict=False):
        if hidden := frames[previous + 1 : index]:
            libraries = all(map(is_library, hidden))
            if rows or not libraries:
                rows.append(f"... {plural(len(hidden), 'library frame' if libraries else 'more frame')}")
        rows.append(frames[index])
    return rows


def values(frame: Frame, frames: tuple[Frame, ...]) -> list[str]:
    """Return the values of the frame that failed, those in its line first. Of a library's, only the arrays there."""
    if not (is_own := frame is (own_frame(frames) or frames[-1])) and frame is not frames[-1]:
        return []
    words = set(re.findall(r"\w+", frame.code or ""))
    ranked = sorted(frame.locals, key=lambda pair: re.split(r"\W", pair[0])[0] not in words)
    kept = (pair for pair in ranked if (not _DEFINITION.match(pair[1]) if is_own else ARRAY.match(pair[1])))
    return [one_line(f"{name} = {value}") for name, value in kept]


def brief(frames: tuple[Frame, ...]) -> str:
    """Return the innermost line of the job's own."""
    frame = own_frame(frames) or next((each for each in reversed(frames) if each.file), None)
    return place(frame, short=True) if frame else ""


def table(rows: Sequence[StackGroup]) -> list[str]:
    cells = [(members(row), doing(row), brief(row.frames)) for row in rows]
    first, second = (max((len(each[column]) for each in cells), default=0) for column in (0, 1))
    return [f"{who:{first}}  {what:{second}}  {where}".rstrip() for who, what, where in cells]


def listed(frames: Sequence[Frame]) -> list[str]:
    lines = []
    for frame in frames:
        lines.append(f"  {place(frame)}")
        lines += [f"    {one_line(frame.code)}"] if frame.code else []
        lines += [f"      {one_line(name)} = {one_line(value)}" for name, value in frame.locals]
    return lines


def traceback(failure: Failure) -> list[str]:
    """Return a failure in full: each error of its chain, with all its frames."""
    lines: list[str] = []
    for error in failure.chain or (Error(None, failure.summary, failure.frames),):
        if error.link and lines:
            lines.append(_LINKS[error.link])
        lines += listed(error.frames)
        message = error.message
        if error.link == "quote":  # What it quotes has just been shown.
            message = re.split(r"Original Traceback|Traceback \(most", message, maxsplit=1)[0]
        text = "\n".join([": ".join(filter(None, (error.type, message.rstrip()))), *error.notes])
        lines += printable(text).split("\n")
    return lines
