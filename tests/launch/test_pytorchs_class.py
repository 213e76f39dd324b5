"""An error of the same shape as PyTorch's, and PyTorch's newer hooks."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import errorkit
from support import PEER_LOST, error_file


class Foreign(Exception):
    name = "train"

    def __init__(self, rank, local_rank, path):
        data = json.loads(Path(path).read_text())
        self.failures = {
            rank: SimpleNamespace(local_rank=local_rank, pid=7, exitcode=1, error_file=path, error_file_data=data)
        }

    def get_first_failure(self):
        raise NotImplementedError


def test_explain_finds_the_failures_that_pytorch_left_out():
    error_file("run/attempt_0/1/error.json", "QuotaError: none left")
    error = Foreign(8, 0, error_file("run/attempt_0/0/error.json", PEER_LOST))
    os.mkdir("run/attempt_0/2")
    report = errorkit.explain(error, rules=[errorkit.Rule(name="quota", pattern="Quota", retryable=True)])
    assert [(group.role, group.ranks) for group in report.groups] == [("cause", (9,)), ("fallout", (8,))]
    assert (report.retryable, report.root_cause.pid) == (True, None)


def test_the_file_may_be_gone():
    error = Foreign(0, 0, error_file("gone.json", "KeyError: 1"))
    os.unlink("gone.json")
    assert errorkit.explain(error).root_cause.summary == "KeyError: 1"


def test_explain_takes_our_class_and_no_other_exception():
    error = errorkit.ChildFailedError("job", {0: errorkit.ProcessFailure(0, 7, -11, "")})
    assert errorkit.explain(error) is error.report
    assert error.failures[0].error_file == errorkit._NOT_AVAILABLE
    with pytest.raises(TypeError, match="not KeyError"):
        errorkit.explain(KeyError())


def test_a_record_that_is_handed_up_has_its_rank(error_path):
    with pytest.raises(errorkit.ChildFailedError), errorkit.record():
        raise errorkit.ChildFailedError("job", {5: errorkit.ProcessFailure(1, 7, -11, "")})
    root = errorkit.explain(error_path).root_cause
    assert (root.rank, root.local_rank) == (5, 1)


def test_a_handler_hears_the_entrypoints_name_and_of_its_success(error_path):
    heard = []

    class Handler(errorkit.ErrorHandler):
        def initialize(self):
            heard.append(self._fn_name.rpartition("<locals>.")[2])

        def record_success(self):
            heard.append("success")

    @errorkit.record(error_handler=Handler())
    def main(status):
        if status is not None:
            raise SystemExit(status)

    assert (main(None), main(0)) == (None, None)
    with pytest.raises(SystemExit):
        main("no data")
    assert heard == ["main", "success", "main", "main"]


def test_a_handler_without_those_hooks_still_works():
    handler = SimpleNamespace(initialize=lambda: None)
    assert errorkit.record(lambda: 7, handler)() == 7


def test_a_handler_adds_to_the_message_of_a_signal_alone(monkeypatch):
    class Handler(errorkit.ErrorHandler):
        def maybe_enrich_signal_failure_message(self, message, error_file):
            return f"{message} [fault {1 // ('SIGABRT' in message)} near {error_file}]"

    monkeypatch.setattr(errorkit, "get_error_handler", Handler)
    failures = {rank: errorkit.ProcessFailure(rank, 7, code, "") for rank, code in enumerate((-6, -11, 1))}
    text = errorkit.ChildFailedError("job", failures).format_msg()
    assert (text.count("[fault"), "PID 7 [fault 1 near <N/A>]" in text, "(SIGSEGV) received" in text) == (1, True, True)
    assert "fault" not in failures[0].message
