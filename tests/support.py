"""Helpers for tests that start real processes."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

import errorkit

ROOT = Path(__file__).parent.parent
PYTHON = sys.executable
ERRORKIT = [PYTHON, "-m", "errorkit"]
RUN = [*ERRORKIT, "run", "--"]
PATIENCE = 120  # Seconds. Only a test that has already failed waits this long.
SEGFAULT = "import ctypes; ctypes.string_at(0)"


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return str(name)


def execute(*command, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": PATIENCE, **options}
    return subprocess.run([*map(str, command)], env={**os.environ, **(env or {})}, **options)


def python(source, *arguments, **options):
    return execute(PYTHON, write("job.py", source), *arguments, **options)


def cli(*arguments, **options):
    return execute(*ERRORKIT, *arguments, **options)


def supervise(*command, flags=(), **options):
    """Run a command under `errorkit run`. Return the process, with the JSON report as `.report` and `.root`."""
    done = cli("run", "--report", "report.json", *flags, "--", *command, **options)
    assert Path("report.json").exists(), done.stderr
    done.report = json.loads(Path("report.json").read_text())
    done.root = done.report["root_cause"]
    return done


def supervise_python(source, *arguments, **options):
    return supervise(PYTHON, write("job.py", source), *arguments, **options)


def explain_log(text):
    return errorkit.explain(write("job.log", text))


def overlong(lines):
    """Return the lines that pass 80 columns, though they hold no path and could have been wrapped."""
    paths = ("  File  ", "  Source  ")
    return [line for line in lines if len(line) > 81 and not line.startswith(paths) and " " in line[14:].strip(" .")]


def functions(failure):
    return (
        [frame["function"] for frame in failure["frames"]]
        if isinstance(failure, dict)
        else [frame.function for frame in failure.frames]
    )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def wait_for_file(name):
    return wait_until(lambda: Path(name).exists() and Path(name).read_text())


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_tree(process):
    """Kill a process that a test started, and all below it, giving none the time to react."""
    try:
        victims = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for victim in victims:
            try:
                action(victim)
            except psutil.NoSuchProcess:
                pass


def traceback_text(error, *functions, prefix="", file="/app/train.py"):
    lines = ["Traceback (most recent call last):"]
    for number, function in enumerate(functions or ("<module>", "main"), 1):
        lines += [f'  File "{file}", line {10 * number}, in {function}', f"    step_{number}()"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, error])


def error_file(name, message, *, second=1_700_000_000, function="main", **detail):
    """Write an error file in errorkit's format, as another process would have."""
    kind, _, text = message.partition(": ")
    frames = [{"function": function, "file": "/app/train.py", "line": 7, "code": "work()"}]
    errors = [{"type": kind, "message": text, "link": None, "frames": frames}]
    record = {
        "message": {
            "message": message,
            "extraInfo": {"py_callstack": traceback_text(message, function), "timestamp": str(int(second))},
        },
        "errorkit": {"version": 1, "time_ns": str(int(second * 1000) * 10**6), "errors": errors, **detail},
    }
    return write(name, json.dumps(record))


CHECKPOINT = """
    import os, signal, sys, time
    seen = []
    signal.signal(signal.SIGTERM, lambda *args: seen.append(1))
    signal.signal(signal.SIGINT, lambda *args: seen.append(1))
    open("up", "w").write(str(os.getpid()))
    while not seen:
        time.sleep(0.01)
    time.sleep(1)
    print("checkpointed after", len(seen))
    sys.exit(7)
"""
NCCL_COUNTS = (
    "[rank{0}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:1] [PG ID 0 PG GUID 0(default_pg) Rank {0}] "
    "Received a dump signal due to a collective timeout from rank 0 and we will try our best to dump the debug info. "
    "Last enqueued NCCL work: {1}, last completed NCCL work: {2}.\n"
)
PEER_LOST = "RuntimeError: [pair.cc:553] Connection closed by peer [10.0.0.1]:4100"
TIMED_OUT = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation to complete"
