"""The supervisor under strain, and the stops that it begins itself."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import errorkit
from errorkit import limits
from errorkit.supervise.descendants import Descendants
from errorkit.supervise.folder import NodeFolder
from errorkit.supervise.job import Job
from support import (
    ERRORKIT,
    PATIENCE,
    PYTHON,
    RUN,
    cli,
    execute,
    functions,
    is_alive,
    kill_tree,
    python,
    supervise,
    supervise_python,
    wait_for_file,
    wait_until,
    write,
)

HANG = """
    import ctypes, os, time
    def barrier(): time.sleep(600)
    def fetch():
        while True: ctypes.PyDLL(None).pause()  # In C, holding the GIL.
    open(f"up{os.environ['RANK']}", "w").close()
    while len([name for name in os.listdir() if name.startswith("up")]) < 3:
        print(".", flush=True); time.sleep(0.05)
    fetch() if os.environ["RANK"] == os.environ["ODD"] else barrier()
"""


def test_a_hang_names_the_odd_one_out():
    done = supervise_python(HANG, flags=["-n", "3", "--hang-timeout", "3"], env={"ODD": "1"})
    assert (done.returncode, done.root["kind"], done.root["rank"], functions(done.root)[-1]) == (
        124,
        "hang",
        1,
        "fetch",
    )
    assert done.root["frames"][0]["code"].startswith("fetch() if")
    assert done.report["reasons"] == ["Its stack is the odd one out: 2 others are in barrier."]


def test_a_hang_with_all_ranks_in_one_place_blames_none():
    done = supervise_python(HANG, flags=["-n", "3", "--hang-timeout", "3"], env={"ODD": "none"})
    assert (done.root["rank"], functions(done.root)[-1], done.report["confidence"]) == (None, "barrier", "medium")


def test_a_hang_with_no_python():
    done = supervise("sleep", "600", flags=["--hang-timeout", "0.2"])
    assert (done.returncode, done.root["summary"]) == (124, "Hang: no output for 0.2 s")


def test_a_crash_outranks_the_hang_that_it_left():
    source = "import os, time\nprint('.', flush=True)\nif os.fork() == 0: os.abort()\ntime.sleep(600)"
    assert supervise_python(source, flags=["--hang-timeout", "3"]).root["signal"] == "SIGABRT"


def test_on_hang_dump_reports_and_lets_the_job_go_on(start):
    source = "import os, time\ndef slow():\n    while not os.path.exists('go'): time.sleep(0.05)\nprint('.', flush=True)\nslow()"
    job = start(*ERRORKIT, "run", "--hang-timeout", "3", "--on-hang", "dump", "--", PYTHON, write("job.py", source))
    verdict = next(line for line in job.stderr if line.startswith("errorkit:"))
    write("go", ".")
    assert (verdict.endswith(" in slow (job.py:3)\n"), job.wait(PATIENCE)) == (True, 0)


def test_time_spent_suspended_is_no_hang(start):
    script = "echo $$; while [ ! -e go ]; do sleep 0.05; done; sleep 0.5"
    job = start(*ERRORKIT, "run", "--hang-timeout", "3", "--", "sh", "-c", script, start_new_session=True)
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(4)
    write("go", ".")
    os.killpg(job.pid, signal.SIGCONT)
    assert job.wait(PATIENCE) == 0


def test_setting_context_is_progress():
    source = "print('.', flush=True)\nimport errorkit, time\nfor step in range(70):\n    errorkit.set_context(step=step); time.sleep(0.1)"
    assert supervise_python(source, flags=["--hang-timeout", "4"]).returncode == 0


def test_errorkits_own_stop_leaves_no_descendant():
    stubborn = "trap '' TERM; (setsid sh -c 'trap \"\" TERM; echo $$ > orphan; exec sleep 600' &); echo $$ > top; while :; do sleep 1; done"
    write(
        "job.sh",
        f'if [ "$RANK" = 0 ]; then {stubborn}; fi; while [ ! -s orphan ] || [ ! -s top ]; do sleep 0.05; done; exit 3',
    )
    done = supervise("sh", "job.sh", flags=["-n", "2", "--grace-period", "0.3"])
    assert (done.returncode, done.root["rank"], done.root["exit_code"]) == (3, 1, 3)
    assert not any(is_alive(Path(name).read_text()) for name in ("top", "orphan"))


@pytest.mark.parametrize(
    ("name", "env", "kind"),
    [
        ("SIGINT", {}, "cancelled"),
        ("SIGXCPU", {}, "timeout"),
        ("SIGTERM", {"SLURM_JOB_END_TIME": "1"}, "timeout"),
        ("SIGUSR1", {}, "signal"),
    ],
)
def test_a_stop_from_outside_is_no_crash(name, env, kind, start):
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    source = "import time\nopen('up', 'w').write('.')\ntime.sleep(600)"
    job = start(*ERRORKIT, "run", "--dir", "kept", "--", PYTHON, write("job.py", source), env=env, preexec_fn=restore)
    wait_for_file("up")
    job.send_signal(getattr(signal, name))
    assert job.wait(PATIENCE) == 128 + getattr(signal, name)
    assert errorkit.explain("kept").root_cause.kind == kind


@pytest.mark.parametrize("command", [["timeout", "0.3", "sleep", "600"], ["sleep", "600"]])
def test_a_time_limit(command):
    done = supervise(*command, flags=[] if command[0] == "timeout" else ["--timeout", "0.3"])
    assert (done.returncode, done.root["kind"]) == (124, "timeout")


def test_5000_short_lived_children_leave_no_zombie(start):
    job = start(
        *RUN,
        "sh",
        "-c",
        "for n in $(seq 5000); do (true &); done; echo . > up; read line; python -c '1 / 0'",
        stdin=subprocess.PIPE,
    )
    wait_for_file("up")
    wait_until(lambda: len(psutil.Process(job.pid).children()) == 3)  # The command, the witness and the lifeline.
    assert job.communicate("\n")[1].endswith("ZeroDivisionError: division by zero\n")


def test_a_folder_that_cannot_be_used_does_not_stop_the_job():
    done = supervise("sh", "-c", "echo ran; exit 3", flags=["--dir", "/proc/no/such"])
    assert (done.returncode, done.stdout, done.root["exit_code"]) == (3, "ran\n", 3)
    assert done.stderr.startswith("errorkit: cannot use /proc/no/such")


def test_a_folder_that_goes_away_still_gives_a_report():
    done = supervise("sh", "-c", "rm -r kept; python -c '1 / 0'", flags=["--dir", "kept"])
    assert (done.returncode, done.root["exception_type"]) == (1, "ZeroDivisionError")


def test_with_no_room_anywhere_the_status_is_still_the_jobs():
    no_room = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # noqa: E731
    done = cli("run", "--", PYTHON, "-c", "print('ran'); raise SystemExit(3)", preexec_fn=no_room)
    assert (done.returncode, done.stdout) == (3, "ran\n")


@pytest.mark.parametrize("broken", ["errorkit.supervise.descendants.Descendants.sample", "errorkit.api.diagnose"])
def test_a_bug_in_errorkit_never_stops_the_job(broken, monkeypatch):
    monkeypatch.delenv("ERRORKIT_STRICT")
    main = f"import errorkit.api, errorkit.cli, errorkit.supervise.descendants, sys\n{broken} = lambda *args: 1 / 0\nsys.exit(errorkit.cli.main())"
    done = execute(PYTHON, "-c", main, "run", "--", "sh", "-c", "sleep 0.3; echo ran; exit 3")
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (3, "ran\n", False)


def test_started_with_more_descriptors_than_select_can_take():
    source = """
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        for _ in range(1100):
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
        os.execv(sys.argv[1], sys.argv[1:])
    """
    done = python(source, *RUN, "sh", "-c", "sleep 0.3; echo ran")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")


def test_more_children_than_descriptors():
    few = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))  # noqa: E731
    done = cli("run", "--", "bash", "-c", "for _ in {1..100}; do sleep 1 & done; wait; echo ran", preexec_fn=few)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")


def test_nested_in_itself():
    done = supervise(*RUN, PYTHON, write("job.py", "def load(): raise KeyError('x')\nload()"))
    assert (done.returncode, done.root["summary"], functions(done.root)[-1], done.report["confidence"]) == (
        1,
        "KeyError: 'x'",
        "load",
        "high",
    )


def test_a_reused_pid_is_not_signalled(start):
    stranger, descendants = start("sleep", "600"), Descendants(set)
    stale = psutil.Process(stranger.pid)
    stale._ident = (stranger.pid, 1.0)  # As if an earlier process had had this pid.
    descendants.alive = {stranger.pid: stale}
    descendants.sample = lambda: None
    descendants.signal(signal.SIGKILL)
    with pytest.raises(subprocess.TimeoutExpired):
        stranger.wait(0.2)


@pytest.mark.parametrize(("folder", "ours"), [("ours", True), ("a nested supervisor's", False)])
def test_a_child_is_judged_by_the_program_that_it_goes_on_to_run(start, monkeypatch, folder, ours):
    monkeypatch.setenv("ERRORKIT_NODE_FOLDER", "ours")
    source = f"""
import os, sys
print(flush=True), input()
os.environ["ERRORKIT_NODE_FOLDER"] = {folder!r}
os.execv(sys.executable, [sys.executable, "-S", "-c", "print(flush=True), input()"])"""
    child = start(PYTHON, "-S", "-c", source, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    descendants = Descendants(set, "ours")
    child.stdout.readline()
    descendants.sample()
    os.write(child.stdin.fileno(), b"\n")
    child.stdout.readline()
    descendants.sample()
    assert descendants.rows[child.pid]["python"] is ours


def test_what_is_remembered_of_ended_processes_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "PROCESSES", 5)
    descendants, folder = (
        Descendants(lambda: {each.pid for each in psutil.Process().children(recursive=True)}),
        NodeFolder(Job(["job"], folder="kept")),
    )
    descendants.rows = {-pid: {"parent": 1} for pid in range(1, 50)}
    descendants.sample()
    for pid in range(1, 50):
        write(f"{folder.path}/{pid}-{pid}.journal", "")
    folder.prune(alive={1})
    folder.finish(b"", {"exit_code": 1})
    assert len(descendants.rows) == 5
    kept = sorted(int(path.stem.partition("-")[0]) for path in Path(folder.path).glob("*.journal"))
    assert kept == [1, 45, 46, 47, 48, 49]
    assert errorkit.explain("kept").notes == ("Only the last 5 Python processes were kept in the evidence.",)


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 150 MiB, beneath this process's own."""
    memberships = Path("/proc/self/cgroup").read_text()
    version_1 = re.search(r":memory:(.*)", memberships)
    own = (
        f"/sys/fs/cgroup/memory{version_1[1]}"
        if version_1
        else "/sys/fs/cgroup" + memberships.rpartition("0::")[2].strip()
    )
    cgroup = Path(own, f"errorkit-test-{os.getpid()}")
    try:
        cgroup.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made here: {error}")
    try:
        limit, swap = ("memory.limit_in_bytes", "memory.swappiness") if version_1 else ("memory.max", "memory.swap.max")
        if not (cgroup / limit).exists():
            pytest.skip("the memory controller is not delegated to this cgroup")
        (cgroup / limit).write_text(str(150 * limits.MIB))
        (cgroup / swap).write_text("0")
        yield cgroup
    finally:
        wait_until(lambda: not (cgroup / "cgroup.procs").read_text())
        cgroup.rmdir()


@pytest.mark.parametrize("parent", [[], ["bash", "-c", '"$@"; exit 1', "bash"]])
def test_a_real_memory_kill(parent, small_cgroup):
    source = "import time\nheld = []\nfor _ in range(100):\n    held.append(b'x' * 5 * 2**20); time.sleep(0.05)"
    join = lambda: (small_cgroup / "cgroup.procs").write_text(str(os.getpid()))  # noqa: E731
    done = supervise(*parent, PYTHON, write("job.py", source), preexec_fn=join)
    assert (done.root["kind"], done.root["path"][-1], done.report["confidence"]) == ("oom", "job.py", "high")
    assert re.fullmatch(
        r"Out of memory: killed by the kernel, last seen using \d+ MiB, with a limit of 150 MiB", done.root["summary"]
    )


def test_a_supervisor_that_is_killed_with_its_cgroup_leaves_its_memory_in_the_heartbeat(small_cgroup, start):
    source = """
        import glob, json, time
        from errorkit.supervise.memory import Gauge
        held, gauge = [], Gauge()
        while gauge.read()["used"] < 137 * 2**20:
            held.append(b"x" * 2**20)
        while (json.load(open(*glob.glob("shared/*/*/node.json")))["memory"] or {"used": 0})["used"] < 136 * 2**20:
            time.sleep(0.1)
        open("full", "w").write(".")
        time.sleep(600)
    """
    join = ["sh", "-c", f'echo $$ > {small_cgroup}/cgroup.procs; exec "$@"', "sh"]
    job = start(*join, *ERRORKIT, "run", "--dir", "shared", "--", PYTHON, write("job.py", source))
    wait_for_file("full")
    kill_tree(job)
    report = errorkit.explain("shared")
    assert re.fullmatch(r"Out of memory: .*, last seen using 1[34]\d MiB of 150 MiB", report.root_cause.summary)
    assert (report.retryable, report.suspect_hosts, report.confidence) == (None, (), "medium")


@pytest.mark.parametrize(("delay_ms", "role"), [(0, "cause"), (500, "stopped")])
def test_a_crash_that_came_before_its_pools_signal_is_no_answer_to_it(delay_ms, role):
    """The pool signals its dead worker too, and reaps it later still."""
    second = 1_800_000_000
    signalled, ended = second * 10**9, (second + 1) * 10**9
    rows = [
        {"pid": 1, "exit_code": 1, "ended_ns": ended},
        {"pid": 2, "parent": 1, "exit_code": -11, "ended_ns": ended - 9},
    ]
    write("run/1-a/n/1-1.journal", f"@process\tpid=1\n@signalled\tpid=2\tsignal=15\ttime={signalled}\n")
    crash = write("run/1-a/n/2-1.journal", "@process\tpid=2\tparent=1\nFatal Python error: Segmentation fault\n")
    rows.append({"pid": 3, "parent": 1, "exit_code": -15, "stopped_ns": signalled, "ended_ns": signalled + 9})
    record = {"errorkit_node": 1, "exit_code": 1, "time_ns": ended, "processes": rows}
    os.utime(write("run/1-a/n/node.json", json.dumps(record)), ns=(ended, ended))
    os.utime(crash, ns=(0, signalled + delay_ms * 10**6))
    report = errorkit.explain("run")
    assert [group.role for group in report.groups if group.example.signal == "SIGSEGV"] == [role]
    assert (report.confidence == "high") == (role == "cause")


def test_a_job_that_succeeds_does_not_pay_for_the_log_readers():
    imports = execute(PYTHON, "-X", "importtime", "-m", "errorkit", "run", "--dir", "kept", "--", "true").stderr
    assert "errorkit.supervise.evidence" in imports
    assert "errorkit.read.logs" not in imports


def test_a_stop_that_reaches_every_rank_before_the_supervisor_is_still_from_outside():
    late = """
        import os, signal, sys, time, types
        from errorkit import cli
        from errorkit.supervise import supervisor

        def sleep(seconds):  # The supervisor's own copy of the signal comes only once it waits for one.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1)

        supervisor.time = types.SimpleNamespace(**vars(time) | {"sleep": sleep})
        sys.argv[1:] = ["run", "-n", "1", "--dir", "run", "--", "sh", "-c", "kill -TERM $$"]
        sys.exit(cli.main())
    """
    assert execute(PYTHON, write("late.py", late)).returncode == 143
    root = errorkit.explain("run").root_cause
    assert (root.kind, root.message) == ("cancelled", "told to stop from outside (SIGTERM)")
