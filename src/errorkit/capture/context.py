"""What the job says that it is doing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The hook of `errorkit run` is a second copy of this package, and both copies must see one state.
shared: dict[str, Any] = vars(sys.modules["sys"]).setdefault(
    "_errorkit", {"context": {}, "updates": 0, "hooked": False}
)


def is_path(value: object) -> bool:
    return type(value).__module__ in ("pathlib", "pathlib._local")


def set_context(**values: object) -> None:
    """Note what the job is doing, for the report of a later failure: `set_context(step=1200)`.

    Values add to those already set, and None removes one. They are only stored here, and turned into text
    when they are recorded. Each call counts as progress for `errorkit run --hang-timeout`.
    """
    for name, value in values.items():
        # The hook may not run even a path's methods while the job goes on.
        shared["context"][name] = str(value) if is_path(value) else value
    shared["updates"] += 1
