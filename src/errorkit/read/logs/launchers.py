"""What the launchers of PyTorch and MPI say about the processes that they started."""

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

FORMATS = (*_PYTORCH, *_MPI)
