"""What makes large logs quick to read may not change what is read in them."""

import itertools
import json
import random
from pathlib import Path

import pytest

import errorkit
from errorkit import limits
from errorkit.read.logs.crowds import Crowd
from support import PEER_LOST, explain_log, functions, traceback_text

FAILURE = traceback_text("KeyError: 1", "<module>", "load", prefix="[rank1]: ")
STACKS = {
    7: ("KeyError: 1", "<module>", "load"),
    9: ("OSError: 2", "<module>", "step", "send", "deeper"),
    11: ("TypeError: 3", "<module>", "step2", "send"),
    13: ("IndexError: 4", "<module>", "step3", "send"),
}
FORMS = {
    "a time": "2026-03-09T14:{clock}Z [rank{rank}]: {text}\n".format,
    "a padded task": "{rank:4}: 14:{clock} {text}\n".format,
    "Windows": "[2026-03-09 14:{clock}] [rank{rank}]: {text}\r\n".format,
    "an address": "\x1b[36m(Worker pid=7, ip=10.0.1.{rank})\x1b[0m {text}\n".format,
    "a host like a time": "[pod/job-1.{rank}/main] {text}\n".format,
    "a learned prefix": "14:{clock} <trainer rank {rank}> {text}\n".format,
    "JSON": lambda clock, rank, text: json.dumps({"log": f"[rank{rank}]: {text}\n", "time": f"14:{clock}"}) + "\n",
}


def crowd(form, seed):
    """Return the tracebacks of 30 ranks, with their lines shuffled together."""
    lines = {
        rank: traceback_text(*STACKS.get(rank, (PEER_LOST, "<module>", "step", "send"))).splitlines()
        for rank in range(30)
    }
    turns = [rank for rank in lines for _ in lines[rank]]
    random.Random(seed).shuffle(turns)
    return "".join(
        form(clock=f"{n // 60:02}:{n % 60:02}.{n:03}", rank=rank, text=lines[rank].pop(0))
        for n, rank in enumerate(turns)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_frames_that_are_looked_up_are_those_that_parsing_finds(monkeypatch, form, seed):
    follow, looked_up = Crowd.follow, []

    def counted(self, chunk, start):
        end = follow(self, chunk, start)
        looked_up.append(chunk.count(b"\n", start, end))
        return end

    Path("job.log").write_bytes(crowd(FORMS[form], seed).encode())
    monkeypatch.setattr(Crowd, "follow", counted)
    quick = errorkit.explain("job.log")
    monkeypatch.setattr(Crowd, "learn", lambda *_: None)
    assert errorkit.explain("job.log") == quick
    assert (sum(looked_up) > 90) == (form != "a host like a time")
    assert ["<module>", "step3", "send"] in [functions(group.example) for group in quick.groups]


def test_a_traceback_that_is_cut_off_keeps_the_frames_that_were_looked_up():
    cut = FAILURE.replace("[rank1]", "[rank2]").rpartition("[rank2]: KeyError")[0]
    assert [functions(group.example) for group in explain_log(FAILURE + cut).groups] == [["<module>", "load"]] * 2


def flood(count, message=lambda n: f"sample {n} is empty"):
    return "".join(
        traceback_text(f"OSError: {message(n)}", "fetch", *["read_" + "x" * 300] * 2) + f"step {n} loss 2.5\n"
        for n in range(count)
    )


def letters(number):
    return "".join(chr(ord("g") + int(digit)) for digit in str(number))


@pytest.mark.parametrize("message", ["sample {} is empty".format, lambda n: f"no column {letters(n)}"])
def test_past_the_limit_repeats_are_cut_and_the_error_after_them_is_whole(monkeypatch, message):
    monkeypatch.setattr(limits, "LOG_FAILURES", 100)
    start = flood(12_000, message)
    report = explain_log(start + FAILURE + "[rank0]: waiting\n" * 200_000)
    root = report.root_cause
    assert (functions(root), root.source) == (["<module>", "load"], f"job.log:{start.count(chr(10)) + 1}")
    assert "lines like theirs" in report.notes[0]
    assert not [group for group in report.groups if "cut off" in group.summary]


def test_a_rare_error_amid_repeats_is_read_though_only_its_words_differ(monkeypatch):
    monkeypatch.setattr(limits, "LOG_FAILURES", 100)
    report = explain_log(flood(8_000) + flood(1, lambda n: "device 0 is gone") + flood(8_000))
    assert "lines like theirs" in report.notes[0]
    assert "OSError: device 0 is gone" in [group.summary for group in report.groups]


def test_under_the_limit_no_repeat_is_cut():
    report = explain_log(flood(8_000))
    assert ([group.count for group in report.groups], report.notes) == ([8_000], ())


BARS = "".join(f"\rEpoch 1: {n // 200:3}%|###   | {n}/20000 [00:10<00:20, 9.50it/s]" for n in range(20_000))


@pytest.mark.parametrize(("label", "rank"), [("", None), ("3: ", 3)])
def test_an_error_is_found_amid_the_redraws_of_one_line(label, rank):
    line = label + BARS[:20_000] + "\r" + traceback_text("KeyError: 1", "<module>", "load").replace("\n", "\r")
    root = explain_log("step 1\n" * 3 + line).root_cause
    assert (functions(root), root.source, root.rank) == (["<module>", "load"], "job.log:4", rank)


def test_long_bars_are_counted_as_lines_and_as_work():
    logged = "ERROR could not load a sample\n" + traceback_text("OSError: empty", "fetch")
    report = explain_log("".join(itertools.chain([logged], [BARS + "\n"] * 4, [BARS, FAILURE])))
    assert [(group.role, group.example.source) for group in report.groups] == [
        ("cause", "job.log:10"),
        ("handled", "job.log:2"),
    ]
