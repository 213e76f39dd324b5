"""Stacks and chains of errors, folded or in full."""

import re
from collections.abc import Sequence

from ..model import ARRAY, Error, Failure, Frame, StackGroup, own_frame, without_c_stack
from ..redact import printable
from .wording import doing, members, one_line, plural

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
