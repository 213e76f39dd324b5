"""What an ordinary line says about the job: that it works, tries again, or is on its way out."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

Sign = Literal["noise", "restart", "retry", "trouble", "bar", "progress", "ending", "success"]

MARKERS = ("Setting OMP_NUM_THREADS", "will restart worker group")

# Tried in this order, on the line in lower case.
_PATTERNS: dict[Sign, str] = {
    "noise": r"^(?:wandb:|frame #|\[bt\]|at |\.\.\. \d+ more|warnings\.warn|\W*$)|warning: |nccl (?:info|warn)"
    r"|^(?:error_file|traceback) ?:|^(?:other )?failures:|^root cause|^<no_other|^\S+ failed$"
    r"|non-zero exit code|^the job to be|^note: run with|^node\.js v|remotetraceback:$|killing subprocess \d"
    r"|^\d+ +\||^\|  |^--> |^error(?:: aborting due| in rule)|^for more information about"
    r"|^collect2: error: ld returned|^g?make\[\d+\]: (?:enter|leav)ing directory|^={3,} [a-z ]+ ={3}",
    "restart": r"setting omp_num_threads|will restart worker group|^##\[group\]run |\b(?:job|run) started\b",
    "retry": r"\b(?:retr(?:y\b|ying)|trying again|attempt #?\d|fall(?:ing|s)? ?back|skipp(?:ing|ed)|ignoring"
    r"|continuing|restarting|resum(?:ing|ed)|recover(?:ing|ed)|reconnect)|\(ignored\)$",
    "trouble": r"error(?!\w*=|[ _]?(?:rate|=|:? \d+\.\d))|exception|(?<!\b0 )fail|fatal|^critical|cannot|can't"
    r"|could not|couldn't|unable|not found|no such|denied|invalid|missing|abort|killed|killing|unavailable|refused"
    r"|http/[\d.]+\" [45]",
    "bar": r"\d%\||it/s\]|s/it\]",
    "progress": r"\b(?:step|epoch|iter|iteration|batch|loss|episode|round|shard|chunk)s?\b\W{0,4}\d|\d ?/ ?\d+\]"
    r"|\bprocessed \d|http/[\d.]+\" 2",
    "ending": r"\bexit|shut(?:ting)? ?down|terminat|clean(?:ing)? ?up|stopping|closing|flushing|destroy",
    "success": r"\b(?:done|finished|completed|complete(?! [a-z]{3})|saved|success(?:ful(?:ly)?)?|succeeded|passed)\b",
}
_SIGNS = [(sign, re.compile(pattern)) for sign, pattern in _PATTERNS.items()]

# As compilers and linkers print an error.
_DIAGNOSTIC = re.compile(
    r"\.\w{1,4}[:(][\d:,]{1,19}\)?: (?:fatal )?error[ :]|^error\[E\d+\]: |: undefined reference to "
)
_POINTS_BACK = re.compile(r"(?i)\b(?:previous|earlier|above) errors?\b|\berrors? above\b|\bbecause of errors\b")


def sign_of(text: str) -> Sign | None:
    lowered = text[:300].lower()
    return next((sign for sign, pattern in _SIGNS if pattern.search(lowered)), None)


def points_back(line: str) -> bool:
    """Tell whether a line only says that there were errors before it."""
    return bool(_POINTS_BACK.search(line))


def first_diagnostic(output: Iterable[str]) -> str | None:
    """A compiler's first error brings on its others."""
    return next((line for line in output if _DIAGNOSTIC.search(line)), None)


def final_trouble(output: Sequence[str]) -> str | None:
    trouble = [line for line in reversed(output[-3:]) if sign_of(line) == "trouble"]
    return min(trouble, key=points_back, default=None)


def last_words(output: Sequence[str], stderr: Sequence[str], guess: bool = True) -> str:
    """Return the line that best explains an exit: the last about trouble, or else the last on standard error."""
    if telling := first_diagnostic(output) or final_trouble(output):
        return telling
    lines = [line for line in output if any(line in each for each in stderr) and sign_of(line) != "bar"]
    if not guess:
        return output[-1] if lines and output[-1] in lines else ""
    lines = lines or [line for line in output if sign_of(line) == "trouble"]
    return (lines or [line for line in output[-1:] if sign_of(line) is None] or [""])[-1]
