"""Whatever state a process is in, its own error comes out with the same status, and the best record is left."""

import json
import os
import stat
import textwrap
from pathlib import Path

import pytest

import errorkit
from support import PYTHON, python, supervise, write


def job(body, decorate=True):
    head = "import errorkit\n@errorkit.record\n" if decorate else "\n\n"
    return f"import os, resource, signal, sys, threading, time\n{head}def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}\nmain()\n"


CONDITIONS = {
    "changed directory": ("os.chdir('/')\nraise ValueError('mine')", "ValueError: mine"),
    "no descriptors": (
        "resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))\nheld = []\nwhile True: held.append(os.open('/dev/null', 0))",
        "OSError: [Errno 24] Too many open files: '/dev/null'",
    ),
    "no memory": (
        "size = int(open('/proc/self/statm').read().split()[0]) * 4096 + 50 * 2**20\n"
        "resource.setrlimit(resource.RLIMIT_AS, (size, size))\nheld = []\nwhile True: held.append(bytearray(2**16))",
        "MemoryError",
    ),
    "no memory for small objects": (
        "global held; held = [None] * 10**7\nsize = int(open('/proc/self/statm').read().split()[0]) * 4096 + 50 * 2**20\n"
        "resource.setrlimit(resource.RLIMIT_AS, (size, size))\nfor n in range(10**7): held[n] = 'x' * (n % 200) + str(n)",
        "MemoryError",
    ),
    "a lowered limit on descriptors": (
        "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\nheld = []\nwhile True: held.append(os.open('/dev/null', 0))",
        "OSError: [Errno 24] Too many open files: '/dev/null'",
    ),
    "no descriptors after an earlier record": (
        "import errorkit; errorkit.get_error_handler().record_exception(KeyError('earlier'))\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))\nheld = []\nwhile True: held.append(os.open('/dev/null', 0))",
        "OSError: [Errno 24] Too many open files: '/dev/null'",
    ),
    "recursion": ("main()", "RecursionError: maximum recursion depth exceeded"),
    "closed stderr": ("sys.stderr.close(); os.close(2)\nraise ValueError('mine')", "ValueError: mine"),
    "broken str": (
        "class Odd(Exception):\n    def __str__(self): raise KeyError\nraise Odd",
        "main.<locals>.Odd: <exception str() failed>",
    ),
    "falsy and unhashable": (
        "class Odd(Exception):\n    __hash__ = None\n    def __bool__(self): return False\n    def __eq__(self, other): raise KeyError\nraise Odd('mine')",
        "main.<locals>.Odd: mine",
    ),
    "cyclic": (
        "a, b = ValueError('mine'), KeyError('b')\na.__cause__, b.__cause__ = b, a\nraise a",
        "ValueError: mine (caused by KeyError: 'b')",
    ),
    "lone surrogate": ("raise ValueError('bad \\udc80 name')", "ValueError: bad \\udc80 name"),
}


@pytest.mark.parametrize(("body", "summary"), CONDITIONS.values(), ids=CONDITIONS)
def test_recording(body, summary, monkeypatch):
    if summary == "MemoryError":  # A tracer needs memory of its own for each call.
        monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
    plain = python(job(body, decorate=False))
    done = python(job(body), env={"TORCHELASTIC_ERROR_FILE": "relative/error.json"})
    assert done.returncode == plain.returncode
    # With no memory to add the wrapper's frame to the traceback, Python itself may raise a second MemoryError.
    later = done.stderr.partition("During handling")[2]
    assert not later or (summary == "MemoryError" == later.split()[-1] and "capture" not in later)
    assert errorkit.explain("relative/error.json").root_cause.summary.startswith(summary)


@pytest.mark.parametrize(("body", "summary"), CONDITIONS.values(), ids=CONDITIONS)
def test_the_hook(body, summary, monkeypatch):
    if summary == "MemoryError":
        monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
    plain = python(job(body, decorate=False))
    done = supervise(PYTHON, "job.py")
    assert done.returncode == plain.returncode
    assert done.root["summary"].startswith(summary)


def test_a_slow_str_is_left_behind(error_path):
    done = python(job("""
        class Slow(Exception):
            def __str__(self): threading.Event().wait()
        sys.excepthook = lambda *error: print("mine")
        raise Slow from Slow()
    """))  # fmt: skip
    assert (done.returncode, done.stdout) == (1, "mine\n")
    assert "Slow took too long to describe" in errorkit.explain(error_path).root_cause.summary


def test_huge_exceptions_are_cut_and_say_so(error_path):
    python(job("""
        sys.excepthook = lambda *error: None
        error = KeyError("the first")
        for number in range(10_000):
            error, error.__cause__ = ValueError("x" * (10**8 if number == 9999 else 1)), error
        error.__notes__ = ["note"] * 1000
        raise error
    """))  # fmt: skip
    text = error_path.read_text()
    assert len(text) < 200_000
    for words in (
        "the first",
        "cut from 100,000,000 characters",
        "9,969 exceptions were cut",
        "950 more notes were cut",
    ):
        assert words in text


def test_a_deep_stack_keeps_both_ends(error_path):
    python(job("def down(n): return down(n - 1) if n else 1 / 0\ndown(500)"))
    frames = [frame.function for frame in errorkit.explain(error_path).root_cause.frames]
    assert (frames[0], frames[100], frames[-1], len(frames)) == ("main", "[302 frames were cut]", "down", 201)


def test_a_full_disk_leaves_no_torn_file(error_path):
    done = python(job("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\nraise ValueError('mine')"))
    assert done.returncode == 1
    assert done.stderr.startswith("errorkit: could not record (OSError")
    assert "\nValueError: mine\n" in done.stderr
    assert list(error_path.parent.iterdir()) == []


@pytest.mark.parametrize("path", ["/dev/full", "/proc/read-only/error.json", "fifo"])
def test_a_path_that_cannot_be_written(path):
    os.mkfifo("fifo")
    done = python(job("raise ValueError('mine')"), env={"TORCHELASTIC_ERROR_FILE": path})
    assert (done.returncode, done.stderr.count("errorkit: could not record")) == (1, 1)
    assert done.stderr.endswith("ValueError: mine\n")
    assert stat.S_ISFIFO(os.stat("fifo").st_mode)


def test_a_fifo_with_a_reader_gets_the_record():
    os.mkfifo("fifo")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        python(job("raise ValueError('mine')"), env={"TORCHELASTIC_ERROR_FILE": "fifo"})
        assert json.load(reader)["message"]["message"] == "ValueError: mine"


@pytest.mark.parametrize("path", ["folder", "link"])
def test_a_folder_or_a_link_to_nowhere_still_gets_the_record(path):
    os.mkdir("folder")
    os.symlink("nowhere/error.json", "link")
    python(job("raise ValueError('mine')"), env={"TORCHELASTIC_ERROR_FILE": path})
    assert errorkit.explain(path).root_cause.summary == "ValueError: mine"
    assert os.path.islink("link")


def test_during_interpreter_shutdown(error_path):
    done = python("""
        import errorkit
        class Slow(Exception):
            def __str__(self): return "late"
        class Last:
            @errorkit.record
            def __del__(self, Slow=Slow):
                raise Slow
        errorkit.record(int)()
        last = Last()
    """)
    assert done.returncode == 0
    assert errorkit.explain(error_path).root_cause.summary == "Slow: late"


def test_64_threads_failing_at_once(error_path):
    done = python("""
        import errorkit, sys, threading
        gate, limit = threading.Barrier(64), sys.getrecursionlimit()
        @errorkit.record
        def work():
            gate.wait()
            raise ValueError("mine")
        caught = []
        threading.excepthook = lambda error: caught.append(error.exc_type)
        threads = [threading.Thread(target=work) for _ in range(64)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert caught == [ValueError] * 64 and sys.getrecursionlimit() == limit
    """)
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in error_path.parent.iterdir()] == ["error.json"]


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 1), ("SIGTERM", -15)])
def test_a_second_signal_waits_for_the_record(name, status, error_path):
    done = python(job(f"""
        class Odd(Exception):
            sent = []
            def __str__(self):
                if not self.sent:
                    self.sent.append(os.kill(os.getpid(), signal.{name}))
                return "mine"
        raise Odd
    """))  # fmt: skip
    assert done.returncode == status
    assert errorkit.explain(error_path).root_cause.message == "mine"


@pytest.mark.parametrize("raised", ["ZeroDivisionError", "TimeoutError(110, 'late')", "OSError('late')"])
@pytest.mark.parametrize("thread", ["threading.main_thread()", "other"])
def test_a_signal_handler_that_raises_during_recording_does_not_lose_the_record(raised, thread, error_path):
    done = python(job(f"""
        def handler(*args): raise {raised}
        signal.signal(signal.SIGUSR1, handler)
        (other := threading.Thread(target=time.sleep, args=[600], daemon=True)).start()
        class Odd(Exception):
            sent = []
            def __str__(self):
                if not self.sent:
                    self.sent.append(signal.pthread_kill({thread}.ident, signal.SIGUSR1)); time.sleep(0.1)
                return "mine"
        raise Odd
    """))  # fmt: skip
    assert (done.returncode, done.stderr.endswith("Odd: mine\n"), "could not" in done.stderr) == (1, True, False)
    assert errorkit.explain(error_path).root_cause.message == "mine"


def test_a_job_that_closes_every_descriptor_keeps_its_data_clean(error_path):
    write("data", "")
    python(job("os.closerange(3, 2048)\nheld = [open('data', 'a') for _ in range(20)]\nos.abort()"))
    assert os.path.getsize("data") == 0


@pytest.mark.parametrize(
    "steps",
    [
        "enable(); errorkit.record(int)(); os.abort()",
        "enable(); errorkit.record(os.abort)()",
        "errorkit.record(enable)(); os.abort()",
    ],
)
def test_the_jobs_own_faulthandler_file_stays(steps, error_path):
    done = python(f"import errorkit, faulthandler, os\nenable = lambda: faulthandler.enable(open('own', 'w'))\n{steps}")
    assert (done.stderr, Path("own").read_text().startswith("Fatal Python error: Aborted")) == ("", True)


def test_a_record_with_endless_locals_can_be_read_back(error_path):
    source = """
        sys.excepthook = lambda *error: None
        names = ", ".join(f"v{n}=text" for n in range(50))
        scope = {"text": "\\U0001f600" * 300}
        exec(f"def down(n, {names}): return down(n - 1) if n else 1 / 0", scope)
        def fail(depth):
            try: fail(depth - 1) if depth else None
            finally: scope["down"](150)
        fail(30)
    """
    python(job(source), env={"ERRORKIT_LOCALS": "1"})
    report = errorkit.explain(error_path)
    assert (report.root_cause.exception_type, report.notes) == ("ZeroDivisionError", ())
    assert "too many locals" in error_path.read_text()


def test_replacing_an_error_file_keeps_its_mode(error_path):
    write(error_path, "{}")
    os.utime(error_path, (0, 0))
    error_path.chmod(0o600)
    python(job("raise ValueError('mine')"))
    assert (stat.S_IMODE(error_path.stat().st_mode), "mine" in error_path.read_text()) == (0o600, True)
