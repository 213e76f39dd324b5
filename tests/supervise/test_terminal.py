"""On a terminal, too, a job behaves the same with and without `errorkit run`."""

import fcntl
import os
import pty
import select
import shlex
import struct
import termios

import psutil
import pytest

from support import CHECKPOINT, PATIENCE, PYTHON, RUN, wait_for_file, wait_until, write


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
                assert select.select([self.master], [], [], PATIENCE)[0], self.seen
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


@pytest.fixture(params=["", shlex.join(RUN)], ids=["alone", "under errorkit"])
def shell(request, start):
    terminal = Terminal(start, "env", f"RUN={request.param}", "PS1=ready>", "HISTFILE=", "bash", "--norc", "-i")
    terminal.read_until(b"ready>")

    def enter(keys, until):
        terminal.seen = b""
        terminal.type(keys.encode())
        return terminal.read_until(until.encode())

    terminal.enter = enter
    return terminal


PAGER = """
    import os, select, termios, tty
    modes = termios.tcgetattr(2)
    tty.setcbreak(2)
    os.write(1, b"page one")
    while ({wait}, os.read(2, 1))[1] != b"q":
        pass
    termios.tcsetattr(2, termios.TCSANOW, modes)
"""


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("more lines", "--More--"),
        ("env PAGER=more python -c 'help(str)'", "--More--"),
        ("python reads.py", "page one"),
        ("python polls.py", "page one"),
    ],
)
def test_a_pager_can_be_left(command, shown, shell):
    write("lines", "line\n" * 500)
    write("reads.py", PAGER.format(wait="0"))
    write("polls.py", PAGER.format(wait="select.select([2], [], [])"))
    shell.enter(f"$RUN {command}; echo status=$?\n", shown)
    shell.enter("q", "status=0")
    assert b"42" in shell.enter("echo $((6 * 7))\n", "42\r\n")


def test_keys_for_a_busy_program_and_for_the_shell_are_left_alone(shell):
    source = """
        import os, termios, time, tty
        modes = termios.tcgetattr(1)
        tty.setcbreak(1)
        print("busy", flush=True)
        while not os.path.exists("go"): time.sleep(0.01)
        time.sleep(0.5)
        print("got", os.read(0, 9))
        termios.tcsetattr(1, termios.TCSANOW, modes)
    """
    shell.enter(f"$RUN python {write('job.py', source)}; echo status=$?\n", "busy")
    shell.type(b"k")
    write("go", "")
    assert b"got b'k'" in shell.enter("", "status=0")
    shell.enter("$RUN sh -c 'echo slee''ping; sleep 1'\n", "sleeping")
    shell.enter("echo $((6 * 7))\n", "42\r\n")


@pytest.mark.parametrize(
    ("step", "keys", "status"), [("kill -TSTP $$", "", 148), ("kill -STOP $$", "", 147), ("read line", "\x1a", 148)]
)
def test_a_suspended_job_gives_the_prompt_back_and_goes_on(step, keys, status, shell):
    shell.enter(f"$RUN sh {write('job.sh', f'echo started; {step}; echo resumed; exit 3')}\n", "started")
    shell.type(keys.encode())
    shell.read_until(b"Stopped")
    shell.enter("echo status=$?\n", f"status={status}")
    assert b"resumed" in shell.enter("fg; echo status=$?\n\n", "status=3")


@pytest.mark.parametrize(("handler", "rounds"), [("SIG_DFL", 1), ("SIG_IGN", 2)])
def test_ctrl_c_ends_a_shells_loop_if_it_ended_the_command(handler, rounds, shell):
    source = f"""
        import os, signal, time
        signal.signal(signal.SIGINT, signal.{handler})
        print("x", file=open("rounds", "a")); print("started", flush=True)
        while not os.path.exists("go"): time.sleep(0.01)
    """
    shell.enter(f"for n in 1 2; do $RUN python {write('job.py', source)}; done\n", "started")
    shell.enter("\x03", "^C")
    write("go", "")
    shell.read_until(b"ready>")
    wait_until(lambda: not psutil.Process(shell.process.pid).children())
    assert wait_for_file("rounds") == "x\n" * rounds
    shell.enter("echo status=$?\n", f"status={130 if rounds == 1 else 0}")
