"""The one decision: whether the job failed, which event is the root cause, and how sure that is."""

from typing import NamedTuple, get_args

from ..evidence import Evidence
from ..model import Attempt, Confidence, Role
from ..rules.rule import HARDWARE, MISMATCH
from .events import Event, Job, Link, Relation, earliest, first
from .links import HEURISTICS
from .silent import unheard_ranks

_ROLES: dict[str, Role] = dict(zip(get_args(Relation), ("handled", "stopped", "wrapper", "fallout"), strict=True))
_PRIORITY = {relation: number for number, relation in enumerate(_ROLES)}  # Among the links of one event.
_MUCH_OUTPUT = 4  # As `Work` counts it: about 100 plain lines.
_UNPROVEN = "This is the likeliest error, but the evidence does not show that it ended the job."
_EITHER_END = "This rank received more than it expected. Either it or the sender has the wrong size."
_ONLY_A_STATUS = "Only an exit status was found. The reason is likely in that process's own output."


class Verdict(NamedTuple):
    root: Event | None  # None if the job has not failed. If no cause is in view, the first sign of trouble.
    roles: dict[Event, Role]
    confidence: Confidence
    reasons: list[str]
    doubted: bool = False  # A heuristic had ruled the root out, and was overruled for want of another.


def decide(job: Job) -> Verdict:
    if not job.events:
        return _healthy(job, {})
    links = [link for heuristic in HEURISTICS for link in heuristic(job)]
    held = _holding(links)
    lasting = (each for each in job.events if each not in held or held[each].relation != "survived")
    # A launcher may signal a process in a job that goes on, so that alone is no failure.
    if not any(each.account.ended or each.what.sender != "launcher" for each in lasting):
        return _healthy(job, held)

    facts = [link for link in links if link.basis != "guessed"]
    proven = held if len(facts) == len(links) else _holding(facts)
    candidates, unguessed = ([each for each in job.events if each not in linked] for linked in (held, proven))
    # If the guesses leave nothing that gives a reason, one of them is wrong.
    doubted = all(each.gives_no_reason and each in proven for each in candidates) and bool(unguessed)
    if doubted:
        revived = _choose(unguessed, held).alike
        candidates = [each for each in unguessed if each.alike == revived]
        held = _holding([link for link in links if link.basis != "guessed" or link.event.alike != revived])
    if not candidates:
        return _no_cause(job, held)

    root = _choose(candidates, held)
    held.pop(root, None)
    roles = _roles(job, held)
    account, what = root.account, root.what
    if root.gives_no_reason and (account.inference or not (account.recorded and (what.chain or what.message))):
        return Verdict(root, roles, "low", [account.inference or _ONLY_A_STATUS], doubted)
    causes = [each for each in job.events if roles[each] == "cause"]
    rivals = [each for each in unguessed if each.alike != root.alike and each in held and _is_a_rival(each, root)]
    choice = _UNPROVEN if doubted else _choice(root, causes, held)
    reasons = [choice, *dict.fromkeys(held[each].reason for each in rivals)][:3]
    alone = not (doubted or rivals) and all(each.alike == root.alike for each in causes)
    # A log can only suggest that a kill came first. A supervisor saw that nothing in the job sent it.
    sure = (root.conclusive and _was_fatal(root, job)) or (account.recorded and what.signal == "SIGKILL")
    # A program aborts for a reason, which it is likely to have printed in words that were not recognised.
    sure &= account.recorded or what.signal != "SIGABRT" or bool(what.message or what.chain)
    if root.symptom.category == MISMATCH and alone:
        sure, reasons = False, [_EITHER_END]
    return Verdict(root, roles, "high" if alone and sure else "medium", reasons, doubted)


def _was_fatal(root: Event, job: Job) -> bool:
    """A log that reports no exit does not prove it of a logged error, nor of one that much output follows."""
    account, after = root.account, root.account.afterwards
    if account.witness != "log" or any(each.account.ended in ("attempt", "job") for each in job.events):
        return True
    if any(each.account.ended == "process" for each in job.wrappers):
        return True
    if account.ended is None and any("ERROR" in line for line in account.output[-3:]):
        return False
    return root.who.any_rank is not None or after is None or after.own.chatter < _MUCH_OUTPUT


def _holding(links: list[Link]) -> dict[Event, Link]:
    """Return the foremost link of each event, leaving out those that rest on events which turned out harmless."""
    survivals = [link for link in links if link.relation == "survived" and not link.others]
    stops = [link for link in links if link.relation == "stopped_by"]
    held: dict[Event, Link] = {}
    for stage in (survivals, stops, links):
        harmless, standing = set(held), {id(()): True}
        for link in stage:
            if (key := id(link.others)) not in standing:  # A crowd's links share one list.
                standing[key] = not harmless.issuperset(link.others)
            known = held.get(link.event)
            if standing[key] and (known is None or _PRIORITY[link.relation] < _PRIORITY[known.relation]):
                held[link.event] = link
    return held


def _choose(candidates: list[Event], held: dict[Event, Link]) -> Event:
    """Of errors that the job may have outlived, the last is the likeliest to have ended it. Of others, the first."""
    outlived = [each for each in candidates if each.in_passing or (each in held and held[each].relation == "survived")]
    if len(outlived) < len(candidates):
        return first(candidates)
    last = first([each for each in outlived if each.symptom.frames] or outlived, -1)
    return first([each for each in outlived if each.alike == last.alike])


def _is_a_rival(event: Event, root: Event) -> bool:
    """Another rank's exit code rivals only an unknown error, and a line in passing only a death with no exception."""
    if event.exit_code_only:
        return root.symptom.rule is None and event.who.any_rank not in (None, root.who.any_rank)
    return event.conclusive or (event.symptom.kind == "exception" and (event.account.recorded or not root.what.chain))


def _roles(job: Job, held: dict[Event, Link]) -> dict[Event, Role]:
    roles: dict[Event, Role] = dict.fromkeys(job.events, "cause")
    roles.update((each, _ROLES[link.relation]) for each, link in held.items())
    roles.update((each, "stopped") for each in job.stops if roles[each] == "fallout")
    roles.update((each, "wrapper") for each in job.wrappers if roles[each] == "stopped")
    return roles


def _choice(root: Event, causes: list[Event], held: dict[Event, Link]) -> str:
    """Say how the root was chosen among the events that have no link."""
    if (count := len({each.alike for each in causes})) > 1:
        if len({each.alike for each in earliest(causes)}) == 1:
            return f"This is the first of {count:,} independent causes."
        return f"There are {count:,} independent causes, in unknown order. The clearest and rarest is named."
    if root.account.inference or root.is_stop:
        return root.account.inference or "The job was stopped from outside."
    if (ranks := len({each.who.rank for each in causes} - {None})) > 1:
        return f"{ranks:,} ranks failed in this same way, and no other error explains that."
    if root.only_killed or root.symptom.role == "stopped":
        return "It died with no error of its own, and nothing shows that its launcher stopped it."
    if root.symptom.role == "fallout":
        return "The others lost this process, and what it was waiting for seems to be outside the job."
    if root.in_passing:
        return _UNPROVEN
    if held and all(link.relation == "restates" for link in held.values()):
        return "The other messages only pass this failure on."
    return "Every other error follows from it, or was handled." if held else "It is the only error in this evidence."


def _no_cause(job: Job, held: dict[Event, Link]) -> Verdict:
    roles = _roles(job, held)
    signs = [[each for each in job.events if roles[each] == role] for role in ("fallout", "wrapper", "stopped")]
    root, quiet = first(next(filter(None, signs))), unheard_ranks(signs[0], job)
    listed = ", ".join(map(str, quiet[:8])) + (", ..." if len(quiet) > 8 else "")
    where = f"the ranks that reported nothing ({listed})" if quiet else "the output of the other processes"
    return Verdict(root, roles, "low", [f"The cause is not in this evidence. {held[root].reason} Look at {where}."])


def _healthy(job: Job, held: dict[Event, Link]) -> Verdict:
    """Finding no error is no sign of success. A status of 0 is one, and so are a log's last words."""
    evidence, guessed = job.evidence, any(link.basis == "guessed" for link in held.values())
    sure = None not in evidence.statuses if evidence.statuses else evidence.success and not (guessed or evidence.notes)
    reason = "None of the errors ended the job." if held or evidence.earlier else "No error was found."
    if not (evidence.statuses or evidence.success or evidence.state == "finished"):
        reason += " But the log just stops: the job may still be running, or may have been killed without a word."
    return Verdict(None, dict.fromkeys(job.events, "handled"), "high" if sure else "medium", [reason])


def suspect_hosts(
    root: Event, roles: dict[Event, Role], evidence: Evidence, attempts: tuple[Attempt, ...]
) -> tuple[list[str], list[str]]:
    """Return the hosts to suspect, and sentences that say why."""
    causes = [each for each, role in roles.items() if role == "cause"]
    hosts = {each.who.host for each in causes if each.symptom.category == HARDWARE}
    job_hosts = {each.who.host for each in roles} | {each.host for each in evidence.processes}
    host, several_hosts = root.who.host, len(job_hosts - {None}) > 1
    reasons = []
    if (ranks := len({each.who.rank for each in causes} - {None})) > 1 and several_hosts:
        all_of_them, slot = f"All {ranks:,} ranks that failed by themselves", root.who.local_rank
        other_slots = any(each.who.local_rank not in (None, slot) for each in roles)
        if host is not None and all(each.who.host == host for each in causes):
            hosts.add(host)
            reasons.append(f"{all_of_them} are on {host}, which points to that machine's hardware.")
        elif slot is not None and other_slots and all(each.who.local_rank == slot for each in causes):
            reasons.append(f"{all_of_them} have local rank {slot}, which points to that GPU slot's hardware or work.")

    repeats = 1 + sum(attempt.host == host for attempt in attempts)
    if host is not None and repeats > 1 and several_hosts and roles[root] == "cause":
        hosts.add(host)
        reasons.append(f"The job has failed on {host} {repeats} times.")
    return sorted(filter(None, hosts)), reasons
