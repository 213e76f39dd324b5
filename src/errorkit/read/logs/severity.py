"""How grave a line is, by the words that the fatal messages of most programs share."""

import re
from enum import IntEnum

from .prefixes import Line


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
    r"|going to /tmp instead|could not chdir to home|^set mca parameter"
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
