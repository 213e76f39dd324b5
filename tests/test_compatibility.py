"""What has been released. These expectations may gain entries, and never lose or change one."""

import inspect
import json
import pickle
from pathlib import Path

import pytest

import errorkit
from errorkit.cli import parser
from errorkit.error_handler import ErrorHandler
from errorkit.handlers import get_error_handler
from errorkit.render import render

FIXTURES = Path(__file__).parent / "fixtures"

SIGNATURES = {
    "record": "fn=None, error_handler=None",
    "set_context": "**values",
    "get_error_handler": "",
    "explain": "*paths, rules=()",
    "inspect": "*targets, dir=None, native=False, rules=()",
    "triage": "*paths, rules=()",
    "run": "target, *, args=(), nprocs=None, env=None, timeout=None, hang_timeout=None, grace_period=30.0, dir=None, rules=()",
    "ErrorHandler": "",
    "ProcessFailure": "local_rank, pid, exitcode, error_file, *, stopped=None, host=None, log_file=None",
    "ChildFailedError": "name, failures",
    "Rule": "*, name, pattern, role='cause', category=None, retryable=None, advice=None, summary=None, marker=None, example=None, near_miss=None",
}
ATTRIBUTES = {
    "ErrorHandler": "initialize record_exception dump_error_file override_error_code_in_rootcause_data _get_error_file_path set_entrypoint_fn_name record_success maybe_enrich_signal_failure_message",
    "ChildFailedError": "report root_cause get_first_failure format_msg",
    "ProcessFailure": "error_file_data message timestamp signal_name timestamp_isoformat",
    "Report": "failed state root_cause confidence reasons groups advice retryable suspect_hosts fingerprint attempts tree notes stacks",
    "Failure": "summary kind exception_type message rank local_rank host pid exit_code signal frames source role path context output gpu thread time_ns chain ranks",
    "Triage": "jobs causes suspect_hosts notes",
    "Group": "summary role count ranks hosts example",
    "Frame": "function file line code locals",
}
FLAGS = {
    "explain": "-h --help -v --verbose --rules --format --field -o --output",
    "inspect": "-h --help -v --verbose --rules --dir --format --field -o --output",
    "run": "-h --help -v --verbose --rules -n --nprocs --report --dir --run-id --timeout --hang-timeout --on-hang --grace-period --notify --locals",
    "triage": "-h --help -v --verbose --rules --tasks --format --field -o --output",
}


def test_the_public_names():
    assert (
        sorted(errorkit.__all__)
        == sorted({*SIGNATURES, *ATTRIBUTES})
        == [name for name in dir(errorkit) if name != "__version__"]
    )
    assert (type(get_error_handler()), hasattr(errorkit, "nothing")) == (ErrorHandler, False)


@pytest.mark.parametrize(("name", "expected"), SIGNATURES.items())
def test_signatures(name, expected):
    parameters = inspect.signature(getattr(errorkit, name)).parameters.values()
    assert str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])) == f"({expected})"


@pytest.mark.parametrize(("name", "expected"), ATTRIBUTES.items())
def test_attributes(name, expected):
    public = getattr(errorkit, name)
    assert set(expected.split()) <= {*dir(public), *public.__annotations__}


def test_flags():
    actions = parser()._subparsers._group_actions[0].choices
    assert {name: " ".join(each._option_string_actions) for name, each in actions.items()} == FLAGS


def holds(new, old):
    """Tell whether `new` has all of `old`, with nothing changed."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_saved_report_of_format_1_opens_whole_and_keeps_its_keys():
    saved = FIXTURES / "format-1/report.json"
    assert holds(json.loads(render(errorkit.explain(saved), "json")), json.loads(saved.read_text()))


@pytest.mark.parametrize("name", ["error.json", "run"])
def test_an_error_file_and_a_run_folder_of_format_1_open_whole(name):
    report = errorkit.explain(FIXTURES / "format-1" / name)
    root, saved = report.root_cause, errorkit.explain(FIXTURES / "format-1/report.json")
    for field in ("summary", "rank", "host", "pid", "time_ns", "context", "gpu"):
        assert getattr(root, field) == getattr(saved.root_cause, field) is not None
    assert (root.frames[-1], len(root.chain), report.notes) == (saved.root_cause.frames[-1], 2, ())
    assert report.fingerprint == saved.fingerprint
    assert name == "error.json" or (report.tree, len(report.groups)) == (saved.tree, len(saved.groups))


@pytest.mark.parametrize("name", ["ranked.pickle", "unranked.pickle"])
def test_an_error_that_was_pickled_with_or_without_its_report_opens_whole(name):
    error = pickle.loads((FIXTURES / "format-1" / name).read_bytes())
    root = error.root_cause
    assert (root.summary, root.rank, root.host, root.pid, root.context, root.frames[-1].function) == (
        ("KeyError: 'label'", 1, "gpu-07", 101, {"step": 7}, "main")
    )
    assert [(each.role, each.ranks) for each in error.report.groups] == (
        [("cause", (1,)), ("fallout", (0, 2)), ("stopped", (3,)), ("handled", (2,))]
    )
    assert (error.report.confidence, error.report.fingerprint) == ("high", "ee51e3271e0e3c81")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
