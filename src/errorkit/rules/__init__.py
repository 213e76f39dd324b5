"""What is known about errors. An error that no rule matches is a cause.

A rule is tried on two lines: `Type: first line of the message`, then `at FILE in FUNCTION: SOURCE` for the
innermost frame. A death with no exception is tried as its summary. The first rule that matches decides.

The built-in rules are first tried on a reason that a message gives below its first line. They see every digit as 0
(but for an Xid's), so that a thousand ranks' errors are matched once. A wrapper's pattern can capture the `code`,
`signal`, `pid` and `rank` of the child whose death it restates.
"""

from .causes import BY_TYPE, CAUSES, DEATHS
from .fallout import FALLOUT, SEE_ELSEWHERE, STOPS, WRAPPERS
from .rule import Rule

__all__ = ["RULES", "Rule"]

RULES = (*WRAPPERS, *STOPS, *CAUSES, *FALLOUT, SEE_ELSEWHERE, *BY_TYPE, *DEATHS)
