"""Verdicts on stored stacks, of a job that was cancelled."""

import json
import os

import jsonschema
import pytest

import errorkit
from errorkit.render import render
from support import NCCL_COUNTS, ROOT, cli, write

STOP = 1_800_000_000 * 10**9
LIBRARY = "/env/lib/python3.11/site-packages/"
SOURCES = {
    "load": "time.sleep(600)",
    "save": "upload()",
    "step": "dist.all_reduce(x)",
    "sync": "dist.barrier()",
    "halo": "comm.Sendrecv(a, b)",
    "fetch": "sock.recv(8)",
    "take": "with self.lock:",
    "draw": "pick = rng.random()",
    "batch": "batch = next(loader)",
    "serve": "asyncio.run(main())",
    "log": "print(loss.item())",
}
LINES = {name: number for number, name in enumerate(SOURCES, 10)}
BENEATH = {
    "step": ("torch/distributed/distributed_c10d.py", "all_reduce"),
    "sync": ("torch/distributed/distributed_c10d.py", "barrier"),
    "batch": ("torch/utils/data/dataloader.py", "_try_get_data"),
    "serve": ("asyncio/base_events.py", "_run_once"),
    None: ("multiprocessing/connection.py", "_poll"),
}


def at(function, seconds=30, usual=0, asleep=True, busy=True, collective="", workers=(), moved=None, ended=None):
    """Return a process that had stood in `function` for so long, and its workers."""
    since = STOP - seconds * 10**9
    times = f"entered={since}\tarrived={since}"
    rows = [f"@sample\ttime={STOP}\tprogress={STOP - (moved or seconds) * 10**9}"]
    rows += ["@collective\t" + collective.replace(" ", "\t")] if collective else []
    rows += [f"@thread\tasleep={since}" if asleep else "@thread\t" + "busy=True" * busy]
    if function:
        rows += [
            f"@call\tfile=/app/job.py\tfunction={function}\tline={LINES[function]}\t{times}\tusual={usual * 10**9}"
        ]
    if function in BENEATH:
        rows += ["@call\tfile={}{}\tfunction={}\tline=1\t{}".format(LIBRARY, *BENEATH[function], times)]
    rows += [] if ended is None else [f"@ended\ttime={STOP + int(ended * 10**9)}"]
    return "\n".join(rows) + "\n", workers


def cancelled(*ranks, world_size=None, loops=None, output=None):
    """A rank that is None had exited 0. With `output`, the job ended by itself."""
    rows = []

    def add(process, rank, parent):
        pid = 100 + len(rows)
        rows.append({"pid": pid, "parent": parent, "exit_code": -15 if process else 0})
        rows[-1]["ended_ns"] = STOP + (10**8 if process else -20 * 10**9)
        who = f"pid={pid}\tparent={parent}\trank={rank}\tworld_size={world_size or len(ranks)}\targuments=1\ttime=1"
        write(
            f"run/0001-job/n/{pid}-1.journal", f"@process\t{who}\tname=job.py" + "\tworker=True" * (parent > 1) + "\n"
        )
        if process:
            write(f"run/0001-job/n/{pid}-1.stack", process[0])
            for worker in process[1]:
                add(worker, rank, pid)

    for rank, process in enumerate(ranks):
        add(process, rank, 1)
    record = {
        "errorkit_node": 1,
        "host": "n",
        "exit_code": 143,
        "time_ns": STOP + 10**9,
        "stop": {"kind": "cancelled", "message": "told to stop", "signal": "SIGTERM", "time_ns": STOP},
        "processes": rows,
        "sources": {f"/app/job.py:{LINES[name]}": code for name, code in SOURCES.items()},
        "loops": {f"/app/job.py:{LINES[name]}": [[kind, 1, 99]] for name, kind in (loops or {}).items()},
    }
    if output:
        record["stop"] = None
        write("run/0001-job/n/output.log", output)
    write("run/0001-job/n/node.json", json.dumps(record))
    return errorkit.explain("run")


def call(name="all_reduce", number=501, elements=4, more="open=True"):
    return f"group=0 name={name} number={number} elements={elements} dtype=Float {more}".strip()


STEP, CANCELLED = at("step"), ("cancelled", None, "high")
ON_THE_GPU = at("log", asleep=False, collective="open=True")
VERDICTS = {
    "one waits for nobody": ([STEP, at("load"), STEP], ("hang", 1, "high")),
    "the majority may be the stuck ones": ([STEP, at("load"), at("load")], ("hang", 1, "medium")),
    "a short standstill": ([at("step", 7), at("load", 7)], ("hang", 1, "medium")),
    "a moment": ([at("step", 3), at("load", 3)], CANCELLED),
    "within its rhythm": ([STEP, at("load", usual=20)], CANCELLED),
    "just past its rhythm": ([STEP, at("load", usual=12)], ("hang", 1, "medium")),
    "ended by the stop": ([at("step", ended=0.2), at("load", ended=0.2)], ("hang", 1, "high")),
    "over before the stop": ([at("step", ended=-5), at("load", ended=-5)], CANCELLED),
    "alone, briefly": ([at("load", 8)], CANCELLED),
    "alone": ([at("load")], ("hang", 0, "medium")),
    "alone, for long": ([at("load", 600)], ("hang", 0, "high")),
    "computing in C": ([STEP, at("save", asleep=False)], CANCELLED),
    "retrying in C": ([STEP, at("save", asleep=False, busy=False)], ("hang", 1, "medium")),
    "naps that return": ([STEP, at("load", asleep=False, busy=False)], CANCELLED),
    "a socket that is silent": ([at("fetch")], ("hang", 0, "medium")),
    "a socket that delivers": ([at("fetch", asleep=False, busy=False)], CANCELLED),
    "an event loop that sleeps": ([at("serve")], ("hang", 0, "medium")),
    "an event loop that wakes": ([at("serve", asleep=False, busy=False)], CANCELLED),
    "peers that spin in MPI": ([at("halo", asleep=False), at("load")], ("hang", 1, "high")),
    "peers on sockets": ([at("fetch"), at("take"), at("fetch")], ("hang", 1, "high")),
    "a lock that a stuck rank holds": ([at("take"), at("load"), STEP], ("hang", 1, "high")),
    "another collective": ([STEP, STEP, at("sync")], ("hang", 2, "medium")),
    "two against two": ([STEP, STEP, at("sync"), at("sync")], ("hang", None, "medium")),
    "all in one collective": ([STEP, STEP], ("hang", None, "medium")),
    "all in one place": ([at("load"), at("load")], ("hang", None, "medium")),
    "one has left": ([STEP, None, STEP], ("exit", 1, "high")),
    "the others have finished": ([None, at("load"), None], ("hang", 1, "medium")),
    "the others have finished, and it waits": ([None, STEP, None], ("hang", 1, "medium")),
    "work is queued on the GPU": ([ON_THE_GPU, at("load")], ("hang", 1, "high")),
    "nothing is queued on the GPU": ([at("log", asleep=False), at("load")], CANCELLED),
    "a loader's worker": ([STEP, at("batch", workers=[at(None), at("load")])], ("hang", 1, "high")),
    "a loader's worker at work": ([STEP, at("batch", workers=[at(None), at("load", 1)])], CANCELLED),
}


@pytest.mark.parametrize(("ranks", "verdict"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(ranks, verdict):
    report = cancelled(*ranks)
    assert (report.root_cause.kind, report.root_cause.rank, report.confidence) == verdict


@pytest.mark.parametrize(
    ("kind", "peer", "moved", "verdict"),
    [
        ("waiting", STEP, None, ("hang", "high")),
        ("waiting", STEP, 1, ("cancelled", "high")),
        ("open", STEP, None, ("hang", "medium")),
        ("open", None, None, ("cancelled", "high")),
        ("bounded", STEP, None, ("cancelled", "high")),
    ],
)
def test_a_loop_is_judged_by_its_kind_and_by_who_waits(kind, peer, moved, verdict):
    report = cancelled(at("draw", asleep=False, moved=moved), peer, loops={"draw": kind})
    assert (report.root_cause.kind, report.confidence) == verdict


@pytest.mark.parametrize(
    ("odd", "enqueued", "verdict"),
    [
        (at("load"), 8, (1, "high", "stuck for 30 s in load (job.py:10), while 2 others timed out in item")),
        # It came back after the timeout, in the minute before its peers aborted.
        (at("draw", asleep=False, collective="open=True"), 8, (1, "high", "its last enqueued NCCL work is 8, while")),
        # It had begun the collective too.
        (at("draw", asleep=False, collective="open=True"), 9, (1, "medium", "waiting for peers for 30 s in draw")),
    ],
)
def test_a_rank_that_is_only_told_of_nccls_timeout_has_not_timed_out(odd, enqueued, verdict):
    output = "".join(NCCL_COUNTS.format(rank, count, 8) for rank, count in enumerate((9, enqueued, 9)))
    report = cancelled(ON_THE_GPU, odd, ON_THE_GPU, output=output)
    assert (report.root_cause.rank, report.confidence) == verdict[:2]
    assert report.root_cause.summary.startswith(f"Hang: {verdict[2]}")


def test_a_stay_within_a_loop_does_not_excuse_the_loop():
    assert cancelled(at("draw", asleep=False, usual=20), STEP, loops={"draw": "open"}).root_cause.kind == "hang"


def test_ranks_that_keep_meeting_in_one_mpi_call_are_at_work():
    assert cancelled(*[at("halo", asleep=False)] * 2, loops={"halo": "bounded"}).root_cause.kind == "cancelled"


def test_with_ranks_out_of_view_nothing_is_sure():
    assert cancelled(STEP, at("load"), world_size=4).confidence == "medium"
    report = cancelled(STEP, at("sync"), STEP, world_size=4)
    assert (report.root_cause.rank, report.confidence) == (None, "low")


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (at("load", collective=call(number=500, more="")), "stuck for 30 s in load (job.py:10); it never reached all_reduce 501, and 2 others wait"),
        (at("load"), "stuck for 30 s in load (job.py:10), while 2 others wait in all_reduce 501"),
        (at("step", collective=call(elements=8)), "waiting for peers for 30 s in step (job.py:12); it sent 8 elements to all_reduce 501, and the others 4"),
        (at("sync", collective=call("barrier")), "waiting for peers for 30 s in sync (job.py:13); its collective 501 is barrier, and that of the others is all_reduce"),
    ],
)  # fmt: skip
def test_the_flight_recorder_says_how(odd, words):
    report = cancelled(*[at("step", collective=call())] * 2, odd)
    assert (report.root_cause.rank, report.root_cause.summary, report.confidence) == (2, f"Hang: {words}", "high")


def test_sizes_may_differ_in_an_all_to_all():
    ranks = [at("step", collective=call("all_to_all", elements=size)) for size in (4, 4, 8)]
    assert cancelled(*ranks).root_cause.rank is None


def test_many_ranks_fit_one_screen_in_every_format_and_are_saved_whole():
    idle = [at(None)] * 2
    ranks = [
        at("batch", workers=[at(None), at("load")]) if rank == 77 else at("step", workers=idle) for rank in range(512)
    ]
    report = cancelled(*ranks)
    assert [(row.depth, row.count, row.state, row.frames[0].function) for row in report.stacks] == [
        (0, 1, "waiting", "batch"),
        (1, 1, "stuck", "load"),
        (1, 1, "idle", "_poll"),
        (0, 511, "waiting", "step"),
        (1, 1022, "idle", "_poll"),
    ]
    assert len(str(report).splitlines()) <= 23
    assert all("511 ranks (0-76, 78-511)" in render(report, each, False) for each in ("text", "markdown", "html"))
    cli("explain", "run", "-o", "saved.json")
    with open(ROOT / "src/errorkit/schemas/report.schema.json") as schema, open("saved.json") as saved:
        jsonschema.validate(json.load(saved), json.load(schema))
    assert errorkit.explain("saved.json").stacks == report.stacks


def test_a_damaged_file_of_stacks_is_read_as_far_as_it_goes():
    cancelled(STEP, at("load"), STEP)
    path = "run/0001-job/n/101-1.stack"
    for size in range(os.path.getsize(path), -1, -7):
        os.truncate(path, size)
        assert errorkit.explain("run").root_cause.rank in (1, None)


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [
        ({0: 4, 2: 64}, (2, "high")),
        ({0: 64, 2: 64, 3: 4}, (3, "high")),
        ({0: 64, 2: 64}, (None, "medium")),
        ({}, (None, "medium")),
    ],
)
def test_an_abort_over_a_size_is_laid_on_the_rank_that_differs(sizes, verdict):
    for rank, size in sizes.items():
        events = f"@process\tpid={rank + 9}\trank={rank}\n@collective\t" + call(elements=size, more="").replace(
            " ", "\t"
        )
        write(f"run/0001-job/n/{rank + 9}-1.journal", events + "\n")
    write("run/0001-job/n/node.json", json.dumps({"errorkit_node": 1, "host": "n", "exit_code": 1}))
    abort = "terminate called after throwing an instance of 'gloo::EnforceNotMet'\n  what():  op.preamble.length <= op.nbytes. 32 vs 4\n"
    write("run/0001-job/n/output.log", abort)
    report = errorkit.explain("run")
    assert (report.root_cause.rank, report.confidence) == verdict


@pytest.mark.parametrize(("seconds", "shown"), [(60, [(0, 1), (2,)]), (2, [])])
def test_a_job_that_is_stopped_while_one_rank_works_shows_its_stacks_if_the_others_had_long_waited(seconds, shown):
    report = cancelled(at("step", seconds), at("step", seconds), at("draw", 0, asleep=False))
    assert (report.root_cause.kind, sorted(row.ranks for row in report.stacks)) == ("cancelled", shown)
    assert any("had long been waiting" in note for note in report.notes) == bool(shown)
