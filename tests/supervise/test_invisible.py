"""A job behaves the same with and without `errorkit run`."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from support import ERRORKIT, PATIENCE, PYTHON, SEGFAULT, cli, execute, is_alive, wait_for_file, wait_until, write

RUN = [*ERRORKIT, "run", "--"]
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
    "introspection": "import os, pickle, signal, sys, threading\nprint(sys.path[1:], threading.active_count(), signal.getsignal(15), sys.exit, os.kill.__name__, pickle.loads(pickle.dumps(sys.exit)) is sys.exit, os.environ.get('LANG'))",
}


@pytest.mark.parametrize("source", JOBS.values(), ids=JOBS)
def test_output_and_status_through_pipes(source):
    plain, under = (execute(*run, PYTHON, write("job.py", source), input=b"typed", text=False) for run in ([], RUN))
    assert (under.returncode, under.stdout) == (plain.returncode, plain.stdout)
    assert under.stderr.partition(REPORT)[0] == plain.stderr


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


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_the_job_may_take_its_time(send, start):
    job = start(
        *ERRORKIT, "run", "--grace-period", "0.1", "--", PYTHON, write("job.py", CHECKPOINT), start_new_session=True
    )
    wait_for_file("up")
    send(job.pid, signal.SIGTERM)
    out, err = job.communicate(timeout=PATIENCE)
    assert (job.returncode, out) == (7, "checkpointed after 1\n")
    assert err.endswith("Cancelled: told to stop from outside (SIGTERM)\n")


def test_sigterm_still_kills_a_process_that_is_blocked_in_c(start):
    source = "import ctypes\nlibc = ctypes.PyDLL(None)\nopen('up', 'w').write('.')\nwhile True: libc.pause()"
    job = start(*RUN, PYTHON, write("job.py", source))
    wait_for_file("up")
    job.terminate()
    assert job.wait(PATIENCE) == 143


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


class Terminal:
    def __init__(self, start, *command):
        self.master, slave = pty.openpty()
        self.resize(33, 101)
        claim = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)  # noqa: E731
        self.process = start(
            *command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=claim,
            env={"TERM": "xterm"},
        )
        os.close(slave)
        self.seen = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read_until(self, text=None):
        try:
            while text is None or text not in self.seen:
                self.seen += os.read(self.master, 4096)
        except OSError:
            assert text is None, self.seen
        return self.seen

    def type(self, keys):
        os.write(self.master, keys)


def test_output_and_status_on_a_terminal(start):
    source = r"""
        import os, sys
        print([os.isatty(fd) for fd in (0, 1, 2)], os.get_terminal_size(), "\x1b[31mred\x1b[0m", end="\r\n50%\r100%\n")
        print("got", input("name? "), file=sys.stderr)
        breakpoint()
        print("after")
    """
    screens = []
    for run in ([], RUN):
        terminal = Terminal(start, *run, PYTHON, write("job.py", source))
        for prompt, keys in ((b"name? ", b"ada\n"), (b"(Pdb) ", b"p 6 * 7\n"), (b"42\r\n(Pdb) ", b"c\n")):
            terminal.read_until(prompt)
            terminal.type(keys)
        screens.append((terminal.read_until(), terminal.process.wait()))
    assert screens[0] == screens[1]
    assert b"[True, True, True] os.terminal_size(columns=101, lines=33)" in screens[1][0]


def test_ctrl_c_arrives_once_and_the_report_is_in_colour(start):
    terminal = Terminal(start, *RUN, PYTHON, write("job.py", CHECKPOINT))
    wait_for_file("up")
    terminal.type(b"\x03")
    screen = terminal.read_until()
    assert (b"checkpointed after 1\r\n" in screen, terminal.process.wait()) == (True, 7)
    assert b"\x1b[1;31mRoot cause" in screen


def test_no_color_is_respected(start):
    assert b"\x1b" not in Terminal(start, "env", "NO_COLOR=1", *RUN, "false").read_until()


def test_a_resized_window_and_keyboard_modes_set_through_the_output(start):
    source = """
        import os, sys, time, tty
        tty.setcbreak(1)
        print("press", flush=True)
        print("key", os.read(0, 1), flush=True)
        while os.get_terminal_size().columns != 60:
            time.sleep(0.01)
    """
    terminal = Terminal(start, *RUN, PYTHON, write("job.py", source))
    terminal.read_until(b"press")
    terminal.type(b"q")
    terminal.read_until(b"key b'q'")
    terminal.resize(20, 60)
    assert terminal.process.wait(PATIENCE) == 0


def test_if_errorkit_is_killed_so_is_all_of_its_job(start, tmp_path):
    script = "setsid sh -c 'echo $$ > orphan; exec sleep 600' & env -i sh -c 'echo $$ > bare; exec sleep 600' & echo $$ > top; wait"
    job = start(*RUN, "sh", "-c", script)
    pids = [wait_for_file(name) for name in ("top", "orphan", "bare")]
    job.kill()
    wait_until(lambda: not any(map(is_alive, pids)) and not list((tmp_path / ".tmp").iterdir()))
    assert job.wait() == -9
