"""Make a job's text safe to share and to show: secrets masked, control codes disarmed."""

from __future__ import annotations

import functools
import os
import re

MASK = "***"
OWN_SECRETS: list[str] = []  # Those that errorkit was given as flags.

_KEYS = r"passw(?:or)?d|passphrase|secret|token|(?:api|access|account|private|secret)[_-]?key|credentials?"
_WHICH = r"(?:_?\d{1,3}|_(?-i:V\d|OLD|NEW|PROD|DEV|TEST|STAGING|BACKUP|READ|WRITE|R[OW]|BASE|B64)){0,2}"  # HF_TOKEN_2
# These two are also the ends of other words, such as "bypass" and "OLDPWD".
_SHORT_KEY = r"(?:(?<![a-z])(?:db|pg|ssh|smtp|user|admin|root|store|key)?|(?-i:(?<=[a-z])(?=P[a-z])))(?:pass|pwd)"
# In this field, most tokens are pieces of text, and most passes are over data.
_VOCABULARY = (
    r"(?:bos|eos|pad|unk|sep|cls|mask|next|start|end|stop|special|per|max|min|num|unexpected|unknown)[_ -]?token"
    r"|(?:first|second|third|last|next|final|one|two|single|multi|forward|backward|per|by|n|num)[_ -]?pass"
)
_SECRET_NAME = re.compile(rf"(?:{_KEYS}|{_SHORT_KEY}|(?<![a-z])(?:auth|dsn)){_WHICH}$", re.IGNORECASE)
_VOCABULARY_NAME = re.compile(rf"(?<![a-z])(?:{_VOCABULARY})[_\d]*$", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"(?i)(?P<key>{_KEYS}|(?P<short>pass|pwd)){_WHICH}"
    r"""(?P<sign>\\?["']?\]?(?:\\t){0,8}[ \t]*(?:=>|:=|[:=])[ \t]*|["'], | )"""
    r"""(?:(?:bytearray\()?[bru]{0,2}(?P<quote>"{3}|'{3}|\\?["']))?"""
)
# A comma, a semicolon or a quote is part of a bare value, unless nothing or another setting comes after it.
_BARE = r"""(?:[^\s"',;]+|["'](?=\w)|[,;](?=[^\s"',;])(?!(?:[A-Z]\w{1,16} ){0,3}[\w.-]{1,40}[=:])){1,256}"""
_REFERENCE = r"\$(?:[A-Z]+\d?(?:_[A-Z\d]+)*|\d|\{(?:\w+\}|\{.*)|\([a-z]+)[])}.:`\\]*"
_WORD = r"(?<![\w-])(?P<secret>{})"  # A token that its own form gives away.
# A password may hold "/" and "@", as a path may. A drive and an IPv6 address are no user.
_USER = r"://(?![A-Za-z]:/[A-Z])[^\s/:@\[]{0,256}:"
_PORT = r"(?:\d{1,5}|[$<{]{0,2}\w{0,16}(?i:port)[>}]?)"  # After one, a slash begins the path.

# Each pattern is tried only on text that holds one of its hints, in lower case. Most text holds none.
_PATTERNS = (
    (("://",), r"://(?:[^\s/:@]{0,256}:|(?=[^\s/:@]{16}))(?P<secret>[^\s/]{1,512})@"),
    (("://",), rf"{_USER}(?!{_PORT}[/?#])(?P<secret>[^\s/@]{{0,256}}/[^\s\"'@]{{0,256}}(?:@[^\s/@]{{0,256}})?)@"),
    (("://",), rf"{_USER}(?P<secret>[^\s/@]{{0,64}}@[^\s/@.:]{{0,64}}/[^\s\"'@]{{1,64}})@[\w-]{{1,64}}[.:/]\w"),
    (("--notify",), r"""--notify[= "',]{1,4}\w{1,20}://(?P<secret>[^\s"']{1,4096})"""),
    (("sig=", "signature=", "key="), r"(?i)[?&](?:[\w-]{0,20}signature|sig|key)=(?P<secret>[^\s&\"']{8,4096})"),
    (("bearer ",), r"(?i)bearer (?P<secret>(?=[a-z]{0,64}[\d._-]\w)[\w.~+/=-]{8,4096})"),
    (
        ("authorization",),
        r"""(?i)authorization["']?[ \t]*[:=][ \t]*(?:b?["'])?(?:\w{4,8} )?(?P<secret>[^\s"']{6,4096})""",
    ),
    (("private key-",), r"PRIVATE KEY-----(?P<secret>(?:[\w+/=\s\\]|-(?!-)){16,16384})"),
    (("eyj",), _WORD.format(r"eyJ[\w-]{8,4096}\.[\w.-]{16,8192}")),
    (("akia", "asia"), _WORD.format(r"(?:AKIA|ASIA)[A-Z0-9]{16}")),
    (("hf_", "ghp_", "gho_", "ghs_", "ghu_"), _WORD.format(r"(?:hf_|gh[posu]_)[A-Za-z0-9]{20,255}")),
    (("_pat_", "glpat-", "aiza"), _WORD.format(r"(?:github_pat_|glpat-|AIza)[\w-]{16,255}")),
    (("sk-", "sk_", "xox"), _WORD.format(r"(?:sk-|sk_live_|xox[abprs]-)[\w-]{16,255}")),
)
_KEY_HINTS = ("pass", "pwd", "secret", "token", "key", "credential")
_HINTS = (*_KEY_HINTS, *{hint for hints, _ in _PATTERNS for hint in hints})
_COLOUR = re.compile(r"(?:\x1b|\^\[|\\(?:x1b|u001b|033))\[[\d;:]{0,64}[mK]")  # Also as a repr or JSON spells it.
_CONTROL = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
# CI runners obey "::command" at the start of a line, and "##[command]" anywhere in it.
_CI_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\w{0,8}\[)", re.MULTILINE)


@functools.lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Tell whether a variable of this name holds a secret."""
    name = name[-64:]
    return bool(_SECRET_NAME.search(name)) and not _VOCABULARY_NAME.search(name)


def known_secrets() -> list[str]:
    """Return the values of this process's secret variables. They can then be masked whatever they look like."""
    values = (os.environ.get(name, "") for name in os.environ if is_secret(name) and name != "PWD")
    urls = re.findall(r"""\w+://[^\s"']+""", os.environ.get("ERRORKIT_OPTIONS", ""))
    return [value for value in values if len(value) >= 8 and not value.startswith("/")] + urls + OWN_SECRETS


def _value_pattern(match: re.Match[str], before: str) -> re.Pattern[str]:
    """Say how far a value goes, which depends on what it stands in."""
    quote = match["quote"]
    if quote and quote[0] == "\\":  # It is a string within a string.
        return re.compile(rf"(?:[^{quote[1]}\n\\]+|\\(?!{quote[1]})){{1,256}}")
    if quote:
        return re.compile(rf"(?:[^{quote[0]}\n\\]+|\\.?){{1,256}}")
    if match["sign"] == "=" and re.search(r"(?:\?|[^\s&]&|&amp;)[\w.%\[\]-]*\Z", before):  # It is in a URL's query.
        return re.compile(r"""[^\s"'&]+""")
    braces = r"\{[^\n}]{1,256}\}[^\s;]*|" if match["short"] else ""  # As ODBC quotes a password.
    return re.compile(braces + _BARE)


def _is_ordinary_word(match: re.Match[str], before: str, value: str) -> bool:
    """Tell whether "pass" or "pwd" has its everyday meaning."""
    key, sign = match["key"], match["sign"]
    if not is_secret(before[-6:] + key):
        return True
    count = re.fullmatch(r"(?i)(?:\d{1,3}|\d+\.\d+\w{0,2}|true|false|yes|no)\W*", value)
    if re.search(r"(?:\w[_.-]?|--|;)\Z", before[-2:]):  # As in DB_PASS, --pass, or a connection string.
        return bool(count) and key == "pass"
    if count:
        return True
    if key.lower() == "pwd" and re.match(r"[/~.]|[A-Za-z]:[/\\]", value):
        return True
    ends_line = not match.string.startswith(" ", match.end() + len(value))
    setting = (key.islower() or "=" in sign) and ends_line and not before.rpartition("\n")[2].strip()
    return sign != "=" and not (setting or match["quote"])


def _is_harmless(match: re.Match[str], before: str, value: str) -> bool:
    """Tell whether what follows a word such as "token" is prose, code, vocabulary or a stand-in for a secret."""
    key, sign = match["key"], match["sign"]
    if _VOCABULARY_NAME.search(before[-12:] + key) or value in ("None", "null") or re.fullmatch(_REFERENCE, value):
        return True
    if value.startswith(("=", "<")) or (value[0] == "{" and (match["quote"] or key.lower() != "pwd")):
        return True
    if match["short"] and _is_ordinary_word(match, before, value):
        return True
    if flag := re.search(r"--[\w-]*\Z", before + match.string[match.start() : match.start("sign")]):
        # A usage text shows a flag's value as its name in capitals, or as its type.
        name, shown = flag[0].upper().replace("-", "_"), value.strip("[](),.|").replace("-", "_")
        if name.endswith("_" + shown) or shown in ("TEXT", "STRING", "VALUE"):
            return True
    if sign in (" ", "', ", '", '):
        return not flag or value.startswith("-")
    plain_word = len(value) < 6 or (len(value) < 16 and value.isalpha() and sign == ": ")
    return sign.startswith((": ", ":\t")) and key.lower() == "token" and plain_word


def _assigned(text: str, source: bool) -> list[tuple[int, int]]:
    """Return where the values of secret names are."""
    spans: list[tuple[int, int]] = []
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        # A word that is no value may itself be a key: "token password=...".
        position, before = match.end(), text[max(0, match.start() - 64) : match.start()]
        if (source and not match["quote"]) or (match["sign"] == " " and "--" not in before):
            continue
        pattern = _value_pattern(match, before)
        # Only its start is judged, or a run of harmless keys would each be read to the run's end.
        start = pattern.match(text, position, position + 128)
        if start and not _is_harmless(match, before, start[0]):
            spans.append((pattern.match(text, position) or start).span())
            position = spans[-1][1]
    return spans


def _edges(text: str, secrets: list[str], source: bool) -> list[int]:
    """Return where each secret starts and ends. Those that overlap are one, so that no part of either is left."""
    spans = []
    for secret in secrets:
        if secret in text:
            spans += [match.span() for match in re.finditer(re.escape(secret), text)]
    lowered = text.lower()
    if found := [hint for hint in _HINTS if hint in lowered]:
        for hints, pattern in _PATTERNS:
            if any(hint in found for hint in hints):
                spans += [match.span("secret") for match in re.finditer(pattern, text)]
        if any(hint in found for hint in _KEY_HINTS):
            spans += _assigned(text, source)
    edges: list[int] = []
    for start, end in sorted(spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges


def redact(text: str, secrets: list[str] | None = None, *, source: bool = False) -> str:
    """Mask the secrets in `text`. In a line of `source` code, only a quoted value can be one."""
    # A colour can begin anywhere in a key or a value, so secrets are looked for in the text as a terminal shows it.
    coloured = "\x1b" in text or "\\" in text or "^[" in text
    edges = _edges(_COLOUR.sub("", text) if coloured else text, secrets or [], source)
    if not edges:
        return text
    colours, shift, kept = _COLOUR.finditer(text), 0, [0]
    colour = next(colours, None)
    for index, edge in enumerate(edges):
        while colour and colour.start() - shift <= edge - index % 2:  # The colours around a secret stay.
            shift, colour = shift + len(colour[0]), next(colours, None)
        kept.append(edge + shift)
    kept.append(len(text))
    return MASK.join(text[kept[index] : kept[index + 1]] for index in range(0, len(kept), 2))


def printable(text: str) -> str:
    """Return `text` with nothing left in it that a terminal or a CI runner would obey."""
    text = _CONTROL.sub(lambda match: "" if len(match[0]) > 1 else ascii(match[0])[1:-1], text)
    return _CI_COMMAND.sub(r"\1\2 ", text) if "::" in text or "##" in text else text
