"""What a supervisor adds to its folder when there is something to explain, or `--dir` keeps it."""

import ast
import contextlib
import functools
import linecache
import os
import warnings
from typing import Any

from .. import limits
from ..capture.guard import guarded
from ..model import Frame
from ..read.journal import SUFFIX, read_journal
from ..read.samples import SUFFIXES, read_samples
from ..redact import known_secrets, redact
from .loops import loops_at
from .tail import Tail


def gather(folder: str, tail: Tail) -> tuple[bytes, dict[str, Any]]:
    """Return the end of the job's output, and fields for the supervisor's record. Secrets are masked in both."""
    secrets = known_secrets()
    output = redact(tail.output().decode(errors="surrogateescape"), secrets).encode(errors="surrogateescape")
    # Masking comes before the cut, which could leave the end of a secret with nothing to mark it.
    stderr = "" if tail.merged else tail.output((2,))[-8 * limits.STATEMENT_CHARS :].decode(errors="replace")
    return output, {
        "stderr": redact(stderr, secrets)[-limits.STATEMENT_CHARS :].splitlines()[-limits.OUTPUT_LINES :],
        "stderr_may_be_last": tail.may_end_on_stderr(),
        "output_dropped": tail.dropped,
        **(guarded(source_code, folder, secrets, quiet=True) or {}),
    }


def source_code(folder: str, secrets: list[str]) -> dict[str, Any]:
    """Copy what stacks point at, by "FILE:LINE". Whoever reads the evidence opens no other file."""
    frames: set[Frame] = set()
    looping: set[Frame] = set()
    for path in (entry.path for entry in os.scandir(folder) if entry.name.endswith((SUFFIX, *SUFFIXES))):
        with contextlib.suppress(FileNotFoundError):  # Its process has just ended.
            journal = read_journal(path)
            frames.update(journal.stack)
            samples = read_samples(journal, {}, {}) if path.endswith(SUFFIXES) else []
            for thread in (thread for sample in samples for thread in sample.threads):
                frames.update(call.frame for call in thread.calls)
                held = [call.frame for call in thread.calls if call.entered]
                # A library's files are long, so only the one that a thread moves in is parsed.
                looping.update([each for each in held if not each.in_library], [] if thread.asleep else held[-1:])
    places = {
        (each.file, each.line): each in looping
        for each in frames
        if each.file and each.line and os.path.isfile(each.file)
    }
    parse = functools.cache(_parse)
    sources, loops = {}, {}
    for (file, line), wants_loops in places.items():
        code = redact(linecache.getline(file, line).strip(), secrets, source=True)
        sources[f"{file}:{line}"] = limits.cut(code, limits.VALUE_CHARS)
        if wants_loops and (tree := parse(file)) and (found := loops_at(tree, line)):
            loops[f"{file}:{line}"] = found
    return {"sources": sources, "loops": loops}


def _parse(file: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of the job's invalid escapes, and the like.
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):  # The job's Python may be newer than this one.
        return None
