"""Which host a triage suspects."""

import pytest

import errorkit
from support import traceback_text, write

ENDS = {".": "Training finished\n", "K": traceback_text("KeyError: 'label'"), "S": traceback_text("RuntimeError: odd")}
ENDS |= {"X": traceback_text("OSError: stale handle"), "C": "*** JOB 1 ON n CANCELLED AT 2026-01-01T10:00:00 ***\n"}


def suspects(**hosts):
    """Each letter is how one job on that host ends."""
    for host, ends in hosts.items():
        for number, end in enumerate(ends):
            write(f"logs/{host}/{number}.log", f"Running on {host}\n{ENDS[end]}")
    return [tuple(vars(each).values()) for each in errorkit.triage("logs").suspect_hosts]


def test_a_host_that_fails_far_more_often_is_named_with_the_counts():
    assert suspects(n1="SSSSS.", n2="......", n3=".....S") == [("n1", 5, 6, 1, 12)]
    assert "n1: 5 of 6 jobs failed there, and 1 of 12 on other hosts" in str(errorkit.triage("logs"))


@pytest.mark.parametrize("shared", "KS")
def test_an_error_that_all_hosts_share_does_not_hide_it(shared):
    ends = shared * 5
    assert [each[0] for each in suspects(n1=ends + "XXXXXX", n2=ends + "......", n3=ends + "......")] == ["n1"]


@pytest.mark.parametrize(
    "hosts",
    [
        {"n1": "S" * 20, "n2": "SS", "n3": "SS"},
        {"n1": "SSSSSS" + "." * 18, "n2": "S...", "n3": "...."},
        {"n1": "KKKKKKKK", "n2": "K.......", "n3": "........"},
        {"n1": "SS", "n2": "." * 20},
        {"n1": "SSSSSS.."},
        {"n1": "CCCCCC", "n2": "......"},
    ],
    ids=["fails everywhere", "only busier", "a bug of the code", "too few", "the only host", "cancelled"],
)
def test_near_misses(hosts):
    assert suspects(**hosts) == []


@pytest.mark.parametrize(
    ("elsewhere", "named"), [("Bus error", [("n1", 4, None, 1, None)]), ("Segmentation fault", [])]
)
def test_logs_that_name_a_host_only_when_they_fail(elsewhere, named):
    for number in range(12):
        host, death = ("n1", "Segmentation fault") if number else ("n2", elsewhere)
        write(f"logs/{number}.log", f"srun: error: {host}: task 0: {death}\n" if number < 5 else "done\n")
    assert suspects() == named
