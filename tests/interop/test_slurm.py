"""A real two-node Slurm cluster, on loopback."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

import errorkit
from support import PATIENCE, PYTHON, ROOT, cli, execute, kill_tree, wait_for_file, wait_until, write

JOB = """
    import os, sys, time
    rank = os.environ["SLURM_PROCID"]
    open(f"up{rank}", "w").write(os.environ["SLURM_JOB_ID"])
    while not all(os.path.exists(f"up{each}") for each in range(4)):
        time.sleep(0.05)
    if rank == sys.argv[1]:
        raise ValueError("batch 3 has 0 rows")
    time.sleep(600)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "errorkit",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home}/munge,cred_expire=5",
        "StateSaveLocation": home,
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "%n.pid",
        "SlurmdSpoolDir": home / "%n",
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",
        "MailProg": "/bin/true",
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    lines += [
        f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=2" for node in ("n1", "n2")
    ]
    env = {
        "SLURM_CONF": write(
            home / "slurm.conf", "\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES State=UP\n"])
        )
    }
    key = home / "key"
    key.write_bytes(os.urandom(1024))
    key.chmod(0o600)
    daemons = []

    def start(*command):
        with open(home / "daemons.log", "a") as log:
            daemons.append(subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log))

    try:
        start(
            "munged",
            "-F",
            "-f",
            f"--key-file={key}",
            *(
                f"--{name}={home}/{file}"
                for name, file in (("socket", "munge"), ("pid-file", "pid"), ("seed-file", "seed"))
            ),
        )
        wait_until((home / "munge").exists)
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            (home / node).mkdir()
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: execute("sinfo", "-h", "-o", "%D %t", env=env).stdout == "2 idle\n")
        yield env
        execute("scancel", "--partition", "all", env=env)
        wait_until(lambda: not execute("squeue", "-h", env=env).stdout)
    finally:
        for daemon in reversed(daemons):
            kill_tree(daemon)
            daemon.wait()


SRUN = ["srun", "-N2", "-n4", "-l", "--kill-on-bad-exit", "errorkit", "run", "--dir", "shared", "--", PYTHON]


def test_rank_2_is_named_where_slurm_says_only_that_the_step_was_cancelled(cluster):
    done = execute(*SRUN, write("job.py", JOB), 2, env=cluster)
    assert "CANCELLED AT" in done.stderr
    for evidence in ("shared", write("slurm.out", done.stderr)):
        root = errorkit.explain(evidence).root_cause
        assert (root.rank, root.host, root.summary) == (2, "n2", "ValueError: batch 3 has 0 rows")


def test_scancel_gives_cancelled(cluster, start):
    job = start(*SRUN, write("job.py", JOB), "none", env=cluster)
    (number,) = {wait_for_file(f"up{rank}") for rank in range(4)}
    execute("scancel", number, env=cluster)
    output = job.communicate(timeout=PATIENCE)[1]
    assert [errorkit.explain(each).root_cause.kind for each in ("shared", write("slurm.out", output))] == [
        "cancelled"
    ] * 2


@pytest.mark.parametrize(
    ("error", "runs"), [("KeyError('label')", 1), ("RuntimeError('CUDA error: uncorrectable ECC error')", 2)]
)
def test_the_documented_script_requeues_only_when_a_retry_can_help(error, runs, cluster):
    write(
        "job.py",
        f"import os\nif os.environ['SLURM_PROCID'] == '1' and 'SLURM_RESTART_COUNT' not in os.environ:\n    raise {error}",
    )
    number = sbatch(cluster, "-N2", ROOT / "docs/requeue.sbatch", PYTHON, "job.py")
    report = errorkit.explain(f"evidence/{number}")
    assert (len(report.attempts) + 1, report.failed) == (runs, runs == 1)
    assert "Root cause: rank 1 on n2" in Path(f"slurm-{number}.out").read_text()


SWEEP = """
    import os, signal
    task = int(os.environ["SLURM_ARRAY_TASK_ID"])
    print("step 1 loss=2.5", flush=True)
    if not os.path.exists("mended"):
        if task in (2, 3, 4):
            {}["label"]
        if task == 6:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        if task == 7:
            os.kill(os.getpid(), signal.SIGSEGV)
    print("done")
"""


def sbatch(cluster, *arguments):
    number = execute("sbatch", "--parsable", *arguments, env=cluster).stdout.strip()
    wait_until(lambda: not execute("squeue", "-h", "-j", number, env=cluster).stdout)
    return number


@pytest.mark.parametrize("evidence", ["shared", "logs"])
def test_an_array_is_triaged_and_its_failed_tasks_are_submitted_again(evidence, cluster):
    os.mkdir("logs")
    run = "errorkit run --dir shared --" if evidence == "shared" else ""
    script = [
        "-o",
        "logs/%x-%A_%a.out",
        "-e",
        "logs/%x-%A_%a.err",
        "--wrap",
        f"srun {run} {PYTHON} {write('job.py', SWEEP)}",
    ]
    number = sbatch(cluster, "--array=0-7", *script)
    for paths in {(evidence,), (evidence, "logs")}:
        result = errorkit.triage(*paths)
        assert [(cause.summary[:19], cause.jobs, cause.retryable) for cause in result.causes] == [
            ("KeyError: 'label'", tuple(f"{number}_{task}" for task in (2, 3, 4)), False),
            ("RuntimeError: CUDA ", (f"{number}_6",), True),
            ("Killed by SIGSEGV (", (f"{number}_7",), None),
        ]
        assert (len(result.jobs), result.suspect_hosts, result.notes) == (8, (), ())
    assert errorkit.explain(evidence).failed
    failed, retryable = (cli("triage", evidence, "--tasks", which).stdout.strip() for which in ("failed", "retryable"))
    assert (failed, retryable) == ("2-4,6-7", "6")

    write("mended", "")
    again = sbatch(cluster, f"--array={failed}", *script)
    assert [job.task for job in errorkit.triage(evidence).jobs if job.array == int(again)] == [2, 3, 4, 6, 7]
    assert cli("triage", evidence, "--tasks", "failed").stdout == ""


FLAKY = """
    import os, time
    task, restart = os.environ["SLURM_ARRAY_TASK_ID"], int(os.environ.get("SLURM_RESTART_COUNT", 0))
    open(f"ran-{task}-{restart}", "w").write(".")
    if (task, restart) == ("1", 0):
        time.sleep(600)
    if (task, restart) == ("1", 1):
        raise RuntimeError("CUDA error: uncorrectable ECC error")
    print("done")
"""


def test_the_documented_script_requeues_one_task_and_leaves_slurms_own_requeue_alone(cluster):
    """The last task has the array's own id."""
    script = ROOT / "docs/requeue.sbatch"
    number = execute(
        "sbatch", "--parsable", "--array=0-1", script, PYTHON, write("job.py", FLAKY), env=cluster
    ).stdout.strip()
    wait_for_file("ran-1-0")
    execute("scontrol", "requeue", f"{number}_1", env=cluster)
    wait_until(lambda: not execute("squeue", "-h", "-j", number, env=cluster).stdout)
    assert sorted(map(str, Path().glob("ran-*"))) == ["ran-0-0", "ran-1-0", "ran-1-1", "ran-1-2"]
    assert Path(f"evidence/{number}_1/.retries").read_text() == "1\n"
    logs = list(Path().glob("slurm-*.out"))
    for paths in (["evidence"], logs, ["evidence", *logs]):
        assert [(job.task, job.failed) for job in errorkit.triage(*paths).jobs] == [(0, False), (1, False)]


STUCK = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["SLURM_PROCID"]), world_size=4)
    def load(step):
        while (step, dist.get_rank()) == (5, 3):
            open("stuck", "w").write(".")
            time.sleep(600)
        return torch.ones(4)
    for step in range(10):
        dist.all_reduce(load(step))
"""


def test_a_hang_across_two_nodes_is_named_live_and_after_its_time_limit(cluster, start):
    job = start("srun", "--time=1", *SRUN[1:], write("job.py", STUCK), env={**cluster, "GLOO_SOCKET_IFNAME": "lo"})
    wait_for_file("stuck")
    live = wait_until(lambda: (report := errorkit.inspect("shared")).failed and report)
    assert (live.state, live.root_cause.rank, live.root_cause.host, job.poll()) == ("running", 3, "n2", None)
    assert "DUE TO TIME LIMIT" in job.communicate(timeout=2 * PATIENCE)[1]
    report = errorkit.explain("shared")
    assert (report.root_cause.kind, report.root_cause.rank, report.confidence) == ("hang", 3, "high")
    assert report.root_cause.summary.endswith("in load (job.py:6); it never reached all_reduce 6, and 3 others wait")
