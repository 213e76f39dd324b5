"""The reason that a message gives below its first line."""

import re

from .. import limits
from ..model import headline

_REASON = re.compile(
    r"(?:Last error|Worker exit detail|Original error(?: was| message)?|(?:Root )?[Cc]ause|Reason|Caused by):"
    r"\s+(?P<labelled>\S.*)|^\s*(?P<quoted>[\w.]+(?:Error|Exception)(?:: |\()\S.*)",
    re.MULTILINE,
)
_ERROR_STACK = re.compile(r"error stack:\n(?:.*\n)*(.+)")  # MPICH's
_DIVIDER = re.compile(r"[\W_]*([^\w\s'\"]|_)\1\1[\W_]*")  # A row of dashes, stars or the like.
_WORDS = re.compile(r"[A-Za-z]{2}.*(?::\s+\S.*)?")


def detail(message: str) -> str:
    """Return "" if the first line says it all."""
    if "\n" not in message:
        return ""
    message, first = message[: 2 * limits.STATEMENT_CHARS], headline(message)
    reasons = [match for match in _REASON.finditer(message) if not match[0].lstrip().startswith("nccl")]
    found = [match["labelled"] or match["quoted"] for match in reasons] + _ERROR_STACK.findall(message)
    if _DIVIDER.fullmatch(first[:200]):
        found += _WORDS.findall(message)
    return next((line.strip() for line in found if line.strip() not in first), "")
