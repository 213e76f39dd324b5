"""The C stack that Python 3.14 prints after a fatal signal."""

import os
import re
from collections.abc import Iterable
from itertools import groupby, takewhile

from ..model import Frame

HEADING = "Current thread's C stack trace"
LINE = r'Binary file "(?P<binary>[^"]*)"(?:, at (?P<symbol>[^\s+]*))?'
_SYSTEM = re.compile(r"lib(?:c|pthread|ffi|stdc\+\+|gcc_s)[.-]")
_MOST = 8


def crash_site(lines: Iterable[re.Match[str]]) -> list[Frame]:
    """Return the frames between the signal's handler and the interpreter's loop, innermost first.

    Those of the interpreter and the system are how any call is made, or any abort. But libc's may be the one at fault.
    """
    calls = takewhile(lambda line: not (line["symbol"] or "").startswith("_PyEval_Eval"), lines)
    frames = [
        Frame(line["symbol"] or None, line["binary"])
        for line in calls
        if ".so" in (name := os.path.basename(line["binary"])) and not name.startswith("libpython")
        if not _SYSTEM.match(name) or (line["symbol"] or "").lstrip("_").startswith(("mem", "str", "free", "malloc"))
    ]
    return [frame for frame, _ in groupby(frames)][:_MOST]
