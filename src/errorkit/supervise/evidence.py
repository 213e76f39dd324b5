"""What a supervisor adds to its folder when there is something to explain, or `--dir` keeps it."""

import linecache
import os
from typing import Any

from .. import limits
from ..capture.guard import guarded
from ..read.journal import SUFFIX, read_journal
from ..redact import known_secrets, redact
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
        "sources": guarded(_source_lines, folder, secrets, quiet=True),
    }


def _source_lines(folder: str, secrets: list[str]) -> dict[str, str]:
    """Copy the lines that stack dumps point at, by "FILE:LINE". Whoever reads the evidence opens no other file."""
    journals = (read_journal(entry.path) for entry in os.scandir(folder) if entry.name.endswith(SUFFIX))
    places = {(frame.file, frame.line) for journal in journals for frame in journal.stack if frame.file and frame.line}
    lines = {f"{file}:{line}": linecache.getline(file, line).strip() for file, line in places if os.path.isfile(file)}
    return {place: limits.cut(redact(code, secrets, source=True), limits.VALUE_CHARS) for place, code in lines.items()}
