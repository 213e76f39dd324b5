import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import errorkit
from support import (
    PATIENCE,
    PYTHON,
    ROOT,
    execute,
    functions,
    is_alive,
    python,
    supervise,
    wait_for_file,
    wait_until,
    write,
)


def test_each_rank_gets_its_variables(capfd, tmp_path):
    script = (
        'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR ${MASTER_PORT:+port} ${TORCHELASTIC_ERROR_FILE##*/} $EXTRA"'
    )
    assert errorkit.run(["sh", "-c", script], nprocs=2, env={"EXTRA": "given"}) == [0, 0]
    assert sorted(capfd.readouterr().out.splitlines()) == [
        f"{n} {n} 2 127.0.0.1 port rank-{n}.json given" for n in (0, 1)
    ]
    assert list((tmp_path / ".tmp").iterdir()) == []


def test_the_first_failure_stops_the_rest_from_any_thread():
    source = (
        "import os, time\ndef load(): raise KeyError('x')\nload() if os.environ['RANK'] == '1' else time.sleep(600)"
    )
    with ThreadPoolExecutor() as pool, pytest.raises(errorkit.ChildFailedError) as caught:
        pool.submit(errorkit.run, [PYTHON, Path(write("job.py", source))], nprocs=3).result(PATIENCE)
    error = caught.value
    assert (error.root_cause.rank, functions(error.root_cause)[-1]) == (1, "load")
    assert {rank: (each.exitcode, each.stopped) for rank, each in error.failures.items()} == {
        0: (-15, True),
        1: (1, False),
        2: (-15, True),
    }


def test_a_function_in_the_launchers_script(error_path):
    done = python("""
        import os, errorkit
        class Result(int): pass
        def work(divisor):
            return Result(10 // (int(os.environ["RANK"]) + divisor))
        @errorkit.record
        def main():
            print(errorkit.run(work, args=(1,), nprocs=3))
            errorkit.run(work, args=(-1,), nprocs=2)
        if __name__ == "__main__":
            main()
    """)
    assert done.stdout == "[10, 5, 3]\n"
    assert "work FAILED" in done.stderr
    root = errorkit.explain(error_path).root_cause
    assert (root.exception_type, root.rank, functions(root)[-1]) == ("ZeroDivisionError", 1, "work")


def test_a_function_in_a_module_run_with_dash_m():
    write(
        "launcher.py",
        "import errorkit\ndef work(): return __name__\nif __name__ == '__main__': print(errorkit.run(work))",
    )
    assert execute(PYTHON, "-m", "launcher").stdout == "['__mp_main__']\n"


def test_a_script_with_no_main_guard_gets_told():
    assert (
        'under `if __name__ == "__main__":`' in python("import errorkit\ndef work(): pass\nerrorkit.run(work)").stderr
    )


@pytest.mark.parametrize(
    ("command", "keywords", "kind"), [("sleep 600", {"timeout": 0.2}, "timeout"), ("no-such-program", {}, "exit")]
)
def test_a_time_limit_or_a_missing_program_raises(command, keywords, kind):
    with pytest.raises(errorkit.ChildFailedError) as caught:
        errorkit.run(command, dir="kept", **keywords)
    assert caught.value.root_cause.kind == kind
    assert caught.value.report == errorkit.explain("kept")


@pytest.mark.parametrize(
    ("target", "keywords"), [([], {}), ("true", {"nprocs": 0}), ("true", {"timeout": -1}), (lambda: None, {})]
)
def test_bad_arguments(target, keywords):
    with pytest.raises(TypeError if callable(target) else ValueError):
        errorkit.run(target, **keywords)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_launcher(number, start):
    source = "import errorkit, signal\nsignal.signal(2, signal.default_int_handler)\nerrorkit.run(['sh', '-c', 'echo $$ > pid; exec sleep 600'])"
    launcher = start(PYTHON, write("job.py", source))
    pid = wait_for_file("pid")
    os.kill(launcher.pid, number)
    wait_until(lambda: not is_alive(pid))
    assert launcher.wait(PATIENCE) == -number


def test_a_killed_supervisor_is_a_failure():
    with pytest.raises(errorkit.ChildFailedError, match="SIGKILL"):
        errorkit.run(["sh", "-c", "kill -KILL $ERRORKIT_SUPERVISOR; sleep 600"])


@pytest.mark.parametrize("example", ["popen_launcher.py", "multiprocessing_launcher.py"])
def test_the_example_launchers(example):
    report = execute(PYTHON, ROOT / "examples" / example).stderr.rpartition("Root cause: ")[2].splitlines()
    assert (report[0].startswith("rank 1 "), report[1]) == (True, "  ValueError: shard 1 has no rows")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'the list is empty' >&2", ": the list is empty"),
        ("echo 'FATAL ERROR'; echo 'the list is empty'", ": the list is empty"),
        ("echo 'the list is empty'", ""),
        ("echo 'Loading the list' >&2", ""),
    ],
)
def test_an_exit_has_last_words_only_if_they_may_be_its_reason(script, words):
    assert supervise("sh", "-c", f"{script}; exit 3").root["summary"] == f"Exited with status 3{words}"
