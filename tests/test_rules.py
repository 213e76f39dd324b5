import re

import pytest

import errorkit
from errorkit import Rule
from errorkit.diagnose.interpret import Classifier
from errorkit.rules import RULES
from support import PEER_LOST, ROOT, cli, explain_log, supervise_python, traceback_text, write


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_is_the_one_for_its_example_and_not_for_its_near_miss(rule):
    assert re.search(rule.pattern, rule.example)
    assert not re.search(rule.pattern, rule.near_miss)
    about_a_death = re.match("Killed|Out of|Cancelled|Time limit|Node lost|Hang", rule.example)
    assert Classifier(())._rule(rule.example, *(["cause"] if about_a_death else [])) is rule


ROLES = {
    "fallout": [
        "DistBackendError: NCCL error: remote process exited or there was a network error, NCCL version 2.20.5",
        "RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while waiting",
        "RuntimeError: Application timeout caused pair closure",
        "RuntimeError: eof (this error originated at tensorpipe/transport/shm/connection_impl.cc:259)",
        "RuntimeError: RPC ran for more than set timeout (60000 ms)",
        "RuntimeError: Broken pipe",
        "XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: sync.",
        "AbortedError: Collective ops is aborted by: a task is down",
        "ray.exceptions.OwnerDiedError: Failed to retrieve object 7f.",
        "distributed.comm.core.CommClosedError: Stream is closed",
        "java.net.SocketException: Connection reset",
        "OSError: got end of file during message",
    ],
    "wrapper": [
        "RuntimeError: Pin memory thread exited unexpectedly",
        "RuntimeError: Horovod detected that one or more processes exited with non-zero status",
        "ray.tune.error.TuneError: ('Trials did not complete', [train_0])",
        "submitit.core.utils.UncompletedJobError: Job 12 has not produced any output",
        "RuntimeError: the conversion failed, see the log above",
        "RuntimeError: rank 3 failed with an error",
    ],
    "cause": [
        "ValueError: rank 3 failed the shape check",
        "AssertionError: process group failed sanity check",
        "RuntimeError: CUDA out of memory. See stack trace for root cause.",
    ],
}


@pytest.mark.parametrize(("role", "error"), [(role, error) for role in ROLES for error in ROLES[role]])
def test_roles_where_rules_overlap_or_tools_have_their_own_words(role, error):
    log = traceback_text(error, prefix="[rank0]: ") + traceback_text("KeyError: 'x'", prefix="[rank1]: ")
    assert [group.role for group in explain_log(log).groups if group.ranks == (0,)] == [role]


def test_a_teams_rules_from_a_file():
    log = write(
        "job.log",
        "[rank0]: ring: neighbour 1 is gone\n"
        + traceback_text("FeatureStoreError: shard 7 is unavailable", prefix="[rank1]: "),
    )
    report = errorkit.explain(log, rules=[ROOT / "examples/rules.toml"])
    assert (report.retryable, report.advice, report.groups[1].label) == (
        True,
        "The feature store restarts at 03:00. Run the job again.",
        "lost a neighbour in the ring",
    )
    assert (
        supervise_python(
            "class FeatureStoreError(Exception): pass\nraise FeatureStoreError('unavailable')",
            flags=["--rules", ROOT / "examples/rules.toml"],
        ).report["retryable"]
        is True
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "(?x) shard [ ] \\d+  # Which one\n [ ] is [ ] gone  # (a comment at the end",
        "(?i)(?s)SHARD.7",
        r"(?u)shard \d",
        r"(?#why)(?a)shard \d",
        r"(?P<rank>shard )(?(rank)7|8)",
        r"(s)hard 7 i\1",
    ],
)
def test_a_rule_with_a_marker_may_have_any_valid_pattern(pattern):
    rules = [Rule(name="shard", pattern=pattern, marker="shard", advice="Fetch it.")]
    report = errorkit.explain(write("job.log", "shard 7 is gone\n"), rules=rules)
    assert (report.root_cause.summary, report.root_cause.rank, report.advice) == ("shard 7 is gone", None, "Fetch it.")
    assert not errorkit.explain(write("job.log", "shard A is here\n"), rules=rules).failed


def test_a_teams_rules_come_first_and_see_real_digits():
    log = write("job.log", traceback_text("KeyError: 17") + traceback_text(PEER_LOST))
    harmless = Rule(name="harmless", pattern=r"(?i)keyerror: (?P<line>17)", role="handled", marker="KeyError")
    assert errorkit.explain(log, rules=[harmless]).root_cause.summary == PEER_LOST
    assert not errorkit.explain(write("one.log", traceback_text("KeyError: 17")), rules=[harmless]).failed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pattern = '('", "rule 'mine', field 'pattern': missing \\), unterminated"),
        ("pattern = 'a{99999999999}'", "rule 'mine', field 'pattern': the repetition"),
        ("pattern = '(?a)(?u)a'", "rule 'mine', field 'pattern': .*incompatible"),
        ("", "rule 'mine', field 'pattern': missing$"),
        ("pattern = 'a'\nrole = 'victim'", "field 'role': must be one of cause, "),
        ("pattern = 'a'\nretryable = 'yes'", "field 'retryable': must be true or false"),
        ("pattern = 3", "field 'pattern': must be text"),
        ("pattern = 'a'\nadvise = 'x'", "field 'advise': unknown"),
        ("pattern = 'a'\nexample = 'b'", "field 'example': the pattern does not match it"),
        ("pattern = 'a'\nnear_miss = 'a'", "field 'near_miss': the pattern matches it"),
        ("pattern = ", "line 3"),
        ("pattern = 'a'\n[other]", "expected only"),
    ],
)
def test_a_bad_rule_file_names_the_rule_and_the_field(text, words):
    with pytest.raises(ValueError, match=rf"^rules\.toml: .*{words}"):
        errorkit.explain("job.log", rules=[write("rules.toml", f"[[rule]]\nname = 'mine'\n{text}\n")])


def test_a_bad_rule_file_is_found_before_the_job_starts():
    done = cli("run", "--rules", "gone.toml", "--", "echo", "ran")
    assert (done.returncode, done.stdout, done.stderr) == (2, "", "errorkit: gone.toml: No such file or directory\n")
