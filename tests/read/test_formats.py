"""Native programs, other runtimes, launchers and schedulers."""

import pytest

from errorkit.read.logs import launchers, native, reports, runtimes
from errorkit.read.logs.catalogue import catalogue
from errorkit.read.logs.lines import Lines
from errorkit.render import wording
from support import PEER_LOST, TIMED_OUT, explain_log, functions, traceback_text

FORMATS = (*launchers.FORMATS, *native.FORMATS, *runtimes.FORMATS, runtimes.EXCEPTION, *runtimes.COMPLAINTS)
FORMATS += (reports.VERDICT, *native.BY_LEVEL.values())


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.markers[0])
def test_each_format_reads_its_own_example_even_far_from_the_ends_of_a_log(format):
    line = Lines().restore(format.example.partition("\n")[0])[0]
    assert catalogue(()).match(line.text.strip(), line.level)[0] is format
    if not {" failed", "FAILED ", " line "} & set(format.markers):
        assert explain_log("calm\n" * 100 + format.example + "\n" * 100).groups


def entry(rank, code, host="gpu-1", local_rank=None, traceback="To enable traceback see: https://pytorch.org"):
    local_rank = rank if local_rank is None else local_rank
    return f"[{rank}]:\n  time      : 2026-01-01_10:00:00\n  host      : {host}\n  rank      : {rank} (local_rank: {local_rank})\n  exitcode  : {code} (pid: {900 + rank})\n  error_file: <N/A>\n  traceback : {traceback}\n"


SUMMARY = (
    traceback_text("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    + "=====\ntrain.py FAILED\nFailures:\n"
)
STEP = "slurmstepd: error: *** STEP 1.0 ON n1 CANCELLED AT 2026-01-01T10:00:00{} ***\n"
LOST = traceback_text(PEER_LOST, prefix="[rank0]: ")
CASES = {
    "c++": (
        "terminate called after throwing an instance of 'std::bad_cast'\n  what():  no\njob.sh: line 2: 41 Aborted   ./a\n",
        {"summary": "std::bad_cast: no", "signal": "SIGABRT", "pid": 41},
    ),
    "assert": (
        "a: a.cc:4: int main(): Assertion `n > 0' failed.\nAborted (core dumped)\n",
        {"summary": "Killed by SIGABRT (aborted): Assertion `n > 0' failed", "frames": ["main"]},
    ),
    "glog": (
        "F0101 10:00:00.1 42 a.cc:7] Check failed: n > 0\n*** Check failure stack trace: ***\n    @ 0x7f01 Fail()\n    @ 0x7f02 main\n",
        {"summary": "Check failed: n > 0", "frames": ["main", "Fail"]},
    ),
    "java": (
        'Exception in thread "main" java.lang.IllegalStateException: no\n\tat a.B.run(B.java:4)\n\tat a.B.main(B.java:9)\nCaused by: java.io.IOException: disk\n\tat java.base/a.C.read(Native Method)\n',
        {
            "summary": "java.lang.IllegalStateException: no (caused by java.io.IOException: disk)",
            "frames": ["a.B.main", "a.B.run"],
        },
    ),
    "go": (
        "panic: boom\n\ngoroutine 1 [running]:\nmain.add(0x1)\n\t/m.go:3 +0x19\nmain.main()\n\t/m.go:9\n\ngoroutine 2 [sleep]:\ntime.Sleep()\n\t/t.go:1\n",
        {"summary": "panic: boom", "frames": ["main.main", "main.add"]},
    ),
    "rust": (
        "thread 'main' panicked at m.rs:4:9:\nboom\nstack backtrace:\n   0: m::add\n             at ./m.rs:4:9\n   1: m::main\n",
        {"summary": "panic: boom", "frames": ["m::main", "m::add", None]},
    ),
    "old rust": (
        "thread 'main' panicked at 'boom', m.rs:4:9\nnote: run with `RUST_BACKTRACE=1`\n",
        {"summary": "panic: boom"},
    ),
    "node": (
        "/a.js:1\nthrow e\n^\n\nError: boom\n    at run (/a.js:1:7)\n    at /a.js:9:1\n\nNode.js v20.1.0\n",
        {"summary": "Error: boom", "frames": [None, "run"]},
    ),
    "torchrun": (
        SUMMARY + entry(0, -15) + entry(5, -11, local_rank=1),
        {"rank": 5, "local_rank": 1, "host": "gpu-1", "signal": "SIGSEGV"},
    ),
    "torchrun with a record": (
        SUMMARY
        + entry(0, 1, traceback=traceback_text(PEER_LOST))
        + entry(1, 1, traceback=traceback_text("KeyError: 1")),
        {"rank": 1, "summary": "KeyError: 1"},
    ),
    "old torchrun": (
        'Root Cause:\n[0]:\n  time: 2021-07-01_10:00:00\n  rank: 1 (local_rank: 1)\n  exitcode: -9 (pid: 42)\n  msg: "Signal 9"\n',
        {"rank": 1, "signal": "SIGKILL"},
    ),
    "a local rank": (
        traceback_text("KeyError: 1", prefix="[default1]:") + SUMMARY + entry(5, 1, local_rank=1),
        {"rank": 5, "summary": "KeyError: 1"},
    ),
    "no prefix": (
        traceback_text("KeyError: 1") + SUMMARY + entry(0, -15) + entry(1, 1),
        {"rank": 1, "summary": "KeyError: 1"},
    ),
    "argparse": (
        "train.py: error: unrecognized arguments: --x\nE0101 10:00:00.0 7 api.py:1] failed (exitcode: 2) local_rank: 0 (pid: 900)\n"
        + SUMMARY
        + entry(0, 2),
        {"rank": 0, "summary": "Exited with status 2: train.py: error: unrecognized arguments: --x"},
    ),
    "killed after the grace period": (
        "Unable to shutdown process 901 via 15, forcefully exiting via 9\n" + SUMMARY + entry(1, -9) + entry(2, 3),
        {"rank": 2},
    ),
    "terminated from outside": (
        LOST
        + "E0101 10:00:00.0 7 api.py:1] failed (exitcode: -15) local_rank: 1 (pid: 901)\n"
        + SUMMARY
        + entry(1, -15),
        {"rank": 1, "signal": "SIGTERM"},
    ),
    "lightning": (
        "INFO a.py:2 [rank: 1] Child process with PID 7 terminated with code 4. Forcefully\nKilled\n",
        {"rank": 1, "exit_code": 4},
    ),
    "accelerate": (
        traceback_text("subprocess.CalledProcessError: Command 'x' died with <Signals.SIGSEGV: 11>."),
        {"kind": "signal", "signal": "SIGSEGV"},
    ),
    "a child's last words": (
        "cannot use an index of another model\n"
        + traceback_text("subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1."),
        {"summary": "cannot use an index of another model"},
    ),
    "open mpi 5": (
        "prterun noticed that process rank 3 with PID 0 on node n2 exited on\nsignal 11 (Segmentation fault).\n",
        {"rank": 3, "host": "n2", "pid": None, "signal": "SIGSEGV"},
    ),
    "open mpi tags": (traceback_text("KeyError: 1", prefix="[1,3]<stderr>:"), {"rank": 3}),
    "mpich": (
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   PID 4 RUNNING AT n1\n=   EXIT CODE: 768\n",
        {"exit_code": 3, "host": "n1"},
    ),
    "slurm task": (
        traceback_text("KeyError: 1", prefix=" 2: ")
        + "srun: error: n2: task 2: Exited with exit code 1\nsrun: Terminating StepId=1.0\n"
        + STEP.format("")
        + "srun: error: n1: tasks 0-1,3: Killed\n",
        {"rank": 2, "host": "n2"},
    ),
    "slurm's clean-up": (
        STEP.format("")
        + "srun: error: n2: task 2: Exited with exit code 3\nsrun: Terminating StepId=1.0\nsrun: error: n1: task 0: Killed\n",
        {"rank": 2, "exit_code": 3},
    ),
    "scancel": (STEP.format("") + LOST + "srun: error: n1: task 1: Killed\n", {"kind": "cancelled"}),
    "preemption": (STEP.format(" DUE TO PREEMPTION"), {"kind": "cancelled", "retryable": True}),
    "time limit": ("Received 15 death signal\n" + STEP.format(" DUE TO TIME LIMIT"), {"kind": "timeout"}),
    "a cause before the time limit": (
        traceback_text("KeyError: 1") + STEP.format(" DUE TO TIME LIMIT"),
        {"summary": "KeyError: 1"},
    ),
    "node failure": (
        LOST + STEP.format(" DUE TO NODE FAILURE") + "srun: error: Node failure on n7\n",
        {"host": "n7", "kind": "node", "retryable": True},
    ),
    "slurm's memory limit": (
        LOST + SUMMARY + entry(3, -9) + "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.0\n",
        {"kind": "oom", "rank": 3},
    ),
    "a bare kill": (LOST + SUMMARY + entry(3, -9), {"kind": "signal", "rank": 3}),
    "the watchdog's abort": (
        "[rank0]:[E101 10:00:00.1 P.cpp:6] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)\nAborted (core dumped)\n",
        {"role": "fallout"},
    ),
    "nccl's warning": (
        "n:1:2 [0] shm.cc:8 NCCL WARN Error: No space left on device\n"
        + traceback_text("RuntimeError: NCCL error: unhandled system error"),
        {"summary": "NCCL WARN Error: No space left on device"},
    ),
    "closed pipe": (
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    pipe.recv()\nEOFError\n',
        {"role": "fallout"},
    ),
    "a complaint before fallout": (
        "fatal: bad journal\n" + traceback_text("BrokenPipeError: [Errno 32] Broken pipe"),
        {"summary": "Exited: fatal: bad journal"},
    ),
    "a loader's worker was hung up on": (
        traceback_text("ConnectionResetError: reset")
        + traceback_text("RuntimeError: DataLoader worker (pid 7) is killed by signal: Hangup. "),
        {"signal": "SIGHUP", "pid": 7},
    ),
    "horovod": (
        "Mon Jan  5 10:00:00 2026[0]<stderr>:terminate called after throwing an instance of 'gloo::IoException'\n"
        "Mon Jan  5 10:00:00 2026[0]<stderr>:Aborted (core dumped)\nProcess 0 exit with status code 134.\n"
        "Mon Jan  5 10:00:00 2026[1]<stderr>:Segmentation fault (core dumped)\nProcess 1 exit with status code 139.\n",
        {"kind": "signal", "signal": "SIGSEGV", "rank": 1},
    ),
    "jax": (
        "0: F0101 10:00:00.1 42 client.h:77] Terminating process because the JAX distributed service detected fatal errors.\n",
        {"role": "fallout"},
    ),
    "deepspeed's clean-up explains nothing": (
        "[INFO] [launch.py:178:sigkill_handler] Killing subprocess 204\npdsh@a: b: ssh exited with exit code 3\n",
        {"summary": "Exited with status 3"},
    ),
    "a kill has no last words": (
        "saving the model now\npdsh@a: b: ssh exited with exit code 247\n",
        {"summary": "Exited with status 247 (likely SIGKILL)"},
    ),
    "glog's fatal level aborts": (
        "F0101 10:00:00.1 42 net.cc:7] Unknown layer type\nAborted (core dumped)\n",
        {"summary": "Unknown layer type", "signal": "SIGABRT"},
    ),
    "tensorflow's form of it": (
        "2026-01-01 10:00:00.1: F tensorflow/core/a.cc:7] No such device\njob.sh: line 2: 41 Aborted   ./a\n",
        {"summary": "No such device", "signal": "SIGABRT", "pid": 41},
    ),
    "a compiler's first error": (
        "a.cc:1:2: error: no b\n"
        + "    1 | b c d\n      |   ^ here\n" * 9
        + "a.cc:1:4: error: no c\nmake: *** [all] Error 1\n",
        {"message": "a.cc:1:2: error: no b"},
    ),
    "rustc": (
        "error[E0308]: mismatched types\n --> m.rs:1:25\nerror: aborting due to 1 previous error\nmake: *** [all] Error 1\n",
        {"summary": "error[E0308]: mismatched types"},
    ),
    "a linker, in gh's view of a run": (
        "".join(
            f"build\tRun make\t2026-01-01T10:00:00.1Z {line}\n"
            for line in ("a.cc:(.text+0x5): undefined reference to `f'", "ld failed", "make: *** [all] Error 1")
        ),
        {"summary": "Exited with status 1: a.cc:(.text+0x5): undefined reference to `f'"},
    ),
    "snakemake": (
        "bash: line 2: get.sh: No such file or directory\nError in rule get:\n    jobid: 4\n"
        "Exiting because a job execution failed. Look above for error message\n",
        {"message": "bash: line 2: get.sh: No such file or directory"},
    ),
    "nextflow": ("Caused by:\n  Process `A (1)` terminated with an error exit status (137)\n", {"exit_code": 137}),
    "an abort, and Slurm's clean-up": (
        "error: bad input\napplication called MPI_Abort(MPI_COMM_WORLD, 1) - process 2\n"
        + STEP.format("")
        + "srun: error: n1: tasks 0-3: Killed\n",
        {"summary": "error: bad input", "rank": 2},
    ),
    "ctrl-c": (
        traceback_text("KeyboardInterrupt") + traceback_text(PEER_LOST),
        {"kind": "cancelled", "signal": "SIGINT"},
    ),
    "hang-up": (
        traceback_text("api.SignalException: Process 9 got signal: 1"),
        {"kind": "cancelled", "signal": "SIGHUP"},
    ),
    "the rank that did not time out": (
        "".join(traceback_text(TIMED_OUT, prefix=f"[rank{rank}]: ") for rank in (0, 1, 3)),
        {"kind": "hang", "rank": 2},
    ),
}


@pytest.mark.parametrize(("log", "expected"), CASES.values(), ids=CASES)
def test_the_verdict(log, expected):
    report = explain_log(log)
    found = report.root_cause._asdict() | {"frames": functions(report.root_cause), "retryable": report.retryable}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    "log",
    [
        "panic: boom [recovered]\n\tpanic: boom\n\ngoroutine 1 [running]:\nmain.main()\n\t/m.go:9\n",
        STEP.format(" DUE TO TIME LIMIT") + STEP.format(" DUE TO TIME LIMIT").replace("STEP", "JOB"),
    ],
)
def test_what_a_tool_says_twice_is_shown_once(log):
    assert set(wording.others(explain_log(log))) <= {"Restated by"}


@pytest.mark.parametrize(
    "name", ["c++", "java", "torchrun with a record", "node failure", "time limit", "a bare kill", "argparse"]
)
@pytest.mark.parametrize("part", [str, wording.verdict])
def test_errorkits_own_report_gives_the_same_verdict(name, part):
    report = explain_log(CASES[name][0])
    again = explain_log(traceback_text(PEER_LOST, prefix="[rank9]: ") + part(report) + "\n").root_cause
    assert (again.summary, again.kind, again.rank) == (
        report.root_cause.summary,
        report.root_cause.kind,
        report.root_cause.rank,
    )
