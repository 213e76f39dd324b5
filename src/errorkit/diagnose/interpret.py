"""Work out what each account means by itself: the error that leads its chain, and the rule that knows that."""

import re
from collections.abc import Sequence
from dataclasses import replace

from .. import exits
from ..evidence import Account, What
from ..model import TITLES, Error, Frame, Kind, Role, headline, own_frame, without_c_stack, zeroed
from ..rules import RULES, Rule
from ..rules.rule import BUG, CHILD, CONTROL_FLOW, MEMORY_KILL, MISSING, WAIT
from . import chains
from .details import detail
from .events import Event, Meaning, Signature

_MATCHED_CHARS = 1000
_NUMBER = re.compile(r"-?[0-9]{1,10}")
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\b(?=[a-f]*0)[0a-f-]{8,}\b|(?:/var)?/tmp/[^\s'\"]*|\btmp\w{6,}|0[0.]*")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_REASON = re.compile(r"[^:]{0,40}: (?P<reason>\S+ \S.*)")
_BROAD = (None, BUG, MISSING, CONTROL_FLOW, "setup")  # Two errors of such a category need not be one cause.
_Known = tuple[Rule | None, Role, str | None, Signature, tuple[object, object]]


def _captured(meaning: Meaning) -> dict[str, str]:
    """Return what the named groups of its rule's pattern find in an error."""
    match = meaning.rule and re.search(meaning.rule.pattern, f"{meaning.type}: {_shortened(meaning.headline)}")
    return {name: value.strip() for name, value in match.groupdict().items() if value} if match else {}


class Classifier:
    """Applies the rules, once for each distinct error."""

    def __init__(self, own_rules: Sequence[Rule]) -> None:
        self._own = own_rules
        self._rules: dict[object, Rule | None] = {}
        self._deaths: dict[What, Meaning] = {}
        self._errors: dict[object, Meaning] = {}

    def event(self, account: Account) -> Event:
        what, chain = account.what, account.what.chain
        if not chain:
            meaning = self._deaths.get(what) or self._deaths.setdefault(what, self._of_death(what))
        elif len(chain) > 1 or self._own or chain[0].is_exit:
            meaning = self._of_chain(what)
        else:
            meaning = self._of_one_error(what)
        if chain and meaning.kind == "exit" and what.exit_code is None:
            what = what._replace(exit_code=what.exit_argument)
        if account.inferred and meaning.role != "cause":  # Its message quotes the fallout of its peers.
            meaning = meaning._replace(rule=None, role="cause", category=None, likeness=(meaning.bug, meaning.bug))
        return Event(account, account.who, what, meaning)

    def child_of(self, wrapper: Event) -> Event | None:
        """Return the child's death that a wrapper tells of, if it says more than that there was one."""
        told, who, words = _captured(wrapper.meaning), wrapper.who, wrapper.what.message
        numbers = {name: int(value) for name, value in told.items() if _NUMBER.fullmatch(value)}
        code = numbers.get("code", 0)
        signal = exits.signal_name(told.get("signal") or -min(code, 0))
        if not (signal or "rank" in told or (code and words) or exits.decode(code).meaning):
            return None
        message = wrapper.meaning.headline if "pid" in told else "" if signal else words
        # A parent that complains of a stop signal did not send it.
        what = What("signal" if signal else "exit", (), code or None, signal, message, sender="outside")
        rank = numbers.get("rank", who.rank if "pid" in told else None)
        who = who._replace(rank=rank, local_rank=None, pid=numbers.get("pid"), thread=None, path=())
        return self.event(wrapper.account._replace(witness="launcher", who=who, what=what, time_ns=None, context=None))

    def as_stop(self, stop: Event) -> Event:
        """Turn an interrupt's exception, or the exit status of `timeout`, into the stop that it stands for."""
        what = stop.what._replace(chain=(), frames=stop.meaning.frames)
        if stop.exit_code_only:
            what = what._replace(kind="timeout", message="exit status 124 is how `timeout` reports one")
        elif stop.meaning.role == "stopped":
            signal = exits.signal_name(_captured(stop.meaning).get("signal", "SIGINT"))
            message = f"interrupted ({stop.meaning.type if stop.meaning.type == 'KeyboardInterrupt' else signal})"
            what = what._replace(kind="cancelled", signal=signal, message=message)
        return replace(self.event(stop.account._replace(who=stop.who, what=what)), alike=stop.alike)

    def _of_one_error(self, what: What) -> Meaning:
        """A crowd's errors differ only in the numbers of their messages."""
        type, message, frames, *_ = what.chain[0]
        key = type, message if message.startswith("NVRM") else zeroed(message), frames, what.signal
        if key not in self._errors:  # Only the last few are kept, since a log can hold a million distinct errors.
            self._errors = dict([*self._errors.items(), (key, self._of_chain(what))][-8:])
        like = self._errors[key]
        return Meaning(like.kind, type, message, headline(message), *like[4:])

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

    def _of_chain(self, what: What) -> Meaning:
        chain = what.chain
        index = chains.lead(chain, self._rule_of)
        error, frames = chain[index], chains.frames(chain, index)
        rule, because = self._rule_of(error), None
        while index and chain[index].link:
            index = chains.lead(chain[:index], self._rule_of)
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
        known, frames = _known(error.short_type, text, frames, rule), chains.deepened(frames, because)
        meaning = Meaning(kind, error.type, error.message, text, frames, *known, what.signal, because)
        return self._with_own_reason(meaning)

    def _of_death(self, what: What) -> Meaning:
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
        meaning = Meaning(kind, None, what.message, text, what.frames, *known, signal)
        return meaning._replace(role="stopped") if stopped else self._with_own_reason(meaning)

    def _with_own_reason(self, meaning: Meaning) -> Meaning:
        """In "worker 3 crashed: no space left", the rest of the sentence says what kind of error it is."""
        match = meaning.category == CHILD and meaning.rule and re.search(meaning.rule.pattern, f": {meaning.headline}")
        if not match or "signal" in _captured(meaning) or not (rest := _REASON.match(match.string, match.end())):
            return meaning
        rule = self._rule(rest["reason"])
        return meaning._replace(rule=rule, role=rule.role if rule else "cause", category=CHILD)


def _known(name: str, text: str, frames: tuple[Frame, ...], rule: Rule | None) -> _Known:
    """Return the fields of a meaning from its rule to its likeness. Fingerprints are made of `bug`: keep it fixed."""
    frames = without_c_stack(frames)
    start, whole = (_INCIDENTAL.sub("#", zeroed(text[:length]).decode()) for length in (200, _MATCHED_CHARS))
    own, category = own_frame(frames), rule.category if rule else None
    # With a frame to tell bugs apart, a quoted value is only the data that set this one off.
    shape = (_QUOTED.sub("''", start) if frames else start)[:80]
    bug = name, shape, own.function if own else None, frames[-1].function if frames else None
    place = name, _QUOTED.sub("''", whole) if frames else whole, own and own[:3], bug[3]
    words = (name, whole) if whole or name.startswith(tuple(TITLES.values())) else place
    likeness = (rule.name, rule.name) if rule and category not in _BROAD else (words, place)
    return rule, rule.role if rule else "cause", category, bug, likeness


def _shortened(text: str) -> str:
    """Keep the end too: a wrapper quotes a long command, and then says how it ended."""
    return text if len(text) <= _MATCHED_CHARS else f"{text[: _MATCHED_CHARS - 200]} ... {text[-200:]}"
