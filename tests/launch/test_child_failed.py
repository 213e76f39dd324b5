import json
import os
import pickle
import socket
from types import SimpleNamespace

import pytest

import errorkit
from errorkit import ChildFailedError, ErrorHandler, ProcessFailure, record
from support import PEER_LOST, PYTHON, SEGFAULT, error_file, functions, python, traceback_text, write


def recorded(rank, message, second=100.5, code=1):
    return ProcessFailure(rank, 100 + rank, code, error_file(f"{rank}.json", message, second=second, pid=100 + rank))


def died(rank, code, **keywords):
    return ProcessFailure(rank, 100 + rank, code, "", **keywords)


def flat(rank, second):
    return ProcessFailure(
        rank, 100 + rank, 1, write(f"{rank}.json", json.dumps({"message": "flat", "timestamp": second}))
    )


def failing(*failures):
    return ChildFailedError("trainer", {failure.local_rank: failure for failure in failures})


def hand_up(error, **keywords):
    with pytest.raises(type(error)), record(**keywords):
        raise error


@pytest.mark.parametrize(("death", "summary"), [("os.kill(os.getpid(), 9)", "Killed by SIGKILL"), ("1 / 0", "Zero")])
def test_a_file_that_an_earlier_child_left_does_not_hide_this_ones_death(death, summary, start):
    for source in ("{}['old']", death):
        script = (
            f"import errorkit, os\nerrorkit.record(lambda: {source})()"
            if "os." not in source
            else f"import os; {source}"
        )
        child = start(PYTHON, "-c", script, env={"TORCHELASTIC_ERROR_FILE": "error.json"})
        error = failing(ProcessFailure(0, child.pid, child.wait(), "error.json"))
    assert error.root_cause.summary.startswith(summary)


def test_a_file_from_before_the_launcher_began_is_believed_only_after_an_exception():
    os.utime(write("error.json", json.dumps({"message": "flat", "timestamp": 100})), (100, 100))
    summaries = [failing(ProcessFailure(0, 7, code, "error.json")).root_cause.summary for code in (1, -9)]
    assert summaries == ["flat", "Killed by SIGKILL"]


def test_it_needs_a_failure():
    with pytest.raises(AssertionError):
        ChildFailedError("job", {})


def test_the_first_failure_is_the_earliest():
    assert failing(recorded(0, "E: a", 101.1), flat(1, 100)).get_first_failure()[0] == 1
    assert failing(flat(0, 100), recorded(1, "E: a", 100.9), recorded(2, "E: b", 100.2)).get_first_failure()[0] == 2
    assert failing(flat(5, 100), flat(1, 100)).get_first_failure()[0] == 5


def test_pytorchs_layout():
    first, second = flat(3, 100), died(0, -11)
    host = socket.gethostname()
    assert failing(second, first).format_msg("*", "~").splitlines() == [
        "",
        "*" * 53,
        "trainer FAILED",
        "~" * 53,
        "Failures:",
        "[0]:",
        f"  time      : {second.timestamp_isoformat()}",
        f"  host      : {host}",
        "  rank      : 0 (local_rank: 0)",
        "  exitcode  : -11 (pid: 100)  (SIGSEGV)",
        "  error_file: <N/A>",
        "  traceback : Signal 11 (SIGSEGV) received by PID 100",
        "~" * 53,
        "Root Cause (first observed failure):",
        "[1]:",
        f"  time      : {first.timestamp_isoformat()}",
        f"  host      : {host}",
        "  rank      : 3 (local_rank: 3)",
        "  exitcode  : 1 (pid: 103) ",
        "  error_file: 3.json",
        "  traceback : flat",
        "*" * 53,
    ]


def test_str_is_the_layout_cut_to_ten_and_then_the_report():
    error = failing(*(recorded(rank, PEER_LOST) for rank in range(49)), recorded(49, "KeyError: 'x'", 200))
    text = str(error)
    assert text.count("  exitcode  : ") == 10
    assert "<40 MORE FAILURES" in text
    assert "rank      : 49" in text
    assert text.endswith(f"\n\n{error.report}")
    assert errorkit.explain(write("job.log", traceback_text(f"ChildFailedError: {text}"))).root_cause.rank == 49


def test_a_bug_in_ranking_still_leaves_the_layout(monkeypatch):
    monkeypatch.delenv("ERRORKIT_STRICT")
    monkeypatch.setattr("errorkit.launch.child_failed.diagnose", lambda evidence: 1 / 0)
    assert "trainer FAILED" in str(failing(died(0, 1)))


@pytest.mark.parametrize(
    ("make", "rank", "summary"),
    [
        (lambda: [recorded(0, PEER_LOST, 1), recorded(1, "KeyError: 'x'", 9)], 1, "KeyError: 'x'"),
        (lambda: [died(0, -15), died(1, 3)], 1, "Exited with status 3"),
        (lambda: [died(0, -15)], 0, "Killed by SIGTERM"),
        (lambda: [died(0, -15, stopped=False), recorded(1, PEER_LOST)], 0, "Killed by SIGTERM"),
        (lambda: [died(0, -9), recorded(1, "KeyError: 'x'")], 1, "KeyError: 'x'"),
        (lambda: [died(0, -9), recorded(1, PEER_LOST)], 0, "Killed by SIGKILL"),
        (lambda: [recorded(0, "KeyError: 'x'", code=-9)], 0, "KeyError: 'x'"),
        (lambda: [died(0, -9, stopped=True), died(1, 1)], 1, "Exited with status 1"),
        (
            lambda: [died(0, 139), recorded(1, PEER_LOST)],
            0,
            "Exited with status 139 (likely SIGSEGV (segmentation fault))",
        ),
        (lambda: [died(0, -1073741819)], 0, "Exited with status -1073741819 (0xC0000005, Windows access violation)"),
        (lambda: [recorded(0, PEER_LOST, code=-6), died(1, -36)], 1, "Killed by SIGRTMIN+2 (a real-time signal)"),
    ],
)
def test_the_root_cause(make, rank, summary):
    root = failing(*make()).root_cause
    assert (root.rank, root.summary) == (rank, summary)


def test_it_pickles_with_its_report_after_the_files_are_gone(tmp_path):
    error = failing(recorded(0, PEER_LOST), recorded(1, "KeyError: 'x'"))
    for path in tmp_path.glob("*.json"):
        path.unlink()
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.name, copy.failures, str(copy)) == (error.name, error.failures, str(error))


def test_record_hands_up_the_root_cause_through_a_subclass(error_path):
    calls = []

    class Mine(ErrorHandler):
        def dump_error_file(self, rootcause_error_file, error_code=0):
            calls.append((rootcause_error_file, error_code))
            super().dump_error_file(rootcause_error_file, error_code)

    error = failing(recorded(0, PEER_LOST, 1), recorded(1, "KeyError: 'x'", 9, code=7))
    hand_up(error, error_handler=Mine())
    assert calls == [("1.json", 7)]
    assert json.loads(error_path.read_text())["message"] == error.failures[1].message | {"errorCode": 7}


def test_nothing_is_handed_up_for_a_bare_exit(error_path):
    hand_up(failing(died(0, 1)))
    assert not error_path.exists()


def test_a_file_is_made_for_a_signal_or_for_an_error_in_a_log(error_path):
    hand_up(failing(died(0, -11), recorded(1, PEER_LOST)))
    assert json.loads(error_path.read_text())["message"]["errorCode"] == -11
    root = errorkit.explain(error_path).root_cause
    assert (root.kind, root.signal, root.pid) == ("signal", "SIGSEGV", 100)
    hand_up(failing(died(0, 1, log_file=write("a.log", traceback_text("KeyError: 'x'")))))
    assert functions(errorkit.explain(error_path).root_cause) == ["<module>", "main"]


def test_a_flat_file_is_handed_up_as_it_is(error_path):
    hand_up(failing(flat(0, 10)))
    assert json.loads(error_path.read_text()).items() >= {"message": "flat", "timestamp": 10}.items()


def test_another_librarys_error_is_recognised_by_its_shape(error_path):
    def theirs(ours):
        return SimpleNamespace(local_rank=ours.local_rank, pid=ours.pid, exitcode=1, error_file=ours.error_file)

    class Theirs(Exception):
        def __init__(self):
            self.failures = {0: theirs(recorded(0, PEER_LOST, 1)), 1: theirs(recorded(1, "KeyError: 'x'", 9))}

        def get_first_failure(self):
            return 0, self.failures[0]

    hand_up(Theirs())
    assert errorkit.explain(error_path).root_cause.summary == "KeyError: 'x'"


TREE = f"""
    import os, subprocess, sys
    from errorkit import ChildFailedError, ProcessFailure, record

    role, fault, shared = sys.argv[1:]

    def launch(name, roles):
        failures = {{}}
        for rank, child_role in enumerate(roles):  # One after the other, so that the fallout is written first.
            file = os.environ["TORCHELASTIC_ERROR_FILE"] if shared else os.path.abspath(f"{{child_role}}.json")
            env = {{**os.environ, "TORCHELASTIC_ERROR_FILE": file}}
            child = subprocess.Popen([sys.executable, __file__, child_role, fault, shared], env=env)
            failures[rank] = ProcessFailure(rank, child.pid, child.wait(), file)
        raise ChildFailedError(name, failures)

    def decode():
        open("leaf.pid", "w").write(str(os.getpid()))
        if fault == "segfault":
            {SEGFAULT}
        raise KeyError("caption")

    @record
    def main():
        if role == "top":
            launch("agent", ["agent"])
        elif role == "agent":
            launch("trainer", ["sibling", "trainer"])
        elif role == "trainer":
            launch("loader", ["loader"])
        elif role == "sibling":
            raise ConnectionResetError(104, "Connection reset by peer")
        decode()

    main()
"""


@pytest.mark.parametrize("shared", ["", "one path"])
@pytest.mark.parametrize(
    ("fault", "summary", "line"),
    [("raise", "KeyError: 'caption'", 19), ("segfault", "Killed by SIGSEGV (segmentation fault)", 18)],
)
def test_the_top_of_a_tree_names_the_leaf(fault, summary, line, shared, error_path, tmp_path):
    done = python(TREE, "top", fault, shared, env={"TORCHELASTIC_RUN_ID": "run"})
    root = errorkit.explain(error_path).root_cause
    assert (root.summary, root.path, root.pid) == (
        summary,
        ("agent", "trainer 1", "loader"),
        int((tmp_path / "leaf.pid").read_text()),
    )
    assert ("decode", line) in [(frame.function, frame.line) for frame in root.frames]
    assert "agent > trainer 1 > loader" in done.stderr.rpartition("Root cause")[2]
