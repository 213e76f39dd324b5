"""Make one event of all that a record, a traceback, a shell and a launcher say about one death.

Two accounts are the same event if they may be about one process, and either tell of the same error, or one tells
of the death that the other's error led to.
"""

from collections import defaultdict

from .. import exits
from ..evidence import Who
from ..tree import Tree
from .events import Event, earliest, first
from .interpret import Classifier

_SHARED = ("logged_at", "context", "devices", "afterwards", "task")
_FIRST_TO_EXIT = "The other errors are fallout. This one names no rank, and is taken for that of the first to exit."
_RECENT = 8  # Accounts of one process that a new one is compared with.


def join(events: list[Event], classifier: Classifier) -> list[Event]:
    processes: dict[object, list[Event]] = defaultdict(list)
    for event in _with_ranks(events):
        who, when = event.who, event.account.when
        if who.rank is not None or who.pid is not None:
            processes[("pid", who.pid) if who.rank is None else who.rank].append(event)
        else:
            processes[event if who.local_rank is None else (when and when.clock, who.local_rank)].append(event)
    joined = (each if len(each) == 1 else _of_one_process(each, classifier) for each in processes.values())
    events = [event for each in joined for event in each]
    return events if all(each.who.pid and each.account.recorded for each in events) else _copies(events, classifier)


def _with_ranks(events: list[Event]) -> list[Event]:
    """Give a rank to the accounts that have only a pid, where one other process has both. Containers repeat pids."""
    unranked = [each for each in events if each.who.rank is None and each.who.pid is not None]
    wanted = {each.who.pid for each in unranked}
    ranks: dict[object, set[int | None]] = defaultdict(set)
    for who in (each.who for each in events if each.who.pid in wanted and each.who.rank is not None):
        for key in (who.pid, (who.host, who.pid)):
            ranks[key].add(who.rank)
    ambiguous = set()
    for each in unranked:
        found = ranks[each.who.host, each.who.pid] or (set() if each.account.recorded else ranks[each.who.pid])
        if len(found) == 1:
            each.who = each.who._replace(rank=next(iter(found)))
        elif found and not each.what.chain:
            ambiguous.add(each)  # Whichever process it was about has an account already.
    return [each for each in events if each not in ambiguous]


def _of_one_process(events: list[Event], classifier: Classifier) -> list[Event]:
    kept: list[Event] = []
    events.sort(key=lambda each: (each.account.when or ("", 0), each.account.source or ""))
    for event in sorted(events, key=_fullness, reverse=True):
        same = (each for each in kept[-_RECENT:] if _same_process(each, event) and _accounts_for(each, event))
        if keep := next(same, None):
            _absorb(keep, event, classifier)
        else:
            kept.append(event)
    return kept


def _copies(events: list[Event], classifier: Classifier) -> list[Event]:
    """Join each account to one with the same words that says more about where it happened."""
    alike: dict[object, list[Event]] = defaultdict(list)
    for each in events:
        if each.what.chain or each.what.kind in ("oom", "node"):
            alike[each.symptom.words if each.what.chain else each.what.kind].append(each)
        elif each.what.kind == "signal" and not _gives_reason(each):
            alike[each.what.signal].append(each)
    records = [error for each in events if each.account.recorded for error in each.what.chain]
    names = {error.short_type for error in records} - {""}
    lines = {frame[1:3] for frames in {error.frames for error in records} for frame in frames}
    copies = set()
    for same in alike.values():
        places = {each: _placement(each) for each in same}
        best = max(places.values())
        worse = [each for each in same if places[each][1:] < best[1:]]
        keep = first([each for each in same if places[each] == best], -1) if worse else same[0]
        for each in sorted(worse, key=_fullness, reverse=True):
            if each.who.pid in (None, keep.who.pid) and _same_process(keep, each):
                copies.add(each)
                _absorb(keep, each, classifier)
        # Processes write over each other's words, but such a traceback still ends where a recorded one does.
        unnamed = keep.what.chain and not (keep.identifies_process or keep.account.recorded)
        for each in same if names and unnamed else ():
            frames, name = each.symptom.frames, each.symptom.signature[0]
            if frames[-1][1:3] in lines if frames else any(known in name for known in names):
                copies.add(each)
    return [each for each in events if each not in copies]


def deaths_and_reasons(events: list[Event]) -> list[tuple[list[Event], list[Event]]]:
    """For each way to die, return the accounts that say no more than that, and those that may say why."""
    endings: dict[str | None, tuple[list[Event], list[Event]]] = defaultdict(lambda: ([], []))
    for each in events:
        settled = each.symptom.kind == "exception" and not each.symptom.signal and each.identifies_process
        if not settled and each.symptom.role in ("cause", "fallout") and each.what.sender != "launcher":
            deaths, reasons = endings["SIGKILL" if each.what.kind == "oom" else each.symptom.signal]
            if _gives_reason(each):
                reasons.append(each)
            elif each.symptom.kind in ("exit", "signal") and not (each.in_passing or each.what.own_words):
                deaths.append(each)
    return list(endings.values())


def attribute(events: list[Event], tree: Tree, classifier: Classifier) -> list[Event]:
    """An error that names no process is that of the one process which died in that way, and said nothing."""
    absorbed = set()
    for deaths, reasons in deaths_and_reasons(events):
        deaths = [each for each in deaths if each.identifies_process and each.who[2:4] not in tree.relays]
        named = [each for each in deaths if each.who.rank is not None] or deaths
        errors = [each for each in reasons if not each.identifies_process and not _went_on(each)]
        errors = [each for each in errors if not each.in_passing] or errors
        causes = [each for each in errors if each.symptom.role == "cause"]
        # Where every rank logs what it caught and exits, the others had to wait for the first to close its sockets.
        if guessed := len(causes) == 1 < len(errors) == len(named) and all(each.account.recorded for each in named):
            named, errors = earliest(named), causes
        if len(named) == 1 == len({each.symptom.likeness[0] for each in errors if each.what.chain} or errors[:1]):
            keep, death = max(errors, key=_fullness), named[0]
            # An exception leaves the status 1. Only a cause that is known to have been fatal explains another.
            fits = keep.symptom.signal or death.what.exit_code in (1, None) or (keep in causes and not death.what.chain)
            if fits and (keep.conclusive or not death.account.inferred):
                _absorb(keep, death, classifier)
                keep.account = keep.account._replace(unsure=True, inference=_FIRST_TO_EXIT) if guessed else keep.account
                absorbed.add(death)
    return [each for each in events if each not in absorbed]


def _gives_reason(event: Event) -> bool:
    what = event.what
    detailed = what.kind == "signal" and not event.identifies_process and bool(what.frames or what.message)
    return (bool(what.chain) and not event.exit_code_only) or what.kind == "oom" or detailed


def _went_on(event: Event) -> bool:
    after = event.account.afterwards
    return after is not None and (event.account.work_followed or after.ignored or (after.retry and after.own.anything))


def _fullness(event: Event) -> tuple[object, ...]:
    """Order accounts by how much they say."""
    what = event.what
    signal = what.signal not in (None, "SIGKILL", *exits.STOP_SIGNALS), what.signal == "SIGKILL", bool(what.sender)
    how = bool(what.chain), what.kind not in ("exit", "signal"), *signal
    return *how, event.account.recorded, bool(event.symptom.frames), not event.in_passing, len(event.who.path)


def _placement(event: Event) -> tuple[bool, ...]:
    recorded, who = event.account.recorded, event.who
    where = recorded and who.pid is not None, event.identifies_process, not event.what.chain and who.host is not None
    return recorded or not _went_on(event), *where, bool(event.symptom.frames), event.account.witness != "report"


def _same_process(one: Event, other: Event) -> bool:
    mine, theirs = one.who, other.who
    if mine.pid is None or theirs.pid is None:
        return None in (mine.rank, theirs.rank) or mine.rank == theirs.rank
    # A log may call a host by another name than its processes do.
    hosts_tell = one.account.recorded and other.account.recorded and None not in (mine.host, theirs.host)
    return mine.pid == theirs.pid and (mine.host == theirs.host or not hosts_tell)


def _accounts_for(keep: Event, other: Event) -> bool:
    if other.what.chain:  # One may be cut short, or run on into what followed it.
        (type, text), (other_type, other_text) = keep.symptom.words, other.symptom.words
        return type == other_type and (text.startswith(other_text) or other_text.startswith(text))
    if not keep.what.chain:
        # A rank that asked for the job to end, as MPI_Abort does, is then killed with the rest.
        return not (keep.only_killed and other.exit_code_only and keep.follows(other) and not other.account.recorded)
    if keep.account.ended == "thread" or (keep.account.ended is None and _went_on(keep)):
        return False
    if other.only_killed and keep.symptom.role == "cause":
        return not keep.in_passing  # It was killed while it was already on its way out.
    # An exit, an abort or a stop signal follows an exception. Any other death is news, unless it is the clean-up of
    # a process that had already lost its peers.
    exited = other.symptom.kind == "exit" and not other.only_killed
    follows = exited or other.symptom.signal == "SIGABRT" or other.symptom.role == "stopped"
    lost_its_peers = keep.symptom.role == "fallout" and other.what.kind != "oom"
    maybe_a_workers = other.account.recorded and keep.who.pid is None  # A rank's workers have its rank too.
    return follows or other.what.sender == "launcher" or (lost_its_peers and not maybe_a_workers)


def _absorb(keep: Event, other: Event, classifier: Classifier) -> None:
    """Fill in what `keep` does not know from another account."""
    mine, theirs, what = keep.account, other.account, keep.what
    what = what._replace(exit_code=other.what.exit_code if what.exit_code is None else what.exit_code)
    if what.signal is None and other.what.signal not in exits.STOP_SIGNALS and other.what.sender != "launcher":
        what = what._replace(signal=other.what.signal)
    if what.chain and not keep.symptom.frames and other.what.frames:
        what = what._replace(chain=(*what.chain[:-1], what.chain[-1]._replace(frames=other.what.frames)))
    elif other.what.chain and mine.witness == "report":  # It shows only some of the frames.
        what = what._replace(chain=other.what.chain)
    elif not what.chain:
        message = what.message or (other.what.message if what.signal == other.what.signal else "")
        what = what._replace(frames=max(what.frames, other.what.frames, key=len), message=message)

    known = {name: getattr(theirs, name) for name in _SHARED if getattr(mine, name) is None}
    if theirs.recorded and not mine.recorded and not mine.reported_at_exit:
        known.update(witness=theirs.witness, time_ns=theirs.time_ns, when=theirs.when)
    if mine.ended is None and other.symptom.role == "cause" and other.symptom.kind != "exception":
        known["ended"] = theirs.ended  # The error did end its process.
    # A log's excerpt is from just before the failure, and a supervisor's from the end of the job.
    known["output"] = next((each.output for each in (mine, theirs) if not each.recorded), mine.output or theirs.output)
    who = Who._make(b if a in (None, ()) else a for a, b in zip(keep.who, other.who, strict=True))
    who = who._replace(path=max(keep.who.path, other.who.path, key=len))
    joined = classifier.event(mine._replace(who=who, what=what, age=min(mine.age, theirs.age), **known))
    keep.account, keep.who, keep.what, keep.symptom = joined.account, joined.who, joined.what, joined.symptom
