"""Many jobs' reports into a `Triage`: each cause once, and the hosts that stand out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, get_args

from .. import limits
from ..model import Cause, Confidence, JobResult, Report, SuspectHost, Triage, own_frame

_VARYING = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")
_LEAST_FAILURES = 3
_TIMES_AS_OFTEN = 3
_BY_CHANCE = 0.05  # The most often that a sweep on healthy hosts may have one named.


class Tallied(NamedTuple):
    """All that is kept of one job's report."""

    job: JobResult
    cause: Cause | None
    host: str | None  # Where it failed, unless that was no doing of the host's.
    suspected: bool  # Its own report suspects that host.
    words: str = ""  # What tells apart the causes that share its fingerprint.


def tallied(
    name: str, place: tuple[int | None, int | None], paths: list[str], report: Report, hosts: set[str]
) -> Tallied:
    root = report.root_cause
    if root and (report.state, root.kind) == ("running", "hang") and report.confidence != "high":
        root, report = None, Report(False, "running", None, "medium", ())  # Among many jobs, some are always asleep.
    hosts = hosts.union(*(group.hosts for group in report.groups))
    verdict = report.failed, report.state, report.confidence
    job = JobResult(name, *verdict, *place, report.fingerprint, report.retryable, tuple(sorted(hosts)), tuple(paths))
    if root is None:
        return Tallied(job, None, None, False)
    frame = own_frame(root.frames) or next(reversed(root.frames), None)
    cause = Cause(
        fingerprint=report.fingerprint or root.summary,
        summary=root.summary,
        count=1,
        jobs=(name,),
        retryable=report.retryable,
        confidence=report.confidence,
        role=root.role or "cause",
        frame=frame and frame._replace(locals=()),
        advice=report.advice,
        source=root.source,
    )
    host = root.host or (min(hosts) if len(hosts) == 1 else None)
    # The fingerprint of a stop or an exit leaves out its message, and so is the same for a preemption and a Ctrl-C.
    words = _VARYING.sub("", root.summary)[:80] if root.kind in ("exit", "cancelled") else ""
    return Tallied(job, cause, None if root.kind == "cancelled" else host, host in report.suspect_hosts, words)


def tally(results: Iterable[Tallied], notes: list[str]) -> Triage:
    rows = _named_apart(sorted(results, key=lambda each: _in_natural_order(each.job.name)))
    alike: dict[tuple[str, str], list[tuple[str, Cause]]] = defaultdict(list)
    for each in rows:
        if each.cause is not None:
            alike[each.cause.fingerprint, each.words].append((each.job.name, each.cause))
    causes = sorted(map(_merged, alike.values()), key=lambda cause: -cause.count)
    return Triage(tuple(each.job for each in rows), tuple(causes), _suspects(rows), tuple(limits.cut_notes(notes)))


def _in_natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _named_apart(rows: list[Tallied]) -> list[Tallied]:
    uses = Counter(each.job.name for each in rows)
    return [
        each._replace(job=replace(each.job, name=each.job.paths[0])) if uses[each.job.name] > 1 else each
        for each in rows
    ]


def _merged(members: list[tuple[str, Cause]]) -> Cause:
    names, causes = zip(*members, strict=True)
    clearest: Cause = min(causes, key=lambda each: get_args(Confidence).index(each.confidence))
    agreed = all(each.retryable == clearest.retryable for each in causes)
    return replace(clearest, count=len(names), jobs=names, retryable=clearest.retryable if agreed else None)


def _suspects(rows: list[Tallied]) -> tuple[SuspectHost, ...]:
    failed = [each for each in rows if each.host]
    spread = Counter(fingerprint for fingerprint, _ in {(each.job.fingerprint, each.host) for each in failed})
    # An error that no retry helps, and that other hosts have too, is the code's. Its jobs say nothing about hosts.
    bugs = {each.job.fingerprint for each in failed if each.job.retryable is False and spread[each.job.fingerprint] > 1}
    failed = [each for each in failed if each.job.fingerprint not in bugs]
    rows = [each for each in rows if each.job.fingerprint not in bugs]
    ran, failures = Counter(host for each in rows for host in each.job.hosts), Counter(each.host for each in failed)
    healthy = [each for each in rows if not each.job.failed]
    rates_known = 2 * sum(bool(each.job.hosts) for each in healthy) >= len(healthy)

    found = []
    for host, count in failures.most_common():
        if host is None or count < _LEAST_FAILURES:
            continue
        others, others_ran = len(failed) - count, ran.total() - ran[host]
        in_all = _stands_out(count, ran[host], others, others_ran, len(ran))
        if rates_known and (in_all or _has_a_cause_of_its_own(host, failed, ran)):
            found.append(SuspectHost(host, count, ran[host], others, others_ran))
        elif not rates_known and _fails_alone(host, failed, spread):
            found.append(SuspectHost(host, count, None, others, None))
    return tuple(found)


def _stands_out(failed: int, ran: int, others_failed: int, others_ran: int, hosts: int) -> bool:
    """Fisher's exact test, allowing for the worst of many hosts being the one that is tested."""
    if failed < _LEAST_FAILURES or not others_ran or failed * others_ran < _TIMES_AS_OFTEN * others_failed * ran:
        return False
    total = failed + others_failed
    ways = (_log_ways(ran, here) + _log_ways(others_ran, total - here) for here in range(failed, min(ran, total) + 1))
    return hosts * sum(math.exp(each - _log_ways(ran + others_ran, total)) for each in ways) < _BY_CHANCE


def _log_ways(items: int, chosen: int) -> float:
    return math.lgamma(items + 1) - math.lgamma(chosen + 1) - math.lgamma(items - chosen + 1)


def _has_a_cause_of_its_own(host: str, failed: list[Tallied], ran: Counter[str]) -> bool:
    """Failures that all hosts share can hide those that one has alone."""
    here = Counter(each.job.fingerprint for each in failed if each.host == host)
    everywhere, others_ran = Counter(each.job.fingerprint for each in failed), ran.total() - ran[host]
    tests = len(ran) * len(everywhere)
    return any(_stands_out(count, ran[host], everywhere[key] - count, others_ran, tests) for key, count in here.items())


def _fails_alone(host: str, failed: list[Tallied], spread: Counter[str | None]) -> bool:
    """With no rates, a busy host has many failures too. So only those count that point to it."""
    others = Counter(each.host for each in failed if each.host != host)
    own = sum(
        each.suspected or (bool(others) and spread[each.job.fingerprint] == 1 and each.job.retryable is not False)
        for each in failed
        if each.host == host
    )
    return own >= max([_LEAST_FAILURES, *(_TIMES_AS_OFTEN * count for count in others.values())])
