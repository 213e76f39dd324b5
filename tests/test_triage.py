"""Many jobs at once."""

import json
import os
import threading
from pathlib import Path

import jsonschema
import pytest

import errorkit
from errorkit import batch
from errorkit.render import render
from support import ERRORKIT, PYTHON, ROOT, cli, kill_tree, traceback_text, wait_for_file, write

BUG, FAULT = "KeyError: 'label'", "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ENDS = {0: "done", 1: "step 7", 2: BUG, 3: BUG, 4: BUG, 5: "done", 6: FAULT, 7: "OSError: odd"}


@pytest.fixture
def logs():
    for task, end in ENDS.items():
        failed = "Error" in end
        write(f"logs/slurm-77_{task}.out", "step 1\n" + ("" if failed else f"{end}\n"))
        write(f"logs/slurm-77_{task}.err", traceback_text(end) if failed else "")
    write("logs/settings.json", '{"rate": 0.1}')


def test_the_screen(logs):
    assert cli("triage", "logs").stdout == (
        "8 jobs: 5 failed for 3 reasons, 2 finished, 1 with no sign of an end\n"
        + "".join(
            f"\n{heading}\n  Line   train.py:20 in main  step_2()\n  Jobs   {jobs} of array 77\n  Retry  {retry}\n"
            f"  Open   logs/slurm-77_{task}.err:1\n"
            for heading, jobs, retry, task in (
                (f"3 jobs: {BUG}", "tasks 2-4", "will not help", 2),
                (f"1 job: {FAULT}", "task 6", "can help", 6),
                ("1 job: OSError: odd", "task 7", "not known to help", 7),
            )
        )
        + "\nLogs that just stop\n  task 1 of array 77\n"
    )


def test_the_json_fits_its_schema(logs):
    data = json.loads(cli("triage", "logs", "--format", "json").stdout)
    jsonschema.validate(data, json.loads((ROOT / "src/errorkit/schemas/triage.schema.json").read_text()))
    first = data["causes"][0]
    assert (first["count"], first["jobs"], first["retryable"]) == (3, ["77_2", "77_3", "77_4"], False)
    assert first["fingerprint"] == errorkit.explain(*data["jobs"][2]["paths"]).fingerprint
    assert cli("triage", "logs", "--field", "causes.1.jobs").stdout == "77_6\n"


def test_stops_and_exits_are_told_apart_by_their_words_but_not_by_their_numbers():
    stop = "*** JOB 1 ON n1 CANCELLED AT 2026-01-01T10:00:00{} ***\n"
    flag = "usage: a.py\na.py: error: unrecognized arguments: --rate {}\n"
    texts = (
        flag.format(1),
        flag.format(25),
        "a.c:1:1: error: expected a name\n",
        stop.format(""),
        stop.format(" DUE TO PREEMPTION"),
    )
    for number, text in enumerate(texts):
        write(f"all/{number}.log", text)
    causes = errorkit.triage("all").causes
    assert [(cause.count, cause.retryable is True) for cause in causes] == [
        (2, False),
        (1, False),
        (1, False),
        (1, True),
    ]


def test_tasks(logs):
    done = cli("triage", "logs", "--tasks", "failed")
    assert (done.stdout, done.stderr) == ("2-4,6-7\n", "errorkit: not listed (logs that just stop): 1\n")
    assert cli("triage", "logs", "--tasks", "retryable").stdout == "6\n"
    write("logs/slurm-90_6.out", "done\n")
    write("logs/other.log", traceback_text(BUG))
    done = cli("triage", "logs", "--tasks", "retryable")
    assert (done.returncode, done.stdout) == (0, "")
    assert ["the latest one decides" in done.stderr, "(no array index): 1 failed job" in done.stderr] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["job.log", "--tasks", "failed"], "task of an array"),
        (["job.log", "--tasks", "failed", "--format", "json"], "only indices"),
        (["-"], "explain -"),
        (["missing.log"], "missing.log"),
        (["nothing"], "No log, run or report is in nothing"),
        (["job.log", "-o", "job.log"], "part of the evidence"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    write("job.log", traceback_text(BUG))
    os.mkdir("nothing")
    done = cli("triage", *arguments)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (2, 1, True)


def test_one_bad_file_is_a_note_and_an_empty_log_is_a_job(logs):
    Path("logs/slurm-77_8.out").write_bytes(bytes(range(1, 7)) * 100)
    write("logs/slurm-77_9.out", "")
    result = errorkit.triage("logs", "logs/slurm-77_0.out", Path("logs/slurm-77_2.err").absolute())
    assert result.notes == ("logs/slurm-77_8.out is a binary file, not a log.",)
    assert [(job.task, job.state) for job in result.jobs if not job.failed][1:] == [
        (1, "unknown"),
        (5, "finished"),
        (9, "unknown"),
    ]


def test_a_text_file_with_a_digit_in_its_name_is_a_job_if_it_reads_as_one():
    write("all/scores1.txt", "0.91\n")
    write("all/run2.txt", traceback_text(BUG))
    result = errorkit.triage("all")
    assert ([job.name for job in result.jobs], "were left out" in result.notes[0]) == (["all/run2.txt"], True)


@pytest.mark.parametrize(
    ("restarts", "reason", "failed"), [(2, "PREEMPTION", False), (2, "TIME LIMIT", True), (1, "PREEMPTION", True)]
)
def test_a_preemption_in_the_log_is_over_once_a_later_run_has_succeeded(restarts, reason, failed):
    write("slurm-81.out", f"slurmstepd: error: *** JOB 81 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO {reason} ***\n")
    for restart in range(restarts):
        cli("run", "--dir", "shared", "--", "true", env={"SLURM_JOB_ID": "81", "SLURM_RESTART_COUNT": str(restart)})
    assert [job.failed for job in errorkit.triage(".").jobs] == [failed]


def test_a_bug_in_explaining_one_job_is_a_note(logs, monkeypatch):
    diagnose = batch.diagnose
    monkeypatch.delenv("ERRORKIT_STRICT")
    monkeypatch.setattr(batch, "diagnose", lambda evidence, rules: 1 / 0 if evidence.success else diagnose(evidence))
    result = errorkit.triage("logs")
    assert (len(result.jobs), ["ZeroDivisionError" in note for note in result.notes]) == (6, [True, True])


def test_saved_reports_are_jobs_and_a_triage_is_not(logs):
    for task in (0, 2):
        cli("explain", f"logs/slurm-77_{task}.{'err' if task else 'out'}", "-o", f"saved/report-77_{task}.json")
    cli("triage", "logs", "-o", "saved/triage.json")
    result = errorkit.triage("saved")
    assert ([job.failed for job in result.jobs], result.notes) == ([False, True], ())
    assert result.causes[0].source == "saved/report-77_2.json"


def test_with_other_threads_it_does_not_fork_and_gives_the_same(logs):
    results = []
    thread = threading.Thread(target=lambda: results.append(errorkit.triage("logs")))
    thread.start()
    thread.join()
    assert render(results[0], "json") == cli("triage", "logs", "--format", "json").stdout


def test_many_causes_fit_one_screen_and_say_what_is_left_out():
    for number in range(130):
        write(f"logs/{number}.log", traceback_text(f"Kind{chr(65 + number // 26)}{chr(97 + number % 26)}Error: x"))
    result = errorkit.triage("logs")
    lines = str(result).splitlines()
    left_out = 130 - sum(line.startswith("1 job:") for line in lines)
    assert (len(lines), lines[-1]) == (23, f"{left_out} more reasons, for {left_out} jobs, with -v")
    assert render(result, "text", verbose=True).count("1 job:") == 130
    assert ["30 more reasons are in the JSON" in render(result, each) for each in ("markdown", "html")] == [True] * 2


def test_a_jobs_text_stays_text():
    write("logs/<b>`x`\x1b[31m1.log", traceback_text("ValueError: <script>`a` password=hunter2222 \x07"))
    result = errorkit.triage("logs")
    text, markdown, html = (render(result, each) for each in ("text", "markdown", "html"))
    assert not any(word in each for each in (text, markdown, html) for word in ("hunter", "\x1b", "\x07"))
    assert ("<script>" in html, "<b>" in html, "`` ValueError: <script>`a`" in markdown) == (False, False, True)


def test_explain_on_an_arrays_logs_says_that_it_failed(logs):
    report = errorkit.explain("logs")
    assert (report.root_cause.summary, report.retryable, report.attempts) == (BUG, None, ())
    assert report.notes[0].startswith("These are 8 jobs of an array, and 5 failed.")
    unfinished = errorkit.explain("logs/slurm-77_0.out", "logs/slurm-77_1.out")
    assert (unfinished.failed, unfinished.state, "none failed" in unfinished.notes[0]) == (False, "unknown", True)


def test_explain_on_an_array_whose_tasks_have_printed_nothing():
    report = errorkit.explain(*(write(f"slurm-77_{task}.out", "") for task in (0, 1)))
    assert (report.failed, report.state, len(report.notes)) == (False, "unknown", 1)


SCHEDULERS = {
    "slurm": lambda task: {"SLURM_JOB_ID": f"8{task}", "SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": task},
    "pbs": lambda task: {"PBS_JOBID": f"77[{task}].server", "PBS_ARRAY_INDEX": task, "PBS_NODENUM": "0"},
    "lsf": lambda task: {"LSB_JOBID": "77", "LSB_JOBINDEX": task},
    "sge": lambda task: {"JOB_ID": "77", "SGE_TASK_ID": task},
}


@pytest.mark.parametrize("variables", SCHEDULERS.values(), ids=SCHEDULERS)
def test_tasks_that_share_a_folder_are_jobs_and_a_requeue_is_not(variables):
    for task, source in (("1", "1 / 0"), ("2", "{}[0]"), ("1", "pass"), ("3", "pass")):
        done = cli("run", "--dir", "shared", "--", PYTHON, "-c", source, env=variables(task))
        assert "Earlier attempts" not in done.stderr
    result = errorkit.triage("shared")
    assert [(job.name, job.failed) for job in result.jobs] == [("77_1", False), ("77_2", True), ("77_3", False)]
    assert "KeyError" in Path(result.causes[0].source).read_text()
    report = errorkit.explain("shared")
    assert (report.root_cause.summary, "errorkit triage" in report.notes[0]) == ("KeyError: 0", True)


@pytest.mark.parametrize("env", [{"LSB_JOBID": "7", "LSB_JOBINDEX": "0"}, {"JOB_ID": "7", "SGE_TASK_ID": "undefined"}])
def test_a_job_in_no_array_has_no_index(env):
    cli("run", "--dir", "shared", "--", "false", env=env)
    assert [job.task for job in errorkit.triage("shared").jobs] == [None]


def test_running_and_vanished_runs(start):
    source = "import sys, time; open(sys.argv[1], 'w').write('.'); time.sleep(600)"
    jobs = [
        start(*ERRORKIT, "run", "--dir", "shared", "--run-id", name, "--", PYTHON, "-c", source, name) for name in "ab"
    ]
    for name in "ab":
        wait_for_file(name)
    kill_tree(jobs[1])
    result = errorkit.triage("shared")
    assert [(job.name, job.outcome, job.retryable) for job in result.jobs] == [
        ("a", "running", None),
        ("b", "failed", None),
    ]
    assert str(result).endswith("Still running\n  a")
