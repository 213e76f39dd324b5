"""What a message says below its first line, whom it names, and what its rule advises."""

import pytest

from support import NCCL_COUNTS, explain_log, traceback_text

NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error"
STUCK = "[rank{0}]:[F101 10:00:00.1 ProcessGroupNCCL.cpp:1] [PG ID 0 Rank {0}] ProcessGroupNCCL's watchdog got stuck\n"
TIMEOUT = "RuntimeError: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)"


def root(log):
    return explain_log(log).root_cause


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (f"{NCCL}\nncclSystemError: a call failed.\nLast error:\nthe segment is full", " - the segment is full"),
        ("RuntimeError: the actor died\nReason: its node is gone", " - its node is gone"),
        ("ValueError: the shapes differ\nleft has 3 rows", "ValueError: the shapes differ"),
        ("ConfigError: ----------\nthe queue has no name", " - the queue has no name"),
        ("KeyError: 'x'\ncopying the results", "KeyError: 'x'"),
        ("KeyError: 0\ncopying the results", "KeyError: 0"),
        ("KeyError: ''\ncopying the results", "KeyError: ''"),
        ("ValueError: 配置为空\ncopying the results", "ValueError: 配置为空"),
    ],
)
def test_a_reason_below_the_first_line_is_in_the_summary(error, ending):
    assert root(traceback_text(error)).summary.endswith(ending)


def test_rules_see_below_the_first_line():
    assert (
        "/dev/shm"
        in explain_log(traceback_text(f"{NCCL}\nLast error:\n/dev/shm/nccl-a: No space left on device")).advice
    )


def test_a_long_message_leaves_room_for_its_cause():
    log = f'Exception in thread "main" a.JobException: {"row " * 300}\n\tat A.b(A.java:1)\nCaused by: a.SqlException: no such column\n'
    summary = root(log).summary
    assert (summary.endswith("... (caused by a.SqlException: no such column)"), len(summary)) == (True, 400)


@pytest.mark.parametrize(("lines", "cut"), [(5, False), (100, True)])
def test_a_message_that_is_cut_says_so(lines, cut):
    message = root(traceback_text("ValueError: the keys differ" + "\n\tkey" * lines)).message
    assert message.endswith("[the rest of the message was cut]") == cut


@pytest.mark.parametrize(
    ("log", "summary"),
    [
        (
            traceback_text("KeyError: 1")
            + "Error in rule count:\n    jobid: 3\nExiting because a job execution failed.\n",
            "KeyError: 1 (in rule count)",
        ),
        (
            "ERROR ~ Error executing process > 'SORT (2)'\n\nCaused by:\n"
            "  Process `SORT (2)` terminated with an error exit status (1)\n\n"
            "Command error:\n  sort: cannot read: in.txt\n" + "DEBUG pool finished\n" * 9,
            "sort: cannot read: in.txt (in process SORT (2))",
        ),
        (
            "ERROR ~ Error executing process > 'SORT'\n\nCaused by:\n"
            "  Missing output file(s) `*.txt` expected by process `SORT`\n",
            "Missing output file(s) `*.txt` expected by process `SORT` (in process SORT)",
        ),
    ],
)
def test_a_workflows_step_is_named(log, summary):
    assert root(log).summary == summary


@pytest.mark.parametrize(
    ("log", "rank"),
    [
        (
            traceback_text(
                "RuntimeError: [Rank 0]: Ranks 3 failed to pass monitoredBarrier in 9 ms", prefix="[rank0]: "
            ),
            3,
        ),
        (NCCL_COUNTS.format(0, 9, 8) + NCCL_COUNTS.format(1, 9, 8) + NCCL_COUNTS.format(2, 8, 8), 2),
        (traceback_text(TIMEOUT, prefix="[rank0]: ") + STUCK.format(1), 1),
    ],
)
def test_the_culprit_that_a_timeout_names(log, rank):
    assert (root(log).kind, root(log).rank) == ("hang", rank)


@pytest.mark.parametrize(
    "log", [NCCL_COUNTS.format(0, 9, 8) + NCCL_COUNTS.format(1, 9, 8), STUCK.format(0) + STUCK.format(1)]
)
def test_ranks_that_all_say_the_same_name_no_culprit(log):
    assert explain_log(log).confidence == "low"


@pytest.mark.parametrize(
    ("log", "retryable", "advice"),
    [
        (traceback_text("OSError: [Errno 98] Address already in use"), None, "holds the port"),
        (
            traceback_text("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"),
            None,
            "nvidia-smi",
        ),
        (traceback_text("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 9 bytes"), None, "nvidia-smi"),
        (traceback_text("pool.OutOfMemoryError: Out of memory allocating 9 bytes"), None, "heap limit"),
        (traceback_text("CUDADriverError: CUDA_ERROR_ILLEGAL_ADDRESS: bad access"), None, "CUDA_LAUNCH_BLOCKING"),
        (traceback_text("CUDARuntimeError: cudaErrorLaunchFailure: it failed"), None, "CUDA_LAUNCH_BLOCKING"),
        (traceback_text("OSError: [Errno 24] Too many open files"), None, "ulimit -n"),
        ("NVRM: Xid (PCI:0000:b9:00): 79, pid=41, GPU has fallen off the bus.\n", True, "Suspect the GPU"),
        (
            "Reason: Evicted\nMessage: Pod ephemeral local storage usage exceeds the total limit\n",
            False,
            "Ask for more",
        ),
        ("srun: error: n1: task 0: Hangup\n", None, "terminal"),
        ("TERM_PREEMPT: job killed after preemption.\n", True, "Run again"),
        ("=>> PBS: job killed: cput 99 exceeded limit 60\n", None, "more time"),
    ],
)
def test_advice_and_whether_to_retry(log, retryable, advice):
    report = explain_log(log)
    assert (report.retryable, advice in report.advice) == (retryable, True)


@pytest.mark.parametrize(
    ("line", "is_a_cause"),
    [
        ("[PG 0 Rank 0]  failure detected by watchdog at work sequence id: 9 PG status: last enqueued work: 9", False),
        ("Stack trace of the failed collective not found, potentially because FlightRecorder is disabled.", False),
        ("[PG 0 Rank 0] First PG on this rank to signal dumping.", False),
        ("[PG 0 Rank 0] Observed flight recorder dump signal from another rank via TCPStore.", False),
        ("[PG 0 Rank 0] ProcessGroupNCCL preparing to dump debug info. Include stack trace: 1", False),
        ("Could not write the stack trace of the sampler", True),
    ],
)
def test_what_nccls_watchdog_logs_on_its_way_out_is_no_cause(line, is_a_cause):
    log = (
        f"[rank0]:[E101 10:00:00.1 P.cpp:1] {line}\n[rank1]:[E101 10:00:00.2 P.cpp:1] {line} Again.\n"
        "[rank0]:[E101 10:00:00.3 P.cpp:1] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
        "E0101 10:00:01.000 7 api.py:1] failed (exitcode: 1) local_rank: 2 (pid: 42) of binary: python\n"
    )
    assert any(line[-30:] in group.summary for group in explain_log(log).groups) == is_a_cause


CYTHON = (
    'Traceback (most recent call last):\n  File "/app/job.py", line 3, in load\n    table[key]\n'
    '  File "tables/_index.pyx", line 90, in tables._index.find\n{}KeyError: 7\n'
)


@pytest.mark.parametrize(
    ("source", "file"), [("", "/app/job.py:3"), ("    raise KeyError(key)\n", "tables/_index.pyx:90")]
)
def test_cython_with_no_source_is_a_library_and_keeps_its_fingerprint(source, file):
    report = explain_log(CYTHON.format(source))
    assert f"File        {file}\n" in str(report)
    assert report.fingerprint == "f5127a24833e7557"  # As version 0.1.0 gives it.


def test_an_applications_xid_does_not_blame_the_host():
    report = explain_log("NVRM: Xid (PCI:0000:b9:00): 31, pid=41, MMU Fault\n")
    assert (report.failed, report.retryable) == (True, None)
    assert "without it" not in (report.advice or "")
