"""`errorkit explain`, `inspect` and `triage`, which put their results out alike."""

import argparse
import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .. import api
from ..model import Report, Triage
from ..redact import printable
from ..render import format_of, render, text
from ..render.json import data
from ..render.triage import tasks

_QUICK = 0.5  # Seconds. A read that is over sooner shows no progress.


def explain(options: argparse.Namespace) -> None:
    _spare_the_evidence(options)
    total = sum(map(os.path.getsize, options.paths)) if all(map(os.path.isfile, options.paths)) else None
    with _progress(in_bytes=True) as advance:
        report = api.explain_with_progress(
            options.paths, api.load_rules(options.rules), lambda size: advance(size, total)
        )
    _put_out(report, options)


def triage(options: argparse.Namespace) -> None:
    _spare_the_evidence(options)
    with _progress(in_bytes=False) as advance:
        result = api.triage_with_progress(options.paths, api.load_rules(options.rules), advance)
    if not options.tasks:
        _put_out(result, options)
        return
    indices, doubts = tasks(result, options.tasks == "retryable")
    for doubt in doubts:
        print("errorkit:", doubt, file=sys.stderr)
    _write(indices and f"{indices}\n", options)


def _spare_the_evidence(options: argparse.Namespace) -> None:
    replaces = options.output and os.path.isfile(options.output)
    if replaces and any(os.path.exists(each) and os.path.samefile(each, options.output) for each in options.paths):
        raise ValueError(f"{options.output} is part of the evidence, and -o would replace it")


def inspect(options: argparse.Namespace) -> None:
    from ..supervise import inspect

    _put_out(inspect.inspect(*options.targets, dir=options.dir, native=options.verbose, rules=options.rules), options)


def _put_out(report: Report | Triage, options: argparse.Namespace) -> None:
    format = options.format or format_of(options.output or "")
    if format == "text" and not (options.output or options.field):
        text.show(report, options.verbose, sys.stdout)
    elif options.field:
        _write(_field(data(report), options.field) + "\n", options)
    else:
        _write(render(report, format, options.verbose), options)


def _write(text: str, options: argparse.Namespace) -> None:
    if options.output:
        write_file(options.output, text)
    else:
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))


def _field(value: Any, path: str) -> str:
    for key in path.split("."):
        if isinstance(value, (list, tuple)) and key.isdigit():
            value = value[int(key)] if int(key) < len(value) else None
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif value is not None:
            hint = f" (try {', '.join(value)})" if isinstance(value, dict) else ""
            raise ValueError(f"the report has no field {path!r}{hint}")
    if isinstance(value, (list, tuple)) and all(isinstance(each, (str, int)) for each in value):
        value = ",".join(map(str, value))
    return printable(value if isinstance(value, str) else json.dumps(value))


@contextmanager
def _progress(in_bytes: bool) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that counts towards a total, and shows a bar on a terminal once reading has taken a while."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda size, total: None
        return
    began, done = time.monotonic(), 0
    bar: Any = None
    with ExitStack() as stack:

        def advance(size: int, total: int | None) -> None:
            nonlocal bar, done
            done += size
            if bar is None and time.monotonic() - began > _QUICK:
                from rich.console import Console
                from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress

                count = DownloadColumn() if in_bytes else MofNCompleteColumn()
                bar = Progress("Reading", BarColumn(), count, console=Console(stderr=True), transient=True)
                stack.enter_context(bar)
                bar.add_task("", total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance


def write_file(path: str, text: str) -> None:
    """Replace a regular file in one step, since several nodes may write it. Raises ValueError with the reason."""
    special = (os.path.exists(path) and not os.path.isfile(path)) or path.startswith(("/dev/std", "/dev/fd/"))
    target = path if special else os.path.realpath(path)
    draft = target if special else f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        old = os.stat(target) if os.path.isfile(target) and not special else None
        # Whoever opens a file keeps it open, so the draft is private until it has the old file's group and mode.
        create = functools.partial(os.open, mode=old.st_mode & 0o600 if old else 0o666)
        with open(draft, "a" if special else "x", encoding="utf-8", errors="backslashreplace", opener=create) as file:
            if old:
                _copy_access(old, file.fileno())
            file.write(text)
        if not special:
            os.replace(draft, target)
    except OSError as error:
        if not special and os.path.exists(draft):
            os.unlink(draft)
        raise ValueError(f"cannot write {path} ({error.strerror})") from None


def _copy_access(old: os.stat_result, draft: int) -> None:
    # Windows has neither call, and some file systems refuse them.
    with contextlib.suppress(OSError, AttributeError):
        os.fchown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    mode = old.st_mode & 0o777
    if os.fstat(draft).st_gid != old.st_gid:  # Another group gets no more than everyone had.
        mode &= 0o707 | mode << 3
    with contextlib.suppress(OSError, AttributeError):
        os.fchmod(draft, mode)
