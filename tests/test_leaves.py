"""Exit statuses, launchers' variables, and masking."""

import signal

import pytest

from errorkit import exits, identity
from errorkit.redact import known_secrets, printable, redact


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
        "password:   {}",
        "password    = {}\nuser        = bob",
        "token\t:\t{}",
        "'password\\t= {}'",
        "Authorization:   Basic {}",
        "{{'password': b'{}'}}",
        "{{b'Authorization': b'Basic {}'}}",
        "secret=bytearray(b'{}')",
        "DB_PASS={} make",
        "dbPass: {}",
        "user=bob pass={}",
        "smtp:\n  pass: {}\n",
        "{{'pwd': '{}'}}",
        "Server=db;Pwd={};Initial Catalog=x",
        "HF_TOKEN_2={}",
        "developer_token={}",
        "https://host/x?access_token={}&page=2&raw",
        "\x1b[36mapi_key\x1b[0m=\x1b[35m{}\x1b[0m \x1b[36muser\x1b[0m=bob",
        "\x1b[33mapi_key\x1b[0m\x1b[1m=\x1b[0m\x1b[32m'{}'\x1b[0m",
        "'\\x1b[36mapi_key\\x1b[0m=\\x1b[35m{}\\x1b[0m'",
    ],
)
def test_secrets_are_masked_where_they_stand(text):
    assert redact(text.format("Zm9v1234YmFy5678")).replace("\n", "") == text.format("***").replace("\n", "")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *(("password={} next", each) for each in ("a&b=c", "$ecret9", "$2b$12$abc", "${A:-b}", "a,b;c", "a'b")),
        *(("postgres://bob:{}@db/x@y", each) for each in ("ab/cd", "/abcd", "1a/b/c+d=", "a/b@c", "p@ss/word")),
        ("password='{}' next", "a\\'b c"),
        ('{{"password": "{}"}}', 'a\\"b'),
        ("Uid=bob;Pwd={};App=x", "{a;b=c}"),
        ("Uid=bob;Pwd={};App=x", "/abc"),
        ("DB_PASS={}", "123"),
        ("token={}", "ab\x1b[1m12\x1b[0mcd"),
        ("token={}", "a" * 5000),
        ("--password {} --lr 1", "SUPERSECRET"),
    ],
    ids=lambda text: text[:30],
)
def test_a_secret_is_masked_whole(text, secret):
    assert redact(text.format(secret)) == text.format("***")


@pytest.mark.parametrize(
    ("name", "masked"),
    [
        *((name, True) for name in ("MYSQL_PWD", "HF_TOKEN_2", "API_KEY_PROD", "DB_PASS", "SSHPASS")),
        *((name, False) for name in ("PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "HF_TOKEN_FILE")),
    ],
)
def test_a_variables_name_tells_whether_its_value_is_masked(name, masked, monkeypatch):
    monkeypatch.setenv(name, "some/words")
    assert redact("saw some/words.", known_secrets()) == ("saw ***." if masked else "saw some/words.")


def test_a_secret_that_begins_with_another_is_masked_whole():
    assert redact("saw abcdefgh-2.", ["abcdefgh", "abcdefgh-2"]) == "saw ***."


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
        "usage: a.py [--max_token MAX_TOKEN] [--hf-token HF_TOKEN] [--api-key KEY] [--password [PASSWORD]]",
        "  --token=TOKEN, --secret TEXT  What to log in with",
        "token=$TOKEN password=${DB_PASSWORD} secret=$(cat file) api_key='$API_KEY'",
        "bypass=on compass=north",
        "first pass: loading",
        "the lowering pass: failed",
        "forward_pass=slow",
        "pass=12 fail=0 n_pass=12 tests_pass=yes",
        "all checks pass = ok",
        "step 1\nPASS: test_login",
        "http://host:8080?next=a/b@c",
        "pwd: /home/x",
        "PWD=/home/x OLDPWD=/home",
        "pwd: error retrieving current directory",
        "TOKEN_FILE=/run/token",
        "first token:    0.32s",
        "password:\n  other: 1",
        "http://[::1]:8080/a@b http://host:$PORT/a@b file://C:/Users/a@b",
        "\x1b[36mtoken\x1b[0m=\x1b[35mNone\x1b[0m",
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
