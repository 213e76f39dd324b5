"""Who a process is within its job, according to the variables that launchers set."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

ERROR_FILE = "TORCHELASTIC_ERROR_FILE"
RUN_ID = "ERRORKIT_RUN_ID"
# Set by `errorkit run`, for the hook in its Python descendants.
NODE_FOLDER = "ERRORKIT_NODE_FOLDER"
SUPERVISOR = "ERRORKIT_SUPERVISOR"
PROGRESS_SECONDS = "ERRORKIT_PROGRESS_SECONDS"

# The variables for rank, local rank, world size and node. A process inherits those of every launcher above
# it, so the rows go from the launcher that is started innermost to the one that is started outermost.
_LAUNCHERS = (
    ("torchrun", "RANK", "LOCAL_RANK", "WORLD_SIZE", "GROUP_RANK"),
    ("openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_NODEID"),
    ("mpich", "PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE", "SLURM_NODEID"),
    ("slurm", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS", "SLURM_NODEID"),
    ("kubernetes", "JOB_COMPLETION_INDEX", "", "", "JOB_COMPLETION_INDEX"),
)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def named_host(env: Mapping[str, str]) -> str | None:
    return env.get("ERRORKIT_HOST") or env.get("SLURMD_NODENAME")


def host() -> str:
    """Return this machine's name, as its scheduler knows it. This never asks DNS, which may hang."""
    system = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "localhost")
    return named_host(os.environ) or system


def place(env: Mapping[str, str]) -> dict[str, Any]:
    """Return the launcher, rank, local_rank, world_size, node and attempt, leaving out the unknown."""
    found: dict[str, Any] = {}
    for launcher, *names in _LAUNCHERS:
        # A batch script has SLURM_PROCID=0, and is no rank.
        if _number(env.get(names[0])) is not None and (launcher != "slurm" or "SLURM_STEP_ID" in env):
            found = dict(zip(("rank", "local_rank", "world_size", "node"), (_number(env.get(n)) for n in names)))
            found["launcher"] = launcher
            break
    found["attempt"] = _number(env.get("TORCHELASTIC_RESTART_COUNT") or env.get("SLURM_RESTART_COUNT"))
    return {key: value for key, value in found.items() if value is not None}


def run_id(env: Mapping[str, str]) -> str | None:
    """Return a name that all processes of this run share and no other run has, if the launcher gives one."""
    names = [env.get(RUN_ID)]
    # mpirun starts its first node's ranks itself, so only the other nodes' are in a step.
    step = "mpirun" if "OMPI_COMM_WORLD_RANK" in env else env.get("SLURM_STEP_ID")
    if "SLURM_JOB_ID" in env and step:
        names.append(f"slurm-{env['SLURM_JOB_ID']}.{step}.{env.get('SLURM_RESTART_COUNT', 0)}")
    mpi_job = env.get("PMIX_NAMESPACE") or env.get("OMPI_MCA_ess_base_jobid") or env.get("PMI_KVSNAME")
    names.append(mpi_job and f"mpi-{mpi_job}")
    # torchrun calls every run "none" unless it is given an id.
    if env.get("TORCHELASTIC_RUN_ID", "none") != "none":
        names.append(env["TORCHELASTIC_RUN_ID"])
    return names[0] or "+".join(name for name in names if name) or None
