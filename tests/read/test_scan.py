"""Large logs, and the limits on them."""

import bz2
import gzip
import itertools
import lzma
import re
import sys
from pathlib import Path

import pytest
from xopen import zstd

import errorkit
from errorkit import limits
from errorkit.read.logs.catalogue import catalogue
from errorkit.read.logs.line_kinds import kind_of
from errorkit.read.logs.lines import NOBODY, Lines, Origin
from support import PEER_LOST, ROOT, execute, explain_log, functions, traceback_text

WORK = "2026-01-01 10:00:00 INFO step 10 loss=2.7000\n" * 100_000
FAILURE = traceback_text("KeyError: 1", "<module>", "load", prefix="[rank1]: ")


def test_both_scanners_find_the_same_failure_in_the_middle(monkeypatch):
    fast = explain_log(WORK + FAILURE + WORK)
    assert "hyperscan" in sys.modules
    monkeypatch.setitem(sys.modules, "hyperscan", None)
    catalogue.cache_clear()
    assert errorkit.explain("job.log") == fast
    catalogue.cache_clear()
    assert (fast.root_cause.summary, fast.root_cause.source) == ("KeyError: 1", "job.log:100001")


@pytest.mark.parametrize("shift", range(0, len(FAILURE), 37))
@pytest.mark.parametrize("newline", ["\n", " "])
def test_a_failure_across_the_end_of_a_chunk(shift, newline):
    log = "x" * (2 * limits.MIB - shift - 1) + "\n" + FAILURE + "[rank0]: " + "y " * 50_000
    report = explain_log(log.replace("\n", newline))
    assert (report.root_cause.summary, functions(report.root_cause)) == ("KeyError: 1", ["<module>", "load"])


def test_a_line_past_the_limit_is_read_in_pieces_and_says_so():
    assert explain_log("x " * 2 * limits.MIB).notes == ("job.log has a line of over 1 MiB, which was read in pieces.",)


def test_a_crowd_is_counted_and_the_odd_one_keeps_its_own_frames():
    crowd = [
        traceback_text(PEER_LOST.replace("4100", str(rank)), "<module>", prefix=f"[rank{rank}]: ")
        for rank in range(300)
    ]
    crowd[1] = FAILURE
    report = explain_log("".join(reversed(crowd)))
    assert [(group.count, functions(group.example)) for group in report.groups] == [
        (1, ["<module>", "load"]),
        (299, ["<module>"]),
    ]
    assert report.root_cause.source == f"job.log:{298 * 4 + 1}"


@pytest.mark.parametrize("prefix", ["[rank{0}]: ", "{0:4}: ", "{0:2}: [rank{0}]: "])
def test_a_crowd_that_prints_line_about_keeps_each_ranks_frames(prefix):
    stacks = {7: ("KeyError: 1", "<module>", "load"), 9: ("OSError: 2", "<module>", "step", "send", "deeper")}
    crowd = [
        traceback_text(*stacks.get(rank, (PEER_LOST, "<module>", "step", "send")), prefix=prefix.format(rank))
        for rank in range(12)
    ]
    rows = itertools.zip_longest(*(each.splitlines(keepends=True) for each in crowd), fillvalue="")
    report = explain_log(
        "".join(line for row in rows for line in row) + FAILURE.replace("[rank1]: ", prefix.format(12))
    )
    assert [(group.ranks, functions(group.example), group.example.source) for group in report.groups] == [
        ((7, 12), ["<module>", "load"], "job.log:8"),
        ((9,), ["<module>", "step", "send", "deeper"], "job.log:10"),
        ((0, 1, 2, 3, 4, 5, 6, 8, 10, 11), ["<module>", "step", "send"], "job.log:1"),
    ]
    assert [frame.code for frame in report.groups[1].example.frames] == [f"step_{n}()" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("end", ["srun: error: n1: task 0: Killed\n", "=== 1 failed in 0.04s ==="])
def test_the_lines_before_a_failure_are_read_after_a_long_calm(end):
    calm = ("x" * 63 + "\n") * (3 * limits.MIB // 64 - 1) + "the last words".ljust(63) + "\n"
    root = explain_log(calm + end).root_cause
    assert (root.output[-1], root.source) == ("the last words", f"job.log:{3 * limits.MIB // 64 + 1}")


def test_too_many_errors_keep_the_first_and_the_last(monkeypatch):
    monkeypatch.setattr(limits, "LOG_FAILURES", 100)
    monkeypatch.setattr(limits, "STREAMS", 10)
    monkeypatch.setattr(limits, "GROUPS", 5)
    report = explain_log(
        "".join(traceback_text(f"Kind{rank}Error: x", prefix=f"[rank{rank}]: ") for rank in range(500))
    )
    assert (report.root_cause.rank, len(report.groups)) == (0, 5)
    assert ["were cut" in note for note in report.notes] == [True, True]


def test_in_a_crowd_past_the_limit_the_rare_error_is_kept(monkeypatch):
    monkeypatch.setattr(limits, "LOG_FAILURES", 100)
    crowd = [traceback_text(PEER_LOST, prefix=f"[rank{rank}]: ") + "step 1\n" for rank in range(2, 500)]
    assert explain_log("".join([*crowd[:250], FAILURE, *crowd[250:]])).root_cause.summary == "KeyError: 1"


def test_past_the_limit_a_list_of_tasks_keeps_its_first(monkeypatch):
    monkeypatch.setattr(limits, "LOG_TASKS", 8)
    report = explain_log("".join(f"srun: error: n{n}: tasks {4 * n}-{4 * n + 3}: Killed\n" for n in range(4)))
    assert sorted(rank for group in report.groups for rank in group.ranks) == [*range(9), 12]
    assert report.notes == ("job.log names over 8 tasks, so 2 lists of them were cut.",)


ARCHIVES = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_an_archive_in_a_folder_is_read_and_so_is_one_under_any_name(suffix):
    Path("logs").mkdir()
    for name in (f"logs/job.log.{suffix}", "download"):
        Path(name).write_bytes(ARCHIVES[suffix](FAILURE.encode()))
    assert {errorkit.explain(path).root_cause.summary for path in ("logs", "download")} == {"KeyError: 1"}


def test_a_plain_log_that_is_named_as_an_archive_is_read():
    Path("job.log.gz").write_text(FAILURE)
    assert errorkit.explain("job.log.gz").root_cause.summary == "KeyError: 1"


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_a_decompression_bomb_is_cut(monkeypatch, suffix):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", limits.MIB)
    Path("job").write_bytes(ARCHIVES[suffix](FAILURE.encode() + b"\n" * 20 * limits.MIB))
    report = errorkit.explain("job")
    assert (report.failed, report.notes) == (True, ("job was cut, since it unpacks to over 500 times its size.",))


HEADER = "Traceback (most recent call last):\n"
CUT = "job was cut in the middle, since it unpacks to over 1,000 lines about errors."


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        *((suffix, HEADER) for suffix in ARCHIVES),
        *(("xz", line) for line in ("Killed\n", "Killed\r", HEADER.replace("\n", " "), '  File "a", line 1, in f\n')),
    ],
)
def test_an_archive_of_endless_markers_loses_its_middle(monkeypatch, suffix, line):
    monkeypatch.setattr(limits, "ARCHIVE_LINES", 1000)
    start = HEADER + line * 100_000 + "\n" * 500
    Path("job").write_bytes(ARCHIVES[suffix]((start + FAILURE).encode()))
    report = errorkit.explain("job")
    sources = {group.summary: group.example.source for group in report.groups}
    assert (CUT in report.notes, sources["KeyError: 1"]) == (True, f"job:{len(start.split(chr(10)))}")


def test_a_plain_log_and_an_archive_of_varied_lines_are_read_whole(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_LINES", 1000)
    log = "".join(traceback_text(f"KeyError: {rank**19}", prefix=f"[rank{rank}]: ") for rank in range(500)).encode()
    for data in (log, gzip.compress(log)):
        Path("job").write_bytes(data)
        report = errorkit.explain("job")
        assert (report.notes, sum(group.count for group in report.groups)) == ((), 500)


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_an_archive_that_is_cut_short_is_read_up_to_there(suffix):
    lines = "".join(f"step {number}\n" for number in range(100_000))  # More than one of bzip2's blocks.
    Path("job").write_bytes(ARCHIVES[suffix]((FAILURE + lines).encode())[:-100])
    report = errorkit.explain("job")
    assert (report.failed, "damaged archive" in report.notes[0]) == (True, True)


def test_no_pattern_runs_away_on_a_long_near_match():
    """A pattern that took exponential time would never return. The benchmarks measure growth."""
    done = execute(sys.executable, ROOT / "benchmarks/near_matches.py", "--once")
    assert re.fullmatch(r"\d{3,} near matches read\n", done.stdout), done.stderr


@pytest.mark.parametrize(
    ("end", "summary"),
    [
        ("", None),
        ("Run aborted: the inlet has no faces\n" + "cell 1\n" * 30, "Run aborted: the inlet has no faces"),
        ("".join(f"ERROR step {n} has no input file\n" for n in range(20)), "ERROR: step 0 has no input file"),
    ],
)
def test_the_end_is_read_from_the_last_steady_work(end, summary):
    root = explain_log("Run aborted: the cache is gone\n" + "step 1 loss=2.5\n" * 100 + end).root_cause
    assert (root and root.summary) == summary


@pytest.mark.parametrize(("line", "failed"), [("cell 7: 0 errors", False), ("cell 7: 3 errors, aborting", True)])
def test_routine_lines_at_the_end_are_passed_over_but_no_other(line, failed):
    routine = "cell 1: residual 0.5\n"
    report = explain_log(routine * 600 + line + "\n" + routine * 40)
    assert (report.root_cause and report.root_cause.source) == ("job.log:601" if failed else None)


def test_lines_that_differ_only_in_digits_keep_their_own_meaning():
    assert [kind_of(f"tests: {count} failed, all done") for count in "105"] == ["trouble", "success", "trouble"]
    assert [Lines().restore(f"{n}: {n}x3 a\n")[0][:2] for n in "03"] == [
        (NOBODY, "0: 0x3 a"),
        (Origin(task=3), "3x3 a"),
    ]
