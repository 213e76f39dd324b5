"""Several supervisors, one shared folder."""

import json
import os
from pathlib import Path

import pytest

import errorkit
from errorkit import limits
from errorkit.supervise.folder import NodeFolder
from errorkit.supervise.job import Job
from support import ERRORKIT, PATIENCE, PYTHON, cli, kill_tree, wait_for_file, write

RUN = [*ERRORKIT, "run", "--dir", "shared"]
CAUSE, FALLOUT = "raise KeyError('x')", "raise RuntimeError('Connection closed by peer')"


def task(rank, job=7, restart=0, tasks=2):
    names = {
        "JOB_ID": job,
        "STEP_ID": 0,
        "RESTART_COUNT": restart,
        "PROCID": rank,
        "LOCALID": 0,
        "STEP_NUM_TASKS": tasks,
    }
    return {f"SLURM_{name}": str(value) for name, value in names.items()} | {"SLURMD_NODENAME": f"n{rank}"}


def node(rank, source, *flags, **keywords):
    return execute_node(source, flags, task(rank, **keywords))


def execute_node(source, flags, env):
    return cli("run", "--dir", "shared", *flags, "--", PYTHON, "-c", source, env=env)


def test_a_node_with_only_fallout_says_so_or_names_the_cause_if_it_is_there():
    assert "Only 1 of the job's 3 supervisors" in (first := node(0, FALLOUT, tasks=3).stderr)
    assert "errorkit: cause not found" in first
    node(1, CAUSE, tasks=3)
    assert node(2, FALLOUT, tasks=3).stderr.endswith("errorkit: root cause, rank 1 on n1: KeyError: 'x'\n")
    assert cli("explain", "shared", "--field", "retryable").stdout == "false\n"


def test_a_folder_used_again_never_mixes_runs():
    for restart in range(3):
        node(1, "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')", restart=restart)
        node(0, FALLOUT, restart=restart)
    report = errorkit.explain("shared")
    assert [(each.name, each.host, each.fingerprint) for each in report.attempts] == [
        (f"slurm-7.0.{n}", "n1", report.fingerprint) for n in (0, 1)
    ]
    assert (report.retryable, report.suspect_hosts, report.reasons[-1]) == (
        True,
        ("n1",),
        "The job has failed on n1 3 times.",
    )

    for rank in (0, 1):
        node(rank, "pass", job=3)  # A lower number, and files that seem older.
    for path in Path("shared").glob("*slurm-3*/*/*"):
        os.utime(path, (0, 0))
    assert (errorkit.explain("shared").failed, len(errorkit.explain("shared").attempts)) == (False, 3)


@pytest.mark.parametrize(
    "variables",
    [
        lambda rank: {"PMI_RANK": rank, "PMI_SIZE": "2"},
        lambda rank: {"JOB_COMPLETION_INDEX": rank, "HOSTNAME": f"train-{rank}"},
        lambda rank: {"OMPI_COMM_WORLD_RANK": rank, "PMIX_NAMESPACE": "9"},
        lambda rank: {"PALS_RANKID": rank, "PALS_APID": "3f2a", "PBS_JOBID": "81.server", "PBS_NODENUM": "0"},
        lambda rank: {"JSM_NAMESPACE_RANK": rank, "JSM_NAMESPACE_SIZE": "2", "LSB_JOBID": "81"},
        lambda rank: {"PMIX_RANK": rank, "PMIX_NAMESPACE": "prte@1"},
        lambda rank: {"RANK": rank, "ERRORKIT_RUN_ID": "a name/with ../ in it"},
    ],
)
def test_each_launchers_nodes_find_each_other_and_a_repeated_name_is_a_new_run(variables):
    for sources in ((CAUSE, FALLOUT), (FALLOUT, "1 / 0")):
        for rank, source in enumerate(sources):
            execute_node(source, (), variables(str(rank)))
    report = errorkit.explain("shared")
    assert (report.root_cause.rank, [group.ranks for group in report.groups]) == (1, [(1,), (0,)])
    assert [each.summary for each in report.attempts] == ["KeyError: 'x'"]


@pytest.mark.parametrize(
    "variables",
    [
        lambda node: {"PBS_JOBID": "81.server", "PBS_NODENUM": str(node)},
        lambda node: {"LSB_JOBID": "81", "LSF_PM_TASKID": str(node + 1)},
        lambda node: {"PET_NNODES": "2", "PET_NODE_RANK": str(node), "PET_MASTER_ADDR": "train-node-0-0.train"},
        lambda node: {"PET_NNODES": "2", "PET_NODE_RANK": str(node), "RANK": str(node), "WORLD_SIZE": "16", "MASTER_ADDR": "m"},
    ],
    ids=["pbs", "lsf", "kubeflow trainer", "kubeflow operator"],
)  # fmt: skip
def test_nodes_that_are_numbered_but_are_no_ranks_are_one_run(variables):
    for sources in ((FALLOUT, "1 / 0"), (CAUSE, FALLOUT)):
        for number, source in enumerate(sources):
            execute_node(source, (), variables(number) | {"ERRORKIT_HOST": f"n{number}"})
    report = errorkit.explain("shared")
    assert ([(each.role, *each.hosts) for each in report.groups], report.notes) == (
        [("cause", "n0"), ("fallout", "n1")],
        (),
    )
    assert [each.host for each in report.attempts] == ["n1"]


@pytest.mark.parametrize(
    ("command", "env", "supervisors", "name", "task"),
    [
        ("python", {"PET_NNODES": "1:4", "PET_RDZV_ENDPOINT": "w:1"}, 1, "kubeflow-w:1", None),
        ("python", {"PET_NNODES": "1", "RANK": "0", "WORLD_SIZE": "8"}, 1, None, None),
        ("python", {"PET_NNODES": "2", "RANK": "9", "WORLD_SIZE": "16", "TORCHELASTIC_RUN_ID": "r"}, 16, "r", None),
        ("python", {"LSB_JOBID": "81"}, 1, None, None),
        ("torchrun --nnodes 2", {"LSB_JOBID": "81", "LSB_JOBINDEX": "3"}, 2, "lsf-81", "81_3"),
        ("torchrun --nnodes 2", {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1", "SLURM_JOB_NUM_NODES": "1"}, 2, "torchrun", None),
    ],
    ids=["elastic", "one pod", "under torchrun", "one command of a script", "a task of two nodes", "an array of nodes"],
)  # fmt: skip
def test_how_many_supervisors_a_job_has(command, env, supervisors, name, task, monkeypatch):
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    job = Job(command.split())
    assert (job.supervisors(), job.shared_name(), job.task()) == (supervisors, name, task)


def test_run_id_joins_supervisors_that_no_launcher_numbers():
    for source in (CAUSE, FALLOUT):
        execute_node(source, ("--run-id", "mine"), {})
    assert [group.role for group in errorkit.explain("shared").groups] == ["cause", "fallout"]


def test_a_run_that_two_nodes_numbered_differently_is_still_one():
    node(0, CAUSE)
    os.rename("shared", "not-yet-visible")
    os.makedirs("shared/0004-other")
    node(1, FALLOUT)
    os.rename("not-yet-visible/0001-slurm-7.0.0", "shared/0001-slurm-7.0.0")
    assert [group.ranks for group in errorkit.explain("shared").groups] == [(0,), (1,)]


def test_a_launchers_task_is_no_rank_and_its_earlier_attempts_are_listed():
    write(
        "worker.py",
        "import os\nraise KeyError(os.environ['TORCHELASTIC_RESTART_COUNT']) if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0' else OSError('last')",
    )
    agent = "import os, subprocess, sys\nfor n in '01': status = subprocess.call([sys.executable, 'worker.py'], env=dict(os.environ, RANK='5', TORCHELASTIC_RESTART_COUNT=n))\nsys.exit(status)"
    node(1, agent)
    report = errorkit.explain("shared")
    assert (report.root_cause.summary, {rank for group in report.groups for rank in group.ranks}) == (
        "OSError: last",
        {5},
    )
    assert [(each.name, each.summary) for each in report.attempts] == [("attempt 0", "KeyError: '0'")]


def test_a_running_job_and_then_a_lost_node(start):
    doomed = start(*RUN, "--", PYTHON, "-c", "import time; open('up', 'w').write('.'); time.sleep(600)", env=task(1))
    wait_for_file("up")
    report = errorkit.explain("shared")
    assert (report.state, report.failed, str(report).splitlines()[0]) == (
        "running",
        False,
        "No failure so far: the job is still running",
    )
    kill_tree(doomed)
    alone = errorkit.explain("shared")
    assert (alone.confidence, alone.retryable, alone.suspect_hosts) == ("low", None, ())
    node(0, FALLOUT)
    report = errorkit.explain("shared")
    root = report.root_cause
    assert (root.kind, root.host, root.ranks, root.summary) == (
        "node",
        "n1",
        (1,),
        "Node lost: n1, its heartbeat stopped, with rank 1",
    )
    assert (report.state, report.retryable, report.suspect_hosts, report.confidence) == (
        "finished",
        True,
        ("n1",),
        "high",
    )


@pytest.mark.parametrize(
    ("container", "before", "used", "summary"),
    [
        (True, 950, 960, "Out of memory: it vanished with its supervisor, last seen using 960 MiB of 1,000 MiB"),
        (False, 400, 700, "Out of memory: it vanished with its supervisor, last seen using 700 MiB of 1,000 MiB"),
        (True, 700, 700, "Killed: its container vanished, last seen using 700 MiB of 1,000 MiB, with rank 1"),
        (False, 700, 700, "Node lost: n1, its heartbeat stopped, with rank 1"),
    ],
)
def test_a_heartbeat_that_stops_claims_only_what_its_memory_shows(container, before, used, summary):
    node(1, "pass")
    node(0, FALLOUT)
    path = Path("shared/0001-slurm-7.0.0/node-1/node.json")
    memory = {"before": before * limits.MIB, "used": used * limits.MIB, "limit": 1000 * limits.MIB}
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"exit_code": None, "container": container, "memory": memory})
    )
    os.utime(path, (0, 0))
    report, lost = errorkit.explain("shared"), summary.startswith("Node")
    assert (report.root_cause.summary, [each.role for each in report.groups]) == (summary, ["cause", "fallout"])
    assert (report.retryable, report.suspect_hosts, report.confidence) == (
        (True, ("n1",), "high") if lost else (None, (), "medium")
    )


def test_output_on_any_node_is_progress_on_all_and_a_hang_is_found_across_them(start):
    write("job.py", """
        import os, time
        def barrier(): time.sleep(600)
        def fetch(): time.sleep(600)
        rank = os.environ["SLURM_PROCID"]
        if rank == "0":
            for step in range(70):
                print(step, flush=True); time.sleep(0.1)
        fetch() if rank == "2" else barrier()
    """)  # fmt: skip
    nodes = [start(*RUN, "--hang-timeout", "4", "--", PYTHON, "job.py", env=task(rank, tasks=3)) for rank in range(3)]
    assert nodes[0].stdout.readlines(195)[-1] == "68\n"
    assert [each.poll() for each in nodes] == [None] * 3
    assert [each.wait(PATIENCE) for each in nodes] == [124] * 3
    root = errorkit.explain("shared").root_cause
    assert (root.kind, root.rank, root.host) == ("hang", 2, "n2")


@pytest.mark.parametrize(("command", "env"), [(["true"], task(0)), (["torchrun", "--nnodes=2", "x.py"], {})])
def test_hang_timeout_on_several_nodes_needs_a_folder(command, env):
    done = cli("run", "--hang-timeout", "5", "--", *command, env=env)
    assert (done.returncode, "needs a shared --dir" in done.stderr) == (2, True)


def test_in_a_large_job_only_the_first_node_reads_the_others(monkeypatch):
    folders = []
    for rank in (0, 1):
        for name, value in task(rank, tasks=limits.NODES_READ_BY_ALL + 1).items():
            monkeypatch.setenv(name, value)
        folders.append(NodeFolder(Job(["job"], folder="shared")))
    assert [folder.evidence() for folder in folders] == [[folders[0].run], [folders[1].path]]


@pytest.mark.parametrize(
    "damage",
    [
        '{"errorkit_node": 1',
        '{"errorkit_node": 1, "exit_code": 1, "processes": [3, {"pid": "x"}], "stop": [], "stderr": 1}',
    ],
)
def test_one_nodes_damaged_files_do_not_hide_the_rest(damage):
    node(0, CAUSE)
    node(1, FALLOUT)
    Path("shared/0001-slurm-7.0.0/node-1/node.json").write_text(damage)
    write("shared/0001-slurm-7.0.0/node-0/torn.json", "{")
    report = json.loads(cli("explain", "shared", "--format", "json").stdout)
    assert (report["root_cause"]["summary"], any("torn.json is cut off" in note for note in report["notes"])) == (
        "KeyError: 'x'",
        True,
    )
