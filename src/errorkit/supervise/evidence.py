"""What a supervisor adds to its folder when there is something to explain, or `--dir` keeps it."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .. import limits
from ..capture.guard import guarded
from ..evidence import Loop, LoopKind
from ..model import Frame
from ..read.journal import SAMPLE_SUFFIXES, SUFFIX, read_journal, read_samples
from ..redact import known_secrets, redact
from ..rules.waits import COMMUNICATES
from .relay import Tail

if TYPE_CHECKING:  # Importing it loads the log readers, which a job that succeeds does not need.
    from ..read.runs.node import NodeRecord

_Loop = ast.For | ast.AsyncFor | ast.While
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CLOCKS = re.compile(r"(?:time|monotonic|perf_counter|process_time)(?:_ns)?|(?:utc)?now")
_NO_WORK = re.compile(r"sleep|wait|join|print|log|debug|info|warn(?:ing)?|write|flush|sched_yield")


def gather(folder: str, tail: Tail) -> tuple[bytes, NodeRecord]:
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


def source_code(folder: str, secrets: list[str]) -> NodeRecord:
    """Copy what stacks point at, by "FILE:LINE". Whoever reads the evidence opens no other file."""
    frames: set[Frame] = set()
    looping: set[Frame] = set()
    for path in (entry.path for entry in os.scandir(folder) if entry.name.endswith((SUFFIX, *SAMPLE_SUFFIXES))):
        with contextlib.suppress(FileNotFoundError):  # Its process has just ended.
            journal = read_journal(path)
            frames.update(journal.stack)
            samples = read_samples(journal, {}, {}) if path.endswith(SAMPLE_SUFFIXES) else []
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
        if wants_loops and (tree := parse(file)) and (found := _loops_at(tree, line)):
            loops[f"{file}:{line}"] = found
    return {"sources": sources, "loops": loops}


def _parse(file: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of the job's invalid escapes, and the like.
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):  # The job's Python may be newer than this one.
        return None


def _loops_at(tree: ast.AST, line: int) -> list[Loop]:
    """Return the loops around a line within its function, innermost first."""
    found: list[Loop] = []
    node: ast.AST | None = tree
    while node is not None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and line > node.lineno:
            found.clear()
        elif isinstance(node, (_Loop, *_COMPREHENSIONS)):
            kind = _kind(node) if isinstance(node, _Loop) else "bounded"
            found.insert(0, Loop(kind, node.lineno, node.end_lineno or line))
        node = next((each for each in ast.iter_child_nodes(node) if _holds(each, line)), None)
    return found


def _holds(node: ast.AST, line: int) -> bool:
    if not hasattr(node, "end_lineno"):  # As a `case` has none.
        return any(_holds(each, line) for each in ast.iter_child_nodes(node))
    return bool(getattr(node, "lineno") <= line <= node.end_lineno)  # noqa: B009


def _kind(loop: _Loop) -> LoopKind:
    inside = [node for statement in loop.body for node in ast.walk(statement)]
    sleeps, leaves = "sleep" in _called(*loop.body), any(isinstance(node, (ast.Break, ast.Return)) for node in inside)
    assigned = {ast.unparse(node) for node in inside if isinstance(getattr(node, "ctx", None), ast.Store)}
    tries = [statement for node in inside if isinstance(node, ast.Try) for statement in node.body + node.orelse]
    retries = sleeps and any(isinstance(each, (ast.Break, ast.Return)) for each in tries)
    idle = all(map(_does_no_work, loop.body))
    if not isinstance(loop, ast.While):
        return "waiting" if retries or (idle and sleeps and leaves) else "bounded"

    tested = {ast.unparse(node) for node in ast.walk(loop.test)}
    steps = [each for each in loop.body if isinstance(each, ast.AugAssign) and ast.unparse(each.target) in tested]
    counts = any(not any(_called(each.value)) for each in steps)  # What a call returns may add nothing.
    if counts or any(map(_CLOCKS.fullmatch, _called(loop.test))):
        gives_up = sleeps and (leaves or isinstance(loop.test, ast.BoolOp))
        return "waiting" if retries or (idle and gives_up) else "bounded"
    # With no way out, a loop that prints is likelier to be a monitor than a wait.
    endless = isinstance(loop.test, ast.Constant) and not leaves and set(_called(*loop.body)) - {"sleep"}
    if retries or (idle and not endless and not assigned):
        return "waiting"
    return "bounded" if any(map(COMMUNICATES.fullmatch, _called(*loop.body))) else "open"


def _called(*nodes: ast.AST) -> Iterator[str]:
    for call in (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)):
        yield getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _does_no_work(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(_does_no_work, statement.body + statement.orelse))
    if isinstance(statement, ast.Expr):
        return bool(_NO_WORK.fullmatch(next(_called(statement), "sleep")))
    if isinstance(statement, ast.AugAssign):
        return isinstance(statement.value, ast.Constant)
    return isinstance(statement, (ast.Pass, ast.Continue, ast.Break, ast.Return, ast.Raise))
