"""What the text shows, and what it leaves out."""

import os
import pty
import sys
import termios

import pytest

import errorkit
from errorkit.render import text
from support import SEGFAULT, cli, explain_log, supervise_python, traceback_text, write

DEEP = "/very/" + "long/" * 30 + "train.py"
CALLED = "subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1."


def rows(report):
    return {line[2:14].strip(): line[14:] for line in str(report).splitlines() if line[2:3].isupper()}


def test_piped_nothing_is_cut_and_on_a_terminal_no_path_is():
    error = f"FileNotFoundError: {'no such file, ' * 10}{DEEP}"
    report = explain_log(traceback_text(error, file=DEEP).replace("step_2()", f"load({'a, ' * 60})"))
    assert (f"\n  {error}\n" in str(report), "..." in str(report)) == (True, False)
    narrow = text.joined(text.layout(report, 60, False)).splitlines()
    assert [line.split()[-1] for line in narrow if len(line) > 60] == [DEEP, f"{DEEP}:20"]


@pytest.mark.parametrize("columns", [60, 200])
def test_a_terminals_whole_width_is_used(columns):
    write("job.log", traceback_text("ValueError: " + "word " * 70))
    reader, terminal = pty.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(terminal, (24, columns))
    width = "" if hasattr(termios, "tcsetwinsize") else str(columns)
    cli("explain", "job.log", stdout=terminal, env={"NO_COLOR": "1", "COLUMNS": width})
    assert columns - 5 <= max(map(len, os.read(reader, 9999).decode().splitlines())) <= columns


def test_output_has_no_banners_or_repeats_and_no_row_is_empty():
    before = [
        "loaded the index",
        "=" * 30,
        "step 1",
        "step 20",
        " 10%|#  | 1/9 [2it/s]",
        " 90%|### | 8/9 [3it/s]",
        "[Rank 2] my peer is gone",
    ]
    report = explain_log("".join(f"{line}\n" for line in before) + traceback_text("KeyError: 1", prefix="[rank1]: "))
    assert str(report).split("Output")[1].split("Why")[0].split("\n" + " " * 14) == [
        "      loaded the index",
        "step 20",
        "90%|### | 8/9 [3it/s]\n  ",
    ]
    assert (report.retryable, "Try" in rows(report)) == (False, False)


@pytest.mark.parametrize(
    ("log", "path"),
    [
        (
            traceback_text("KeyError: 1", file="/a/leaf.py") + traceback_text(CALLED, file="/a/middle.py") + traceback_text(CALLED, file="/a/top.py"),
            "top.py > middle.py > leaf.py",
        ),
        (
            traceback_text("KeyError: 1", prefix="[rank2]: ") + traceback_text("ChildFailedError: ", file="/bin/torchrun"),
            "torchrun > train.py (rank 2)",
        ),
        ("Process reader-1:\n" + traceback_text("KeyError: 1", "_bootstrap", file="/lib/python3/multiprocessing/process.py"), "process reader-1"),
        ("Exception in thread reader-1:\n" + traceback_text("KeyError: 1", "_bootstrap_inner", file="/lib/python3/threading.py"), "thread reader-1"),
        (traceback_text(CALLED, file="/a/earlier.py") + traceback_text("KeyError: 1"), None),
    ],
    ids=["scripts", "torchrun", "worker", "thread", "a wrapper that came first"],
)  # fmt: skip
def test_the_way_down_to_the_process_in_a_log(log, path):
    assert rows(explain_log(log)).get("Process") == path


def test_plumbing_is_left_out_unless_it_is_the_jobs_own():
    frames = [("/app/a.py", "wrapper"), ("/site-packages/torch/nn/module.py", "_call_impl"), ("/app/a.py", "forward")]
    log = "".join(f'  File "{file}", line 1, in {function}\n' for file, function in frames)
    shown = str(explain_log(f"Traceback (most recent call last):\n{log}KeyError: 1\n"))
    assert "\n  a.py:1 in wrapper\n  a.py:1 in forward\n" in shown


def test_with_locals_the_failing_frames_values_show():
    done = supervise_python(
        "def divide(other, size):\n    return 1 / size\nouter = 5\ndivide(7, 0)", flags=["--locals"]
    )
    assert "return 1 / size\n      size = 0\n      other = 7\n\n" in done.stderr
    assert "outer = 5" not in done.stderr


CRASH = """Fatal Python error: Segmentation fault

Current thread 0x00007f01 [python] (most recent call first):
  File "/app/a.py", line 3 in load
"""
C_STACK = """
Current thread's C stack trace (most recent call first):
  Binary file "python", at _Py_DumpStack+0x4a [0x51]
  Binary file "/lib/libc.so.6", at +0x3c050 [0x71]
  Binary file "/lib/libc.so.6", at abort+0xd3 [0x72]
  Binary file "/app/libfast.so", at decode_row+0x1f [0x73]
  Binary file "/app/libfast.so", at +0x99 [0x74]
  Binary file "/app/libfast.so", at +0x9a [0x75]
  Binary file "python", at _PyEval_EvalFrameDefault+0xccc [0x52]
  Binary file "/app/libouter.so", at call_python+0x1 [0x76]
"""


@pytest.mark.parametrize("name", ["job.log", "error.json+n-1.journal"])
def test_the_c_stack_adds_where_it_crashed_and_changes_no_fingerprint(name):
    without = errorkit.explain(write(name, CRASH))
    report = errorkit.explain(write(name, CRASH + C_STACK))
    assert [frame[:2] for frame in report.root_cause.frames] == [
        ("load", "/app/a.py"),
        (None, "/app/libfast.so"),
        ("decode_row", "/app/libfast.so"),
    ]
    assert (report.fingerprint, rows(report)["File"]) == (without.fingerprint, "/app/a.py:3")


def test_a_real_crash_has_a_c_stack_from_3_14():
    last = supervise_python(SEGFAULT).root["frames"][-1]
    assert ("_ctypes." in last["file"]) == (sys.version_info >= (3, 14))
