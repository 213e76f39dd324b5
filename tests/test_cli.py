import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import errorkit
from errorkit import cli as command_line
from errorkit.cli import explain
from errorkit.cli import explain as explain_command
from support import ERRORKIT, cli, error_file, execute, traceback_text, write

LOG = traceback_text("KeyError: 'é'", prefix="[rank2]: ")


def test_standard_input_and_an_ascii_terminal():
    done = cli("explain", "-", input=LOG, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout.splitlines()[:2]) == (0, ["Root cause: rank 2", "  KeyError: '\\xe9'"])
    assert "standard input:1" in done.stdout


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("retryable", "false"),
        ("root_cause.rank", "2"),
        ("root_cause.host", "null"),
        ("root_cause.context.step", "null"),
        ("groups.0.ranks", "2"),
        ("groups.5", "null"),
        ("state", "unknown"),
    ],
)
def test_one_field(field, value, capsys):
    assert command_line.main(["explain", write("job.log", LOG), "--field", field]) == 0
    assert capsys.readouterr().out == value + "\n"


@pytest.mark.parametrize(
    ("name", "start"), [("a.json", "{"), ("a.md", "### Root"), ("new/a.html", "<!doctype"), ("a.txt", "Root cause")]
)
def test_a_saved_report_renders_again_in_any_format(name, start):
    write("job.log", LOG)
    for source, target in (("job.log", "saved.json"), ("job.log", f"direct/{name}"), ("saved.json", name)):
        assert command_line.main(["explain", source, "-o", target]) == 0
    assert Path(name).read_text() == Path("direct", name).read_text()
    assert Path(name).read_text().startswith(start)


def test_a_saved_report_beside_other_evidence_is_left_out():
    cli("explain", write("job.log", LOG), "-o", "saved.json")
    assert "was left out" in errorkit.explain("saved.json", error_file("a.json", "OSError: x")).notes[0]
    assert errorkit.explain(".").notes == ()


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["explain"],
        ["explain", "gone.log"],
        ["explain", "job.log", "--field", "nope"],
        ["explain", "job.log", "-o", "job.log"],
        ["explain", "job.log", "-o", "/dev/full"],
        ["explain", "job.log", "-o", "/proc/x.json"],
        ["run"],
        ["run", "-n", "0", "true"],
        ["run", "--hang-timeout", "soon", "true"],
        ["run", "--grace-period", "-1", "true"],
    ],
)
def test_bad_usage_gets_one_line_and_status_2(arguments):
    write("job.log", LOG)
    done = cli(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines()), done.stderr[:10]) == (2, "", 1, "errorkit: ")
    assert Path("job.log").read_text() == LOG


def test_help_has_examples_and_there_is_a_version():
    assert all("examples:" in cli(*action, "--help").stdout for action in ([], ["run"], ["explain"]))
    assert cli("--version").stdout == f"errorkit {errorkit.__version__}\n"


def test_a_reader_that_has_gone_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    done = execute(*ERRORKIT, "explain", write("job.log", LOG), stdout=writing)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_report_that_cannot_be_written_leaves_the_status_alone():
    done = cli("run", "--report", "/proc/report.json", "--", "sh", "-c", "exit 3")
    assert (done.returncode, "errorkit: no report: cannot write" in done.stderr) == (3, True)


def test_a_report_is_written_on_success_too():
    assert cli("run", "--report", "r.json", "--", "true", stderr=subprocess.STDOUT).stdout == ""
    assert json.loads(Path("r.json").read_text()).items() >= {"failed": False, "state": "finished"}.items()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_a_report_that_is_replaced_keeps_its_mode_and_its_draft_is_never_more_open(mode, monkeypatch):
    os.chmod(write("report.txt", "old"), mode)
    drafts, fchown = [], os.fchown
    monkeypatch.setattr(os, "fchown", lambda file, *ids: (drafts.append(os.stat(file).st_mode), fchown(file, *ids)))
    explain.write_file("report.txt", "new")
    assert (Path("report.txt").read_text(), os.stat("report.txt").st_mode & 0o777) == ("new", mode)
    assert [each & 0o777 & ~mode for each in drafts] == [0]


def test_a_new_report_has_the_mode_of_any_new_file():
    explain.write_file("report.txt", "new")
    assert os.stat("report.txt").st_mode == os.stat(write("other.txt", "")).st_mode


def test_no_secret_reaches_a_report_or_the_run_folder():
    job = r"""
        import os
        text = open("secrets.txt").read() + os.environ["MYSQL_PWD"] + " " + os.environ["HF_TOKEN_2"]
        print(text, flush=True)
        raise ValueError(text)
    """
    lines = ["password \t = Zq1", "{'password': b'Zq2'}", "DB_PASS=$a&Zq3", "a=b;Pwd=Zq4;", "ftp://bob:a/Zq5@host"]
    write("secrets.txt", "\n".join([*lines, "\x1b[36mapi_key\x1b[0m=\x1b[35mZq6\x1b[0m", ""]))
    env = {"MYSQL_PWD": "Zq7-value", "HF_TOKEN_2": "Zq8-value"}
    done = cli("run", "--dir", "runs", "--report", "a.json", "--", sys.executable, write("job.py", job), env=env)
    cli("explain", write("job.log", done.stdout + LOG), "-o", "b.json", env=env)
    kept = [Path("a.json"), Path("b.json"), *Path("runs").glob("*/*/*")]
    assert [path for path in kept if "Zq" in path.read_text()] == []
    recorded, logged = (json.loads(path.read_text())["root_cause"] for path in kept[:2])
    assert (recorded["message"].count("***"), "\n".join(logged["output"]).count("***")) == (8, 8)


def test_a_long_read_shows_progress_on_a_terminal(monkeypatch):
    master, slave = pty.openpty()
    with open(slave, "w") as terminal:
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", terminal)
        monkeypatch.setattr(explain_command, "_QUICK", 0)
        command_line.main(["explain", write("job.log", LOG)])
        assert b"Reading" in os.read(master, 4096)


def test_default_flags_come_before_those_given():
    env = {"ERRORKIT_OPTIONS": "--report 'the default.json' --dir kept"}
    assert cli("run", "--", "true", env=env).returncode == 0
    cli("run", "--report", "given.json", "--", "true", env=env)
    assert [Path(name).exists() for name in ("the default.json", "given.json")] == [True, True]
    assert [len(errorkit.explain(name).attempts) for name in ("the default.json", "given.json")] == [0, 1]
    assert cli("explain", "kept", env={"ERRORKIT_OPTIONS": "--nonsense"}).returncode == 0


@pytest.mark.parametrize("defaults", ["--nonsense", "--timeout", "--dir 'a", "-v python", "-- python"])
def test_wrong_default_flags_get_one_line(defaults):
    done = cli("run", "--", "true", env={"ERRORKIT_OPTIONS": defaults})
    assert (done.returncode, done.stderr.count("\n"), done.stderr.startswith("errorkit: ERRORKIT_OPTIONS: ")) == (
        2,
        1,
        True,
    )
