"""Each signal reaches the command once, however it was sent."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from errorkit.supervise.signals import WITNESS_SOURCE
from support import CHECKPOINT, ERRORKIT, PATIENCE, PYTHON, RUN, execute, wait_for_file, wait_until, write


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_the_job_may_take_its_time(send, start):
    job = start(
        *ERRORKIT, "run", "--grace-period", "0.1", "--", PYTHON, write("job.py", CHECKPOINT), start_new_session=True
    )
    wait_for_file("up")
    send(job.pid, signal.SIGTERM)
    out, err = job.communicate(timeout=PATIENCE)
    assert (job.returncode, out) == (7, "checkpointed after 1\n")
    assert err.endswith("Cancelled: told to stop from outside (SIGTERM)\n")


def test_a_rank_may_take_its_time_when_the_same_signal_has_ended_another(start):
    script = f'[ "$RANK" = 0 ] && exec python {write("job.py", CHECKPOINT)}; exec sleep 600'
    job = start(*ERRORKIT, "run", "-n", "2", "--grace-period", "0.1", "sh", "-c", script, start_new_session=True)
    wait_for_file("up")
    wait_until(lambda: "sleep" in [each.name() for each in psutil.Process(job.pid).children()])
    os.killpg(job.pid, signal.SIGTERM)
    assert job.communicate(timeout=PATIENCE)[0] == "checkpointed after 1\n"


def test_sigterm_still_kills_a_process_that_is_blocked_in_c(start):
    source = "import ctypes\nlibc = ctypes.PyDLL(None)\nopen('up', 'w').write('.')\nwhile True: libc.pause()"
    job = start(*RUN, PYTHON, write("job.py", source))
    wait_for_file("up")
    job.terminate()
    assert job.wait(PATIENCE) == 143


# Python's handlers would merge some of them.
COUNT = """
    import os, signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print(flush=True)
    for line in sys.stdin:
        got = []
        while info := signal.sigtimedwait(signal.valid_signals(), 0.6 if len(got) >= int(line) else 60):
            got.append(info.si_signo)
        print(*sorted(got), flush=True)
"""
# A signal to stop and one to continue cancel each other while they wait.
UNCOUNTED = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGCONT}


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_arrives_once(send, start):
    job = start(*RUN, PYTHON, write("job.py", COUNT), start_new_session=True, stdin=-1, bufsize=1)
    job.stdout.readline()
    # Until the witness has started and unblocked its signals, its Python can discard a SIGPIPE or a SIGXFSZ.
    (witness,) = (each for each in psutil.Process(job.pid).children() if WITNESS_SOURCE in each.cmdline())
    wait_until(lambda: f"SigBlk:\t{0:016}" in Path(f"/proc/{witness.pid}/status").read_text())
    for numbers in (sorted(signal.valid_signals() - UNCOUNTED), [signal.SIGCONT], [signal.SIGRTMIN] * 5):
        print(len(numbers), file=job.stdin)
        for number in numbers:
            send(job.pid, number)
        assert job.stdout.readline().split() == [str(int(number)) for number in numbers]
    assert (job.communicate(), job.returncode) == (("", ""), 0)


def test_signals_to_the_group_and_to_errorkit_in_quick_succession(start):
    job = start(*RUN, PYTHON, write("job.py", COUNT), start_new_session=True, stdin=-1, bufsize=1)
    job.stdout.readline()
    print(4, file=job.stdin)
    for send, number in ((os.killpg, 10), (os.kill, 15), (os.kill, 40), (os.killpg, 40)):
        send(job.pid, number)
    assert job.stdout.readline() == "10 15 40 40\n"


def test_signals_are_passed_on_after_the_witness_was_killed(start):
    job = start(*RUN, "sh", "-c", "echo; exec sleep 600")
    job.stdout.readline()
    next(each for each in psutil.Process(job.pid).children() if "-I" in each.cmdline()).kill()
    job.terminate()
    assert job.wait(PATIENCE) == 143


@pytest.mark.parametrize("traps", ["HUP INT WINCH USR1 PIPE XFSZ CHLD RTMIN", "TTOU"])
def test_ignored_signals_stay_ignored_and_no_others_are(traps):
    script = f'trap "" {traps}; "$@" grep -E "^Sig(Ign|Blk)" /proc/self/status; exit'
    plain, under = (execute("bash", "-c", script, "bash", *run).stdout for run in ([], RUN))
    assert (under, "SigIgn" in plain) == (plain, True)


def test_a_job_that_is_continued_by_its_pid_alone_takes_errorkit_along(start):
    job = start(*RUN, "sh", "-c", "echo $$; kill -STOP $$; echo again", preexec_fn=os.setpgrp)
    pid = int(job.stdout.readline())
    wait_until(lambda: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED)
    os.kill(pid, signal.SIGCONT)
    assert (job.communicate(timeout=PATIENCE)[0], job.returncode) == ("again\n", 0)


def test_with_no_shell_to_continue_it_a_suspended_job_still_meets_its_time_limit():
    limit = ["--timeout", "0.5", "--grace-period", "0.1"]
    assert execute(*ERRORKIT, "run", *limit, "sh", "-c", "kill -STOP $$").returncode == 124
