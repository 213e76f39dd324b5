import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from errorkit import notify
from support import PYTHON, RUN, cli, explain_log, supervise_python, traceback_text, write

SOURCE = "print(end='no newline')\ndef load():\n    raise ValueError('100%, done:\\n::warning::x')\nload()"


def test_github():
    write("summary.md", "earlier\n")
    done = supervise_python(
        SOURCE, flags=["--notify", "github"], env={"GITHUB_STEP_SUMMARY": "summary.md", "ERRORKIT_HOST": "a,b"}
    )
    annotation = done.stdout.splitlines()[1]
    assert annotation.startswith("::error file=job.py,line=3,title=Root cause%3A pid ")
    assert "on a%2Cb%2C " in annotation
    assert annotation.endswith("::ValueError: 100%25, done: ::warning::x")
    assert Path("summary.md").read_text().startswith("earlier\n\n### Root cause")


def test_a_step_summary_near_its_limit_gets_one_line_and_a_full_one_gets_none(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", write("summary.md", "x" * (2**20 - 60)))
    report = explain_log(traceback_text("KeyError: 1"))
    notify.github(report)
    with pytest.raises(ValueError, match="full"):
        notify.github(report)
    assert Path("summary.md").read_text().endswith("x\n`errorkit: root cause: KeyError: 1`\n")


def test_kubernetes_within_its_limit():
    source = "raise ValueError('\N{GRINNING FACE}' * 900)"
    supervise_python(source, flags=["--notify", "kubernetes"], env={"ERRORKIT_TERMINATION_LOG": "termination"})
    message = Path("termination").read_bytes()
    assert (len(message) <= 4096, message.decode().startswith("errorkit: root cause")) == (True, True)


@pytest.fixture
def server():
    """Yields its address, and what was posted. It refuses a path with 500 in it."""
    posts = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append(json.loads(gzip.decompress(body).splitlines()[2] if "envelope" in self.path else body))
            self.send_response(500 if "500" in self.path else 200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield f"127.0.0.1:{listener.server_port}", posts
        listener.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "")
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def sentry(server):
    return {"SENTRY_DSN": f"http://key@{server[0]}/1"}, server[1]


def test_sentry_gets_one_event_for_the_job(sentry):
    env, events = sentry
    done = supervise_python(SOURCE, flags=["-n", "3", "--notify", "sentry"], env=env)
    (event,) = events
    (exception,) = event["exception"]["values"]
    assert (exception["type"], event["fingerprint"]) == ("ValueError", [done.report["fingerprint"]])
    assert [(frame["function"], frame["lineno"]) for frame in exception["stacktrace"]["frames"]] == [
        ("<module>", 4),
        ("load", 3),
    ]


def test_of_many_nodes_one_speaks(sentry):
    env, events = sentry
    for rank, source in enumerate(["raise BrokenPipeError", "1 / 0", "raise BrokenPipeError"]):
        cli(
            "run",
            "--dir",
            "shared",
            "--notify",
            "sentry",
            "--",
            PYTHON,
            "-c",
            source,
            env=env | {"PMI_RANK": str(rank), "PMI_SIZE": "3"},
        )
    assert [event["exception"]["values"][0]["type"] for event in events] == ["ZeroDivisionError"]


def test_nothing_is_sent_unless_asked_or_on_success(sentry):
    env, events = sentry
    env |= {"GITHUB_STEP_SUMMARY": "summary.md"}
    supervise_python("1 / 0", env=env)
    supervise_python("pass", flags=["--notify", "sentry", "--notify", "github"], env=env)
    assert (events, Path("summary.md").exists()) == ([], False)


@pytest.mark.parametrize(("name", "variable"), [("sentry", "SENTRY_DSN"), ("github", "GITHUB_STEP_SUMMARY")])
def test_a_missing_setting_is_said_and_the_status_stays(name, variable):
    done = supervise_python("raise SystemExit(3)", flags=["--notify", name])
    assert (done.returncode, f"could not notify {name}: {variable} is not set" in done.stderr) == (3, True)


def test_kubeflows_world_size_does_not_lose_the_event(sentry):
    env, events = sentry
    for node in "01":
        variables = {"PET_NNODES": "2", "PET_NODE_RANK": node, "RANK": node, "WORLD_SIZE": "16", "MASTER_ADDR": "m"}
        cli("run", "--dir", "shared", "--notify", "sentry", "--", "false", env=env | variables)
    assert len(events) == 1


@pytest.mark.parametrize("by_default", [False, True])
def test_a_url_gets_one_message_and_is_in_nothing_that_is_written(server, by_default):
    address, posts = server
    url = f"json://{address}/s3cr3t-path"
    source = "import os; print(os.environ['HOOK']); raise ValueError('@here <!channel> [a](https://b) ' + os.environ.get('ERRORKIT_OPTIONS', ''))"
    env = {"HOOK": url, **({"ERRORKIT_OPTIONS": f"--notify {url}"} if by_default else {})}
    supervise_python(source, flags=["-n", "2", "--dir", "shared", *([] if by_default else ["--notify", url])], env=env)
    (post,) = posts
    assert (post["title"], post["type"]) == ("job.py failed", "failure")
    assert "ValueError: @_here <!_channel> [a]_(https:_//b)" in post["message"].replace("\N{ZERO WIDTH SPACE}", "_")
    written = [path.read_text() for path in (Path("report.json"), *Path("shared").rglob("*")) if path.is_file()]
    assert "s3cr3t" not in "".join([post["message"], *written])


def test_a_logged_command_line_does_not_give_the_url_away():
    assert "T0K3N" not in str(
        explain_log("+ errorkit run --notify slack://T0K3N/x -- a\n" + traceback_text("KeyError: 1"))
    )


def run_node(rank, command, url, *flags):
    return cli("run", *flags, "--notify", url, "--", command, env={"PMI_RANK": str(rank), "PMI_SIZE": "2"})


def test_the_last_node_speaks_for_an_unsure_one_though_it_succeeds(server):
    address, posts = server
    assert (run_node(0, "false", f"json://{address}", "--dir", "shared").returncode, posts) == (1, [])
    done = run_node(1, "true", f"json://{address}", "--dir", "shared")
    assert (done.returncode, done.stderr, [post["title"] for post in posts]) == (0, "", ["true (job mpich) failed"])


def test_of_nodes_with_no_shared_folder_the_first_speaks(server):
    for rank in (0, 1):
        run_node(rank, "false", f"json://{server[0]}")
    assert len(server[1]) == 1


def test_a_supervisor_within_another_leaves_the_default_message_to_it(server):
    cli("run", "--", *RUN, "false", env={"ERRORKIT_OPTIONS": f"--notify json://{server[0]}"})
    assert len(server[1]) == 1


@pytest.mark.parametrize("reachable", [True, False])
@pytest.mark.parametrize("name", ["json", "sentry"])
def test_a_failed_delivery_is_one_line_and_changes_no_status(server, name, reachable):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = server[0] if reachable else f"127.0.0.1:{closed.getsockname()[1]}"
        where = f"json://{address}/500" if name == "json" else name
        done = cli(
            "run", "--notify", where, "--", "sh", "-c", "exit 3", env={"SENTRY_DSN": f"http://key@{address}/500"}
        )
    before_the_report = done.stderr.partition("\n\n")[0]
    assert (done.returncode, before_the_report.count("\n"), address in done.stderr) == (3, 0, False)
    assert before_the_report.startswith(f"errorkit: could not notify {name}: ")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--notify", "nothing://s3cr3t"], 1, "does not know this form"),
        (["--notify", "s3cr3t"], 2, "or an Apprise URL"),
        (["--notfy=json://s3cr3t"], 2, "unrecognized"),
    ],
)
def test_a_wrong_url_is_not_repeated(flags, status, words):
    done = cli("run", *flags, "--", "false")
    assert (done.returncode, words in done.stderr, "s3cr3t" in done.stderr) == (status, True, False)
