"""The record that a launcher's `record` hands up, in place of its own traceback."""

import copy
import os
import time
from typing import Any

from .. import exits, identity
from ..capture import snapshot
from ..model import Error, Failure, Frame
from .child_failed import adopted, as_ours


def root_record(error: Any) -> tuple[str | None, int, dict[str, Any]] | None:
    """Return the root cause's file if it has one, its exit code and its record. None if nothing is worth saying."""
    error = adopted(error)
    root, rank = error.root_cause, error._branch()
    child = as_ours(error.get_first_failure()[1] if rank is None else error.failures[rank])
    is_the_source = os.path.realpath(child.error_file) == os.path.realpath((root.source or "").removesuffix(":1"))
    file = child.error_file if root.source and is_the_source else None
    says_more = root.kind != "exit" or root.chain or root.message or exits.decode(root.exit_code or 0).crashed
    if not (file or says_more):
        return None
    record = copy.deepcopy(child.error_file_data) if file else _record_of(root, child.exitcode)
    if not isinstance(record.get(snapshot.KEY), dict):
        record[snapshot.KEY] = {"version": snapshot.VERSION}
    detail = record[snapshot.KEY]
    for name in ("rank", "local_rank", "host", "pid", "exit_code", "signal"):
        if detail.get(name) is None:
            detail[name] = getattr(root, name)
    detail["path"] = list(root.path or (error.name,))
    # Which run it is from decides what it may replace, and that is now this process's.
    detail.update(run=identity.run_id(os.environ), attempt=identity.place(os.environ).get("attempt"))
    return file, child.exitcode, record


def _record_of(failure: Failure, exit_code: int) -> dict[str, Any]:
    """Make the error file that a process could not write."""

    def frames(stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
        return [{name: getattr(frame, name) for name in ("function", "file", "line", "code")} for frame in stack]

    def errors(chain: tuple[Error, ...]) -> list[dict[str, Any]]:
        return [each._asdict() | {"frames": frames(each.frames), "type": each.type or ""} for each in chain]

    if failure.kind == "exception":
        chain = errors((Error(failure.exception_type, failure.message, failure.frames),))
        detail: dict[str, Any] = {"errors": chain}
    else:
        chain = errors((Error(failure.summary, "", failure.frames),))
        detail = {"kind": failure.kind, "message": failure.message, "frames": frames(failure.frames)}
    detail |= {"context": failure.context or {}}
    record = snapshot.envelope(failure.summary, snapshot.callstack(chain), failure.time_ns or time.time_ns(), detail)
    record["message"]["errorCode"] = exit_code
    return record
