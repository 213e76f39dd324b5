"""`explain` and `triage`: read, diagnose, and hand back the result."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

from .diagnose import diagnose
from .evidence import Evidence
from .model import Report, Triage
from .read.folders import Found, find, is_array
from .read.paths import read_found
from .read.rulefile import checked, read_rules
from .rules import Rule

Path = str | os.PathLike[str]


def explain(*paths: Path | BaseException, rules: Iterable[Rule | Path] = ()) -> Report:
    """Name the root cause in error files, logs and folders of either. "-" is standard input.

    In place of paths it takes one `ChildFailedError`, errorkit's or PyTorch's.
    `rules` are tried before errorkit's own: each is a `Rule`, or the path of a TOML file of them.
    Raises ValueError if a rule is wrong, or if none of the paths can be read.
    """
    if len(paths) == 1 and isinstance(paths[0], BaseException):
        from .launch.child_failed import ranked

        return ranked(paths[0], load_rules(rules))
    return explain_with_progress(cast(tuple[Path, ...], paths), load_rules(rules), lambda size: None)


def triage(*paths: Path, rules: Iterable[Rule | Path] = ()) -> Triage:
    """Take each log, run and saved report under `paths` as a job of its own, and group the jobs by cause.

    `rules` are as for `explain`. Raises ValueError if a rule is wrong, or if no job can be read.
    """
    return triage_with_progress(paths, load_rules(rules), lambda done, total: None)


def load_rules(rules: Iterable[Rule | Path]) -> list[Rule]:
    loaded: list[Rule] = []
    for each in [rules] if isinstance(rules, (Rule, str, os.PathLike)) else rules:
        loaded += [checked(each)] if isinstance(each, Rule) else read_rules(os.fspath(each))
    return loaded


def _find(paths: Iterable[Path], action: str) -> Found:
    if not (names := [os.fspath(path) for path in paths]):
        raise ValueError(f"Give at least one path to {action}.")
    return find(names)


def triage_with_progress(paths: Iterable[Path], rules: list[Rule], progress: Callable[[int, int], None]) -> Triage:
    from .batch import triage_found

    return triage_found(_find(paths, "triage"), rules, progress)[0]


def explain_with_progress(paths: Iterable[Path], rules: list[Rule], progress: Callable[[int], None]) -> Report:
    found = _find(paths, "explain")
    if is_array(found) and "-" not in found.files:
        return _explain_array(found, rules)
    return _report(read_found(found, rules, progress), rules)


def _report(evidence: Evidence | Report, rules: list[Rule]) -> Report:
    return evidence if isinstance(evidence, Report) else diagnose(evidence, rules)


def _explain_array(found: Found, rules: list[Rule]) -> Report:
    """Report on the task that says most: one with the commonest cause, or else one that is not known to have ended."""
    from .batch import read_job, triage_found

    result, files = triage_found(found, rules, lambda done, total: None)
    commonest = [cause.jobs[0] for cause in result.causes[:1]]
    order = ("failed", "running", "unknown", "finished")
    job = min(
        result.jobs, key=lambda job: (job.name not in commonest, order.index(job.outcome), job.confidence == "high")
    )
    report = _report(read_job(files[job.paths], rules), rules)
    failed = [each for each in result.jobs if each.failed]
    note = (
        f"These are {len(result.jobs):,} jobs of an array, and {len(failed) or 'none':} failed. "
        f"This report is on {job.name}. `errorkit triage` shows them all."
    )
    agreed = all(each.retryable == report.retryable for each in failed)
    notes = tuple(dict.fromkeys((note, *report.notes, *result.notes)))
    return replace(report, retryable=report.retryable if agreed else None, notes=notes)
