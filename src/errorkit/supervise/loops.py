"""What sort of loop a line is in. Stacks alone cannot tell a loop that works from one that waits for ever."""

import ast
import re
from collections.abc import Iterator

from ..evidence import Loop, LoopKind
from ..rules.waits import COMMUNICATES

_Loop = ast.For | ast.AsyncFor | ast.While
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CLOCKS = re.compile(r"(?:time|monotonic|perf_counter|process_time)(?:_ns)?|(?:utc)?now")
_NO_WORK = re.compile(r"sleep|wait|join|print|log|debug|info|warn(?:ing)?|write|flush|sched_yield")


def loops_at(tree: ast.AST, line: int) -> list[Loop]:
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
