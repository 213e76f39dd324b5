"""Whole reports. After a deliberate change, run with UPDATE_REPORTS=1 and read the difference."""

import json
import os
import re
import time
from pathlib import Path

import pytest

import errorkit
from errorkit.render import render
from errorkit.render.text import joined, layout
from support import PEER_LOST, error_file, explain_log, overlong, traceback_text, write

EXPECTED = Path(__file__).parent / "expected"
NOON = 1_767_268_800
SOURCES = {"/app/train.py:88": "loss = step(model, batches)", "/app/data.py:41": "return self.work()"}
TORCH = "/opt/venv/lib/python3.11/site-packages/torch/nn/module.py"


@pytest.fixture(autouse=True)
def utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def rank(number, message, second=NOON + 0.5, **detail):
    who = {"rank": number, "local_rank": number % 8, "host": f"gpu-{number // 8:02}", "pid": 4000 + number}
    return error_file(f"job/{number}.json", message, second=second, **who, **detail)


def simple():
    frames = [
        ("main", "/app/train.py", 88, "loss = step(model, next(batches))"),
        *[("_call", TORCH, 9, "return fn()")] * 3,
        ("load_batch", "/app/data.py", 41, "raise ValueError(message)"),
    ]
    error = {
        "type": "ValueError",
        "message": "batch 17 has 0 rows",
        "frames": [dict(zip(("function", "file", "line", "code"), each, strict=True)) for each in frames],
    }
    rank(
        2,
        "ValueError: batch 17 has 0 rows",
        NOON + 2.204,
        errors=[error],
        context={"step": 1200},
        path=["agent", "trainer 2"],
    )
    for number in (0, 1, 3):
        rank(number, PEER_LOST)


def supervised(codes, stacks, **record):
    rows = [{"pid": 1, "name": "torchrun", "exit_code": 1, "ended_ns": (NOON + 10) * 10**9}]
    for number, (code, stack) in enumerate(zip(codes, stacks, strict=True)):
        stopped = {"stopped_ns": (NOON + 8) * 10**9} if code == -15 else {}
        rows.append(
            {"pid": 10 + number, "exit_code": code, "ended_ns": (NOON + (9 if stopped else 7)) * 10**9, **stopped}
        )
        fatal = "Fatal Python error: Segmentation fault\n" if code == -11 else ""
        who = f"pid={10 + number}\tparent=1\trank={number}\tlauncher=torchrun\tname=train.py\targuments=1\ttime=1"
        frames = f'  File "/app/data.py", line 41 in {stack}\n  File "/app/train.py", line 88 in main\n'
        write(
            f"job/1-run/n/{10 + number}-1.journal",
            f"@process\t{who}\n{fatal}Current thread 0x1 (most recent call first):\n{frames}",
        )
    write("job/1-run/n/output.log", "step 1199 loss 2.31\nstep 1200 loss 2.29\n")
    write(
        "job/1-run/n/node.json",
        json.dumps(
            {"errorkit_node": 1, "host": "gpu-00", "exit_code": 1, "processes": rows, "sources": SOURCES, **record}
        ),
    )


def segfault():
    supervised([-15, -11, -15], ["reduce", "decode", "reduce"])


def hang():
    stop = {"kind": "hang", "message": "no output for 600 s", "time_ns": (NOON + 7) * 10**9}
    supervised([-15] * 4, ["reduce", "reduce", "next_batch", "reduce"], stop=stop)


def two_causes():
    rank(1, "OSError: [Errno 28] No space left on device", NOON + 0.1, function="save")
    rank(5, "KeyError: 'label'", NOON + 0.3, function="collate")
    rank(6, PEER_LOST)


def many_ranks():
    for number in range(4096):
        rank(
            number,
            "RuntimeError: CUDA error: uncorrectable ECC error encountered" if number == 777 else PEER_LOST,
            env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"},
        )


@pytest.mark.parametrize("scenario", [simple, segfault, hang, two_causes, many_ranks])
def test_whole_reports(scenario, tmp_path, monkeypatch):
    scenario()
    monkeypatch.setattr(os.path, "realpath", lambda path, **options: path)  # Keeps this test's folder out of the text.
    report = errorkit.explain("job")
    texts = {
        "txt": f"{report}\n",
        "verbose.txt": render(report, "text", verbose=True),
        "md": render(report, "markdown"),
    }
    for extension, text in texts.items():
        path = EXPECTED / f"{scenario.__name__}.{extension}"
        if os.environ.get("UPDATE_REPORTS"):
            write(path, text)
        assert text == path.read_text()
    page = render(report, "html")
    assert (len(page) < 15_000, all(f'id="{name}"' in page for name in ("timeline", "ranks", "errors"))) == (True, True)
    assert not re.search(r"<script|<link|src=|https?:", page)


def test_the_fullest_report_still_fits_one_screen():
    for number in range(40):
        error_file(
            f"job/{number}.json",
            f"Kind{number}Error: " + "word " * 200,
            rank=number,
            host="h" * 90,
            attempt=number % 4,
            context={"a": "b " * 200},
            path=["step"] * 30,
        )
    write("job/torn-error.json", "{")
    lines = joined(layout(errorkit.explain("job"), 80, False)).splitlines()
    assert (len(lines) <= 23, overlong(lines), lines[1].startswith("  Kind")) == (True, [], True)


def test_a_jobs_text_stays_text():
    attack = "[red]x[/] <b>x</b> ``` `` @team [a](b) " + "word " * 7 + "::set-env name=A::b ##[error]c \x07"
    report = explain_log(f"loaded {attack}\n" + traceback_text(f"KeyError: {attack}\n::add-path::x", "<script>"))
    text, markdown, page = (render(report, format, verbose=True) for format in ("text", "markdown", "html"))
    assert not re.search(r"(?m)^\s*::|##\[|\x07", text + markdown + page)
    assert "[red]x[/]" in text
    assert "```` KeyError: [red]" in markdown
    assert markdown.count("\n````text\n") == 2
    assert not re.search("<b>x|<script>", page)


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html"])
def test_secrets_in_a_log_are_masked_in_every_format(format):
    log = 'export API_KEY=topsecret1\nTraceback (most recent call last):\n  File "a.py", line 1, in <module>\n    login(password="topsecret2")\nOSError: s3://id:topsecret3@x\n'
    text = render(explain_log(log), format, verbose=True)
    assert ("topsecret" in text, text.count("***") >= 3) == (False, True)
