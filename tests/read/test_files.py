"""Error files and folders, as other writers and people leave them."""

import json
import os
import socket
from pathlib import Path

import pytest

import errorkit
from errorkit import limits
from errorkit.render import render
from support import PEER_LOST, error_file, functions, traceback_text, write


def pytorch(message="KeyError: 'é'", **extra):
    return {
        "message": {
            "message": message,
            "extraInfo": {"py_callstack": traceback_text(message, "load"), "timestamp": "1700000000"} | extra,
        }
    }


def read(data):
    Path("error.json").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return errorkit.explain("error.json").root_cause


PRETTY = json.dumps(pytorch(), indent=2, ensure_ascii=False)
FORMS = {
    "bom": PRETTY.encode("utf-8-sig"),
    "utf-16 and crlf": PRETTY.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": PRETTY.encode("cp1252"),
    "padded": PRETTY.encode() + b"\0\0\x1a",
    "nan and unknown keys": pytorch() | {"loss": float("nan"), "padding": "x" * 100_000},
    "a lone surrogate": pytorch() | {"name": "\udc80"},
    "float": pytorch(timestamp=1700000000.0),
    "milliseconds": pytorch(timestamp=1700000000000),
    "iso": pytorch(timestamp="2023-11-14T22:13:20Z"),
    "a list of lines": pytorch(py_callstack=traceback_text("", "load").splitlines(True)[1:-1]),
    "a newer version": pytorch()
    | {"errorkit": {"version": 99, "errors": {"new": "shape"}, "rank": [1], "path": 3, "context": 1}},
    "flat": {"message": traceback_text("KeyError: 'é'", "load"), "timestamp": "1700000000"},
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_it_reads_like_a_clean_one(data):
    root = read(data)
    assert (root.summary, functions(root), root.time_ns) == ("KeyError: 'é'", ["load"], 1700000000 * 10**9)


@pytest.mark.parametrize("stamp", [None, "soon", -5, [1], 10**400])
def test_a_time_that_is_missing_is_unknown(stamp):
    assert read(pytorch(timestamp=stamp)).time_ns is None


def test_a_message_with_no_traceback():
    assert read({"message": "OSError: full"}).exception_type == "OSError"
    assert read(pytorch("it broke", py_callstack="NoneType: None\n")).summary == "it broke"


BAD = {
    "is empty": b" \n",
    "is cut off or is not JSON": b'{"message": {"mess',
    "is nested too deeply": b'{"message": ' + b"[" * 100_000,
    "is JSON, but is neither": b'{"lr": 0.1}',
    "is a report of schema 2": b'{"schema": 2, "root_cause": null}',
    "is a damaged report, as report lacks": b'{"schema": 1, "root_cause": null}',
    "is a damaged report, as report.failed": b'{"schema": 1, "root_cause": null, "failed": "yes"}',
}


@pytest.mark.parametrize(("words", "data"), BAD.items(), ids=BAD)
def test_a_bad_file_gets_one_clear_line(words, data):
    with pytest.raises(ValueError, match=f"^error.json {words}.*$"):
        read(data)


def test_json_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", 70_000)
    with pytest.raises(ValueError, match="over the limit"):
        read(pytorch("x" * 100_000))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("value", "words"),
    [("{}", "1,000,000 lists and objects"), ("[]", "1,000,000 lists and objects"), ("0,0,0,0", "3,000,000 values")],
)
def test_json_with_too_many_values_is_refused(value, words, encoding):
    with pytest.raises(ValueError, match=f"^error.json is over the limit of {words} for JSON.$"):
        read(('{"message": "\u0122\\\\", "more": [' + f"{value}," * 1_000_001 + "0]}").encode(encoding))


@pytest.mark.parametrize(
    ("name", "start"), [("job/node.json", "errorkit_node"), ("job/saved.json", "schema"), ("job/stderr", "message")]
)
def test_each_kind_of_json_has_that_limit(name, start):
    write(name, json.dumps({start: 1, "more": [{}] * 1_000_000}))
    with pytest.raises(ValueError, match=f"{name} is over the limit of 1,000,000 lists"):
        errorkit.explain("job")


def test_brackets_in_a_string_or_in_a_log_do_not_count():
    assert read(pytorch() | {"text": '\\"{},[],' * 2_000_000}).summary == "KeyError: 'é'"
    log = '{"message": "start"}\n' + "[] [] [] []\n" * 300_000 + traceback_text("KeyError: {}")
    assert errorkit.explain(write("job.log", log)).root_cause.summary == "KeyError: {}"


def test_the_largest_record_is_read_whole():
    frame = {"function": "f", "file": "a.py", "line": 1, "code": None, "locals": {f"v{n}": "1" for n in range(50)}}
    members = [[{"type": f"Kind{n}Error", "message": "x", "frames": [frame] * 200}] for n in range(127)]
    record = pytorch() | {"errorkit": {"errors": [{"type": "ExceptionGroup", "message": "", "members": members}]}}
    root = read(record)
    assert (len(root.frames), len(root.frames[0].locals)) == (200, 50)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (bytes(range(256)) * 99, "is a binary"),
        (bytes(999), "is a binary"),
        (b"\x1f\x8bnot", "is a damaged archive"),
    ],
)
def test_a_bad_log_gets_one_clear_line(data, words):
    Path("job.log").write_bytes(data)
    with pytest.raises(ValueError, match=f"^job.log {words}"):
        errorkit.explain("job.log")


def test_nothing_to_read():
    os.mkdir("empty")
    for paths, words in [
        ((), "at least one path"),
        (("empty",), "No error file or log is in empty"),
        (("a", "b"), "a does not exist. 1 more could not be read"),
    ]:
        with pytest.raises(ValueError, match=words):
            errorkit.explain(*paths)


def test_bad_files_among_many_are_reported_and_the_rest_are_read():
    report = errorkit.explain(
        error_file("a.json", "KeyError: 1"), write("b.json", "{"), *(f"gone{n}" for n in range(30))
    )
    assert (report.root_cause.summary, report.notes[0].partition(" (")[0]) == (
        "KeyError: 1",
        "b.json is cut off or is not JSON",
    )
    assert report.notes[-1] == "11 more notes like these were cut."


def test_a_folder_full_of_traps():
    error_file("job/deep/error.json", "KeyError: 1")
    write("job/config.json", '{"lr": 1}')
    write("job/data.json", "[1, ")
    write("job/train.py", traceback_text("ValueError: only an example"))
    write("job/empty.log", "")
    write("job/" + "d/" * 40 + "x.log", "x")
    os.mkfifo("job/pipe.log")
    os.mkfifo("job/node.json")
    os.symlink("..", "job/deep/up")
    os.symlink("loop.log", "job/loop.log")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("job/socket.log")
    for name in ("model.pt", "checkpoint", "shard.json"):
        with open(f"job/{name}", "wb") as file:
            file.truncate(50 * 2**30)
    report = errorkit.explain("job")
    assert [group.summary for group in report.groups] == ["KeyError: 1"]
    assert ["32 folders deep" in note for note in report.notes] == [True]
    with pytest.raises(ValueError, match=r"socket\.log cannot be read"):
        errorkit.explain("job/socket.log")


def test_a_file_that_could_be_a_log_and_was_not_read_is_noted():
    write("job/rank0.log", "step 1\ndone\n")
    write("job/settings.yaml", "lr: 1")
    write("job/solver.listing", traceback_text("KeyError: 1"))
    Path("job/rank1.log.gz").write_bytes(b"\x1f\x8bnot")
    report = errorkit.explain("job")
    assert (report.failed, report.confidence) == (False, "medium")
    assert report.notes == (
        "job/rank1.log.gz is a damaged archive.",
        "What could be a log was not read: job/solver.listing. Name a file to have it read.",
    )


@pytest.mark.parametrize(
    ("older", "failed"), [("job.log.1", False), ("job.log-20260101", False), ("job.log.0", True), ("job.log.7", True)]
)
def test_work_counts_in_the_next_part_of_a_rotated_log_but_not_in_another_ranks(older, failed):
    write(f"job/{older}", "step 1\n" + traceback_text("OSError: flaky", "fetch"))
    write("job/job.log", "step 2\nstep 3\nstep 4\n")
    report = errorkit.explain("job")
    assert (report.failed, report.groups[0].example.source) == (failed, f"job/{older}:2")


def test_a_traceback_that_rotation_cut_in_two_is_read_whole():
    head, _, rest = traceback_text("KeyError: 1", "<module>", "load").partition("\n")
    write("job.log.2", "step 1\n")
    write("job.log.1", f"step 2\n{head}\n")
    write("job.log", rest)
    root = errorkit.explain("job.log", "job.log.1", "job.log.2").root_cause
    assert (root.summary, root.source, len(root.frames)) == ("KeyError: 1", "job.log.1:2", 2)


def test_a_folder_that_cannot_be_listed_is_noted(monkeypatch):
    error_file("job/error.json", "KeyError: 1")
    os.mkdir("job/private")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir("/dev/null" if "private" in path else path))
    assert errorkit.explain("job").notes == ("job/private cannot be read (Not a directory).",)


def test_torchruns_folder_gives_ranks_and_attempts_and_counts_a_logged_failure_once():
    run = "logs/none_abcdefgh"
    write(f"{run}/attempt_0/0/error.json", json.dumps(pytorch("OSError: old")))
    write(f"{run}/attempt_1/0/error.json", json.dumps(pytorch(PEER_LOST)))
    write(f"{run}/attempt_1/1/error.json", json.dumps(pytorch("KeyError: 1")))
    write(f"{run}/attempt_1/1/stderr.log", traceback_text("KeyError: 1", "<module>", "load"))
    report = errorkit.explain("logs")
    assert [(group.role, group.ranks, group.count) for group in report.groups] == [
        ("cause", (1,), 1),
        ("fallout", (0,), 1),
    ]
    assert [(each.name, each.summary) for each in report.attempts] == [("attempt 0", "OSError: old")]
    os.makedirs(f"{run}/attempt_2/0")
    assert not errorkit.explain("logs").failed


@pytest.mark.parametrize(("began", "summary"), [(1700000000 - 60, "KeyError: 1"), (1700000000 + 60, PEER_LOST)])
def test_two_agents_folders_are_one_run_only_if_they_overlap(began, summary):
    for name, message, start, end in (
        ("aaaaaaaa", "KeyError: 1", 1700000000 - 99, 1700000000),
        ("bbbbbbbb", PEER_LOST, began, began + 90),
    ):
        write(f"logs/none_{name}/attempt_0/0/error.json", json.dumps(pytorch(message, timestamp=end)))
        os.utime(f"logs/none_{name}/attempt_0/0", (end, end))
        os.utime(f"logs/none_{name}/attempt_0", (start, start))
    assert errorkit.explain("logs").root_cause.summary == summary


def test_loose_files_of_an_earlier_run_are_not_mixed_in():
    error_file("job/0.json", "KeyError: 1", second=100, run="a")
    error_file("job/1.json", "OSError: new", second=200, run="b")
    report = errorkit.explain("job")
    assert (report.root_cause.summary, [each.name for each in report.attempts]) == ("OSError: new", ["a attempt 0"])


def test_a_log_never_makes_errorkit_read_the_files_that_it_names():
    secret = os.path.abspath(write("secret.py", "hidden = 1\n" * 20))
    report = errorkit.explain(
        write("job.log", f'Traceback (most recent call last):\n  File "{secret}", line 1, in <module>\nKeyError: 1\n')
    )
    assert report.root_cause.frames[0].code is None


def test_a_saved_report_opens_after_a_tool_has_quoted_its_numbers():
    saved = json.loads(render(errorkit.explain(write("error.json", json.dumps(pytorch()))), "json"), parse_int=str)
    assert saved["schema"] == "1"
    assert errorkit.explain(write("report.json", json.dumps(saved))).root_cause.summary == "KeyError: 'é'"
