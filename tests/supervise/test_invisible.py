"""A job behaves the same with and without `errorkit run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import (
    PATIENCE,
    PYTHON,
    RUN,
    SEGFAULT,
    cli,
    execute,
    is_alive,
    supervise_python,
    wait_for_file,
    wait_until,
    write,
)

REPORT = b"\nRoot cause"

JOBS = {
    "bytes": "import os, sys\nos.write(1, bytes(range(256)) * 999); os.write(2, b'\\xff\\r no newline'); print(sys.stdin.read())",
    "exception": "def main(): raise KeyError('x')\nmain()",
    "exit": "import sys; sys.exit('a message')",
    "status": "import sys; sys.exit(42)",
    "thread": "import threading\nthreading.Thread(target=lambda: 1 / 0).start()",
    "fork": "import os, warnings\nwarnings.simplefilter('error')\nos._exit(0) if os.fork() == 0 else print(os.wait()[1])",
    "worker": "import multiprocessing as mp\nworker = mp.get_context('fork').Process(target=lambda: 1 / 0)\nworker.start(); worker.join()",
    "own excepthook": "import sys\nsys.excepthook = lambda *error: print('mine')\n1 / 0",
    "own faulthandler": "import faulthandler, sys\nfaulthandler.enable()\nprint(faulthandler.is_enabled())",
    "a warning and a fork": "import os, warnings\nfilters = warnings.filters[:]\nfor _ in range(3):\n    warnings.warn('once')\n    os.wait() if os.fork() else os._exit(0)\nprint(warnings.filters == filters)",
    "a subinterpreter": "import sys\nmodule = __import__('_interpreters' if sys.version_info >= (3, 13) else '_xxsubinterpreters')\nfor _ in range(3):\n    other = module.create()\n    module.run_string(other, 'import time\\ndef wait(n): wait(n - 1) if n else time.sleep(0.02)\\nfor n in range(15): wait(n)')\n    module.destroy(other)",
    "a fork from a thread": "import os, threading, warnings\nwarnings.simplefilter('ignore')\nthreading.Thread(target=lambda: os.fork() and print(os.wait()[1])).start()",
    "modules": "import sys, time\nbefore = set(sys.modules)\ntry: sys.exit(2)\nexcept SystemExit: pass\ntry: 1 / 0\nexcept Exception: time.sleep(0.4)\nprint(set(sys.modules) - before)",
    "introspection": "import os, pickle, signal, sys, threading\nprint(sys.path[1:], threading.active_count(), signal.getsignal(15), sys.exit, os.kill.__name__, pickle.loads(pickle.dumps(sys.exit)) is sys.exit, os.environ.get('LANG'))",
}


@pytest.mark.parametrize("source", JOBS.values(), ids=JOBS)
def test_output_and_status_through_pipes(source):
    plain, under = (execute(*run, PYTHON, write("job.py", source), input=b"typed", text=False) for run in ([], RUN))
    assert (under.returncode, under.stdout) == (plain.returncode, plain.stdout)
    assert under.stderr.partition(REPORT)[0] == plain.stderr


EVENTFUL = """
    def eventful():
        set_context(thing=Thing())
        for error in (Odd(Thing()), ValueError(Thing()), OSError(2, "gone", Thing())):
            try:
                raise error
            except Exception:
                sleep(0.4)
                for status in (0, 2, error):
                    try:
                        sys.exit(status)
                    except SystemExit:
                        pass
        sleep(0.6)
        os.waitpid(spawn("/bin/false", ["false"], {}), 0)
"""


@pytest.mark.parametrize("flags", [[], ["--locals"]])
def test_while_the_job_goes_on_the_hook_runs_none_of_its_code_and_none_of_its_mocks(flags):
    source = f"""
    import builtins, json, linecache, os, re, sys, time
    from os import posix_spawn as spawn
    from time import sleep
    from errorkit import set_context
    calls = []
    class Thing:
        __str__ = __repr__ = __fspath__ = lambda self: calls.append("a method") or "text"
    class Odd(Exception):
        __str__ = Thing.__str__
    {EVENTFUL}
    def counting(name, real):
        return lambda *args, **kwargs: calls.append(name) or real(*args, **kwargs)
    targets = [(module, name) for module in (os, os.path, time, json, re, linecache) for name in dir(module)]
    targets += [(builtins, "open"), (builtins, "__import__"), (os.environ, "get"), (sys, "_getframe"), (sys, "exc_info")]
    real = [(owner, name, getattr(owner, name)) for owner, name in targets if name != "waitpid"]
    for owner, name, value in real:
        if callable(value) and not isinstance(value, type):
            setattr(owner, name, counting(name, value))
    eventful()
    print(calls, flush=True)
    for owner, name, value in real:
        setattr(owner, name, value)
    """
    # coverage.py itself calls some of them.
    done = cli("run", *flags, "--dir", "kept", "env", "-u", "COVERAGE_PROCESS_CONFIG", PYTHON, write("job.py", source))
    assert (done.returncode, done.stdout, done.stderr) == (0, "[]\n", "")
    assert '"<Thing>"' in next(Path("kept").rglob("*.context")).read_text()
    assert "@reaped" in next(Path("kept").rglob("*.journal")).read_text()


READ_ONCE = """
    import io, threading, time
    class HttpError(Exception):
        body = io.StringIO("retry later")
        def __str__(self): return "HTTP 503: " + self.body.read()
    def fetch():
        try:
            raise HttpError(503)
        finally:
            time.sleep(0.4)
"""


@pytest.mark.parametrize(
    "call", ["fetch()", "(thread := threading.Thread(target=fetch)).start(); thread.join(); exit(1)"]
)
def test_a_message_that_can_be_read_once_is_printed_and_reported(call):
    done = supervise_python(f"{READ_ONCE}    {call}")
    assert "HttpError: HTTP 503: retry later\n" in done.stderr.partition("Root cause")[0]
    assert [each["summary"] for each in done.report["groups"] if "Http" in each["summary"]] == [
        "HttpError: HTTP 503: retry later"
    ]


def test_a_message_that_nobody_printed_is_read_once_the_job_is_over():
    done = supervise_python(f"{READ_ONCE}    import sys; sys.excepthook = lambda *error: None; fetch()")
    assert done.root["summary"] == "HttpError: HTTP 503: retry later"


def test_a_handler_that_raises_just_as_signals_are_blocked_leaves_none_blocked():
    """The race is too rare to wait for, so the signal is made to come within the call."""
    source = """
        import _signal, _thread, functools, operator, signal
        from errorkit.capture import guard
        real = _signal.pthread_sigmask
        def late(how, signals):
            calls = [functools.partial(_thread.interrupt_main)] * (len(signals) > 9) + [functools.partial(real, how, signals)]
            return list(map(operator.methodcaller("__call__"), calls))[-1]
        _signal.pthread_sigmask = late
        try:
            guard.block_signals()
        except KeyboardInterrupt:
            print(len(real(signal.SIG_BLOCK, ())))
    """
    assert execute(PYTHON, write("job.py", source)).stdout == "0\n"


def test_a_signal_handler_that_raises_inside_a_stand_in_is_heard():
    source = """
        import signal, sys
        class Alarm(Exception): pass
        def ring(*args): raise Alarm
        signal.signal(signal.SIGALRM, ring)
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                while True:
                    try: sys.exit(1)
                    except SystemExit: pass
            except Alarm:
                pass
    """
    assert execute(*RUN, PYTHON, write("job.py", source)).returncode == 0


def test_exits_that_are_caught_in_a_loop_leave_a_small_journal():
    source = (
        "import sys\nfor status in range(50_000):\n    try: sys.exit(status % 2)\n    except SystemExit: pass\n{}['x']"
    )
    done = supervise_python(source, flags=["--dir", "kept", "-n", "1"])
    assert done.root["summary"] == "KeyError: 'x'"
    assert next(Path("kept").rglob("*.journal")).stat().st_size < 50_000


def test_coverage_does_not_measure_the_hook(monkeypatch):
    for name in ("ERRORKIT_STRICT", "COVERAGE_PROCESS_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    write("job.py", "import os, sys\nos.system('true')\ntry: sys.exit(2)\nexcept SystemExit: pass")
    execute(*RUN, PYTHON, "-m", "coverage", "run", "job.py", check=True)
    execute(PYTHON, "-m", "coverage", "json", check=True)
    assert list(json.loads(Path("coverage.json").read_text())["files"]) == ["job.py"]


def test_taking_stacks_wakes_no_sleep_and_crashes_no_busy_thread():
    source = """
        import ctypes, threading
        def down(n): return n and down(n - 1)
        def spin():
            while True: down(400)
        threading.Thread(target=spin, daemon=True).start()
        print([ctypes.CDLL(None).usleep(2_000_000) for _ in range(3) if not print(end=".", flush=True)])
    """
    done = cli("run", "--hang-timeout", "0.3", "--on-hang", "dump", "--", PYTHON, write("job.py", source))
    assert (done.returncode, done.stdout, " (job.py:" in done.stderr) == (0, "...[0, 0, 0]\n", True)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGABRT"])
def test_a_process_with_busy_threads_dies_of_the_signal_that_it_was_sent(name):
    write(
        "busy.py",
        "import threading, time\ndef down(n): return n and down(n - 1)\ndef spin():\n    while True: down(400)\nthreading.Thread(target=spin).start(); print(flush=True); time.sleep(600)",
    )
    source = f"""
        import signal, subprocess, sys, time
        for _ in range(20):
            child = subprocess.Popen([sys.executable, "busy.py"], stdout=subprocess.PIPE)
            child.stdout.readline(); time.sleep(0.03); child.send_signal(signal.{name})
            print(signal.Signals(-child.wait()).name)
    """
    assert execute(*RUN, PYTHON, write("job.py", source)).stdout.split() == [name] * 20


@pytest.mark.skipif(sys.version_info < (3, 11), reason="before 3.11 the stand-in shows in the traceback")
def test_a_traceback_through_a_watched_function_is_the_same():
    plain, under = (
        execute(*run, PYTHON, write("job.py", "import os\nos.waitpid(1, 0)"), text=False) for run in ([], RUN)
    )
    assert under.stderr.partition(REPORT)[0] == plain.stderr


def test_one_pipe_for_both_streams_keeps_their_order():
    done = execute(*RUN, "sh", "-c", "for n in $(seq 200); do echo $n; echo $n >&2; done", stderr=subprocess.STDOUT)
    assert done.stdout.split() == [str(n) for n in range(1, 201) for _ in range(2)]


def test_output_arrives_as_it_is_written(start):
    job = start(*RUN, "sh", "-c", "printf early; read line", stdin=subprocess.PIPE)
    assert job.stdout.read(5) == "early"


def test_the_environment_gains_only_errorkits_own_variables():
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    plain, under = (
        subprocess.run([*run, "env", "-0"], env=bare, capture_output=True, text=True).stdout for run in ([], RUN)
    )
    added = {entry.partition("=")[0] for entry in set(under.split("\0")) - set(plain.split("\0"))}
    assert added - {"COVERAGE_PROCESS_CONFIG"} == {"PYTHONPATH", "ERRORKIT_NODE_FOLDER", "ERRORKIT_SUPERVISOR"}


def test_inherited_descriptors_and_ignored_signals_reach_the_job():
    done = execute(
        "sh", "-c", 'trap "" HUP; exec 7>seven; exec "$@"', "sh", *RUN, "sh", "-c", "kill -HUP $$; echo through >&7"
    )
    assert (done.returncode, Path("seven").read_text()) == (0, "through\n")


def test_closed_streams():
    assert execute("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *RUN, "sh", "-c", "exit 3").returncode == 3


def test_success_prints_nothing_and_leaves_nothing(tmp_path):
    done = cli(
        "run",
        "--",
        PYTHON,
        "-c",
        "import subprocess, sys; subprocess.call([sys.executable, '-c', '1/0'], stderr=subprocess.DEVNULL)",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [path.name for path in tmp_path.rglob("*")] == [".tmp"]


def test_statuses():
    write("no-shebang", "exit 5\n")
    os.chmod("no-shebang", 0o755)
    write("not-executable", "")
    assert cli("run", "--", PYTHON, "-c", SEGFAULT).returncode == 139
    assert cli("run", "./no-shebang").returncode == 5
    assert cli("run", "--", "./not-executable").returncode == 126
    missing = cli("run", "--", "no-such-program")
    assert (missing.returncode, missing.stderr) == (
        127,
        "errorkit: cannot run no-such-program: No such file or directory\n",
    )


def test_a_successful_job_keeps_its_daemon_and_the_daemons_output(start):
    job = start(
        *RUN,
        "sh",
        "-c",
        "(while [ ! -e go ]; do sleep 0.05; done; echo late; python -c 'print(1)'; echo . > survived) &",
    )
    assert job.wait(PATIENCE) == 0
    write("go", ".")
    assert job.communicate(timeout=PATIENCE) == ("late\n1\n", "")
    assert Path("survived").exists()


def test_if_errorkit_is_killed_so_is_all_of_its_job(start, tmp_path):
    script = "setsid sh -c 'echo $$ > orphan; exec sleep 600' & env -i sh -c 'echo $$ > bare; exec sleep 600' & echo $$ > top; wait"
    job = start(*RUN, "sh", "-c", script)
    pids = [wait_for_file(name) for name in ("top", "orphan", "bare")]
    job.kill()
    wait_until(lambda: not any(map(is_alive, pids)) and not list((tmp_path / ".tmp").iterdir()))
    assert job.wait() == -9
