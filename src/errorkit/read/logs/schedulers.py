"""What Slurm, PBS, LSF and Kubernetes say about a job."""

from ...exits import DESCRIPTION_PATTERN as SIGNAL
from .formats import Format, Notice

_SLURM_STOP = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT (?P<time>\S+)"
_LSF_TIME = "RUNLIMIT|CPULIMIT|DEADLINE|WINDOW"
_LSF_AGAIN = "PREEMPT|REQUEUE_OWNER|REQUEUE_ADMIN|RC_RECLAIM|MC_RECALL"

FORMATS = (
    Notice(
        markers=(": Out Of Memory",),
        first=r"error: (?P<host>[^\s:]+): tasks? (?P<tasks>[\d,-]+): Out Of Memory",
        kind="oom",
        message="killed by Slurm's memory limit",
        reported_at_exit=True,
        example="srun: error: gpu-04: task 0: Out Of Memory",
    ),
    Notice(
        markers=("srun: error",),
        first=r"error: (?P<host>[^\s:]+): tasks? (?P<tasks>[\d,-]+): "
        rf"(?:Exited with exit code (?P<code>\d+)|(?P<signal>{SIGNAL}))",
        example="srun: error: n7: tasks 8-12,14: Aborted (core dumped)",
    ),
    Notice(
        markers=("oom-kill event", "oom_kill event", "memory limit", "TERM_MEMLIMIT", "TERM_SWAP", "PBS: job killed"),
        first=r"Detected \d+ oom.kill event|(?:Job \d+|Step \S+) exceeded (?:virtual )?memory limit|Exceeded job memory limit"
        r"|TERM_(?:MEMLIMIT|SWAP):|PBS: job killed: (?:p?v?mem|swap)",
        kind="oom",
        message="killed at the job's memory limit",
        reported_at_exit=True,
        example="slurmstepd: error: Detected 1 oom_kill event in StepId=12.0. Some of the step tasks have been OOM Killed.",
    ),
    Notice(
        markers=(
            "DUE TO TIME LIMIT",
            *(f"TERM_{reason}" for reason in _LSF_TIME.split("|")),
            "PBS: job killed",
            "DeadlineExceeded",
            "maximum execution time",
            "timeout: sending signal",
            "took longer than",
        ),
        first=rf"{_SLURM_STOP} DUE TO TIME LIMIT|TERM_(?:{_LSF_TIME}):|PBS: job killed: (?:walltime|p?cput)|^(?:Reason:|Warning) +DeadlineExceeded"
        r"|has exceeded the maximum execution time|Job failed: execution took longer than|^timeout: sending signal",
        kind="timeout",
        message="the job ran out of time",
        example="slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***",
    ),
    Notice(
        markers=("DUE TO PREEMPTION", "DUE TO JOB REQUEUE", *(f"TERM_{reason}" for reason in _LSF_AGAIN.split("|"))),
        first=rf"{_SLURM_STOP} DUE TO (?:PREEMPTION|JOB REQUEUE)|TERM_(?:{_LSF_AGAIN}):",
        kind="cancelled",
        message="preempted or requeued by the scheduler (preemption)",
        example="slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO PREEMPTION ***",
    ),
    Notice(
        markers=("Node failure on", "DUE TO NODE FAILURE"),  # The host in the second is the one that speaks.
        first=rf"Node failure on (?P<host>\S+)|{_SLURM_STOP} DUE TO NODE FAILURE",
        kind="node",
        message="Slurm reports a node failure",
        reported_at_exit=True,
        example="srun: error: Node failure on gpu-17",
    ),
    Notice(
        markers=("DUE TO TASK FAILURE", "Terminating StepId", "Terminating job step"),
        first=r"DUE TO TASK FAILURE|srun: Terminating (?:StepId|job step)",
        kind="cancelled",
        sender="launcher",
        message="Slurm ended the step after a task failed",
        example="srun: Terminating StepId=12.0",
    ),
    Notice(
        markers=("CANCELLED AT", "KILLED AT", "operation was canceled"),
        first=rf"{_SLURM_STOP}|^(?:Error: )?The operation was canceled"
        r"|\*\*\* (?:JOB|STEP) \S+ KILLED AT \S+ WITH SIGNAL (?P<signal>\d+)",
        kind="cancelled",
        message="the scheduler cancelled the job",
        example="slurmstepd: error: *** STEP 12.0 ON n1 CANCELLED AT 2026-01-01T10:00:00 ***",
    ),
    Notice(
        markers=("TERM_", "PBS: job killed"),  # Every other reason that LSF and PBS give.
        first=r"(?P<message>^TERM_[A-Z_]+: .*\b[Jj]ob\b.*|PBS: job killed: .*)",
        kind="cancelled",
        example="TERM_ADMIN: job killed by root or an administrator.",
    ),
    Format(
        markers=(
            "Task launch for",
            "Unable to create step",
            "Unable to create job step",
            "error: Unable to ",
            "execve()",
        ),
        first=r"error: (?P<message>Task launch for .{0,80} failed on node (?P<host>[^\s:]+).*|execve\(\): .*"
        r"|Unable to (?:create (?:job )?step|allocate resources|confirm allocation).*)",
        example="srun: error: Unable to create step for job 8: Requested node configuration is not available",
    ),
    Notice(
        markers=("OOMKilled",),
        first=r"(?i:reason)\"?: +\"?OOMKilled|\d+/\d+ +OOMKilled|\"OOMKilled\": true",
        kind="oom",
        message="the container was killed at its memory limit (OOMKilled)",
        reported_at_exit=True,
        example="      Reason:       OOMKilled",
    ),
    Notice(
        markers=("Evicted",),
        first=r"Reason: +Evicted|\d+/\d+ +Evicted|Warning +Evicted",
        more=(r"Message: +(?P<rest>.*)",),
        kind="cancelled",
        message="Kubernetes evicted the pod.",
        example="Reason:  Evicted\nMessage: The node was low on resource: memory.",
    ),
)
