"""What a supervised job's tree shows: whose failure restates a child's, and which ones the job got over."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from ...evidence import Key, Process
from ...rules.rule import BUG, CHILD, MISSING
from ..events import QUOTED_CHARS, Basis, Event, Job, Link

_GAVE_UP = re.compile(r"(?i)\bg[ia]v\w+ up|\battempts\b|\bretries\b|\bexit|\bdied\b|\bcrashed\b|return ?code|\brc\b")
# Words that are too common to make an error a wrapper, unless its process had just seen a child fail.
_FAILED = re.compile(r"(?i)fail|dead|kill|terminat|abort|status|\bcode\b|\b(?:could|did) not\b|unable|\bno (?:out|res)")
_WENT_ON = "A child had failed earlier, and its parent went on."


def parents(job: Job) -> Iterator[Link]:
    """Follow each failure up the tree, through the ancestors that restate it, to one that got over it."""
    ends = {process.key: each for each, process in job.placed if each.account.ended not in (None, "thread")}
    restated: dict[tuple[Event, Basis], list[Event]] = defaultdict(list)
    for child, step in job.failing:
        for ancestor in job.tree.ancestors(step):
            if not (parent := ends.get(ancestor.key)) and ancestor.exit_code is None:
                continue
            if not (parent and (basis := _restates(parent, child, step, job))):
                if basis := _survival(parent, child, step, job):
                    yield Link(child, "survived", basis, _WENT_ON)
                break
            restated[parent, basis].append(child)
            if job.tree.outlived(step):
                yield Link(child, "survived", "guessed", _WENT_ON)
            step = ancestor
    for (parent, basis), children in restated.items():
        yield Link(parent, "restates", basis, "The error of its parent was taken to restate it.", children)


def _restates(parent: Event, child: Event, step: Process, job: Job) -> Basis | None:
    symptom, code, waited = parent.symptom, parent.what.exit_code, job.tree.waited(step, parent.account)
    companion = job.tree.is_companion(step)
    if waited is False and step.inline and not companion:  # A line of Python, tried and left behind.
        return None
    if symptom.kind == "exit" and (parent.exit_code_only or not parent.what.chain):
        if code == step.exit_code:
            return "observed" if companion or waited is not False else "guessed"
        # A shell that could not run a command says so, and a program that calls sys.exit chooses its own number.
        own = parent.what.own_words or (child.exit_code_only and parent.what.chain)
        return None if own and not (companion or _FAILED.search(symptom.headline)) else "guessed"
    if symptom.role == "wrapper":
        return "stated" if companion or waited is not False else None
    if symptom.role == "cause" and symptom.category == MISSING:
        return None if _is_a_probe(child, step) else "guessed"
    text, probe = symptom.headline, _is_a_probe(child, step)
    if len(child.symptom.headline) >= QUOTED_CHARS and child.symptom.headline in symptom.message:
        return "stated" if symptom.role == "cause" and symptom.kind != "signal" else None
    names_it = not probe and re.search(rf"\b(?:{re.escape(step.name)}|{step.pid})\b", text)
    says_so = names_it or _GAVE_UP.search(text) or ((waited or companion) and _FAILED.search(text))
    at_once = waited and not probe and symptom.category is None and parent.what.chain
    return "guessed" if at_once or (says_so and symptom.category in (None, BUG, CHILD)) else None


def _is_a_probe(child: Event, process: Process) -> bool:
    """Scripts try small things to see whether they work: a line of Python, or a program that only exits 1."""
    return process.inline or child.exit_code_only


def _survival(later: Event | None, child: Event, step: Process, job: Job) -> Basis | None:
    """Weigh a child's failure against what `later` ended the process above it."""
    went_on = later is not None and job.tree.waited(step, later.account) is False
    if job.tree.is_companion(step):  # It was meant to last, unless its parent joined it and went on.
        return "guessed" if went_on and step.worker and later and later.symptom.role == "cause" else None
    if _is_a_probe(child, step) and (went_on or child.exit_code_only):
        return "observed"
    # A parent that was stopped, or that lost a peer, may have been waiting for this very child.
    return "guessed" if later is None or later.symptom.role == "cause" or went_on or job.tree.followed(step) else None


def rerun(job: Job) -> Iterator[Link]:
    """A failure was got over if the same command then succeeded."""
    succeeded: dict[object, int] = defaultdict(int)
    for each in job.tree.processes.values():
        if each.exit_code == 0 and each.started_ns and each.arguments and not each.worker:
            command = each.host, each.rank, each.arguments
            succeeded[command] = max(succeeded[command], each.started_ns)
    for event, each in job.failing:
        if not each.worker and succeeded[each.host, each.rank, each.arguments] > (each.ended_ns or math.inf):
            yield Link(event, "survived", "observed", "The same command then succeeded.")


def later_step(job: Job) -> Iterator[Link]:
    """A failure was got over if the job failed at a later step, unless that step missed what this one was to make."""
    tree = job.tree
    last: dict[Key, tuple[int, Event]] = {}  # For each parent, the last of its steps to go wrong, and when it began.
    for each, process in job.failing:
        if each.symptom.role != "wrapper" and (process.arguments or not each.exit_code_only):
            for step in takewhile(lambda step: step.exit_code != 0, (process, *tree.ancestors(process))):
                began = 0 if tree.is_companion(step) else tree.began.get(step.key, 0)
                if began > last.get(step.parent_key, (0,))[0]:
                    last[step.parent_key] = began, each
    for each, process in job.failing:
        steps = (last[above.key] for above in tree.ancestors(process) if above.key in last and not process.worker)
        later = next((event for began, event in steps if began > (process.ended_ns or math.inf)), None)
        if later and later.symptom.category == MISSING and not _is_a_probe(each, process):
            yield Link(later, "reacts_to", "guessed", "A later step missed what it should have written.", [each])
        elif later:
            yield Link(each, "survived", "guessed", "An earlier step had failed too, and the job went on.")


HEURISTICS = parents, rerun, later_step
