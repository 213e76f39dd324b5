"""Work out what each account means by itself: the error that leads its chain, and the rule that knows that."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from .. import exits, limits
from ..evidence import Account, What
from ..model import TITLES, Error, Frame, Kind, Role, headline, is_installed, without_c_stack, zeroed
from ..rules import RULES, Rule
from ..rules.rule import BUG, CHILD, CONTROL_FLOW, MEMORY_KILL, MISSING, SETUP, WAIT
from .events import Event, Signature, Symptom

_MATCHED_CHARS = 1000
_NUMBER = re.compile(r"-?[0-9]{1,10}")
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\b(?=[a-f]*0)[0a-f-]{8,}\b|(?:/var)?/tmp/[^\s'\"]*|\btmp\w{6,}|0[0.]*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_REASON = re.compile(r"[^:]{0,40}: (?P<reason>\S+ \S.*)")
_BROAD = (None, BUG, MISSING, CONTROL_FLOW, SETUP)  # Two errors of such a category need not be one cause.
_Known = tuple[Rule | None, Role, str | None, Signature, tuple[object, object]]

_REASON_BELOW = re.compile(
    r"(?:Last error|Worker exit detail|Original error(?: was| message)?|(?:Root )?[Cc]ause|Reason|Caused by):"
    r"\s+(?P<labelled>\S.*)|^\s*(?P<quoted>[\w.]+(?:Error|Exception)(?:: |\()\S.*)",
    re.MULTILINE,
)
_ERROR_STACK = re.compile(r"error stack:\n(?:.*\n)*(.+)")  # MPICH's
_DIVIDER = re.compile(r"[\W_]*([^\w\s'\"]|_)\1\1[\W_]*")  # A row of dashes, stars or the like.
_WORDS = re.compile(r"[A-Za-z]{2}.*(?::\s+\S.*)?")

# With no source to go by, these are taken for accidents, and other types for a `raise`.
_ACCIDENTS = ("AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError")


def _captured(symptom: Symptom) -> dict[str, str]:
    """Return what the named groups of its rule's pattern find in an error."""
    match = symptom.rule and re.search(symptom.rule.pattern, f"{symptom.type}: {_shortened(symptom.headline)}")
    return {name: value.strip() for name, value in match.groupdict().items() if value} if match else {}


class Classifier:
    """Applies the rules, once for each distinct error."""

    def __init__(self, own_rules: Sequence[Rule]) -> None:
        self._own = own_rules
        self._rules: dict[object, Rule | None] = {}
        self._deaths: dict[What, Symptom] = {}
        self._errors: dict[object, Symptom] = {}

    def event(self, account: Account) -> Event:
        what, chain = account.what, account.what.chain
        if not chain:
            symptom = self._deaths.get(what) or self._deaths.setdefault(what, self._of_death(what))
        elif len(chain) > 1 or self._own or chain[0].is_exit:
            symptom = self._of_chain(what)
        else:
            symptom = self._of_one_error(what)
        if chain and symptom.kind == "exit" and what.exit_code is None:
            what = what._replace(exit_code=what.exit_argument)
        if account.inferred and symptom.role != "cause":  # Its message quotes the fallout of its peers.
            symptom = symptom._replace(
                rule=None, role="cause", category=None, likeness=(symptom.signature, symptom.signature)
            )
        return Event(account, account.who, what, symptom)

    def child_of(self, wrapper: Event) -> Event | None:
        """Return the child's death that a wrapper tells of, if it says more than that there was one."""
        told, who, words = _captured(wrapper.symptom), wrapper.who, wrapper.what.message
        numbers = {name: int(value) for name, value in told.items() if _NUMBER.fullmatch(value)}
        code = numbers.get("code", 0)
        signal = exits.signal_name(told.get("signal") or -min(code, 0))
        if not (signal or "rank" in told or (code and words) or exits.decode(code).meaning):
            return None
        message = wrapper.symptom.headline if "pid" in told else "" if signal else words
        # A parent that complains of a stop signal did not send it.
        what = What("signal" if signal else "exit", (), code or None, signal, message, sender="outside")
        rank = numbers.get("rank", who.rank if "pid" in told else None)
        who = who._replace(rank=rank, local_rank=None, pid=numbers.get("pid"), thread=None, path=())
        return self.event(wrapper.account._replace(witness="launcher", who=who, what=what, time_ns=None, context=None))

    def as_stop(self, stop: Event) -> Event:
        """Turn an interrupt's exception, or the exit status of `timeout`, into the stop that it stands for."""
        what = stop.what._replace(chain=(), frames=stop.symptom.frames)
        if stop.exit_code_only:
            what = what._replace(kind="timeout", message="exit status 124 is how `timeout` reports one")
        elif stop.symptom.role == "stopped":
            signal = exits.signal_name(_captured(stop.symptom).get("signal", "SIGINT"))
            message = f"interrupted ({stop.symptom.type if stop.symptom.type == 'KeyboardInterrupt' else signal})"
            what = what._replace(kind="cancelled", signal=signal, message=message)
        return replace(self.event(stop.account._replace(who=stop.who, what=what)), alike=stop.alike)

    def _of_one_error(self, what: What) -> Symptom:
        """A crowd's errors differ only in the numbers of their messages."""
        type, message, frames, *_ = what.chain[0]
        key = type, message if message.startswith("NVRM") else zeroed(message), frames, what.signal
        if key not in self._errors:  # Only the last few are kept, since a log can hold a million distinct errors.
            self._errors = dict([*self._errors.items(), (key, self._of_chain(what))][-8:])
        like = self._errors[key]
        return Symptom(like.kind, type, message, headline(message), *like[4:])

    def _rule(self, text: str, *roles: Role, below: str = "") -> Rule | None:
        if own := next((rule for rule in self._own if re.search(rule.pattern, text)), None):
            return own
        rule = self._built_in(_shortened(below), ("cause", "fallout")) if below else None
        return rule if rule and rule.category not in (BUG, MISSING, CONTROL_FLOW, WAIT) else self._built_in(text, roles)

    def _built_in(self, text: str, roles: tuple[Role, ...]) -> Rule | None:
        key = text if "NVRM: Xid" in text else zeroed(text).decode(), roles
        if key not in self._rules:
            matching = (rule for rule in RULES if re.search(rule.pattern, key[0]))
            self._rules[key] = next((rule for rule in matching if not roles or rule.role in roles), None)
        return self._rules[key]

    def _rule_of(self, error: Error) -> Rule | None:
        place = "".join(f"\nat {each.file} in {each.function}: {each.code or ''}"[:500] for each in error.frames[-1:])
        text = ": ".join(filter(None, (error.type, _shortened(headline(error.message)))))
        return self._rule(text + place, below=detail(error.message))

    def _of_chain(self, what: What) -> Symptom:
        chain = what.chain
        index = _lead(chain, self._rule_of)
        error, frames = chain[index], _stack_of(chain, index)
        rule, because = self._rule_of(error), None
        while index and chain[index].link:
            index = _lead(chain[:index], self._rule_of)
            older = self._rule_of(chain[index])
            if older and older.category == CONTROL_FLOW:
                break
            because = chain[index]
            # An error that only puts a lost connection in the job's own words is fallout all the same.
            if older and older.category != BUG and (rule is None or (rule.category == BUG and older.role != "cause")):
                rule = older
        if error.is_exit:
            exit = what._replace(kind="exit", exit_code=what.exit_argument, frames=frames)
            exit = exit._replace(message=error.message) if error.number is None else exit._replace(chain=())
            return self._of_death(exit)._replace(because=because)
        text = headline(error.message)
        kind: Kind = "oom" if rule and rule.category == MEMORY_KILL else "exception"
        known, frames = _known(error.short_type, text, frames, rule), _deepened(frames, because)
        symptom = Symptom(kind, error.type, error.message, text, frames, *known, what.signal, because)
        return self._with_own_reason(symptom)

    def _of_death(self, what: What) -> Symptom:
        kind, signal = what.kind, what.signal or exits.decode(what.exit_code or 0).signal
        text, name = _shortened(headline(what.message)), what.title(kind)
        if kind not in ("exit", "signal"):
            rule = self._rule(f"{name}: {text}", "cause")
        else:
            # What was passed to sys.exit can be about a child. A line that happened to come last proves less.
            roles: tuple[Role, ...] = ("cause", "fallout", "wrapper") if what.chain else ("cause", "fallout")
            rule = self._rule(f"SystemExit: {text}", *roles)
            rule = rule or self._rule(f"{name}: {text}" if name == TITLES["signal"] else name, "cause", "fallout")
        stopped = kind in ("exit", "signal") and signal in exits.STOP_SIGNALS
        telling = text if not stopped and (what.chain or kind == "signal") else ""
        known = _known(name, telling, () if stopped else what.frames, rule)
        symptom = Symptom(kind, None, what.message, text, what.frames, *known, signal)
        return symptom._replace(role="stopped") if stopped else self._with_own_reason(symptom)

    def _with_own_reason(self, symptom: Symptom) -> Symptom:
        """In "worker 3 crashed: no space left", the rest of the sentence says what kind of error it is."""
        match = symptom.category == CHILD and symptom.rule and re.search(symptom.rule.pattern, f": {symptom.headline}")
        if not match or "signal" in _captured(symptom) or not (rest := _REASON.match(match.string, match.end())):
            return symptom
        rule = self._rule(rest["reason"])
        return symptom._replace(rule=rule, role=rule.role if rule else "cause", category=CHILD)


def _known(name: str, text: str, frames: tuple[Frame, ...], rule: Rule | None) -> _Known:
    """Return a symptom's fields, from `rule` to `likeness`. Fingerprints are made of `signature`: keep it fixed."""
    frames = without_c_stack(frames)
    start, whole = (_INCIDENTAL.sub("#", zeroed(text[:length]).decode()) for length in (200, _MATCHED_CHARS))
    # Not `own_frame`, which passes over Cython. Released fingerprints count such a frame as the job's.
    own = next((frame for frame in reversed(frames) if not is_installed(frame)), None)
    category = rule.category if rule else None
    # With a frame to tell bugs apart, a quoted value is only the data that set this one off.
    shape = (_QUOTED.sub("''", start) if frames else start)[:80]
    signature = name, shape, own.function if own else None, frames[-1].function if frames else None
    place = name, _QUOTED.sub("''", whole) if frames else whole, own and own[:3], signature[3]
    words = (name, whole) if whole or name.startswith(tuple(TITLES.values())) else place
    likeness = (rule.name, rule.name) if rule and category not in _BROAD else (words, place)
    return rule, rule.role if rule else "cause", category, signature, likeness


def _shortened(text: str) -> str:
    """Keep the end too: a wrapper quotes a long command, and then says how it ended."""
    return text if len(text) <= _MATCHED_CHARS else f"{text[: _MATCHED_CHARS - 200]} ... {text[-200:]}"


def detail(message: str) -> str:
    """Return "" if the first line says it all."""
    if "\n" not in message:
        return ""
    message, first = message[: 2 * limits.STATEMENT_CHARS], headline(message)
    reasons = [match for match in _REASON_BELOW.finditer(message) if not match[0].lstrip().startswith("nccl")]
    found = [match["labelled"] or match["quoted"] for match in reasons] + _ERROR_STACK.findall(message)
    if _DIVIDER.fullmatch(first[:200]):
        found += _WORDS.findall(message)
    return next((line.strip() for line in found if line.strip() not in first), "")


def _lead(chain: Sequence[Error], rule_of: Callable[[Error], Rule | None]) -> int:
    """Return the index of the error that says best what went wrong."""
    index = len(chain) - 1
    while index and chain[index].link and _yields(chain[index], chain[index - 1], rule_of):
        index -= 1
    return index


def _yields(error: Error, older: Error, rule_of: Callable[[Error], Rule | None]) -> bool:
    if error.link == "quote" or (error.is_exit and error.number is not None):
        return True
    older_rule, rule = rule_of(older), rule_of(error)
    if older_rule and older_rule.category == CONTROL_FLOW and error.link == "context":
        return False
    if rule and rule.role == "wrapper":
        return True
    # A pool raises a copy of its worker's error, from a carrier of the worker's traceback.
    if older.link == "quote" and older.short_type.endswith("RemoteTraceback"):
        return True
    return older.gist == error.gist or (error.link == "context" and not _deliberate(error, older))


def _deliberate(error: Error, handled: Error) -> bool:
    """Tell whether `error` was raised on purpose by the code that was handling the other."""
    if error.type == "SystemExit":
        return True
    if not (error.frames and handled.frames):
        return error.short_type not in _ACCIDENTS
    handler, last = handled.frames[0], error.frames[-1]
    if (last.file, last.function) == (handler.file, handler.function):
        return error.short_type not in _ACCIDENTS if error.explicit is None else error.explicit
    # The handler may leave the `raise` to a helper.
    return bool(error.explicit) and any(word in (last.function or "").lower() for word in ("raise", "throw", "fail"))


def _stack_of(chain: Sequence[Error], index: int) -> tuple[Frame, ...]:
    """Return an error's frames. Its traceback starts where it was caught, so those that masked it add the callers."""
    stack = chain[index].frames
    for masking in takewhile(lambda error: error.link == "context", chain[index + 1 :]):
        stack = (_callers(masking.frames, stack) or ()) + stack
    return stack


def _deepened(stack: tuple[Frame, ...], cause: Error | None) -> tuple[Frame, ...]:
    """Carry a stack on into that of the error that it was raised from, if that has more of the job's own code."""
    deeper = cause.frames if cause and any(not frame.in_library for frame in cause.frames[1:]) else ()
    callers = _callers(stack, deeper)
    return stack + deeper if callers is None else callers + deeper if callers == stack[:-1] else stack


def _callers(outer: tuple[Frame, ...], inner: tuple[Frame, ...]) -> tuple[Frame, ...] | None:
    return next((outer[:depth] for depth, frame in enumerate(outer) if inner and frame[:2] == inner[0][:2]), None)
