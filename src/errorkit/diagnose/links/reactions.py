"""Events that repeat another, or come of it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...evidence import PROMPTLY_NS
from ...rules.rule import BUG, CHILD, COLLECTIVE, MISMATCH, MISSING, PEER
from ..events import QUOTED_CHARS, Event, Job, Link, Relation, earliest, few
from ..join import deaths_and_reasons

_RELATIONS: dict[str, Relation] = {"wrapper": "restates", "stopped": "stopped_by", "handled": "survived"}
_A_REACTION = "Each error is a reaction to another process."
_ONLY_A_STATUS = "Only the end of a process was reported, and not its reason."


def by_rule(job: Job) -> Iterator[Link]:
    """A rule says what its errors are. But the one wait among lost peers may have been for something outside."""
    lone = job.waits[0] if len(job.waits) == 1 and len({each.who.rank for each in job.fallout}) > 1 else None
    yield from (Link(each, "reacts_to", "stated", _A_REACTION) for each in job.fallout if each is not lone)
    if lone and (others := job.failures + job.stops):
        yield Link(lone, "reacts_to", "stated", _A_REACTION, others)
    for each in job.wrappers + job.stopped + job.handled:
        if each.symptom.rule and each.symptom.rule.role in _RELATIONS:
            yield Link(each, _RELATIONS[each.symptom.rule.role], "stated", _ONLY_A_STATUS)


def same_death(job: Job) -> Iterator[Link]:
    """One account says why a process died, and those of its shell and its launcher only that it did."""
    watchdogs = [each for each in job.fallout if "NCCL" in each.symptom.headline]  # They abort after a timeout.
    for deaths, reasons in deaths_and_reasons(job.causes + job.fallout):
        unnamed = [each for each in reasons if not each.identifies_process]
        certain = [each for each in deaths if each.what.signal]
        for each in deaths:
            signal = each.symptom.signal
            others = unnamed if signal or (each.what.exit_code in (1, None) and not each.what.chain) else []
            if signal and each.who.rank is None:
                others = reasons or (watchdogs if signal == "SIGABRT" else []) or ([] if each.what.signal else certain)
            if others and not each.account.inferred:
                yield Link(each, "restates", "stated", _ONLY_A_STATUS, others)


def quotes_another(job: Job) -> Iterator[Link]:
    """An error that holds another's message passes it on, or is a copy that was cut short or written over."""
    kinds, sizes = few([each for each in job.errors if each.what.chain]), Counter(each.alike for each in job.errors)
    originals = defaultdict(list)
    for short, long in ((one, other) for one in kinds for other in kinds if one.alike != other.alike):
        (name, text), (long_name, long_text) = short.symptom.words, long.symptom.words
        if name == long_name and long_text.startswith(text):
            copy, original = (long, short) if sizes[long.alike] < sizes[short.alike] else (short, long)
            if not copy.identifies_process or long_text[len(text) - 1 : len(text) + 1].isalnum():  # Within a word.
                originals[copy.alike].append(original)
        elif (text if len(text) >= QUOTED_CHARS else f"{name}: {text}") in long.symptom.message:
            originals[long.alike] += [short] * (long_text != text or long.follows(short))
    for each in job.errors if originals else ():
        if others := originals.get(each.alike):
            yield Link(each, "restates", "stated", "One error repeats another's words.", others)


def about_a_child(job: Job) -> Iterator[Link]:
    """An error that says why a child failed stands, unless an error of the child's is in view."""
    below = [each for each in job.errors if each.symptom.category != CHILD and not each.only_killed]
    for each in job.errors:
        if below and each.symptom.category == CHILD:
            yield Link(each, "restates", "guessed", "An error about a child was taken to restate it.", below)


def mismatched(job: Job) -> Iterator[Link]:
    """An abort over a message's size comes of the rank that the flight recorder shows to be out of step."""
    odd = [each for each in job.errors if each.account.inferred]
    for each in job.errors if odd else ():
        if each.symptom.category == MISMATCH:
            yield Link(each, "reacts_to", "stated", _A_REACTION, odd)


def already_failing(job: Job) -> Iterator[Link]:
    """What a process raises once it is dying, or has lost its peers, comes of that."""
    ranks, processes = {each.who.rank for each in job.errors}, defaultdict(list)
    lost = [each for each in job.fallout if each.who.rank in ranks and each.symptom.category in (PEER, COLLECTIVE)]
    for each in job.errors + lost:
        if each.identifies_process and (each.account.ended or each.symptom.role == "fallout"):
            pid = each.who.pid if each.who.rank is None or each.account.recorded else None
            processes[each.who.rank, pid, each.who.thread].append(each)
    for events in processes.values():
        start = earliest(events)[:1] if len(events) > 1 else events
        for each in events:
            if each.alike != start[0].alike and each.follows(start[0]):
                yield Link(each, "reacts_to", "observed", "Its process was already failing.", start)


def crowd_after_a_death(job: Job) -> Iterator[Link]:
    """When one rank dies and the others then all say the same, they are reacting, though no rule knows the words."""
    crowds = defaultdict(list)
    for each in job.errors:
        if each.symptom.kind == "exception" and each.symptom.category in (None, BUG, MISSING):
            crowds[each.alike].append(each)
    crowd = max(crowds.values(), key=lambda crowd: (len(crowd), str(crowd[0].alike)), default=[])
    ranks, start = {None, *(each.who.any_rank for each in crowd)}, earliest(crowd)
    deaths = [each for each in job.failures if each.who.any_rank not in ranks or each.what.kind in ("oom", "node")]
    deaths = [each for each in few(deaths) if len(crowds.get(each.alike, ())) < len(crowd)]
    if deaths := [each for each in deaths if (len(crowd) > 1 or each.only_killed) and _sets_off(each, start)]:
        reason = "What the other processes then reported was taken for a reaction to it."
        yield from (Link(each, "reacts_to", "guessed", reason, deaths) for each in crowd)


def _sets_off(death: Event, start: list[Event]) -> bool:
    """Peers notice a death at once. A supervisor sees it a moment later, and a launcher tells of it later still."""
    delays = [delay for each in start if (delay := each.delay(death)) is not None]
    slack = PROMPTLY_NS if death.account.witness == "supervisor" else 0
    if death.account.inferred or (delays and min(delays) > -slack):
        return True
    unordered = not (delays and death.account.recorded) and start[0].symptom.rule is None
    return unordered and not death.what.chain and death.what.exit_code not in (0, 1)


def exit_code_only(job: Job) -> Iterator[Link]:
    """An exit that gives no reason yields to an error, unless it came first. With no name, it yields to anything."""
    unnamed = {each for each in job.exits if not each.identifies_process}
    anything = [each for each in job.causes + job.stops + job.fallout + job.stopped if each not in unnamed]
    errors, worded = few(job.errors + job.caught), few([each for each in unnamed if each.what.message])
    for each in job.exits:
        if each not in unnamed:
            if others := [error for error in errors if not (error.follows(each) or error.account.inferred)]:
                yield Link(each, "restates", "guessed", "An exit with no reason of its own came after it.", others)
        elif each.what.message:
            for others in filter(None, (anything, list(filter(each.follows, worded)))):
                yield Link(each, "restates", "stated", _ONLY_A_STATUS, others)
        else:
            yield Link(each, "restates", "stated", _ONLY_A_STATUS)


HEURISTICS = (
    by_rule,
    same_death,
    quotes_another,
    about_a_child,
    mismatched,
    already_failing,
    crowd_after_a_death,
    exit_code_only,
)
