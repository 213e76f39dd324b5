"""Real jobs that hang, or only seem to: inspected while they run, and explained once they are stopped."""

import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

import psutil
import pytest

import errorkit
from support import ERRORKIT, PATIENCE, PYTHON, cli, functions, is_alive, kill_tree, wait_until, write

JOB = """
import ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
RANK = int(os.environ["RANK"])
def wait_for_peers():
    threading.Barrier(2).wait()
def monitor():
    while True:
        print("alive", flush=True)
        time.sleep(0.2)
def read():
    time.sleep(600)
def load():
{}
if __name__ == "__main__":
    threading.Thread(target=monitor, daemon=True).start()
    open(f"up{{RANK}}", "w").close()
    load() if RANK == 1 else wait_for_peers()
"""
STUCK = {
    "asleep": ("read()", "stuck", "read"),
    "spinning": ("while not os.path.exists('never'): pass", "spinning", "load"),
    "polling": ("while not os.path.exists('never'):\n    time.sleep(0.1)", "polling", "load"),
    "retrying": ("while True:\n    try:\n        return open('never')\n    except OSError:\n        time.sleep(0.1)", "polling", "load"),
    "holding the GIL": ("ctypes.PyDLL(None).sleep(600)", "holding the GIL", "load"),
    "suspended": ("os.kill(os.getpid(), signal.SIGSTOP)", "suspended by a signal", "load"),
    "a worker": ("worker = multiprocessing.Process(target=read); worker.start(); worker.join()", "stuck", "read"),
    "a thread": ("thread = threading.Thread(target=read); thread.start(); thread.join()", "stuck", "read"),
    "another program": ("subprocess.run(['sleep', '600'])", "sleep stuck", "load"),
    "an unread pipe": ("subprocess.Popen(['yes'], stdout=subprocess.PIPE).wait()", "waiting", "load"),
    "at exit": ("threading.Thread(target=read).start()", "stuck", "read"),
}  # fmt: skip
WORKING = {
    "steps that sleep": "for step in range(10**6):\n    time.sleep(0.3)",
    "a long computation": "sum(number % 7 for number in range(10**12))",
    "a child at work": "subprocess.run([sys.executable, '-c', 'for _ in range(10**12): pass'])",
}


def job(body):
    return write("job.py", JOB.format(textwrap.indent(body, "    ")))


def begun():
    wait_until(lambda: all(os.path.exists(f"up{rank}") for rank in range(3)))


def supervised(start, body):
    process = start(
        *ERRORKIT,
        "run",
        "-n",
        3,
        "--dir",
        "run",
        "--",
        PYTHON,
        job(body),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    begun()
    return process


def bare(start, body):
    job(body)
    process = start(
        "sh",
        "-c",
        f"for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 {PYTHON} job.py & done; wait",
        stdout=subprocess.DEVNULL,
    )
    begun()
    return process


def hung(target, seconds=0, **options):
    """Inspect until all three ranks have stood still."""

    def look():
        report = errorkit.inspect(target, **options)
        return report.failed and min(row.seconds or 0 for row in report.stacks if not row.depth) >= seconds and report

    return wait_until(look)


@pytest.mark.parametrize(("body", "doing", "function"), STUCK.values(), ids=STUCK)
def test_the_rank_that_waits_for_nobody_is_named_while_the_job_runs(body, doing, function, start):
    process = supervised(start, body)
    report = hung("run")
    root = report.root_cause
    assert (report.state, root.kind, root.rank, function in functions(root)) == ("running", "hang", 1, True)
    assert root.summary.startswith(f"Hang: {doing} for ")
    assert [row.ranks for row in report.stacks if not row.depth] == [(1,), (0, 2)]
    assert process.poll() is None


@pytest.mark.parametrize("body", WORKING.values(), ids=WORKING)
def test_a_rank_that_works_while_the_others_wait_is_no_hang(body, start):
    process = supervised(start, body)

    def waited():
        report = errorkit.inspect("run")
        assert (report.state, report.root_cause) == ("running", None)
        return any(row.ranks == (0, 2) and (row.seconds or 0) >= 6 for row in report.stacks)

    wait_until(waited)
    os.killpg(process.pid, signal.SIGTERM)
    process.wait(PATIENCE)
    assert errorkit.explain("run").root_cause.kind == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_however_it_is_stopped_the_verdict_is_the_hang(number, start):
    process = supervised(start, "read()")
    hung("run", 11)
    assert errorkit.explain("run").root_cause.rank == 1
    kill_tree(process) if number == signal.SIGKILL else os.killpg(process.pid, number)
    process.wait(PATIENCE)
    report = errorkit.explain("run")
    assert (report.root_cause.kind, report.root_cause.rank, functions(report.root_cause)[-1]) == ("hang", 1, "read")
    if number != signal.SIGKILL:
        assert (report.confidence, f"from outside ({number.name})" in str(report)) == (
            "high",
            True,
        )


@pytest.mark.parametrize("case", ["asleep", "polling", "suspended", "a worker"])
def test_a_job_that_has_no_supervisor_is_inspected_by_its_pid(case, start):
    body, doing, function = STUCK[case]
    process = bare(start, body)
    root = hung(process.pid).root_cause
    assert (root.rank, root.summary.startswith(f"Hang: {doing} for "), function in functions(root)) == (1, True, True)
    assert len([each for each in psutil.Process(process.pid).children() if is_alive(each.pid)]) == 3


def test_a_working_job_is_inspected_by_its_pid(start):
    report = json.loads(cli("inspect", bare(start, WORKING["steps that sleep"]).pid, "--format", "json").stdout)
    assert (report["state"], report["root_cause"], report["confidence"]) == ("running", None, "medium")
    assert [row["state"] for row in report["stacks"] if not row["depth"]] == ["working", "waiting"]


def test_one_call_on_each_node_gives_one_verdict(start):
    ranks = {int(each.environ()["RANK"]): each.pid for each in psutil.Process(bare(start, "read()").pid).children()}
    alone = hung(ranks[0])
    assert (alone.root_cause.rank, alone.confidence) == (None, "low")
    assert "2 of the ranks are not in this evidence" in alone.reasons[0]
    assert [cli("inspect", *pids, "--dir", "seen").returncode for pids in ([ranks[0], ranks[2]], [ranks[1]])] == [0, 0]
    report = errorkit.explain("seen")
    assert (report.state, report.root_cause.rank, report.attempts) == ("running", 1, ())


def test_native_frames_are_shown_with_v(start):
    process = bare(start, "read()")
    hung(process.pid)
    assert "(libc.so" in cli("inspect", "-v", process.pid).stdout


def test_the_pid_of_a_supervisor_stands_for_its_folder(start):
    assert hung(supervised(start, "read()").pid).root_cause.source.startswith(os.path.realpath("run"))


def test_a_process_that_may_not_be_read_gets_one_line(start, monkeypatch):
    process = bare(start, "read()")
    Path(write("bin/py-spy", "#!/bin/sh\necho 'Permission Denied: Try running again' >&2; exit 1\n")).chmod(0o755)
    monkeypatch.setattr("shutil.which", lambda *args, **options: os.path.abspath("bin/py-spy"))
    with pytest.raises(ValueError, match=r"^Reading process \d+ is not permitted\. Run this with sudo .*DIR\.$"):
        errorkit.inspect(process.pid)


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        (["nowhere"], "nowhere is neither a folder nor a pid."),
        (["999999999"], "There is no process 999999999."),
        (["."], ". is no folder of `errorkit run --dir`."),
        ([".", "1"], "A run folder holds its whole job already, so it takes no pid and no other folder to save in."),
    ],
)
def test_a_bad_target_gets_one_line(targets, words):
    done = cli("inspect", *targets)
    assert (done.returncode, done.stderr) == (2, f"errorkit: {words}\n")


def test_a_job_that_has_ended_is_explained():
    cli("run", "--dir", "run", "--", PYTHON, "-c", "{}['x']")
    report = errorkit.inspect("run")
    assert (report.state, report.root_cause.summary) == ("finished", "KeyError: 'x'")
