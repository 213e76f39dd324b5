import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import errorkit
from support import PEER_LOST, TIMED_OUT, error_file, explain_log, traceback_text

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def job(*messages, hosts=None, seconds=None, **detail):
    files = []
    for rank, message in enumerate(messages):
        host, second = hosts[rank] if hosts else "a", seconds[rank] if seconds else 100
        if message:
            files.append(
                error_file(
                    f"{rank}.json",
                    message,
                    rank=rank,
                    local_rank=rank % 2,
                    pid=rank + 1,
                    host=host,
                    second=second,
                    **detail,
                )
            )
    return errorkit.explain(*files)


@given(
    ranks=st.integers(2, 40),
    culprit=st.integers(0),
    skews=st.lists(st.integers(-900, 900), min_size=5, max_size=5),
    random=st.randoms(use_true_random=False),
)
def test_a_lone_cause_stays_the_verdict_whatever_the_order_the_clocks_the_copies_and_the_fallout(
    ranks, culprit, skews, random
):
    shutil.rmtree("job", ignore_errors=True)
    culprit %= ranks
    files = [
        error_file(
            f"job/{random.getrandbits(32)}-{rank}.json",
            "KeyError: 'x'" if rank == culprit else random.choice([PEER_LOST, TIMED_OUT, "BrokenPipeError: gone"]),
            second=10_000 + skews[rank // 8] + random.randint(0, 60),
            rank=rank,
            host=f"n{rank // 8}",
            pid=rank % 8 + 1,
        )
        for rank in range(ranks)
    ]
    report = errorkit.explain("job")
    assert (report.root_cause.rank, report.confidence, sum(group.count for group in report.groups)) == (
        culprit,
        "high",
        ranks,
    )
    files += [shutil.copy(file, file.replace(".json", "-copy.json")) for file in random.sample(files, 2)]
    random.shuffle(files)
    again = errorkit.explain(*files)
    assert [(each.summary, each.ranks, each.count) for each in again.groups] == [
        (each.summary, each.ranks, each.count) for each in report.groups
    ]


def test_on_one_host_the_earlier_cause_wins_and_both_are_shown():
    report = job("KeyError: 1", "OSError: disk", seconds=[100.2, 100.1])
    assert ([(group.role, group.ranks) for group in report.groups], report.confidence) == (
        [("cause", (1,)), ("cause", (0,))],
        "medium",
    )


@pytest.mark.parametrize("skew", [-900, 900])
def test_across_hosts_the_odd_one_out_wins_and_the_report_says_why(skew):
    report = job("KeyError: 1", "KeyError: 1", "OSError: disk", hosts="aab", seconds=[1000, 1000, 1000 + skew])
    assert (report.root_cause.rank, "in unknown order" in report.reasons[0]) == (2, True)


def test_the_same_error_on_every_rank():
    assert job(*["KeyError: 1"] * 4).reasons == ("4 ranks failed in this same way, and no other error explains that.",)


def test_the_rank_that_left_no_record():
    report = job(PEER_LOST, None, PEER_LOST, world_size=3)
    assert (report.root_cause.rank, report.confidence) == (1, "low")
    assert "reported nothing (1, 3)" in job(PEER_LOST, None, PEER_LOST, world_size=4).reasons[0]


def test_a_timeout_on_something_outside_the_job_beats_lost_peers():
    report = job(PEER_LOST, "TimeoutError: the bucket did not answer", PEER_LOST)
    assert (report.root_cause.rank, report.root_cause.role, report.confidence) == (1, "cause", "medium")


def test_what_a_rank_raises_after_losing_its_peers_is_fallout():
    log = (
        traceback_text(PEER_LOST, prefix="[rank0]: ")
        + traceback_text("OSError: bad handle", prefix="[rank0]: ")
        + traceback_text("KeyError: 1", prefix="[rank1]: ")
    )
    assert [group.role for group in explain_log(log).groups] == ["cause", "fallout", "fallout"]


def test_failures_that_share_a_host_or_a_local_rank():
    same_host = job("OSError: io", "OSError: io", PEER_LOST, hosts="aab")
    assert (same_host.suspect_hosts, "are on a" in same_host.reasons[1]) == (("a",), True)
    same_slot = job(PEER_LOST, "OSError: io", PEER_LOST, "OSError: io", hosts="aabb")
    assert (same_slot.suspect_hosts, "have local rank 1" in same_slot.reasons[1]) == ((), True)


@pytest.mark.parametrize(
    ("message", "visible", "gpu"),
    [
        (ECC, "4,6", "6"),
        (ECC, "GPU-ab12", "GPU-ab12"),
        (ECC, "", None),
        ("OSError: CUDA out of memory on GPU 0", "4,6", "4"),
        ("OSError: CUDA: GPU 3", "", "3"),
        ("OSError: Xid (PCI:0000:b9:00): 79", "", "PCI 0000:b9:00"),
    ],
)
def test_the_gpu_is_named_as_its_host_knows_it(message, visible, gpu):
    assert job(None, message, env={"CUDA_VISIBLE_DEVICES": visible}).root_cause.gpu == gpu


@pytest.mark.parametrize(
    ("message", "retryable", "hosts"),
    [(ECC, True, ("a",)), ("KeyError: 1", False, ()), ("OSError: io", None, ()), (PEER_LOST, None, ())],
)
def test_whether_a_retry_can_help(message, retryable, hosts):
    report = job(message)
    assert (report.retryable, report.suspect_hosts) == (retryable, hosts)


def test_the_fingerprint_ignores_ranks_addresses_and_temporary_paths():
    one = job("OSError: rank 3 at 0x7f3a1c: /tmp/tmpab12cd/x from 10.0.0.1:99, id 3f2a9c1b-77aa").fingerprint
    assert (
        job(
            None, "OSError: rank 1200 at 0x55ffee00: /tmp/q/y from 192.168.3.77:4100, id 99b1c2d3-0e0e", hosts="ab"
        ).fingerprint
        == one
    )
    assert job("OSError: the disk is gone").fingerprint != one
    assert (
        errorkit.explain(error_file("other.json", "OSError: the disk is gone", function="save")).fingerprint
        != job("OSError: the disk is gone").fingerprint
    )


def test_a_record_and_a_log_of_one_failure_count_once():
    Path("job.log").write_text(traceback_text("KeyError: 1") + traceback_text(PEER_LOST))
    report = errorkit.explain("job.log", error_file("a.json", "KeyError: 1", rank=2, pid=5))
    assert [(group.count, group.ranks) for group in report.groups] == [(1, (2,)), (1, ())]


def test_a_garbled_copy_of_a_record_is_no_second_cause():
    Path("job.log").write_text(
        'Traceback (most recent call last):\n  File "/app/train.py", line 7, in main\nRuntimeError: ConnectionConnec\n'
    )
    assert [
        group.role for group in errorkit.explain("job.log", error_file("a.json", PEER_LOST, rank=2, pid=5)).groups
    ] == ["fallout"]
