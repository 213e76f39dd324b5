"""Which files and runs make one job."""

import pytest

from errorkit.read.folders import Found, is_array, split


def found(*names):
    nodes = [name for name in names if "/node-" in name]
    return Found(["."], dict.fromkeys((name for name in names if name not in nodes), False), nodes)


def sizes(*names):
    return [len(job.found.files) + len(job.found.nodes) for job in split(found(*names))[0]]


@pytest.mark.parametrize(
    "names",
    [
        ("train-81.out", "train-81.err"),
        ("train.o81", "train.e81"),
        ("train.o81.4", "train.e81.4"),
        ("81[4].pbs.OU", "81[4].pbs.ER"),
        ("out_81.txt", "err_81.txt"),
        ("logs/out/81.txt", "logs/err/81.txt"),
        ("a/stdout", "a/stderr.gz"),
        ("a/train.log", "a/train.log.1", "a/train.log.2.gz"),
        ("a/error.json", "a/error.json+n1-7.json", "a/output.log"),
        ("slurm-77_4.out", "train-77_4.log"),
        ("t/none_abc/attempt_0/0/error.json", "t/none_abc/attempt_1/1/stderr.log"),
        (
            "/e/0001-task-77_4+slurm-81.0.0/node-0",
            "/e/0009-task-77_4+slurm-81.0.1/node-0",
            "slurm-77_4.out",
            "job-81.err",
        ),
        ("/e/0001-slurm-81.0.0/node-0", "/e/0002-slurm-81.1.1/node-0", "slurm-81.out"),
        ("/e/0001-pbs-81.server/node-0", "/e/0002-pbs-81.server~2/node-0", "train.o81"),
        ("/e/0001-kubeflow-train/node-0", "/e/0001-kubeflow-train/node-1", "/e/0002-kubeflow-train~2/node-0"),
    ],
)
def test_one_job(names):
    assert sizes(*names) == [len(names)]


@pytest.mark.parametrize(
    "names",
    [
        ("train-81.out", "train-82.err"),
        ("a/slurm-1.out", "b/slurm-1.out"),
        ("resnet_1_2.log", "vit_1_2.log"),
        ("0/train.log", "1/train.log"),
        ("dropout1.log", "drop1.log"),
        ("/e/0001-slurm-81.0.0/node-0", "/e/0002-slurm-81.1.0/node-0"),
        ("/e/0001-mpich/node-0", "/e/0002-mpich~2/node-0"),
    ],
)
def test_two_jobs(names):
    assert sizes(*names) == [1, 1]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        *((name, (77, 4)) for name in ("slurm-77_4.out", "x.77_004.err.gz", "x.o77.4", "x.e77-4", "77[4].pbs.OU")),
        ("x-7777.4.out", (7777, 4)),
        *(
            (name, (None, None))
            for name in ("slurm-77.out", "lr_0.5.out", "x.o77", "x-77_4294967294.out", "2026-12-29.log")
        ),
    ],
)
def test_the_index_in_a_name(name, place):
    assert [(job.array, job.task) for job in split(found(name))[0]] == [place]


def test_a_file_with_no_logs_name_is_no_job_and_is_noted():
    jobs, notes = split(found("README", "requirements.txt", "run3.txt"))
    assert ([job.name for job in jobs], "README, requirements.txt" in notes[0]) == (["run3.txt"], True)


def test_only_a_sure_array_is_one_for_explain():
    assert is_array(found("slurm-77_1.out", "slurm-77_2.out"))
    assert not is_array(found("slurm-77_1.out", "slurm-77_1.err"))
    assert not is_array(found("rank-77_1.out", "rank-77_2.out"))
