"""`Evidence` into a `Report`, with no I/O: interpret, join, link, decide and describe. See docs/ranking.md."""

from collections.abc import Sequence
from dataclasses import replace

from .. import limits
from ..evidence import STOP_KINDS, Account, Evidence, What, Who
from ..model import Attempt, Report
from ..rules import Rule
from ..tree import Tree
from . import hangs, join, silent
from .decide import Verdict, decide, suspect_hosts
from .describe import Describer, fingerprint, stack_groups
from .events import Job
from .interpret import Classifier

_LONG_WAIT = 10  # Seconds.
_NO_STACK = "Run the job under `errorkit run`, which shows the line that each rank is stuck at."
_UNEXPLAINED = Account("supervisor", Who(), What("exit", message="the job failed, and nothing says why"), ended="job")


def diagnose(evidence: Evidence, rules: Sequence[Rule] = ()) -> Report:
    classifier, tree = Classifier(rules), Tree(evidence.processes)
    attempts = tuple(_attempt(name, earlier, classifier) for name, earlier in evidence.earlier[-limits.ATTEMPTS :])
    ((root, roles, confidence, reasons, _), hang), describe = _weigh(evidence, tree, classifier), Describer(tree)
    groups, left_out = describe.groups(roles, root)
    shows_stacks = root.symptom.kind in STOP_KINDS if root else evidence.state == "running"
    stacks, more_stacks = stack_groups(hang, describe) if hang and shows_stacks else ((), 0)

    notes = list(evidence.notes)
    if root and root.symptom.kind != "hang":
        if any(row.ranks and row.state == "waiting" and (row.seconds or 0) >= _LONG_WAIT for row in stacks):
            notes.insert(0, "When the job was stopped, some ranks had long been waiting. The stacks show for what.")
        else:
            stacks, more_stacks = (), 0
    notes = limits.cut_notes(notes)
    if left_out:
        notes.append(f"{left_out:,} more groups of failures were cut.")
    if more_stacks:
        notes.append(f"{more_stacks:,} more groups of stacks were cut.")
    hosts, why = suspect_hosts(root, roles, evidence, attempts) if root else ([], [])
    rule = root.symptom.rule if root else None
    return Report(
        failed=root is not None,
        state=evidence.state,
        root_cause=groups[0].example if root else None,
        confidence=confidence,
        reasons=tuple(map(describe.text, reasons + why) if root else reasons),  # A healthy job's quote nothing.
        groups=groups,
        advice=_NO_STACK if rule and rule.name == "hang" and not evidence.processes else rule.advice if rule else None,
        retryable=rule.retryable if rule and groups[0].role == "cause" else None,
        suspect_hosts=tuple(map(describe.text, hosts)),
        fingerprint=fingerprint(root) if root else None,
        attempts=attempts,
        tree=tuple(replace(branch, name=describe.text(branch.name)) for branch in tree.branches()),
        notes=tuple(map(describe.text, notes)),
        stacks=stacks,
    )


def _weigh(evidence: Evidence, tree: Tree, classifier: Classifier) -> tuple[Verdict, hangs.Hang | None]:
    events = [classifier.event(account) for account in evidence.accounts]
    events += filter(None, [classifier.child_of(each) for each in events if each.symptom.role == "wrapper"])
    verdict = decide(job := Job(join.attribute(join.join(events, classifier), tree, classifier), evidence, tree))
    hang = hangs.find(job)
    unexplained = _UNEXPLAINED if any(evidence.statuses) else hang.account if hang else None
    if account := silent.infer(job, verdict.root, verdict.doubted, hang) if verdict.root else unexplained:
        events = join.attribute([*job.events, added := classifier.event(account)], tree, classifier)
        second = decide(Job(events, evidence, tree))
        if second.root is added or added not in events:  # It is the verdict, or has given an error its rank.
            verdict, rank, pid = second, added.who.rank, added.who.pid
            for each in job.stopped + job.stops:  # What was inferred stands for the stop that ended it.
                if each.what.kind == "hang" or (pid and each.who.pid == pid if rank is None else each.who.rank == rank):
                    verdict.roles.pop(each, None)
    root, roles = verdict.root, verdict.roles
    for each in job.caught:  # Lines that only looked like a fatal message are no error that the job handled.
        if each.account.guessed and roles.get(each) == "handled":
            del roles[each]
    if root and root.is_stop:
        roles[stop := classifier.as_stop(root)] = roles.pop(root)
        return verdict._replace(root=stop), hang
    return verdict, hang


def _attempt(name: str, evidence: Evidence, classifier: Classifier) -> Attempt:
    tree = Tree(evidence.processes)
    root, describe = _weigh(evidence, tree, classifier)[0].root, Describer(tree)
    if root is None:
        return Attempt(describe.text(name), None)
    failure = describe.failure(root, "cause")
    return Attempt(describe.text(name), failure.summary, failure.rank, failure.host, fingerprint(root))
