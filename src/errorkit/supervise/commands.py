"""Start a job's command, once or as N ranks, with the hook on its path."""

from __future__ import annotations

import errno
import os
import subprocess
from collections.abc import Callable

from .. import identity
from .job import Job

_BOOT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "capture", "boot")


def environments(job: Job, node_folder: str | None) -> list[dict[str, str]]:
    """Return the environment of each process to start."""
    env = _inherited()
    if node_folder is not None:
        if (others := env.get("PYTHONPATH", "")).split(os.pathsep)[0] != _BOOT:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (_BOOT, others)))
        env[identity.NODE_FOLDER] = node_folder
        env[identity.SUPERVISOR] = str(os.getpid())
        if job.hang_timeout:
            env[identity.PROGRESS_SECONDS] = str(job.hang_timeout / 4)
    if job.nprocs is None:
        return [env]
    env.setdefault("MASTER_ADDR", "127.0.0.1")
    env.setdefault("MASTER_PORT", str(_free_port()))
    env["WORLD_SIZE"] = env["LOCAL_WORLD_SIZE"] = str(job.nprocs)
    return [
        {**env, "RANK": str(rank), "LOCAL_RANK": str(rank), identity.ERROR_FILE: error_file(node_folder, rank)}
        for rank in range(job.nprocs)
    ]


def error_file(node_folder: str | None, rank: int) -> str:
    return os.path.join(node_folder, f"rank-{rank}.json") if node_folder else ""


def _inherited() -> dict[str, str]:
    """Return this process's environment, less the LC_CTYPE that Python gives itself in the C locale."""
    env = dict(os.environ)
    try:
        with open("/proc/self/environ", "rb") as file:
            given = [entry[9:] for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
    except OSError:
        return env
    env.pop("LC_CTYPE", None)
    return env | {"LC_CTYPE": os.fsdecode(given[0])} if given else env


def _free_port() -> int:
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def start(
    command: list[str], env: dict[str, str], stdout: int | None, stderr: int | None, before: Callable[[], None] | None
) -> subprocess.Popen[bytes]:
    def popen(*words: str) -> subprocess.Popen[bytes]:
        # Descriptors stay open: make's job server and MPI's process manager pass them down.
        return subprocess.Popen(words, env=env, stdout=stdout, stderr=stderr, close_fds=False, preexec_fn=before)

    try:
        return popen(*command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return popen("/bin/sh", "-c", '"$@"', "sh", *command)  # A script with no #! line. A shell would run it.


def start_helper(script: str, *arguments: str, detached: bool = False) -> subprocess.Popen[bytes]:
    """Start a silent shell of the supervisor's own, which waits on a pipe from it."""
    command, silent = ["/bin/sh", "-c", script, "sh", *arguments], subprocess.DEVNULL
    return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=detached)
