"""`errorkit explain` and `errorkit inspect`, which put a report out alike."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .. import api
from ..model import Report
from ..redact import printable
from ..render import render, terminal
from ..render.json import data
from . import files

_QUICK = 0.5  # Seconds. A read that is over sooner shows no progress.


def explain(options: argparse.Namespace) -> None:
    replaces = options.output and os.path.isfile(options.output)
    if replaces and any(os.path.exists(each) and os.path.samefile(each, options.output) for each in options.paths):
        raise ValueError(f"{options.output} is part of the evidence, and -o would replace it")
    with _progress(options.paths) as advance:
        report = api.explain_with_progress(options.paths, api.load_rules(options.rules), advance)
    _put_out(report, options)


def inspect(options: argparse.Namespace) -> None:
    from ..supervise import inspect

    _put_out(inspect.inspect(*options.targets, dir=options.dir, native=options.verbose, rules=options.rules), options)


def _put_out(report: Report, options: argparse.Namespace) -> None:
    format = options.format or files.format_of(options.output or "")
    if format == "text" and not (options.output or options.field):
        terminal.show(report, sys.stdout, options.verbose)
        return
    text = _field(data(report), options.field) + "\n" if options.field else render(report, format, options.verbose)
    if options.output:
        files.write(options.output, text)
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
def _progress(paths: list[str]) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts bytes, and shows a bar on a terminal once reading has taken a while."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda size: None
        return
    began, done = time.monotonic(), 0
    bar: Any = None
    with ExitStack() as stack:

        def advance(size: int) -> None:
            nonlocal bar, done
            done += size
            if bar is None and time.monotonic() - began > _QUICK:
                from rich.console import Console
                from rich.progress import BarColumn, DownloadColumn, Progress

                bar = Progress("Reading", BarColumn(), DownloadColumn(), console=Console(stderr=True), transient=True)
                stack.enter_context(bar)
                bar.add_task("", total=sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance
