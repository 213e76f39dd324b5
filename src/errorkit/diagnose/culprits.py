"""The rank that a collective's timeout names, in so many words or by its numbers."""

import re
from collections import defaultdict

from ..evidence import Account, What, Who
from ..rules.fallout import STUCK_WATCHDOG, WORK_COUNT
from .events import Event, first

_MISSED_BARRIER = re.compile(r"Ranks? (?P<rank>\d{1,9})(?P<more>[\d, ]*) failed to pass monitoredBarrier")
_GROUP = re.compile(r"PG GUID (\S+)|PG (?:ID )?(\d+)")
_COUNTS = re.compile(r"enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})")


def named(fallout: list[Event]) -> Account | None:
    return _missed_barrier(fallout) or _stuck_watchdog(fallout) or _behind(fallout)


def _missed_barrier(fallout: list[Event]) -> Account | None:
    for each in fallout:
        if "monitoredBarrier" in each.meaning.headline and (match := _MISSED_BARRIER.search(each.meaning.headline)):
            account = _hang(Who(int(match["rank"])), match[0], each, "The barrier names it as absent.")
            return account._replace(unsure=bool(match["more"]))
    return None


def _stuck_watchdog(fallout: list[Event]) -> Account | None:
    """If every rank's watchdog is stuck, that names none."""
    stuck = _of_rule(fallout, STUCK_WATCHDOG)
    ranks = {each.who.rank for each in stuck}
    if len(ranks) != 1 or not {each.who.rank for each in fallout} - ranks - {None}:
        return None
    event = first(stuck)
    return _hang(event.who, event.meaning.headline, event, "Its watchdog alone got stuck, and its peers timed out.")


def _behind(fallout: list[Event]) -> Account | None:
    """Each rank counts the collectives that it has begun. One with fewer, and none of them open, never came."""
    groups: dict[object, list[tuple[int, int, Event]]] = defaultdict(list)
    for each in _of_rule(fallout, WORK_COUNT):
        if counts := _COUNTS.search(each.meaning.headline):
            group = _GROUP.search(each.meaning.headline)
            groups[group and group.groups()].append((int(counts[1]), int(counts[2]), each))
    for members in groups.values():
        ahead = max(enqueued for enqueued, _, _ in members)
        late = [(enqueued, each) for enqueued, completed, each in members if completed == enqueued < ahead]
        if late:
            least = min(enqueued for enqueued, _ in late)
            event = first([each for enqueued, each in late if enqueued == least])
            message = f"its last enqueued NCCL work is {least}, while its peers had reached {ahead}"
            account = _hang(event.who, message, event, "It had begun fewer collectives than the ranks that timed out.")
            return account._replace(unsure=len({each.who.rank for _, each in late}) > 1)
    return None


def _of_rule(fallout: list[Event], name: str) -> list[Event]:
    return [
        each for each in fallout if each.meaning.rule and each.meaning.rule.name == name and each.who.rank is not None
    ]


def _hang(who: Who, message: str, told_by: Event, reason: str) -> Account:
    what = What("hang", message=message)
    return Account("silence", who, what, source=told_by.account.source, ended="process", inference=reason)
