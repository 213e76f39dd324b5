"""What holds for every verdict."""

from hypothesis import given, settings
from hypothesis import strategies as st

from errorkit.diagnose import diagnose
from errorkit.evidence import Account, Afterwards, Instant, Process, What, Who
from errorkit.model import Error
from errorkit.read.runs import read_runs
from support import PEER_LOST, ROOT, TIMED_OUT, explain_log, traceback_text

CORPUS = ROOT / "tests/corpus"
LOGS = [path.read_text() for path in sorted(CORPUS.glob("*/*.log"))]
RUNS = sorted(map(str, CORPUS.glob("*/*/run/*/*")))
UNKNOWN = "RuntimeError: ring exchange returned state 4"
SECOND = 10**9


def blocks(log):
    """Split a log into its lines, keeping each traceback whole."""
    found = [""]
    for line in log.splitlines(keepends=True):
        within = found[-1].endswith(("last):\n", "()\n", "stats:\n")) or ", line " in found[-1].rpartition("()\n")[2]
        found[-1:] = [found[-1] + line] if within or line.startswith(" " * 2) else [found[-1], line]
    return found


def root(report):
    """An exit with no reason is shown with the line before it, which is no part of its fingerprint."""
    return report.failed, report.fingerprint, report.root_cause and report.root_cause.rank


@settings(max_examples=300)
@given(st.lists(st.sampled_from(sorted({block for log in LOGS for block in blocks(log)})), min_size=1, max_size=8))
def test_high_confidence_implies_one_group_of_causes(pieces):
    report = explain_log("start\n" + "".join(pieces))
    if report.confidence == "high":
        assert [group.role for group in report.groups].count("cause") == report.failed


@settings(max_examples=300)
@given(
    st.sampled_from(LOGS),
    st.sampled_from(["", "tokenizer: 32000 entries", "error rate 0.02", "NCCL_ASYNC_ERROR_HANDLING=1", "0 failed"]),
    st.randoms(use_true_random=False),
)
def test_a_harmless_line_changes_neither_the_root_nor_failed(log, line, random):
    pieces = blocks(log)
    pieces.insert(random.randint(0, len(pieces)), line + "\n")
    assert root(explain_log("".join(pieces))) == root(explain_log(log))


@given(st.sampled_from(RUNS), st.booleans(), st.integers(1, 100), st.randoms(use_true_random=False))
def test_an_ignored_child_or_a_caught_exit_changes_neither(folder, caught, seconds_before, random):
    evidence = read_runs([folder], (), [])
    before = root(diagnose(evidence))
    parent = random.choice([each for each in evidence.processes if each.arguments])
    clock = next(each.when.clock for each in evidence.accounts if each.recorded and each.when)
    time = parent.started_ns - seconds_before * SECOND
    account = Account("record", Who(parent.rank, None, parent.host, parent.pid), What(), Instant(clock, time))
    if caught:
        exit = What(chain=(Error("SystemExit", "no plugin is set up"),))
        evidence.accounts.append(account._replace(what=exit, afterwards=Afterwards(ignored=True)))
    else:
        child = Process(parent.host, 1 << 30, parent.pid, "python", parent.rank, None, time, time, None, 1)
        error = What(chain=(Error("ModuleNotFoundError", "No module named 'kernels'"),))
        evidence.processes.append(child._replace(arguments="probe"))
        evidence.accounts.append(account._replace(who=account.who._replace(pid=child.pid), what=error, ended="process"))
    assert root(diagnose(evidence)) == before


@settings(max_examples=300)
@given(
    st.sampled_from([("KeyError: 'label'", 1), ("OSError: the disk is gone", 1), (None, -9), (None, -11), (None, 3)]),
    st.sampled_from([PEER_LOST, TIMED_OUT, UNKNOWN]),
    st.sets(st.integers(0, 4)),
)
def test_less_evidence_never_gives_another_verdict_with_high_confidence_while_a_sign_remains(death, fallout, removed):
    error, code = death
    signs = {
        0: traceback_text(error, "<module>", "load", prefix="[rank2]: ") if error else "",
        4: f"E0101 10:00:05.0 7 api.py:1] failed (exitcode: {code}) local_rank: 2 (pid: 902) of binary: python\n",
    }
    peers = {place: traceback_text(fallout, prefix=f"[rank{rank}]: ") for place, rank in ((1, 0), (2, 1), (3, 3))}
    kept = {place: text for place, text in sorted({**signs, **peers}.items()) if text and place not in removed}
    if kept.keys() & signs:
        report = explain_log("".join(kept.values()))
        assert report.confidence != "high" or 2 in (report.root_cause.rank, report.root_cause.local_rank)
