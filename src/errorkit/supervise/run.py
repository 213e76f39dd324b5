"""`errorkit.run`: supervise a command or a function, and raise its root cause."""

import json
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import api
from ..launch.child_failed import ChildFailedError
from ..launch.process_failure import ProcessFailure
from ..read.runs.node import ProcessRow
from ..rules import Rule
from . import call
from .job import Job, error_file, python_command


def run(
    target: str | Sequence[api.Path] | Callable[..., Any],
    *,
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    hang_timeout: float | None = None,
    grace_period: float = 30.0,
    dir: api.Path | None = None,
    rules: Iterable[Rule | api.Path] = (),
) -> list[Any]:
    """Run a command, or a function with `args`, as `errorkit run` does. Any thread may call this.

    With `nprocs`, that many ranks start, and the first to fail has the rest stopped. `env` adds to this
    process's environment. Returns each rank's result: what the function returned, or 0 for a command.
    Raises ChildFailedError if the job fails, runs for `timeout` seconds or is silent for `hang_timeout`.
    """
    if call.importing_main:
        raise RuntimeError('each rank imports this script, so call errorkit.run under `if __name__ == "__main__":`')
    if nprocs is not None and nprocs < 1:
        raise ValueError(f"nprocs must be at least 1, not {nprocs}")
    if grace_period < 0 or any(seconds is not None and not seconds > 0 for seconds in (timeout, hang_timeout)):
        raise ValueError("timeout and hang_timeout must be positive, and grace_period must not be negative")
    own_rules = api.load_rules(rules)

    with tempfile.TemporaryDirectory(prefix="errorkit-call-") as scratch:
        if callable(target):
            Path(scratch, "call.pickle").write_bytes(pickle.dumps(_preparation()) + _pickled(target, args))
            command, nprocs = [*python_command("call"), "rank", scratch], nprocs or 1
            name = getattr(target, "__name__", "function")
        else:
            words = shlex.split(target) if isinstance(target, str) else [os.fspath(word) for word in target]
            command = [*words, *map(str, args)]
            if not command:
                raise ValueError("the command is empty")
            name = os.path.basename(command[0])
        folder = None if dir is None else os.fspath(dir)
        job = Job(
            command, nprocs=nprocs, folder=folder, timeout=timeout, hang_timeout=hang_timeout, grace_period=grace_period
        )
        job.check()
        outcome = _supervise(job, {**os.environ, **(env or {})}, scratch)
        if outcome["status"]:
            raise _error(name, outcome, own_rules)
        if not callable(target):
            return [0] * (nprocs or 1)
        files = [Path(scratch, f"result-{rank}") for rank in range(nprocs or 1)]
        return [pickle.loads(file.read_bytes()) if file.exists() else None for file in files]


def _error(name: str, outcome: dict[str, Any], rules: list[Rule]) -> ChildFailedError:
    def failure(rank: int, row: ProcessRow) -> ProcessFailure:
        code, file = row.get("exit_code") or outcome["status"], error_file(outcome["node"], rank)
        return ProcessFailure(rank, row["pid"], code, file, stopped="stopped_ns" in row)

    ranks = dict(enumerate(outcome["ranks"] or [{"pid": 0}]))
    failed = {rank: row for rank, row in ranks.items() if row.get("exit_code")} or ranks
    error = ChildFailedError(name, {rank: failure(rank, row) for rank, row in failed.items()})
    if outcome["evidence"]:
        error.report = api.explain(*outcome["evidence"], rules=rules)
    return error


def _preparation() -> dict[str, Any]:
    """Tell a rank how to import the launcher's main module, where the function may be defined."""
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return {"sys_argv": sys.argv, "init_main_from_name": name}
    path = getattr(main, "__file__", "")
    return {"sys_argv": sys.argv, **({"init_main_from_path": os.path.abspath(path)} if os.path.isfile(path) else {})}


def _pickled(function: Callable[..., Any], args: Sequence[Any]) -> bytes:
    try:
        if getattr(function, "__module__", None) == "__main__" and len(_preparation()) == 1:
            raise TypeError("it is not defined in a file")
        return pickle.dumps((function, tuple(args)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"each rank must be able to import the function and unpickle its arguments: {error}") from None


def _supervise(job: Job, env: dict[str, str], scratch: str) -> dict[str, Any]:
    """Run a supervisor in a process of its own, which leaves this one's signals and children alone."""
    Path(scratch, "job.json").write_text(json.dumps(vars(job)))
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    theirs, ours = os.pipe()
    passed = [] if sys.platform == "win32" else [theirs]
    try:
        process = subprocess.Popen(
            [*python_command("call"), "supervisor", scratch, "".join(map(str, passed))], env=env, pass_fds=passed
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    try:
        process.wait()
    finally:
        os.close(ours)  # After an interrupt, this has the supervisor stop the job.
        process.wait()
    try:
        outcome: dict[str, Any] = json.loads(Path(scratch, "outcome.json").read_text())
    except (OSError, ValueError):  # The supervisor was killed.
        return {"status": process.returncode or 1, "ranks": [], "node": None, "evidence": []}
    return outcome
