"""What `errorkit run` finds in a job that knows nothing of errorkit."""

import os
import re
import venv
from pathlib import Path

import pytest

import errorkit
from support import (
    PEER_LOST,
    PYTHON,
    ROOT,
    RUN,
    SEGFAULT,
    cli,
    execute,
    functions,
    supervise,
    supervise_python,
    traceback_text,
    write,
)


def test_an_uncaught_exception_with_its_path_and_last_line():
    write("job.py", "def load(): raise KeyError('x')\nprint('loading')\nload()")
    done = supervise("sh", "-c", f"{PYTHON} job.py; exit $?")
    assert (done.root["summary"], functions(done.root), done.root["path"]) == (
        "KeyError: 'x'",
        ["<module>", "load"],
        ["sh", "job.py"],
    )
    assert (done.report["confidence"], done.root["output"]) == ("high", ["loading"])
    assert done.stderr.endswith(": KeyError: 'x'\n")


def test_a_kept_folder_gives_the_same_report_and_is_private():
    done = supervise_python("1 / 0", flags=["--dir", "kept"])
    assert cli("explain", "kept", "--format", "json").stdout == Path("report.json").read_text()
    assert str(errorkit.explain("kept")) in done.stderr
    assert os.stat("kept").st_mode & 0o077 == 0


def test_another_virtualenv_and_the_users_sitecustomize():
    venv.create("other")
    write("custom/sitecustomize.py", "import sys\nif 'other' in sys.executable: print('customised')")
    write("job.py", "import sys\nsys.stderr = None\nimport errorkit")
    done = supervise("other/bin/python", "job.py", env={"PYTHONPATH": "custom"})
    assert (done.stdout, done.root["summary"]) == ("customised\n", "ModuleNotFoundError: No module named 'errorkit'")


@pytest.mark.parametrize("command", [[PYTHON, "-I"], [PYTHON, "-E"], ["env", "PYTHONPATH=.", PYTHON]])
def test_the_hook_is_there_whatever_the_job_does_with_pythonpath(command):
    write("sitecustomize.py", "print('customised')")
    write("job.py", f"import sys\nprint(sys.path, flush=True)\ndef load(): {SEGFAULT}\nload()")
    done = supervise(*command, "job.py")
    assert (done.stdout, done.report["notes"]) == (execute(*command, "job.py").stdout, [])
    assert "load" in functions(done.root)


@pytest.mark.parametrize("pause", [0, 1])
def test_an_interpreter_out_of_reach_is_explained_by_its_output_and_the_report_says_so(pause):
    write("job.py", f"import time\ntime.sleep({pause})\ndef load(): raise KeyError('x')\nload()")
    done = supervise(PYTHON, "-S", "job.py")
    assert (done.root["summary"], functions(done.root), done.root["exit_code"]) == (
        "KeyError: 'x'",
        ["<module>", "load"],
        1,
    )
    assert ["without errorkit's hook" in note for note in done.report["notes"]] == [True]


def test_a_nested_supervisors_processes_are_not_said_to_lack_the_hook():
    assert supervise(*RUN, PYTHON, "-c", "import time; time.sleep(1); 1 / 0").report["notes"] == []


@pytest.mark.parametrize("then", ["time.sleep(600)", "ctypes.PyDLL(None).pause()"])
def test_a_standstill_is_known_when_a_signal_comes_from_elsewhere(then):
    write(
        "child.py",
        f"import ctypes, glob, os, time\nwhile not glob.glob(f\"{{os.environ['ERRORKIT_NODE_FOLDER']}}/{{os.getpid()}}-*.stack\"): time.sleep(1)\nprint(flush=True)\ndef wait(): {then}\nwait()",
    )
    root = supervise_python("""
        import glob, os, signal, subprocess, sys, time
        child = subprocess.Popen([sys.executable, "child.py"], stdout=subprocess.PIPE)
        files = f"{os.environ['ERRORKIT_NODE_FOLDER']}/{child.pid}-*"
        while not any("function=wait\\t" in open(each).read() for each in glob.glob(files + ".stack") + glob.glob(files + ".outside")): time.sleep(0.2)
        time.sleep(1); child.send_signal(signal.SIGUSR1)
        sys.exit(child.wait() != 0)
    """).root
    assert (root["signal"], functions(root)) == ("SIGUSR1", ["<module>", "wait"])


def test_a_sudden_kill_is_not_laid_on_the_line_where_the_process_last_stood_still():
    root = supervise_python("import os, time\ntime.sleep(1)\nos.kill(os.getpid(), 9)").root
    assert (root["signal"], root["frames"]) == ("SIGKILL", [])


def test_the_jobs_own_stack_dump_is_read_without_the_hooks_frames(monkeypatch):
    monkeypatch.delenv("ERRORKIT_STRICT")
    write("job.py", "import os\ndef give_up(): os.kill(os.getpid(), 6)\ngive_up()")
    assert functions(supervise(PYTHON, "-X", "faulthandler", "job.py").root) == ["<module>", "give_up"]


def test_a_module_of_the_jobs_that_shadows_the_standard_library_is_not_run():
    write("app/json.py", "print('side effect')")
    done = supervise("env", "-u", "COVERAGE_PROCESS_CONFIG", PYTHON, write("app/job.py", "{}['x']"))
    assert (done.stdout, done.root["summary"]) == ("", "KeyError: 'x'")


@pytest.mark.parametrize("when", ["atexit.register(complain)", "complain()"])
def test_an_error_that_is_only_shown_by_the_excepthook_does_not_replace_the_fatal_one(when):
    done = supervise_python(
        "import atexit, sys\n"
        "def complain():\n"
        "    try: int('handle')\n"
        "    except ValueError: sys.excepthook(*sys.exc_info())\n"
        f"{when}\n"
        "{}['x']\n"
    )
    assert (done.root["summary"], done.root["source"].endswith(".json:1")) == ("KeyError: 'x'", True)


def test_a_replaced_excepthook():
    assert (
        supervise_python("import sys\nsys.excepthook = lambda *error: None\n{}['x']").root["summary"] == "KeyError: 'x'"
    )


@pytest.mark.parametrize(
    ("source", "summary"),
    [
        ("sys.exit('no vocabulary')", "Exited with status 1: no vocabulary"),
        ("sys.exit(3)", "Exited with status 3"),
        ("sys.exit(True)", "Exited with status 1"),
        ("exit(code=5)", "Exited with status 5"),
        ("os._exit(4)", "Exited with status 4"),
        ("try: {}['x']\n    except KeyError: sys.exit(2)", "KeyError: 'x'"),
    ],
)
def test_an_exit_and_where_it_was_called(source, summary):
    root = supervise_python(f"import os, sys\ndef check():\n    {source}\ncheck()").root
    assert (root["summary"], functions(root)[-1]) == (summary, "check")


def test_an_os_exit_that_a_tool_slows_down_was_not_caught():
    venv.create("env")
    (packages,) = Path("env/lib").glob("*/site-packages")
    write(packages / "slow.pth", "import slow_exit")
    write(packages / "slow_exit.py", "import os, time\nos._exit = lambda n, end=os._exit: time.sleep(1) or end(n)")
    root = supervise("env/bin/python", write("job.py", "import os\ndef check(): os._exit(4)\ncheck()")).root
    assert (root["summary"], functions(root)) == ("Exited with status 4", ["<module>", "check"])


def test_a_workers_crash_is_not_part_of_its_ranks_lost_connection():
    source = f"""
        import multiprocessing, sys
        def crash(): {SEGFAULT}
        worker = multiprocessing.get_context("fork").Process(target=crash)
        worker.start(); worker.join()
        sys.stderr.write({traceback_text(PEER_LOST, prefix="[rank0]: ")!r})
        raise SystemExit(1)
    """
    root = supervise_python(source, flags=["-n", "1"]).root
    assert (root["kind"], root["signal"], root["rank"]) == ("signal", "SIGSEGV", 0)


def test_a_test_runners_exit_and_the_failure_that_it_printed_are_one():
    source = "import unittest\nclass T(unittest.TestCase):\n    def test(self): assert 0, 'no'\nunittest.main()"
    groups = supervise_python(source).report["groups"]
    assert [(each["role"], each["summary"], each["example"]["exit_code"]) for each in groups] == [
        ("cause", "AssertionError: no", 1)
    ]


def test_an_exit_that_was_caught_is_forgotten():
    write("child.py", "import sys\ntry: sys.exit('usage')\nexcept SystemExit: pass")
    assert (
        supervise_python("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])\nsys.exit(5)").root[
            "summary"
        ]
        == "Exited with status 5"
    )


@pytest.mark.parametrize(
    ("script", "summary"),
    [
        ("echo 'the vocabulary is empty' >&2; echo bye; exit 3", "Exited with status 3: the vocabulary is empty"),
        ("echo 'tiles do not fit' >&2; kill -ABRT $$", "Killed by SIGABRT (aborted): tiles do not fit"),
        (
            "echo 'pack: a.bin: cannot stat' >&2; echo 'pack: failing due to previous errors' >&2; exit 2",
            "Exited with status 2: pack: a.bin: cannot stat",
        ),
        (
            "printf 'a:\\n\\t@cat absent\\nb: a\\n' > Makefile; make -k b",
            "Exited with status 2: cat: absent: No such file or directory",
        ),
        ("kill -PROF $$", "Killed by SIGPROF (profiling timer expired)"),
        ("no-such-program", "Exited with status 127 (the command was not found): sh: 1: no-such-program: not found"),
    ],
)
def test_with_no_exception_the_last_diagnostic_line_is_the_message(script, summary):
    assert supervise("sh", "-c", script).root["summary"].replace("line ", "").startswith(summary[:60])


def test_a_line_on_standard_error_that_more_output_followed_is_no_message():
    root = supervise("sh", "-c", "echo 'the vocabulary is empty' >&2; sleep 1; echo bye; exit 3").root
    assert root["summary"] == "Exited with status 3"


def test_a_thread_that_died_explains_a_timeout():
    root = supervise_python("""
        import threading
        def warm(): raise KeyError("x")
        thread = threading.Thread(target=warm, name="warmer")
        thread.start(); thread.join()
        raise TimeoutError("not ready")
    """).root
    assert (root["summary"], root["thread"]) == ("KeyError: 'x'", "warmer")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    ("fault", "summary"), [("{}['x']", "KeyError: 'x'"), (SEGFAULT, "Killed by SIGSEGV (segmentation fault)")]
)
def test_a_multiprocessing_child(method, fault, summary):
    root = supervise_python(f"""
        import multiprocessing, os, sys
        def work():
            sys.stderr = open(os.devnull, "w")
            {fault}
        if __name__ == "__main__":
            child = multiprocessing.get_context("{method}").Process(target=work)
            child.start(); child.join()
            raise RuntimeError("no result")
    """).root
    assert (root["summary"], "work" in functions(root)) == (summary, True)


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        ("{}['x']", "KeyError: 'x'"),
        ("os.abort()", "Killed by SIGABRT (aborted)"),
        ("os.kill(os.getpid(), 9)", "Killed by SIGKILL"),
    ],
)
def test_a_pool(fault, summary):
    done = supervise_python(f"""
        import concurrent.futures, os
        def task(): {fault}
        if __name__ == "__main__":
            with concurrent.futures.ProcessPoolExecutor(2) as pool:
                pool.submit(task).result()
    """)
    assert done.root["summary"] == summary
    assert "SIGKILL" in summary or "task" in functions(done.root)
    assert "SIGKILL" not in summary or "memory" in done.report["advice"]


@pytest.mark.parametrize("call", ["subprocess.call(['sh', '-c', 'kill -SEGV $$'])", "os.system('kill -SEGV $$')"])
def test_a_grandchilds_signal_behind_exit_1(call):
    root = supervise_python(f"import os, subprocess, sys\nsys.exit(1 if {call} else 0)").root
    assert (root["kind"], root["signal"], root["path"][0]) == ("signal", "SIGSEGV", "job.py")


def test_the_exception_in_flight_when_the_launcher_stops_a_rank():
    done = supervise(PYTHON, ROOT / "examples/train.py", flags=["-n", "4"])
    assert "ValueError" not in done.stderr.partition("Root cause")[0]
    assert (done.root["summary"], done.root["rank"], done.root["exit_code"]) == (
        "ValueError: batch 3 has 0 rows",
        2,
        -15,
    )
    assert (functions(done.root), done.report["confidence"]) == (["<module>", "main", "load_batch"], "high")


RANKS = """
    import atexit, os, sys, time
    rank = int(os.environ["RANK"])
    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.01)
    def stall():
        time.sleep(0.5)
        open("go", "w").close()
        time.sleep(600)
    if rank == 1:
        {odd}
    else:
        wait_for("go")
        time.sleep(0.5)
        raise RuntimeError("{fallout}")
"""
LOST, LATE = "Connection closed by peer", "Timed out waiting 5000ms for recv operation to complete"


@pytest.mark.parametrize(
    ("odd", "fallout", "summary", "confidence"),
    [
        ("atexit.register(stall); {}['x']", LOST, "KeyError: 'x'", "high"),
        ("try: {}['x']\n        except KeyError: stall()", LOST, "KeyError: 'x'", "medium"),
        (
            "open('go', 'w').close(); sys.exit(0)",
            LOST,
            "Exited with status 0: it left while the other ranks still needed it, and they lost the connection to a peer",
            "high",
        ),
        (
            "import traceback\n        try: {}['x']\n        except KeyError: traceback.print_exc()\n        open('go', 'w')",
            LOST,
            "KeyError: 'x'",
            "high",
        ),
        (
            "print('FATAL: no scale', file=sys.stderr); os._exit(17)",
            LOST,
            "Exited with status 17: FATAL: no scale",
            "medium",
        ),
        ("stall()", LATE, "Hang: stuck in stall (job.py:9), while 2 others timed out", "high"),
        (
            "try: {}['x']\n        except KeyError: time.sleep(0.3)\n        stall()",
            LATE,
            "Hang: stuck in stall (job.py:9), while 2 others timed out",
            "high",
        ),
    ],
)
def test_the_rank_that_said_nothing(odd, fallout, summary, confidence):
    done = supervise_python(RANKS.format(odd=odd, fallout=fallout), flags=["-n", "3"])
    said = re.sub(r" for \d+ s| in <module>$", "", done.root["summary"])
    assert (done.root["rank"], said, done.report["confidence"]) == (1, summary, confidence)
    assert done.root["frames"][0]["function"] == "<module>"


STEPS = {
    "the same command succeeded": ("python flaky.py; python flaky.py; exit 3", "Exited with status 3"),
    "a later step failed": ("python flaky.py; python -c '1 / 0'", "ZeroDivisionError: division by zero"),
    "clean-up came after it": ("python flaky.py; status=$?; python -c pass; exit $status", "KeyError: 'flaky'"),
    "the next step missed its output": ("python flaky.py; python -c 'open(\"model\")'", "KeyError: 'flaky'"),
    "other shards succeeded": ("echo a b | xargs -n1 python flaky.py", "KeyError: 'flaky'"),
    "its parent went on": (
        "python -c 'import os; os.system(\"python flaky.py\"); 1 / 0'",
        "ZeroDivisionError: division by zero",
    ),
    "its parent gave up": (
        'python -c \'import os; assert not os.system("python flaky.py"), "the stage failed"\'',
        "KeyError: 'flaky'",
    ),
    "a probe crashed": (
        "set -e; python -c 'import os; os.abort()' || python -c pass; cat absent",
        "Exited with status 1: cat: absent: No such file or directory",
    ),
    "a probe exited 1": (
        "python -c 'import subprocess, sys; subprocess.call(\"false\"); sys.exit(2)'",
        "Exited with status 2",
    ),
}


@pytest.mark.parametrize(("script", "summary"), STEPS.values(), ids=STEPS)
def test_a_failure_that_the_job_got_over_is_not_the_cause(script, summary):
    write(
        "flaky.py",
        "import os\nif not os.path.exists('tried'):\n    open('tried', 'w').close()\n    raise KeyError('flaky')",
    )
    assert supervise("sh", "-c", script).root["summary"] == summary


def test_a_job_that_exits_0_has_not_failed():
    done = supervise("sh", "-c", "python -c '1 / 0'; true")
    assert (done.report["failed"], done.root, [group["role"] for group in done.report["groups"]]) == (
        False,
        None,
        ["handled"],
    )


def test_context_survives_a_fatal_signal_and_locals_come_on_request():
    source = "import errorkit, glob, os, time\nerrorkit.set_context(step=7)\nwhile not glob.glob(os.environ['ERRORKIT_NODE_FOLDER'] + '/*.context'): time.sleep(0.01)\n"
    assert supervise_python(source + SEGFAULT).root["context"] == {"step": 7}
    assert supervise_python("def f(size): 1 / size\nf(0)", flags=["--locals"]).root["frames"][-1]["locals"] == [
        ["size", "0"]
    ]


def test_children_that_are_forked_while_the_hook_is_importing_can_still_record():
    done = supervise_python("""
        import errorkit, os, sys, time
        errorkit.set_context(step=1)
        own = sys.exit._before.__globals__["__builtins__"]["__import__"].__globals__["_modules"]
        while "_errorkit.capture.snapshot" not in own:
            time.sleep(0.0001)
        if os.fork() == 0:
            raise KeyError("x")
        sys.exit(os.wait()[1] >> 8)
    """)
    assert (done.root["summary"], done.root["context"]) == ("KeyError: 'x'", {"step": 1})


def test_a_launcher_under_errorkit_still_finds_its_childs_stack():
    write("child.py", f"import errorkit\n@errorkit.record\ndef decode():\n    {SEGFAULT}\ndecode()")
    done = supervise_python("""
        import errorkit, subprocess, sys
        child = subprocess.Popen([sys.executable, "child.py"])
        error = errorkit.ChildFailedError("job", {0: errorkit.ProcessFailure(0, child.pid, child.wait(), "error.json")})
        print(*(frame.function for frame in error.root_cause.frames))
        raise error
    """)
    assert "decode" in done.stdout
    assert (done.root["signal"], done.root["path"]) == ("SIGSEGV", ["job.py", "child.py"])


def test_no_secret_reaches_the_folder_or_the_report():
    source = "import os\nprint('login password=hunter2xyz', os.environ['HF_TOKEN'])\nraise OSError('https://bob:' + 'pw' * 5 + '@host/x')"
    done = supervise_python(
        source, "--api-key", "argumentvalue", flags=["--dir", "kept"], env={"HF_TOKEN": "lookslikenothing"}
    )
    kept = (
        "".join(path.read_text() for path in Path("kept").rglob("*") if path.is_file())
        + Path("report.json").read_text()
    )
    assert not any(secret in kept for secret in ("hunter2xyz", "lookslikenothing", "pw" * 5, "argumentvalue"))
    assert done.stdout == "login password=hunter2xyz lookslikenothing\n"
