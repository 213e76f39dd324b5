"""Patterns that point at a machine, and not at the code."""

from ..evidence import Evidence
from ..model import Attempt, Role
from ..rules.rule import HARDWARE
from .events import Event


def suspects(
    root: Event, roles: dict[Event, Role], evidence: Evidence, attempts: tuple[Attempt, ...]
) -> tuple[list[str], list[str]]:
    """Return the hosts to suspect, and sentences that say why."""
    causes = [each for each, role in roles.items() if role == "cause"]
    hosts = {each.who.host for each in causes if each.meaning.category == HARDWARE}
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
