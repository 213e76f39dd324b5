"""The verdict on each case of tests/corpus. After a deliberate change, run with UPDATE_REPORTS=1 and read the difference.

A folder there holds the cases that one heuristic is needed for, and the near misses that it must leave alone.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from corpus import record

import errorkit
from errorkit.diagnose.links import HEURISTICS
from support import ROOT

CORPUS = ROOT / "tests/corpus"
CASES = sorted(str(path.relative_to(CORPUS)) for path in CORPUS.glob("[a-z]*/*"))
JOBS = [case for case in CASES if (CORPUS / case / "run").exists()]


def explain(case):
    if case in JOBS or (CORPUS / case).is_file():
        return errorkit.explain(CORPUS / case / "run" if case in JOBS else CORPUS / case)
    shutil.copytree(CORPUS / case, case, copy_function=shutil.copy, dirs_exist_ok=True)
    for file in Path(case).glob("old.*"):  # git keeps no dates.
        os.utime(file, (time.time() - 3600,) * 2)
    return errorkit.explain(case)


def root_of(report):
    root = report.root_cause
    return "healthy" if root is None else ("" if root.rank is None else f"rank {root.rank}: ") + root.summary


def verdict(report):
    return f"({report.confidence}) {root_of(report)}"


def test_each_verdict():
    text = ""
    for case in CASES:
        report = explain(case)
        groups = ", ".join(f"{group.count} {group.role}" for group in report.groups)
        text += f"{case}\n  {verdict(report)}\n  {groups or 'no errors'}; retryable: {report.retryable}\n"
    if os.environ.get("UPDATE_REPORTS"):
        (CORPUS / "verdicts.txt").write_text(text)
    assert text == (CORPUS / "verdicts.txt").read_text()


@pytest.mark.parametrize("heuristic", HEURISTICS, ids=lambda heuristic: heuristic.__name__)
def test_each_heuristic_has_a_case_that_needs_it_and_a_near_miss(heuristic, monkeypatch):
    own = [case for case in CASES if case.startswith(f"{heuristic.__name__}/")]
    near_misses = [case for case in own if "/near-miss-" in case]
    needed = {case: verdict(explain(case)) for case in own if case not in near_misses}
    monkeypatch.setattr(
        sys.modules["errorkit.diagnose.decide"], "HEURISTICS", [each for each in HEURISTICS if each is not heuristic]
    )
    assert any(verdict(explain(case)) != before for case, before in needed.items())
    assert near_misses


@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_is_run_now_has_the_root_cause_of_its_stored_folder(job):
    assert root_of(errorkit.explain(record.run(CORPUS / job, "."))) == root_of(explain(job))
