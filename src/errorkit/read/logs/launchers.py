"""What launchers, schedulers, workflow engines and build tools say about the processes that they started."""

from ...exits import DESCRIPTION_PATTERN as SIGNAL
from .formats import Format, Notice

TORCHRUN_ENTRY = Notice(
    markers=("time      : ", "time : ", "time: "),
    first=r"^time ?(?: {5})?: (?P<time>\d{4}-\d\d-\d\d_[\d:]+)",
    more=(
        r"^host +: (?P<host>\S+)",
        r"\brank *: (?P<rank>\d+) \(local_rank: (?P<local_rank>\d+)\)",
        r"\bexitcode *: (?P<code>-?\d+) \(pid: (?P<pid>\d+)\)",
    ),
    example="  time      : 2026-01-01_10:00:00\n  rank      : 1 (local_rank: 1)\n  exitcode  : 3 (pid: 42)",
)

_PYTORCH = (
    TORCHRUN_ENTRY,
    Notice(
        markers=("failed (exitcode",),
        first=r"failed \(exitcode: (?P<code>-?\d+)\) local_rank: (?P<local_rank>\d+) \(pid: (?P<pid>\d+)\)",
        ended="attempt",
        example="failed (exitcode: 1) local_rank: 3 (pid: 330) of binary: /bin/python3",
    ),
    Notice(
        markers=("closing signal", "forcefully exiting", "Terminating process"),
        first=r"(?:Sending|Terminating|Unable to shutdown) process (?P<pid>\d+) (?:closing signal|via signal|via \S+ forcefully exiting via) "
        r"(?:Signals\.)?(?P<signal>\w+)",
        sender="launcher",
        ended=None,
        example="Unable to shutdown process 51 via 15, forcefully exiting via 9",
    ),
    Notice(
        markers=("death signal",),
        first=r"Received (?:Signals\.)?(?P<signal>\w+) death signal",
        kind="cancelled",
        message="the launcher was told to stop ({signal})",
        example="Received 2 death signal, shutting down workers",
    ),
    Notice(
        markers=("exits with return code",),  # DeepSpeed. The command that it shows is not the one that failed.
        first=r"exits with return code = (?P<code>-?\d+)",
        example="['python', 't.py', '--local_rank=7'] exits with return code = -9",
    ),
    Notice(
        markers=("Worker proc ",),  # vLLM
        first=r"Worker proc (?P<message>\S+?-(?P<rank>\d+) died unexpectedly)",
        example="Worker proc VllmWorker-1 died unexpectedly, shutting down executor.",
    ),
    Format(
        markers=("A worker died or was killed",),  # Ray, which may run the task again.
        first=r"(?P<message>A worker died or was killed while executing a task).*?(?P<below>Worker exit detail: .*)?$",
        ended=None,
        example="(raylet) A worker died or was killed while executing a task by an unexpected system error.",
    ),
    Format(
        markers=("Child process with PID",),  # Lightning. Its prefix has the rank of the child.
        first=r"(?:\[rank: (?P<rank>\d+)\] )?Child process with PID (?P<pid>\d+) terminated with code (?P<code>-?\d+)",
        kind="exit",
        ended="job",
        example="[rank: 1] Child process with PID 77 terminated with code -11. Forcefully terminating all other processes",
    ),
)

# Open MPI wraps its sentences at other places in each version, so no pattern spans a place where it does.
_MPI = (
    Notice(
        markers=("noticed that process rank", "has exited due to process"),
        first=r"process rank (?P<rank>\d+) with PID (?P<pid>\d+)(?: on node (?P<host>\S+))?(?:.*signal (?P<signal>\d+))?",
        more=(r"^(?:on )?node (?P<host>\S+)(?:.*signal (?P<signal>\d+))?", r"(?:^|signal )(?P<signal>\d+) \("),
        example="prterun noticed that process rank 1 with PID 9 on node n1 exited on\nsignal 11 (Segmentation fault).",
    ),
    Notice(
        markers=("one or more processes exited",),
        first=r"detected that one or more processes exited",
        more=(
            r"Process name: (?:\S*,)?(?P<rank>\d+)\]?(?:\s+Exit code: +(?P<code>\d+))?(?!\S)",
            r"Exit code: +(?P<code>\d+)",
        ),
        example="mpirun detected that one or more processes exited with non-zero status\n  Process name: [[123,1],2]\n  Exit code:    3",
    ),
    Notice(
        markers=("MPI_ABORT was invoked", "application called MPI_Abort"),
        first=r"(?:MPI_ABORT was invoked on rank|application called MPI_Abort\(.{1,40}\) - process) (?P<rank>\d+)",
        more=(r"[Ee]rrorcode:? (?P<code>-?\d+)",),
        example="MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\nwith errorcode 7.",
    ),
    Format(
        markers=("*** An error occurred", "Fatal error in "),
        first=r"(?:(?:on node \d+ \(rank|\[Rank) (?P<rank>\d+)\b.{0,200}?)?"
        r"(?P<message>(?:An error occurred|Fatal error) in (?:P?MPI|internal)_.*)",
        more=(
            r"reported by process \[\d+,(?P<rank>\d+)\]",
            r"\*\*\* (?P<rest>MPI_ERR_.*)",
            r"^\w+\(\d+\)\.*: +(?!P?MPI_\w+\(|$)(?P<below>.+)",  # The last row of MPICH's error stack is the reason.
        ),
        ended="job",
        example="*** An error occurred in MPI_Recv\n*** reported by process [31,2]\n*** MPI_ERR_TRUNCATE: message truncated",
    ),
    Notice(
        markers=("died from signal", "exited with code"),  # PALS, on HPE Cray systems
        first=r"^(?P<host>[^\s:]+): rank (?P<rank>\d+) (?:died from signal (?P<signal>\d+)|exited with code (?P<code>[1-9]\d*))",
        example="nid001: rank 17 died from signal 11 and dumped core",
    ),
    Format(
        markers=(
            "not enough slots",
            "unable to find the specified exec",
            "unable to launch the spec",
            "was made to bind",
        ),
        first=r"(?P<message>^There are not enough slots.*|\w+ was unable to (?:find the specified exec|launch the spec).*"
        r"|^A request was made to bind (?:to that would|that require|to that require).*)",
        more=(r"^(?!-{20})(?P<rest>(?:(?!available for use)[a-z]|Executable:).*)",),
        patience=3,
        example="There are not enough slots available in the system to satisfy the 8\nslots that were requested",
    ),
    Notice(
        markers=("exit with status code",),  # Horovod
        first=r"^Process (?P<rank>\d+) exit with status code (?P<code>-?\d+)",
        example="Process 1 exit with status code 139.",
    ),
    Notice(
        markers=("terminated normally, but",),
        first=r"job +terminated normally, but",
        example="Primary job  terminated normally, but 1 process returned",
    ),
    Notice(
        markers=("lost communication with a remote",),
        first=r"has lost communication with a remote daemon",
        more=(r"Remote daemon: \S+ on node (?P<host>\S+)",),
        kind="node",
        message="MPI lost its daemon",
        reported_at_exit=True,
        example="ORTE has lost communication with a remote daemon.\n  Remote daemon: [[1,0],1] on node n2",
    ),
    Notice(
        markers=("BAD TERMINATION",),  # MPICH and Intel MPI
        first=r"BAD TERMINATION OF ONE OF YOUR",
        more=(
            r"(?:RANK (?P<rank>\d+) )?PID (?P<pid>\d+) RUNNING AT (?P<host>\S+)",
            r"EXIT (?:CODE|STATUS): (?P<status>\d+)",
            r"KILLED BY SIGNAL: (?P<signal>\d+)",
        ),
        example="=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   PID 405 RUNNING AT cn12\n=   EXIT CODE: 11",
    ),
    Notice(
        markers=("WITH THE EXIT STRING",),
        first=r"WITH THE EXIT STRING: [\w ]+ \(signal (?!1\))(?P<signal>\d+)\)",  # It takes exit code 1 for SIGHUP.
        example="YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Aborted (signal 6)",
    ),
)


_SLURM_STOP = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT (?P<time>\S+)"
_LSF_TIME = "RUNLIMIT|CPULIMIT|DEADLINE|WINDOW"
_LSF_AGAIN = "PREEMPT|REQUEUE_OWNER|REQUEUE_ADMIN|RC_RECLAIM|MC_RECALL"

_SCHEDULERS = (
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

_WORKFLOWS = (
    Notice(
        markers=("HYDRA_FULL_ERROR",),  # Hydra catches the error, prints it and exits.
        first=r"Set the environment variable HYDRA_FULL_ERROR",
        example="Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.",
    ),
    Notice(
        markers=("a job execution failed",),  # Snakemake
        first=r"^Exiting because a job execution failed",
        example="Exiting because a job execution failed. Look above for error message",
    ),
    Notice(
        markers=("with an error exit status",),  # Nextflow. With "NOTE:" before it, the task is retried or ignored.
        first=r"^Process `.{1,300}` terminated with an error exit status \((?P<code>\d+)\)",
        quotes_output=True,
        example="  Process `ALIGN (1)` terminated with an error exit status (2)",
    ),
    Notice(
        markers=("Missing output file", "Process exceeded running time"),
        first=r"^(?P<message>Missing output file\(s\) `.+ expected by process .+|Process exceeded running time .+)",
        kind="exception",
        quotes_output=True,
        example="  Missing output file(s) `*.bam` expected by process `ALIGN (1)`",
    ),
    Notice(
        markers=("Pipeline completed with errors",),
        first=r"Pipeline completed with errors",
        example="-[nf-core/rnaseq] Pipeline completed with errors-",
    ),
    Notice(
        markers=(": *** ",),
        first=rf"make(?:\[\d+\])?: \*\*\* (?:\[.*\] (?:Error (?P<code>\d+)|(?P<signal>{SIGNAL}))|(?!Waiting|Deleting)(?P<message>.+))",
        example="make[1]: *** [Makefile:2: all] Error 3",
    ),
    Notice(
        markers=(
            "exit code",
            "Exit Code:",
            "Job failed",
            "non-zero code",
            "build stopped",
            "Finished: FAILURE",
            "exited with code",
        ),
        first=r"(?:Process completed with exit code|script returned exit code|Job failed: (?:command terminated with )?exit (?:code|status)"
        r"|^Exit Code: *|^(?:command terminated|Exited|Process finished) with exit code|ssh exited with exit code|^\S+ exited with code"
        r"|did not complete successfully: exit code:|returned a non-zero code:) (?P<code>-?[1-9]\d*)"
        r"|^ninja: build stopped|^Finished: FAILURE|^Job failed \(system failure\): (?P<message>.*)",
        example="##[error]Process completed with exit code 1.",
    ),
)

FORMATS = (*_PYTORCH, *_MPI, *_SCHEDULERS, *_WORKFLOWS)
