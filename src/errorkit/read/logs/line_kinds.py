"""What an ordinary line says about the job: that it works, tries again or is on its way out, and how grave that is."""

import functools
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal

from ... import limits
from ...model import zeroed
from .lines import Line

LineKind = Literal["noise", "restart", "step", "retry", "trouble", "bar", "epilogue", "progress", "ending", "success"]

MARKERS = ("Setting OMP_NUM_THREADS", "will restart worker group")

_STEPS = r"(?:step|epoch|iter|iteration|batch|loss|episode|round|shard|chunk)s?\b\W{0,4}\d"
# PyTorch logs these as errors after any failure under NCCL, while it dumps its flight recorder.
_NCCL_DUMP = (
    r"failure detected by watchdog at|^stack trace of the failed collective|on this rank to signal dumping"
    r"|observed flight recorder dump signal|preparing to dump debug info"
)
# Tried in this order, on the line in lower case.
_PATTERNS: dict[LineKind, str] = {
    "noise": r"^(?:wandb:|frame #|\[bt\]|at |@ \S|\.\.\. \d+ more|warnings\.warn|\W*$)|warning: |nccl (?:info|warn)"
    r"|^(?:error_file|traceback) ?:|^(?:other )?failures:|^root cause|^<no_other|^\S+ failed$"
    r"|non-zero exit code|^the job to be|^note: run with|^node\.js v|remotetraceback:$|killing subprocess \d"
    r"|^\d+ +\||^\|  |^--> |^error(?:: aborting due| in rule)|^for more information about"
    r"|^collect2: error: ld returned|^g?make\[\d+\]: (?:enter|leav)ing directory|^={3,} [a-z ]+ ={3}"
    r"|^usage: |^\[-|^srun: job step aborted|:\d+: note: "
    rf"|^removing output files of failed job|^in file included from|{_NCCL_DUMP}",
    "restart": r"setting omp_num_threads|will restart worker group|\b(?:job|run) started\b",
    "step": r"^##\[group\]run ",  # Of a CI job. Some run even after one has failed.
    "retry": r"\b(?:retr(?:y\b|ying)|trying again|attempt #?\d|fall(?:ing|s)? ?back|skipping|ignoring"
    r"|(?<!\d )skipped(?!\W{1,3}\d)|continuing|restarting|resum(?:ing|ed)|recover(?:ing|ed)|reconnect)|\(ignored\)$",
    "trouble": r"(?<!/)error(?!\w*=|[ _]?(?:rate|=|:? \d+\.\d))|exception|(?<!\b0 )fail|fatal|^critical|^no "
    r"|cannot|can't|could not|couldn't|unable|not found|no such|denied|invalid|missing|abort|killed|killing"
    r"|unavailable|refused|http/[\d.]+\" [45]",
    "bar": r"\d%\||it/s\]|s/it\]",
    # What a job script or a scheduler prints however the job went.
    "epilogue": r"^\W*(?:(?:slurm|pbs|batch|the) )?(?:(?:job|script)\b.{0,40}\b(?:end|finish|complet|done|stat|id\b)"
    r"|(?:end|finish|stop|complet|done)\w* ?(?:at|on|time|date|of (?:job|script))\b|(?:real|user|sys)\s+\d"
    r"|exit (?:code|status)|(?:total |max\w* |job )?(?:elapsed|wall|cpu|memory|resources?\b|run ?time)"
    r"|\d+\.(?:batch|extern|0) )|\bepilog|post job cleanup",
    "progress": rf"\b{_STEPS}|\d ?/ ?\d+\]|\bprocessed \d|http/[\d.]+\" 2",
    "ending": r"^(?!.*(?:all done|exit\w* (?:successfully|normally)|normal(?:ly)? terminat|terminated normally)).*?"
    r"(?:\bexit|shut(?:ting)? ?down|terminat|clean(?:ing|ed)? ?up|stopp(?:ing|ed)|clos(?:ing|ed)|flushing|destroy)",
    "success": r"\b(?:done|finished|completed|complete(?! [a-z]{3})|(?<!checkpoint )saved(?! checkpoint)"
    r"|success(?:ful(?:ly)?)?|succeeded|passed)\b|\bnormal(?:ly)? terminat|\bterminated normally|^end$",
}
_KINDS = [(kind, re.compile(pattern)) for kind, pattern in _PATTERNS.items()]

# As compilers and linkers print an error.
_DIAGNOSTIC = re.compile(
    r"\.\w{1,4}[:(][\d:,]{1,19}\)?: (?:fatal )?error[ :]|^error\[E\d+\]: |: undefined reference to "
)
_POINTS_BACK = re.compile(
    r"(?i)\b(?:previous|earlier|above) errors?\b|\berrors? above\b|\bbecause of errors\b|\. see log|^a traceback is cut"
)

CLEAN_UP = "Post job cleanup."  # As GitHub Actions says it, however the job went.
PROGRESS = re.compile(_STEPS.encode(), re.IGNORECASE)  # To look for among lines that are not otherwise read.
_UNDER_WAY = re.compile(r"(?i)^\w+ing\b|\.\.\.$")


class SchedulerReport:
    """LSF's report on a job holds a copy of its script, and may stand before its output or after it."""

    def __init__(self) -> None:
        self._open = False

    def holds(self, text: str) -> bool:
        was_open = self._open
        self._open = text.startswith("Sender: LSF System") or (was_open and not text.startswith("The output (if any)"))
        return was_open or self._open


def kind_of(text: str) -> LineKind | None:
    lowered = text[:300].lower()
    numbers_matter = "fail" in lowered or "http/" in lowered  # As in "0 failed", and in a response's status.
    return _kind_of(lowered.encode("utf-8", "replace") if numbers_matter else zeroed(lowered))


@functools.lru_cache(maxsize=limits.LINE_SHAPES)
def _kind_of(shape: bytes) -> LineKind | None:
    lowered = shape.decode()
    return next((kind for kind, pattern in _KINDS if pattern.search(lowered)), None)


def is_progress(raw: bytes) -> bool:
    """Tell whether a stored line, with its prefixes, says only that work went on."""
    return b"\r" not in raw.rstrip() and kind_of(raw[:300].decode(errors="replace")) == "progress"


def points_back(line: str) -> bool:
    """Tell whether a line only says that there were errors before it."""
    return bool(_POINTS_BACK.search(line))


def first_diagnostic(output: Iterable[str]) -> str | None:
    """A compiler's first error brings on its others."""
    return next((line for line in output if _DIAGNOSTIC.search(line)), None)


def final_trouble(output: Sequence[str]) -> str | None:
    trouble = [line for line in reversed(output[-3:]) if kind_of(line) == "trouble"]
    return min(trouble, key=points_back, default=None)


def last_words(output: Sequence[str], fatal_message: str = "", stderr: Sequence[str] = ()) -> str:
    """Return the words that explain an exit, if there are any.

    A plain last line counts only if it went to standard error, with no logger's prefix, and tells of no work.
    """
    if telling := first_diagnostic(output) or fatal_message or final_trouble(output):
        return telling
    last = output[-1] if output else ""
    return last if last in map(str.strip, stderr) and kind_of(last) is None and not _UNDER_WAY.search(last) else ""


class Severity(IntEnum):
    NONE = 0
    MENTION = 1  # A logger's error, or a sentence about a failure. Programs print those and go on.
    ERROR = 2
    FATAL = 3


# All of these but _LOW_LEVEL and _SHOUTED see the line in lower case.
_HARMLESS = re.compile(
    r"^\W*(?:\S+ )?(?:warn|note\b|info\b|debug\b|hint\b|tip\b|caution)|^\+|^#[a-z]|^wandb:|\becho |\bwarn\b|warning:"
    r"|non.?fatal|\bignor(?:ed|ing)|^\W*if |on.error|error.(?:rate|file|log|path|bar|handl)"
    # Counts and measurements.
    r"|\b(?:no|0|zero|without(?: any)?) (?:\w+ )?(?:errors?|fail\w+)|\b(?:code|status)\W{1,3}0\b(?!\.)"
    r"|(?:errors?|fail\w+|abort\w*|fatal)(?: [\w()]+){0,3} *(?:[:=]|is)? *"
    r"(?:0|none|false|[-+]?\d*\.\d\S*|\S+%)(?:[\s,]|$)"
    # What healthy jobs often print.
    r"|unable to register cu\w+ factory|failed call to cuinit|pip's dependency resolver|^(?:tput|stty|mesg): "
    rf"|going to /tmp instead|could not chdir to home|^set mca parameter|{_NCCL_DUMP}"
)
_FATAL = re.compile(
    r"\bfatal\b|(?<![\w-])abort(?:ing|ed)?\b(?! (?:if|on|when))|\b(?:abnormal|error|premature)(?:ly)? terminat"
    r"|(?:terminat|finish|end|exit|complet)\w* "
    r"(?:-?abnormally|(?:with|by|due to|because of|on) (?:an? |\d+ )?(?:\w+ )?error)"
    r"|\b(?:execution|program|run|pipeline) (?:halted|failed)|^error stop|\bunrecoverable\b|\bunhandled exception"
    r"|\b(?:job|build) failed|\bbuild failure"
)
_SYSTEM_ERROR = (
    r"no such file or directory|permission denied|no space left on device|disk quota exceeded|is a directory"
    r"|cannot allocate memory|out of memory|read-only file system|bad interpreter|exec format error"
)
_ERROR = re.compile(
    r"^\W*(?:[^\s:]+:+ ?|[^\[\]]{1,80}\]:? |\S+\(\d+, ?\d+\) ){0,3}(?:[\w.-]+ ){0,2}?[^\w\s]*(?:error|severe)\b"
    r"(?: ?[^\w\s]|$| (?:in|on|at|from|whe\w+|while|\w+ing|code|occurr?ed|\d+)\b)"
    r"|^\[e::|^e: |^#0 +\S|\berror:$|^[\w.$]+(?:error|exception)(?:[:(]| in )|following errors?:"
    rf"|: (?:{_SYSTEM_ERROR})|^\S+: (?:cannot|can't|could not|couldn't|unable to|failed to|invalid|unrecognized) "
)
_LOW_LEVEL = re.compile(r"^(?:(?!ERROR|FATAL).){0,80}\b(?:TRACE|DEBUG|INFO)\b")  # After a prefix of no known form.
_SHOUTED = re.compile(r"\bERROR\b(?=.*[a-z])|[a-z].*\bERROR\b|^\W*(?:\S+ ){0,3}ERROR\b")
_MENTION = re.compile(
    r"\berror\b|\bfail(?:ed|ure|s)\b|\b(?:cannot|can't|could not|couldn't|unable to|not found|does not exist"
    rf"|no (?:\S+ ){{1,4}}found|unrecogni[sz]ed|invalid|illegal|{_SYSTEM_ERROR})\b"
)


def is_routine(line: Line) -> bool:
    return line.level in ("I", "D") or bool(_LOW_LEVEL.match(line.text))


def severity(line: Line) -> Severity:
    text = line.text.strip()[:300]
    if line.level == "W" or is_routine(line) or _HARMLESS.search(lowered := text.lower()):
        return Severity.NONE
    if line.level in ("C", "F", "FATAL") or _FATAL.search(lowered):
        return Severity.FATAL
    if line.level == "E":
        return Severity.MENTION if line.time else Severity.ERROR
    if _ERROR.search(lowered) or _SHOUTED.search(text):
        return Severity.ERROR
    return Severity.MENTION if _MENTION.search(lowered) else Severity.NONE
