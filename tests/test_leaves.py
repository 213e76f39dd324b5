"""Exit statuses, launchers' variables, and masking."""

import signal

import pytest

from errorkit import exits, identity
from errorkit.redact import printable, redact


@pytest.mark.parametrize(
    ("status", "name", "meaning"),
    [
        (1, None, None),
        (-11, "SIGSEGV", "SIGSEGV (segmentation fault)"),
        (-34, "SIGRTMIN", "SIGRTMIN (a real-time signal)"),
        (-32, "SIG32", "SIG32"),
        (-27, "SIGPROF", "SIGPROF (profiling timer expired)"),
        (158, "SIGPWR", "likely SIGPWR (power failure)"),
        (145, None, None),
        (137, "SIGKILL", "likely SIGKILL"),
        (247, "SIGKILL", "likely SIGKILL"),
        (255, None, None),
        (124, None, "likely the time limit of the timeout command"),
        (126, None, "the command could not be executed"),
        (127, None, "the command was not found"),
        (3221225477, None, "0xC0000005, Windows access violation"),
        (-1073741571, None, "0xC00000FD, Windows stack overflow"),
    ],
)
def test_exit_statuses(status, name, meaning):
    assert exits.decode(status)[:2] == (name, meaning)


def test_every_signal_has_the_name_that_the_kernel_gives_it():
    names = [exits.decode(-number).signal for number in range(1, signal.NSIG)]
    assert all(names[each - 1] == each.name for each in signal.Signals if each < 32)
    assert None not in names


SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_NODEID": "1"}
MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_SIZE": "8"}


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({}, {}),
        ({"RANK": "first"}, {}),
        ({"SLURM_PROCID": "0"}, {}),
        (
            SLURM | {"SLURM_RESTART_COUNT": "2"},
            {"launcher": "slurm", "rank": 1, "local_rank": 0, "node": 1, "attempt": 2},
        ),
        (SLURM | MPI, {"launcher": "openmpi", "rank": 5, "local_rank": 1, "world_size": 8, "node": 1}),
        (SLURM | MPI | {"RANK": "9"}, {"launcher": "torchrun", "rank": 9}),
        ({"PMI_RANK": "3", "JOB_COMPLETION_INDEX": "0"}, {"launcher": "mpich", "rank": 3}),
    ],
)
def test_the_innermost_launcher_wins(env, place):
    assert identity.place(env) == place


def test_under_mpirun_in_a_slurm_job_all_nodes_name_the_run_alike():
    first = MPI | {"SLURM_JOB_ID": "7", "PMIX_NAMESPACE": "91"}
    assert identity.run_id(first) == identity.run_id(first | SLURM) == "slurm-7.mpirun.0+mpi-91"


@pytest.mark.parametrize(
    "text",
    [
        "postgres://bob:{}@db/x",
        "https://{}@github.example/x",
        "https://bucket/x?X-Amz-Signature={}&b=1",
        "Authorization: Basic {}",
        "header Bearer {}",
        "AWS_SECRET_ACCESS_KEY={}",
        "{{'api_key': '{}'}}",
        '{{\\"password\\": \\"{}\\"}}',
        "train.py --hf-token {} --lr 1",
        "['--password', '{}']",
        "bad token password={}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked_where_they_stand(text):
    assert redact(text.format("Zm9v1234YmFy5678")).replace("\n", "") == text.format("***").replace("\n", "")


@pytest.mark.parametrize("start", ["hf_", "ghp_", "sk-", "xoxb-", "eyJhbGciOiJ9."])
def test_secrets_are_masked_by_their_form(start):
    assert redact(f"use {start}{'a1' * 15}.") in ("use ***.", "use ***")


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=256",
        "eos_token=</s>",
        "pad_token: [PAD]",
        "Unexpected token: }",
        "invalid token: hello",
        "the token is missing",
        "token=None",
        "https://host:8080/a@b",
        "KeyError: 'token'",
        "task-12345678901234567890",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_in_source_code_only_a_literal_is_a_secret():
    assert redact("login(token=args.token, password='abc')", source=True) == "login(token=args.token, password='***')"


def test_control_codes_are_disarmed():
    assert (
        printable("\x1b[2J\x1b]0;title\x07a\rb\x9b\u202e\n  ::add-mask::x ##[error]")
        == "a\\rb\\x9b\\u202e\n  : :add-mask::x ## [error]"
    )
