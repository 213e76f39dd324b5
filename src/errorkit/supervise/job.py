"""A job to supervise: its place among the supervisors of other nodes, and how its command is started."""

from __future__ import annotations

import errno
import os
import re
import subprocess
import sys
from collections.abc import Callable

from .. import identity

_BOOT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "capture", "boot")


class Job:
    """Not a dataclass, because importing those would take a fifth of `errorkit run`'s start-up."""

    def __init__(
        self,
        command: list[str],
        *,
        nprocs: int | None = None,
        folder: str | None = None,
        run_id: str | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        on_hang: str = "stop",
        grace_period: float = 30.0,
    ) -> None:
        self.command, self.nprocs, self.folder, self.run_id = command, nprocs, folder, run_id
        self.timeout, self.hang_timeout, self.on_hang, self.grace_period = timeout, hang_timeout, on_hang, grace_period

    def check(self) -> None:
        if self.hang_timeout and self.folder is None and self.supervisors() > 1:
            raise ValueError(
                "on several nodes --hang-timeout needs a shared --dir, since output on any node is progress on all"
            )

    def _torchrun_option(self, name: str) -> str:
        """torchrun also takes each flag from a variable, which is how Kubeflow starts it. Its workers inherit those."""
        flag = "--" + name.replace("-", "[-_]")
        found = re.search(rf"(?:torchrun|distributed\.run)\b.*?{flag}[= ]([\w.:-]+)", " ".join(self.command))
        variable = "" if "TORCHELASTIC_RUN_ID" in os.environ else "PET_" + name.upper().replace("-", "_")
        return found[1] if found else os.environ.get(variable, "")

    def supervisors(self) -> int:
        """Return how many supervisors this job has, counting this one. Of an elastic job, the fewest."""
        agents = self._torchrun_option("nnodes").partition(":")[0]
        return int(agents) if agents.isdecimal() else identity.place(os.environ).get("world_size", 1)

    def slot(self) -> int | None:
        """Return which of them this is, if its launcher numbers them."""
        nodes = self._torchrun_option("node-rank"), *(_variable(each, "node") for each in ("pbs", "lsf"))
        slot: int | None = identity.place(os.environ).get("rank")
        return next((int(each) for each in nodes if each.isdecimal()), None) if slot is None else slot

    def task(self) -> str | None:
        """Return "ARRAY_INDEX", if this is a task of an array, and is not one node of a job that its tasks make up."""
        one_node = os.environ.get("SLURM_JOB_NUM_NODES") == "1" and os.environ.get("SLURM_NTASKS", "1") == "1"
        return None if one_node and self.supervisors() > 1 else _task()

    def shared_name(self) -> str | None:
        """Return the name that they all work out for this run, without talking to each other."""
        env, place = os.environ, identity.place(os.environ)
        if name := self.run_id or identity.run_id(env):
            return name if name in (self.run_id, env.get(identity.RUN_ID)) else _joined(_batch_job(), name)
        several = self._torchrun_option("nnodes").rpartition(":")[2] not in ("", "1") or self.supervisors() > 1
        if (job := _batch_job()) and (several or self.slot() is not None):
            return job
        meeting = [self._torchrun_option(name) for name in ("rdzv-id", "rdzv-endpoint", "master-addr", "master-port")]
        if several and "PET_NNODES" in env and any(meeting):
            return "-".join(filter(None, ("kubeflow", *meeting)))
        if place.get("launcher") == "kubernetes":  # An indexed job's pods have the host names JOB-INDEX.
            return "k8s-" + re.sub(rf"-{place['rank']}(?:-\w{{5}})?$", "", env.get("HOSTNAME", ""))
        meeting += [env.get("MASTER_ADDR", ""), env.get("MASTER_PORT", "")]
        return "-".join(filter(None, (place.get("launcher", "torchrun"), *meeting))) if several else None

    def run_name(self) -> str:
        """Return the name of this run's folder. Its parts say which task and which scheduler's job it belongs to."""
        env, task = os.environ, self.task()
        batch = "SLURM_JOB_ID" in env and f"slurm-{env['SLURM_JOB_ID']}.batch.{env.get('SLURM_RESTART_COUNT', 0)}"
        own = _joined(batch or _batch_job(), f"{identity.host()}-{os.getpid()}-{os.urandom(2).hex()}")
        return _joined(task and f"task-{task}", self.shared_name() or own)

    def title(self) -> str:
        """Say which job this is, for a person who has many."""
        job = self.task() or _variable("slurm", "job") or _batch_job() or self.shared_name()
        script = next((word for word in self.command if re.fullmatch(r"[\w./-]+\.(?:py|sh)", word)), self.command[0])
        return os.path.basename(script) + (f" (job {job})" if job else "")

    def environments(self, node_folder: str | None) -> list[dict[str, str]]:
        """Return the environment of each process to start."""
        env = _inherited()
        if node_folder is not None:
            if (others := env.get("PYTHONPATH", "")).split(os.pathsep)[0] != _BOOT:
                env["PYTHONPATH"] = os.pathsep.join(filter(None, (_BOOT, others)))
            env[identity.NODE_FOLDER] = node_folder
            env[identity.SUPERVISOR] = str(os.getpid())
            if self.hang_timeout:
                env[identity.PROGRESS_SECONDS] = str(self.hang_timeout / 4)
        if self.nprocs is None:
            return [env]
        env.setdefault("MASTER_ADDR", "127.0.0.1")
        env.setdefault("MASTER_PORT", str(_free_port()))
        env["WORLD_SIZE"] = env["LOCAL_WORLD_SIZE"] = str(self.nprocs)
        return [
            {**env, "RANK": str(rank), "LOCAL_RANK": str(rank), identity.ERROR_FILE: error_file(node_folder, rank)}
            for rank in range(self.nprocs)
        ]


def _variable(launcher: str, role: str) -> str:
    return identity.variable(os.environ, launcher, role) or ""


def _joined(*parts: str | None) -> str:
    return "+".join(filter(None, parts))


def _batch_job() -> str | None:
    """Name the job of a scheduler that has no steps."""
    return next((f"{each}-{job}" for each in ("pbs", "lsf") if (job := _variable(each, "job"))), None)


def _task() -> str | None:
    for launcher in identity.LAUNCHERS:
        # PBS calls a task "77[4].server". Outside an array, LSF's index is 0 and Grid Engine's is "undefined".
        array, index = re.match(r"\d+", _variable(launcher, "array")), _variable(launcher, "task")
        if array and index.isdecimal() and (launcher, index) != ("lsf", "0"):
            return f"{array[0]}_{index}"
    return None


def python_command(module: str) -> list[str]:
    """Return a command that runs `main()` of one of errorkit's modules, and finds what this process finds."""
    path = [folder for folder in sys.path if isinstance(folder, str)]
    source = f"import sys; sys.path[:] = {path!r}; from errorkit.supervise.{module} import main; main()"
    return [sys.executable, "-c", source]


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
