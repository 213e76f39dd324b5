"""What PyTorch knows of this process's collectives. The calls are private, so each may be missing."""

from __future__ import annotations

import sys

from .guard import after_fork, guarded
from .journal import line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GROUPS, _ENTRIES = 16, 64
_inherited: set[int] = set()


def _groups() -> list[Any]:
    module = sys.modules.get("torch.distributed.distributed_c10d")
    return list(vars(module).get("_pg_names", ()))[:_GROUPS] if module is not None else []


def _disown_groups() -> None:
    """A forked child has a frozen copy of its parent's, in which a collective may stay unfinished for ever."""
    _inherited.update(map(id, guarded(_groups, quiet=True) or ()))


def count() -> int | None:
    """Return a number that grows with each collective, send and receive."""
    try:
        real = [each for each in _groups() if type(each).__module__.startswith("torch.") and id(each) not in _inherited]
        return sum(each._get_sequence_number_for_group() for each in real) if real else None
    except Exception:  # The backend does not count.
        return None


def recorded() -> str:
    """Return, as events, each group's first unfinished collective in the flight recorder, or else its last one."""
    chosen: dict[str, str] = {}
    for entry in _dump("_dump_fr_trace_json").split('{"collective_seq_id":')[1:][-_ENTRIES:]:
        group = _field(entry, "process_group")
        if _field(entry, "is_p2p") == "false" and _field(chosen.get(group, ""), "retired") != "false":
            chosen[group] = entry
    rows = [_row(group, entry) for group, entry in chosen.items()]
    # NCCL's entries are left alone: dumping them asks CUDA about events, which can block or spoil a graph's capture.
    for status in _dump("_dump_nccl_trace_json", False).split('{"last_completed_collective":')[1:]:
        if int(_field(status, "last_enqueued_collective")) > int(status.partition(",")[0].strip('"')):
            rows.append(line("collective", open=True))
    return "".join(rows)


def _dump(name: str, *arguments: bool) -> str:
    module = sys.modules.get("torch._C._distributed_c10d")
    function: Any = vars(module).get(name) if module is not None else None
    is_pytorchs = type(function) is type(len)  # And not a mock.
    return str(function(*arguments), "utf-8", "replace") if is_pytorchs else ""


def _field(entry: str, key: str) -> str:
    """Return a value, or the first in a list. A launcher kills a failed rank's peers before `json` could load."""
    return entry.partition(f'"{key}":')[2].partition(',"')[0].partition("]")[0].strip('["')


def _row(group: str, entry: str) -> str:
    elements = 1
    for size in filter(None, _field(entry, "input_sizes").split(",")):
        elements *= int(size)
    return line(
        "collective",
        group=group,
        number=entry.partition(",")[0],
        name=_field(entry, "profiling_name").rpartition(":")[2],
        elements=elements,
        dtype=_field(entry, "input_dtypes") or None,
        open=_field(entry, "retired") == "false" or None,
    )


after_fork(_disown_groups)
