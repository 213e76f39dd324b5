"""Against PyTorch itself."""

import importlib
import inspect
import json
import re
import socket
import time

import pytest
from torch.distributed.elastic.multiprocessing import errors as pytorch

import errorkit
from support import (
    ERRORKIT,
    PATIENCE,
    ROOT,
    execute,
    functions,
    kill_tree,
    python,
    supervise,
    supervise_python,
    wait_for_file,
    write,
)

TRAIN = """
    import importlib, os, sys, time, torch, torch.distributed as dist
    def load(step):
        if step == 3 and dist.get_rank() == int(sys.argv[2]):
            raise ValueError("batch 3 has 0 rows")
        return torch.ones(4)
    @importlib.import_module(sys.argv[1]).record
    def main():
        dist.init_process_group("gloo")
        for step in range(10**6):
            dist.all_reduce(load(step))
            open(f"up{dist.get_rank()}", "w").write(".") if step == 0 else time.sleep(0.01)
    main()
"""


@pytest.fixture
def torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    write("train.py", TRAIN)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return ["torchrun", "--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]


@pytest.mark.parametrize("library", [errorkit, pytorch], ids=["our record", "their record"])
def test_torchrun_shows_the_traceback_and_its_folder_names_the_rank(library, torchrun):
    done = execute(*torchrun, "--nproc-per-node", 4, "--log-dir", "logs", "train.py", library.__name__, 2)
    assert (
        'raise ValueError("batch 3 has 0 rows")\n  ValueError: batch 3 has 0 rows'
        in done.stderr.partition("train.py FAILED")[2]
    )
    for report in (errorkit.explain("logs"), errorkit.explain("logs", write("console.log", done.stderr))):
        assert (report.root_cause.rank, report.root_cause.summary) == (2, "ValueError: batch 3 has 0 rows")
        assert [group.count for group in report.groups if group.role == "cause"] == [1]


def agents(start, torchrun, culprit, wrappers):
    options = ["--nnodes", 2, "--nproc-per-node", 2, "train.py", "errorkit", culprit]
    return [
        start(
            *wrapper,
            *ERRORKIT,
            "run",
            "--dir",
            "shared",
            "--",
            *torchrun,
            "--node-rank",
            node,
            *options,
            env={"ERRORKIT_HOST": f"n{node}"},
        )
        for node, wrapper in enumerate(wrappers)
    ]


def test_two_agents_and_a_clock_that_is_15_minutes_behind(torchrun, start):
    behind = ["faketime", "-f", "-15m"]
    for agent in agents(start, torchrun, 3, [behind, []]):
        agent.communicate(timeout=PATIENCE)
    report = errorkit.explain("shared")
    assert (report.root_cause.rank, report.root_cause.host, report.confidence) == (3, "n1", "high")
    skewed = next(group for group in report.groups if group.role == "fallout" and "n0" in group.hosts)
    assert skewed.example.time_ns < report.root_cause.time_ns - 800 * 10**9


def test_an_agent_that_is_killed_outright_is_a_lost_node(torchrun, start):
    survivor, doomed = agents(start, torchrun, -1, [[], []])
    for rank in range(4):
        wait_for_file(f"up{rank}")
    kill_tree(doomed)
    assert "Node lost: n1" in survivor.communicate(timeout=PATIENCE)[1].splitlines()[-1]
    root = errorkit.explain("shared").root_cause
    assert (root.kind, root.host, root.ranks) == ("node", "n1", (2, 3))


@pytest.mark.parametrize(
    "init",
    [
        "",
        "dist.init_process_group('gloo', init_method='file://' + os.path.abspath('store'), rank=1 - index, world_size=2)",
    ],
)
def test_with_no_variables_the_rank_is_torch_distributeds_or_mp_spawns(init, torchrun):
    root = supervise_python(f"""
        import os, torch.distributed as dist, torch.multiprocessing as mp
        def work(index):
            {init}
            if index == 1:
                raise KeyError("x")
        if __name__ == "__main__":
            mp.spawn(work, nprocs=2)
    """).root
    assert (root["summary"], root["rank"], functions(root)[-1]) == ("KeyError: 'x'", 0 if init else 1, "work")


FILES = [
    None,
    {"message": "flat", "timestamp": 10},
    {"message": "flat", "timestamp": "10"},
    {"message": "no time"},
    {"message": "", "timestamp": 3},
    {"message": {"message": "E: x", "extraInfo": {"py_callstack": "a\nb\n", "timestamp": "20"}}},
    {"message": {"message": "E: x", "extraInfo": {"timestamp": "5"}}},
    errorkit,
    pytorch,
]


def test_the_same_files_and_exit_codes_give_the_same_answers(monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", socket.gethostname)
    for number, content in enumerate(FILES):
        if isinstance(content, dict):
            write(f"{number}.json", json.dumps(content))
        elif content:
            python(
                f"import {content.__name__} as library\nlibrary.record(lambda: 1 / 0)()",
                env={"TORCHELASTIC_ERROR_FILE": f"{number}.json"},
            )
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for code in (1, 138, -11, -15, -100):
        ours, theirs = (
            {n: library.ProcessFailure(n, 997, code, f"{n}.json") for n in range(len(FILES))}
            for library in (errorkit, pytorch)
        )
        for one, other in zip(ours.values(), theirs.values(), strict=True):
            for name in ("error_file", "message", "timestamp"):
                assert getattr(one, name) == getattr(other, name)
            assert one.error_file_data["message"] == other.error_file_data["message"]
            assert (one.signal_name(), one.timestamp_isoformat()) == (other.signal_name(), other.timestamp_isoformat())
        for keys in (list(ours), [0], [5, 1, 2]):
            error, expected = (
                library.ChildFailedError("job", {key: failures[key] for key in keys})
                for library, failures in ((errorkit, ours), (pytorch, theirs))
            )
            assert error.get_first_failure()[0] == expected.get_first_failure()[0]
            assert error.format_msg("*", "~") == expected.format_msg("*", "~")
            assert str(error).startswith(str(expected))


def fail_as_a_launcher(recorder, raiser, error_path):
    error_path.parent.mkdir()
    python("import errorkit\nerrorkit.record(lambda: 1 / 0)()", env={"TORCHELASTIC_ERROR_FILE": "child.json"})

    def launch():
        raise raiser.ChildFailedError("job", {0: raiser.ProcessFailure(0, 997, 3, "child.json")})

    with pytest.raises(raiser.ChildFailedError):
        recorder.record(launch)()


@pytest.mark.parametrize(("recorder", "raiser"), [(errorkit, pytorch), (errorkit, errorkit), (pytorch, pytorch)])
def test_a_file_that_is_handed_up_reads_in_both_libraries(recorder, raiser, error_path):
    fail_as_a_launcher(recorder, raiser, error_path)
    messages = [library.ProcessFailure(0, 1, 1, str(error_path)).message for library in (errorkit, pytorch)]
    assert [(each["message"], each["errorCode"]) for each in messages] == [
        ("ZeroDivisionError: division by zero", 3)
    ] * 2


# PyTorch's own parts, which none of its users was found to import or override.
NOT_FOLLOWED = {"_EMPTY_ERROR_DATA", "_FAILURE_FORMAT_TEMPLATE", "_MSG_FORMAT_TEMPLATE", "_rm", "_format_failure"}
NOT_FOLLOWED |= {"_get_error_data", "_set_no_reply_file"}


@pytest.mark.parametrize("module", ["", ".error_handler", ".handlers"])
def test_all_of_the_installed_pytorchs_surface_is_here(module):
    ours, theirs = (importlib.import_module(library.__name__ + module) for library in (errorkit, pytorch))
    constants = {name for name, value in vars(theirs).items() if name.isupper() and isinstance(value, (str, dict))}
    assert {name: getattr(ours, name) for name in constants - NOT_FOLLOWED} == {
        name: getattr(theirs, name) for name in constants - NOT_FOLLOWED
    }
    for name in theirs.__all__:
        mine, original = getattr(ours, name), getattr(theirs, name)
        members = [each for each in vars(original) if not each.startswith("__")] if inspect.isclass(original) else []
        pairs = [
            (mine, original),
            *((getattr(mine, each), getattr(original, each)) for each in set(members) - NOT_FOLLOWED),
        ]
        for one, other in (pair for pair in pairs if callable(pair[1])):
            expected = list(inspect.signature(other).parameters.values())
            given = list(inspect.signature(one).parameters.values())[: len(expected)]
            assert [each.name for each in given] == [each.name for each in expected], other
            assert all(b.default in (b.empty, a.default) for a, b in zip(given, expected, strict=True)), other


ELASTIC = """
import sys, threading, time, torch, torch.distributed as dist
from torch.distributed.launcher.api import LaunchConfig

def train():
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        dist.destroy_process_group()
        threading.Thread(target=time.sleep, args=(60,)).start()  # It dies last, so PyTorch notices another first.
        raise ValueError("batch 3 has 0 rows")
    time.sleep(2)
    dist.all_reduce(torch.ones(4))

if __name__ == "__main__":
    config = LaunchConfig(1, 1, 2, rdzv_backend="static", rdzv_endpoint=f"127.0.0.1:{sys.argv[1]}", rdzv_configs={"rank": 0}, max_restarts=0, local_addr="127.0.0.1")
    try:
        launch(config, train)
    except errorkit.ChildFailedError:
        print("caught ours")
    except ChildFailedError as error:
        print("PyTorch names", error.get_first_failure()[0])
"""


def test_the_manuals_elastic_launch_names_the_cause(torchrun):
    (manual,) = re.findall(r"(?s)```python\n(import errorkit\n.*?)```", (ROOT / "docs/pytorch.md").read_text())
    output = python(manual + ELASTIC, torchrun[-1]).stdout
    assert re.match(r"Root cause: rank 1 .*\n  ValueError: batch 3 has 0 rows\n", output), output
    assert "\nPyTorch names " in output


def test_pytorchs_record_hands_nothing_up_for_our_class(error_path):
    fail_as_a_launcher(pytorch, errorkit, error_path)
    assert json.loads(error_path.read_text())["message"]["message"].startswith("ChildFailedError")


def test_the_tensors_of_a_failing_line_are_described():
    done = supervise_python("import torch\ntoken = torch.ones(8, 3)\ntorch.nn.Linear(4, 2)(token)")
    for name, shape in (("token", "Tensor(shape=(8, 3)"), ("self.weight", "Parameter(shape=(2, 4)")):
        assert f"      {name} = {shape}, dtype=torch.float32, device=cpu)\n" in done.stderr


OUT_OF_STEP = """
    import datetime, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.barrier()
    group, odd = dist.new_group(timeout=datetime.timedelta(seconds=8)), dist.get_rank() == 2
    def reduce(size=64):
        dist.all_reduce(torch.ones(size), group=group)
    reduce()
    {}
"""


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("time.sleep(600) if odd else reduce()", "it never reached all_reduce 2, and 3 others timed out"),
        (
            "dist.barrier(group) if odd else reduce()",
            "its collective 2 is barrier, and that of the others is all_reduce",
        ),
    ],
)
def test_the_flight_recorder_explains_a_timeout(call, words, torchrun):
    done = supervise(*torchrun, "--nproc-per-node", 4, write("job.py", OUT_OF_STEP.format(call)))
    assert (done.root["rank"], done.root["summary"].endswith(words), done.report["confidence"]) == (2, True, "high")


def test_the_sender_of_too_much_is_named_and_not_the_rank_that_aborts(torchrun):
    done = supervise_python(OUT_OF_STEP.format("reduce(512 if odd else 64)"), flags=["-n", 4])
    assert (done.root["rank"], functions(done.root)[1]) == (2, "reduce")
    assert done.root["summary"] == "Collective mismatch: it sent 512 elements to all_reduce 2, and the others 64"


def test_ranks_that_only_ever_wait_for_each_other_are_at_work(torchrun, start):
    write("job.py", OUT_OF_STEP.format("open('up', 'w').write('.')\n    while True: reduce()"))
    job = start(*ERRORKIT, "run", "-n", 3, "--dir", "run", "--", "python", "job.py")
    wait_for_file("up")
    assert [errorkit.inspect("run").root_cause for _ in range(3)] == [None] * 3
    assert errorkit.inspect(job.pid, dir="seen").root_cause is None
