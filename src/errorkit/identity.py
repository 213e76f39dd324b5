"""Who a process is within its job, according to the variables that launchers set."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

ERROR_FILE = "TORCHELASTIC_ERROR_FILE"
RUN_ID = "ERRORKIT_RUN_ID"
OPTIONS = "ERRORKIT_OPTIONS"
# Set by `errorkit run`, for the hook in its Python descendants.
NODE_FOLDER = "ERRORKIT_NODE_FOLDER"
SUPERVISOR = "ERRORKIT_SUPERVISOR"
PROGRESS_SECONDS = "ERRORKIT_PROGRESS_SECONDS"

# What each launcher sets. A process inherits the variables of every launcher above it, so the rows go from the one
# that is started innermost to the one that is started outermost. Of several names, the first that is set counts.
#   rank, local_rank, world_size, node: a process's place. A row with no rank numbers only nodes.
#   run: one launch. job: a scheduler's job, which may hold many launches. array, task: a job's place in an array.
LAUNCHERS = {
    "torchrun": {"rank": "RANK", "local_rank": "LOCAL_RANK", "world_size": "WORLD_SIZE", "node": "GROUP_RANK"},
    "openmpi": {
        "rank": "OMPI_COMM_WORLD_RANK",
        "local_rank": "OMPI_COMM_WORLD_LOCAL_RANK",
        "world_size": "OMPI_COMM_WORLD_SIZE",
        "node": "SLURM_NODEID",
        "run": "PMIX_NAMESPACE OMPI_MCA_ess_base_jobid",
    },
    "pals": {
        "rank": "PALS_RANKID",
        "local_rank": "PALS_LOCAL_RANKID",
        "world_size": "PMI_SIZE SLURM_STEP_NUM_TASKS",
        "node": "PALS_NODEID",
        "run": "PALS_APID",
    },
    "mpich": {
        "rank": "PMI_RANK",
        "local_rank": "MPI_LOCALRANKID",
        "world_size": "PMI_SIZE",
        "node": "SLURM_NODEID",
        "run": "PMI_KVSNAME",
    },
    "jsrun": {
        "rank": "JSM_NAMESPACE_RANK",
        "local_rank": "JSM_NAMESPACE_LOCAL_RANK",
        "world_size": "JSM_NAMESPACE_SIZE",
    },
    "slurm": {
        "rank": "SLURM_PROCID",
        "local_rank": "SLURM_LOCALID",
        "world_size": "SLURM_STEP_NUM_TASKS",
        "node": "SLURM_NODEID",
        "job": "SLURM_JOB_ID",
        "array": "SLURM_ARRAY_JOB_ID",
        "task": "SLURM_ARRAY_TASK_ID",
    },
    "pmix": {"rank": "PMIX_RANK", "run": "PMIX_NAMESPACE"},
    "kubernetes": {"rank": "JOB_COMPLETION_INDEX", "node": "JOB_COMPLETION_INDEX"},
    "pbs": {"node": "PBS_NODENUM", "job": "PBS_JOBID", "array": "PBS_JOBID", "task": "PBS_ARRAY_INDEX PBS_ARRAYID"},
    "lsf": {"node": "LSF_PM_TASKID", "job": "LSB_JOBID", "array": "LSB_JOBID", "task": "LSB_JOBINDEX"},
    "sge": {"array": "JOB_ID", "task": "SGE_TASK_ID"},
}


def variable(env: Mapping[str, str], launcher: str, role: str) -> str | None:
    return next(filter(None, map(env.get, LAUNCHERS[launcher].get(role, "").split())), None)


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
    for launcher, row in LAUNCHERS.items():
        # A batch script has SLURM_PROCID=0, and is no rank.
        if _number(env.get(row.get("rank", ""))) is not None and (launcher != "slurm" or "SLURM_STEP_ID" in env):
            found = {key: _number(variable(env, launcher, key)) for key in ("rank", "local_rank", "world_size", "node")}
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
    mpi_job = next(filter(None, (variable(env, launcher, "run") for launcher in LAUNCHERS)), None)
    names.append(mpi_job and f"mpi-{mpi_job}")
    # torchrun calls every run "none" unless it is given an id.
    if env.get("TORCHELASTIC_RUN_ID", "none") != "none":
        names.append(env["TORCHELASTIC_RUN_ID"])
    return names[0] or "+".join(name for name in names if name) or None
