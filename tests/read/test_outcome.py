"""Whether a log's job failed, and which of its runs decides."""

import pytest

from support import PEER_LOST, explain_log, traceback_text

WORK = "".join(f"step {step} loss 0.5\n" for step in range(5))
FATAL, CAUGHT = traceback_text("KeyError: 'old'"), traceback_text("OSError: flaky", "fetch")
NEW = traceback_text("ValueError: new")
AGENT = "E0101 10:00:0{}.0 7 api.py:1] failed (exitcode: 1) local_rank: 0 (pid: 9{})\n"
OVER = "srun: error: n1: task 0: Exited with exit code 1\n"

HEALTHY = {
    "scary words": "error rate 0.01\nNCCL_ASYNC_ERROR_HANDLING=1\nFailed to find a plugin\nTest Error: 3%\n0 failed\n",
    "retried": "WARNING fetch failed, retrying\n" + CAUGHT + "got it\n",
    "logged": "2026-01-01 10:00:00 ERROR bad row\n" + FATAL + "2026-01-01 10:00:01 INFO 9 rows\n",
    "work went on": FATAL + WORK,
    "much other output": CAUGHT + "\n" + "x\n" * 500,
    "ignored": "Done.\nException ignored while calling deallocator <function A.__del__>:\n" + CAUGHT,
    "ignored, with that line cut off": traceback_text("OSError: flaky", "__del__", "close"),
    "a thread died and the job finished": "Exception in thread stats:\n" + FATAL + "Training complete\n",
    "a restart succeeded": FATAL + AGENT.format(0, 0) + "finished\n",
    "a later attempt succeeded": FATAL + "attempt 1 failed\nsucceeded on attempt 2\n",
    "make ignored it": FATAL + "make: [Makefile:3: lint] Error 1 (ignored)\nbuilt\n",
    "a tool complained": "fatal: not a git repository\njob.sh: line 2: module: command not found\nready\n",
    "the log ends just after a routine error": (CAUGHT + WORK) * 5 + CAUGHT,
    "it exited, and was run again": "host 1\nINFO begin\n" + CAUGHT + "INFO exiting\nINFO begin\nINFO 9 rows\n",
    "nextflow retried it": "NOTE: Process `A` terminated with an error exit status (137) -- Execution is retried\n",
    "the last run is healthy": FATAL + OVER + WORK,
}


@pytest.mark.parametrize("log", HEALTHY.values(), ids=HEALTHY)
def test_healthy(log):
    report = explain_log(log)
    assert (report.failed, report.root_cause) == (False, None)


def test_a_log_that_ends_in_trouble_of_no_known_form_says_so():
    report = explain_log(WORK + "the mesh is missing\n")
    assert (report.failed, report.confidence) == (False, "medium")
    assert report.notes == ('job.log ends in what may be an error, in no known form: "the mesh is missing".',)


NOT_WORK = [
    " 43%|####  | 6/14 [01:12<01:40, 12.5s/it]\n",
    "wandb: step 5\n" * 9,
    "Job finished at noon\n",
    "INFO exiting\nINFO bye\n",
    "Any idea?\n" * 30,
]


@pytest.mark.parametrize("after", NOT_WORK)
def test_what_follows_a_death_is_not_work(after):
    assert explain_log(FATAL + after).failed


def test_other_ranks_work_does_not_excuse_one():
    report = explain_log(traceback_text("KeyError: 1", prefix="[rank2]: ") + WORK * 9)
    assert (report.root_cause.rank, report.confidence) == (2, "high")


@pytest.mark.parametrize(
    "before",
    [
        FATAL + OVER + WORK,
        "loading\n" + FATAL + OVER + "loading\n",
        FATAL + AGENT.format(0, 0),
        "WARNING retrying\n" + CAUGHT + WORK,
        FATAL + "== job started ==\n",
    ],
)
def test_the_last_run_decides(before):
    assert explain_log(before + NEW + AGENT.format(5, 1)).root_cause.summary == "ValueError: new"


def test_earlier_runs_are_listed_up_to_a_limit():
    report = explain_log((FATAL + OVER + WORK) * 25 + NEW)
    assert (len(report.attempts), report.attempts[-1].name, report.attempts[-1].summary) == (
        20,
        "run 25",
        "KeyError: 'old'",
    )
    assert report.notes == ("job.log holds 5 more earlier runs, which are not listed.",)


def test_the_joined_logs_of_two_nodes_are_one_run():
    logs = [
        f"hello\n{traceback_text(error, prefix=f'[rank{n}]: ')}mpirun noticed that process rank {n} with PID 1{n} on node n{n} exited\n"
        for n, error in enumerate(["KeyError: 1", PEER_LOST])
    ]
    assert explain_log("".join(logs)).root_cause.summary == "KeyError: 1"


@pytest.mark.parametrize(
    "log",
    [
        traceback_text(PEER_LOST),
        "##[error]Process completed with exit code 1.\n",
        "WARNING retrying\n" + CAUGHT + WORK + OVER,
    ],
)
def test_with_no_cause_in_view_it_says_so_and_where_to_look(log):
    report = explain_log(log)
    assert (report.failed, report.confidence) == (True, "low")
    assert "Look at" in report.reasons[0] or "is likely in" in report.reasons[0]


def test_order_is_kept_where_lines_end_in_a_carriage_return():
    stop = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO PREEMPTION ***\n"
    kinds = [explain_log(log.replace("\n", "\r")).root_cause.kind for log in (stop + NEW, NEW + stop)]
    assert kinds == ["cancelled", "exception"]


def test_a_verdict_cites_its_line():
    assert explain_log(WORK * 200 + FATAL).root_cause.source == "job.log:1001"
