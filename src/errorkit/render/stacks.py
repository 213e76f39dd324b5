"""Stacks and chains of errors, folded or in full."""

import re
from collections.abc import Sequence

from ..model import Error, Failure, Frame, StackGroup, own_frame
from ..redact import printable
from .wording import doing, members, one_line, plural

_LINKS = {"cause": "That led to:", "context": "While it was being handled:", "quote": "It was passed on as:"}


def place(frame: Frame, short: bool = False) -> str:
    file = re.split(r"[/\\]", frame.file)[-1] if short and frame.file else frame.file
    where = f"{file}:{frame.line}" if file and frame.line is not None else file
    return one_line(" in ".join(filter(None, (where, frame.function))))


def folded(frames: Sequence[Frame], most: int) -> list[Frame | str]:
    """Return the job's own innermost frames, and the very last one, with words in place of the others."""
    distinct = [index for index, frame in enumerate(frames) if (frame,) != tuple(frames[index + 1 : index + 2])]
    own = [index for index in distinct if not frames[index].in_library] or distinct
    shown = sorted({*own[-most:], len(frames) - 1})[-most:] if most > 1 and frames else own[-1:]
    rows: list[Frame | str] = []
    for previous, index in zip([-1, *shown], shown, strict=False):
        if hidden := frames[previous + 1 : index]:
            libraries = all(frame.in_library for frame in hidden)
            if rows or not libraries:
                rows.append(f"... {plural(len(hidden), 'library frame' if libraries else 'more frame')}")
        rows.append(frames[index])
    return rows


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
