"""Output that is slow to be read, or cannot be written."""

import json
import os
import resource
import subprocess
from pathlib import Path

import psutil
import pytest

from errorkit import limits
from support import ERRORKIT, PATIENCE, PYTHON, RUN, execute, supervise


def test_a_flood_arrives_whole_in_flat_memory_and_its_end_is_explained(start):
    script = "yes 'step 1 loss 2' | head -c 400000000; echo; read line; echo 'error: at the very end' >&2; exit 1"
    job = start(
        *ERRORKIT, "run", "--report", "report.json", "--", "sh", "-c", script, stdin=subprocess.PIPE, text=False
    )
    assert sum(len(job.stdout.read(10**6)) for _ in range(400)) == 400_000_000
    assert psutil.Process(job.pid).memory_info().rss < 100 * limits.MIB
    job.communicate(b"\n")
    report = json.loads(Path("report.json").read_text())
    assert (report["root_cause"]["message"], report["notes"]) == (
        "error: at the very end",
        ["Only the last 8 MiB of output were kept and read."],
    )


def test_a_slow_reader_loses_nothing_and_is_no_hang(start):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    job = start(*ERRORKIT, "run", "--hang-timeout", "2", "--", "head", "-c", "5000000", "/dev/zero", stdout=writing)
    os.close(writing)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(4)
    with open(reading, "rb") as reader:
        assert len(reader.read()) == 5_000_000
    assert job.wait(PATIENCE) == 0


@pytest.mark.parametrize("command", ["yes", "python -c 'while True: print(1)'"])
def test_a_reader_that_has_gone_is_felt_by_the_job_and_is_no_ranks_fault(command):
    script = f'"$@" {command} | head -1; exit ${{PIPESTATUS[0]}}'
    plain, under = (execute("bash", "-c", script, "bash", *run) for run in ([], RUN))
    assert under.returncode == plain.returncode != 0
    assert under.stderr == plain.stderr + "errorkit: the reader of the output had gone\n"


def test_the_first_write_after_the_reader_has_gone_fails(start):
    job = start(*RUN, "sh", "-c", "echo a; read line; sleep 0.5; echo b", stdin=subprocess.PIPE)
    job.stdout.readline()
    job.stdout.close()
    job.stdin.close()
    assert job.wait(PATIENCE) == 141


def test_a_job_that_takes_a_broken_pipe_in_its_stride_succeeds():
    source = "import os\ntry:\n    while True: os.write(1, b'y\\n')\nexcept BrokenPipeError: pass"
    done = execute("bash", "-c", '"$@" | head -1; exit ${PIPESTATUS[0]}', "bash", *RUN, PYTHON, "-c", source)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", "1</dev/null"])
@pytest.mark.parametrize("command", ["seq 10", "true"])
def test_the_job_itself_meets_an_output_that_takes_nothing(command, redirection):
    plain, under = (execute("bash", "-c", f'"$@" {command} {redirection}', "bash", *run) for run in ([], RUN))
    assert (under.returncode, under.stderr.partition("\nRoot cause")[0]) == (plain.returncode, plain.stderr)


@pytest.mark.parametrize(("status", "expected"), [(0, 1), (3, 3)])
def test_output_past_a_size_limit_is_never_a_success(status, expected):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # noqa: E731
    with open("out", "w") as out:
        done = supervise("sh", "-c", f"seq 100000; exit {status}", stdout=out, preexec_fn=limit)
    assert (done.returncode, "ome output was lost: File too large" in done.stderr) == (expected, True)
    assert done.root["exit_code"] == (status or None)


@pytest.mark.parametrize("command", ["yes", "seq 100000"])
@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT])
def test_a_time_limit_ends_a_run_whose_reader_has_stalled(command, stderr, start):
    job = start(*ERRORKIT, "run", "--timeout", "1", "--report", "report.json", *command.split(), stderr=stderr)
    assert job.wait(PATIENCE) == 124
    assert json.loads(Path("report.json").read_text())["root_cause"]["kind"] == "timeout"


@pytest.mark.parametrize("command", ["yes", "seq 100000"])
def test_so_does_sigterm(command, start):
    job = start(*RUN, *command.split())
    job.stdout.readline()
    job.terminate()
    assert job.wait(PATIENCE) == 143
