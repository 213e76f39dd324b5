"""What is known about errors. An error that no rule matches is a cause.

A rule is tried on two lines: `Type: first line of the message`, then `at FILE in FUNCTION: SOURCE` for the
innermost frame. A death with no exception is tried as its summary. The first rule that matches decides.

The rules in this table see every digit as 0, so that a thousand ranks' errors are matched once. A wrapper's
pattern can capture the `code`, `signal`, `pid` and `rank` of the child whose death it restates.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What one kind of error means."""

    name: str
    pattern: str
    role: Literal["cause", "fallout", "wrapper", "stopped", "handled"] = "cause"
    category: str | None = None
    retryable: bool | None = None
    advice: str | None = None
    summary: str | None = None  # What a crowd of these did, as in "61 ranks lost the connection to a peer".
    marker: str | None = None  # Literal text by which a line of a log, with no traceback, is found.
    example: str | None = None
    near_miss: str | None = None


# The categories that ranking acts on. Others only describe.
PEER = "peer"  # Another process of the job is gone.
COLLECTIVE = "collective"  # Another process of the job did not arrive in time.
# What was at the other end of these two may or may not be part of the job.
CONNECTION = "connection"  # It hung up, or could not be reached.
WAIT = "wait"  # It did not answer in time.
MISSING = "missing"  # What an earlier step should have made is not there.
HARDWARE = "hardware"
MEMORY_KILL = "memory-kill"
INTERRUPT = "interrupt"
PREEMPTED = "preempted"
BUG = "bug"
CHILD = "child"  # A child failed, in a sentence that may go on to say why.
CONTROL_FLOW = "control-flow"  # It is raised in the ordinary course of things, so it masks nothing.

_CHILD = "The child's own error is in its output, or above this one. Run the job under `errorkit run` to capture it."
_PEER = "Look for an error or a kill on the other ranks and nodes, at this time or just before."
_LATE = "Find the rank that did not reach the collective. `errorkit run --hang-timeout` shows where each one is."

_WRAPPERS = (
    Rule(
        name="called-process-error",
        pattern=r"^[\w.]*CalledProcessError: (?:.*(?:exit status (?P<code>-?\d+)|<Signals\.(?P<signal>SIG\w+)))?",
        role="wrapper",
        advice=_CHILD,
        example="subprocess.CalledProcessError: Command 'make' returned non-zero exit status 2.",
        near_miss="subprocess.SubprocessError: Exception occurred in preexec_fn.",
    ),
    Rule(
        name="spawned-process-exited",
        pattern=r"process (?P<rank>\d+) terminated with (?:signal (?P<signal>SIG\w+)|exit code (?P<code>\d+))",
        role="wrapper",
        advice=_CHILD,
        example="torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGKILL",
        near_miss="ValueError: process 0 has no shard",
    ),
    Rule(
        name="loader-worker-died",
        pattern=r"DataLoader worker \(pid(?:\(s\))? (?P<pid>\d+)[\d, ]*\) "
        r"(?:is killed by signal: (?P<signal>[\w ]+)|exited)",
        role="wrapper",
        advice="Set num_workers=0 to see the worker's error. A killed worker has often run out of memory.",
        example="RuntimeError: DataLoader worker (pid 311) is killed by signal: Killed. ",
        near_miss="ValueError: DataLoader with IterableDataset: expected unspecified shuffle option",
    ),
    Rule(
        name="pool-worker-died",
        pattern=r"^[\w.]*(?:BrokenProcessPool|TerminatedWorkerError|WorkerLostError|KilledWorker|WorkerCrashedError"
        r"|UncompletedJobError)\b(?:.*?\b(?P<signal>SIG[A-Z]+))?",
        role="wrapper",
        advice="A worker died without an exception, as after a signal. `errorkit run` names it and the signal.",
        example="concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated abruptly",
        near_miss="ValueError: Pool not running",
    ),
    Rule(
        name="carrier",
        pattern=r"^[\w.$]*(?:ChildFailedError|ProcessRaisedException|ExceptionGroup|RemoteTraceback|RayTaskError"
        r"|RayActorError|ActorDiedError|Py\dJJavaError|Py\dJException|PythonException|ExecutionException|CompletionException"
        r"|InvocationTargetException|ExceptionInInitializerError|RetryError|EngineDeadError|AsyncEngineDeadError"
        r"|FailedJobError)\b"
        r"|^[\w.]+: (?:Caught [\w.]+ in (?:DataLoader worker|replica|pin memory)|Job aborted due to stage failure"
        r".*(?:PythonException|Traceback))",
        role="wrapper",
        advice=_CHILD,
        example="ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)",
        near_miss="ValueError: an ExceptionGroup needs members",
    ),
    Rule(
        name="cut-traceback",
        pattern=r"^A traceback is cut off",
        role="wrapper",
        example="A traceback is cut off before its exception",
        near_miss="ValueError: A traceback is cut off",
    ),
    Rule(
        name="memory-monitor",
        pattern=r"killed due to (?:the node running low on memory|memory pressure)|exceeded \d+% memory budget",
        category=MEMORY_KILL,
        marker="% memory budget",
        advice="Run fewer tasks on each node, or give the nodes more memory.",
        example="ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
        near_miss="MemoryError: low on memory",
    ),
    Rule(
        name="child-status",
        pattern=r"(?i)\b(?:exit(?:ed)?(?: with)?(?: non-?zero)?[ _]?(?:code|status)|return ?code|exited with)"
        r"(?: was| of|:| ?=)? ?\(?(?P<code>-?\d+)|(?<!^)(?:killed by|terminated (?:by|with)|died (?:of|with|from)) "
        r"(?:signal:? )?(?P<signal>SIG[A-Z]+|\d+)",
        role="wrapper",
        category=CHILD,
        advice=_CHILD,
        example="RuntimeError: convert.sh failed with exit code 3",
        near_miss="requests.HTTPError: request failed with status code 404",
    ),
    Rule(
        name="child-failed",
        pattern=r"(?i)engine (?:core|process) (?:initialization failed|failed to start)|trials did not complete"
        r"|pin memory thread exited|one or more processes exited"
        r"|: (?:an? |the |one of the |some |\d+ )?(?!remote )(?:[\w-]+ )?(?:sub)?(?:process|worker|child|rank|command)"
        r"(?:e?s)?\b(?: \S{1,60}){0,3}? (?:died|crashed|exited|was killed|(?:was )?terminated"
        r"|failed(?! (?:to|an?|the|its|validation|\w+ (?:check|test)s?)\b))\b",
        role="wrapper",
        category=CHILD,
        advice=_CHILD,
        example="RuntimeError: worker 3 died unexpectedly",
        near_miss="RuntimeError: worker 3 failed to open its shard",
    ),
)

_STOPS = (
    Rule(
        name="interrupt",
        pattern=r"^KeyboardInterrupt\b|^[\w.]*SignalException: Process \d+ got signal: (?P<signal>\d+)",
        role="stopped",
        category=INTERRUPT,
        summary="interrupted",
        example="KeyboardInterrupt",
        near_miss="InterruptedError: [Errno 4] Interrupted system call",
    ),
    Rule(
        name="task-cancelled",
        pattern=r"^[\w.]*CancelledError\b",
        role="stopped",
        summary="had a task cancelled",
        example="asyncio.exceptions.CancelledError",
        near_miss="OrderCancelled: order 7",
    ),
    Rule(
        name="control-flow",
        pattern=r"^(?:StopIteration|StopAsyncIteration|GeneratorExit)\b",
        category=CONTROL_FLOW,
        retryable=False,
        example="StopIteration",
        near_miss="RuntimeError: generator raised StopIteration",
    ),
)

_CAUSES = (
    Rule(
        name="gpu-memory",
        pattern=r"(?i)(?:CUDA|HIP|MPS backend|XPU)(?: error:| failure \d+| failure)? '?out of memory"
        r"|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating",
        category="memory",
        advice="Use a smaller batch or sequence, checkpoint activations or shard the model, and check with "
        "nvidia-smi that nothing else holds the GPU.",
        example="torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        near_miss="RuntimeError: CUDA error: invalid argument",
    ),
    Rule(
        name="device-assert",
        pattern=r"device-side assert|block: \[[\d,]+\], thread: \[[\d,]+\] Assertion",
        category=BUG,
        retryable=False,
        advice="Usually an index or a label is out of range. Set CUDA_LAUNCH_BLOCKING=1, or run on the CPU, to "
        "see the true line.",
        example="RuntimeError: CUDA error: device-side assert triggered",
        near_miss="AssertionError: wrong device",
    ),
    Rule(
        name="gpu-fault",
        pattern=r"uncorrectable (?:ECC|NVLink) error|NVRM: Xid|GPU has fallen off the bus|GPU is lost",
        category=HARDWARE,
        retryable=True,
        advice="Suspect the GPU. Check dmesg and `nvidia-smi -q` on that host, and run again without it.",
        example="RuntimeError: CUDA error: uncorrectable ECC error encountered",
        near_miss="ValueError: unknown curve for ECC key",
    ),
    Rule(
        name="cuda-error",
        pattern=r"CUDA error: (?:an illegal|misaligned|unspecified launch)|unhandled cuda error",
        category="gpu",
        advice="CUDA reports errors late. Set CUDA_LAUNCH_BLOCKING=1 to see the true line; if it is always one "
        "GPU, suspect that GPU.",
        example="RuntimeError: CUDA error: an illegal memory access was encountered",
        near_miss="RuntimeError: CUDA error: no kernel image is available",
    ),
    Rule(
        name="gpu-count",
        pattern=r"invalid device ordinal|Duplicate GPU detected",
        category="setup",
        retryable=False,
        advice="Start no more processes on a node than it has GPUs, and check CUDA_VISIBLE_DEVICES.",
        example="RuntimeError: CUDA error: invalid device ordinal",
        near_miss="ValueError: invalid ordinal date",
    ),
    Rule(
        name="port-in-use",
        pattern=r"(?i)address already in use|EADDRINUSE|server socket has failed to listen",
        category="setup",
        advice="Another process holds the port, often an earlier run. End it, or choose another port.",
        example="OSError: [Errno 98] Address already in use",
        near_miss="OSError: [Errno 99] Cannot assign requested address",
    ),
    Rule(
        name="shared-memory",
        pattern=r"(?:insufficient|out of|unable to (?:allocate|open)|while creating) shared memory|</torch_\w+>",
        category="memory",
        advice="Enlarge /dev/shm (Docker's --shm-size, or a memory-backed emptyDir), or use fewer loader workers.",
        example="RuntimeError: unable to write to file </torch_41_99_0>: No space left on device (28)",
        near_miss="ValueError: shared memory name is too long",
    ),
    Rule(
        name="disk-full",
        pattern=r"No space left on device|Disk quota exceeded",
        category="disk",
        advice="Free some space or write elsewhere. Check `df -h`, `df -i` and your quota, for /tmp as well.",
        example="OSError: [Errno 28] No space left on device",
        near_miss="OSError: [Errno 19] No such device",
    ),
    Rule(
        name="descriptors",
        pattern=r"Too many open files|received \d+ items of ancdata",
        category="limits",
        advice="Raise `ulimit -n`, or look for files, sockets and shared tensors that are never closed.",
        example="OSError: [Errno 24] Too many open files",
        near_miss="ValueError: too many values to unpack",
    ),
    Rule(
        name="host-memory",
        pattern=r"^[\w.]*MemoryError\b|bad_alloc|an(?:no|')t allocate memory|heap out of memory",
        category="memory",
        advice="An allocation was refused. Hold less at once, or raise the process's memory or heap limit.",
        example="MemoryError",
        near_miss="ValueError: memory must be positive",
    ),
    Rule(
        name="nccl-setup",
        pattern=r"NCCL.{0,200}(?:invalid usage|invalid argument|internal error)",
        category="setup",
        advice="Run again with NCCL_DEBUG=INFO, and read the first WARN line.",
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, invalid usage",
        near_miss="ValueError: invalid usage of --backend",
    ),
)

_FALLOUT = (
    Rule(
        name="nccl-timeout",
        pattern=r"Watchdog caught collective operation timeout",
        role="fallout",
        category=COLLECTIVE,
        summary="timed out in a collective",
        advice=_LATE,
        marker="Watchdog caught",
        example="[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=10, OpType=BROADCAST)",
        near_miss="Watchdog caught up with the queue",
    ),
    Rule(
        name="collective-timeout",
        pattern=r"Timed out waiting \d+ms for \w+ operation|to pass monitoredBarrier|gloo.{0,200}Read timeout"
        r"|NCCL (?:operations have failed or timed out|communicator was aborted)|[Tt]imeout at NCCL work"
        r"|Heartbeat monitor timed out|watchdog got stuck|due to (?:a )?collective timeout|NCCL watchdog hang"
        r"|successfully reached monitoredBarrier|timeout caused pair closure|Barrier timed out",
        role="fallout",
        category=COLLECTIVE,
        summary="timed out in a collective",
        advice=_LATE,
        example="RuntimeError: [unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation to complete",
        near_miss="RuntimeError: operation took 5000ms to complete",
    ),
    Rule(
        name="rendezvous-timeout",
        pattern=r"RendezvousTimeoutError|waiting for clients|client socket has (?:timed out|failed to connect)"
        r"|Socket Timeout|wait timeout after|Timeout waiting for key|store based barrier|retrieving ncclUniqueId",
        role="fallout",
        category=COLLECTIVE,
        summary="timed out waiting for the others to join",
        advice="Check that every node started, with the same address, port and world size, and can reach that port.",
        example="torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients.",
        near_miss="ValueError: no clients are configured",
    ),
    Rule(
        name="peer-lost",
        pattern=r"Connection closed by peer|gloo::IoException"
        r"|gloo.{0,200}(?:reset by peer|Broken pipe|Connection refused|[Ss]ocket .{0,20}closed)"
        r"|connectFullMesh failed|remote process exit|ncclRemoteError|Rendezvous(?:Connection|Closed)Error"
        r"|connection to the C\d+d store has failed|Failed to recv, got \d+ bytes|DistNetworkError|HorovodInternalError"
        r"|Horovod has been shut down|Py\dJNetworkError|MPI_ERR_PROC_FAILED|Connection closed by remote peer"
        r"|JAX distributed service detected|Collective ops is aborted by|ray\.exceptions\.(?:OwnerDied|ObjectLost)Error"
        r"|(?:eof|ECONNRESET|EPIPE).{0,40}\(this error originated at",
        role="fallout",
        category=PEER,
        summary="lost the connection to a peer",
        advice=_PEER,
        example="RuntimeError: [pair.cc:598] Connection closed by peer [10.0.0.4]:7873",
        near_miss="sqlite3.ProgrammingError: Cannot operate on a closed database.",
    ),
    Rule(
        name="nccl-network",
        pattern=r"NCCL.{0,200}unhandled system error|ncclSystemError",
        role="fallout",
        category=CONNECTION,
        summary="had a network error in NCCL",
        advice="If no rank died first, run again with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME and /dev/shm.",
        example="RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:825, unhandled system error, NCCL version 2.7.8",
        near_miss="SystemError: unhandled system error",
    ),
    Rule(
        name="other-end-gone",
        pattern=r"^(?:FileNotFoundError|EOFError|Connection\w+Error|[\w.]*UnpicklingError)\b.*\n"
        r"at .*multiprocessing[/\\](?:synchronize|spawn|connection|reductions?|resource_sharer|forkserver)\.py"
        r"|^EOFError\b.*\nat .*\.recv\w*\("
        r"|^BrokenPipeError|^[\w.]*BrokenBarrierError|^Killed by SIGPIPE|^[\w.]+: .{0,12}(?:Broken pipe|EPIPE)\b"
        r"|^OSError: got end of file during message",
        role="fallout",
        category=PEER,
        summary="found the process at the other end gone",
        advice=_PEER,
        example="EOFError\nat /usr/lib/python3.11/multiprocessing/connection.py in _recv",
        near_miss="FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'\nat load.py in main",
    ),
    Rule(
        name="connection-lost",
        pattern=r"^Connection(?:Reset|Aborted|Refused)?Error\b|Connection reset\b|\bECONNRESET\b"
        r"|^[\w.]*(?:IncompleteRead|CommClosed|StreamClosed)Error"
        r"|(?i:(?:peer|remote end|other side) (?:has )?(?:closed|disconnected|went away|is gone|hung up))"
        r"|(?i:(?:lost (?:the )?connection (?:to|with)|connection (?:closed|lost) by) (?:a |the )?(?:peer|rank))",
        role="fallout",
        category=CONNECTION,
        summary="lost the connection to a peer",
        advice="Look at what was at the other end: another process of this job, or a service that it uses.",
        example="ConnectionResetError: [Errno 104] Connection reset by peer",
        near_miss="ValueError: connection string is empty",
    ),
    Rule(
        name="gave-up-waiting",
        pattern=r"^(?:[\w.]*\.)?(?:Get)?TimeoutError\b|^socket\.timeout|^_?[Qq]ueue\.(?:Empty|Full)\b"
        r"|DataLoader timed out|RPC ran for more than set timeout",
        role="fallout",
        category=WAIT,
        summary="gave up waiting",
        advice="Look at what it was waiting for, which either died or is too slow.",
        example="_queue.Empty",
        near_miss="ValueError: timeout must be positive",
    ),
)

_GENERAL = (
    Rule(
        name="see-elsewhere",
        pattern=r"(?i)\b(?:see|check|inspect) (?:the )?(?:root cause above|previous error|(?:\w+ ){2,5}root cause)"
        r"|failed[.,;]? \(?(?:see|check) (?:the |its )?(?:\w+ ){1,2}above",
        role="wrapper",
        advice=_CHILD,
        example="Exception: Start-up failed in a background process. See stack trace for root cause.",
        near_miss="ValueError: see the manual for valid roots",
    ),
    Rule(
        name="missing-input",
        pattern=r"^(?:FileNotFoundError|EOFError|[\w.]*EmptyDataError)\b|Expecting value: .{0,30}\(char \d\)",
        category=MISSING,
        advice="Check the path, and that whatever should have written it ran to its end.",
        example="FileNotFoundError: [Errno 2] No such file or directory: 'model.pt'",
        near_miss="FileExistsError: [Errno 17] File exists: 'out'",
    ),
    Rule(
        name="import",
        pattern=r"^(?:ModuleNotFoundError|ImportError)\b",
        category="setup",
        retryable=False,
        advice="Check that this node runs the environment you expect, and that its packages match each other.",
        example="ModuleNotFoundError: No module named 'yaml'",
        near_miss="ValueError: import duty is negative",
    ),
    Rule(
        name="bug",
        pattern=r"^(?:Assertion|Attribute|Indentation|Index|Key|Name|NotImplemented|Recursion|Syntax|Type"
        r"|UnboundLocal|Unicode\w{6}|Value|ZeroDivision)Error\b",
        category=BUG,
        retryable=False,
        example="KeyError: 'label'",
        near_miss="KeyErrorHandlerFailed: no handler",
    ),
    Rule(
        name="sigkill",
        pattern=r"^(?:Killed by|Exited with status \d+ \(likely) SIGKILL",
        advice="SIGKILL does not say who sent it. The kernel does when memory is short: check dmesg on that host, "
        "or the scheduler's accounting.",
        example="Killed by SIGKILL",
        near_miss="Killed by SIGTERM",
    ),
    Rule(
        name="sigbus",
        pattern=r"^(?:Killed by|Exited with status \d+ \(likely) SIGBUS",
        advice="A mapped file could not be read or grown. Check /dev/shm (Docker's --shm-size) and the disk.",
        example="Killed by SIGBUS (bus error)",
        near_miss="Killed by SIGSYS (bad system call)",
    ),
    Rule(
        name="native-crash",
        pattern=r"^(?:Killed by|Exited with status \d+ \(likely) SIG(?:SEGV|ABRT|ILL|FPE)|^Exited .{0,40}, Windows",
        advice="Native code crashed. Check that compiled extensions match their libraries; a core dump or gdb "
        "shows the native stack.",
        example="Killed by SIGSEGV (segmentation fault)",
        near_miss="Killed by SIGHUP (hangup)",
    ),
    Rule(
        name="oom-kill",
        pattern=r"^Out of memory:",
        category="memory",
        advice="Ask for more memory, or hold less: a smaller batch, fewer loader workers, fewer ranks on a node.",
        example="Out of memory: killed by the kernel",
        near_miss="Exited with status 1: out of memory",
    ),
    Rule(
        name="preempted",
        pattern=r"(?i)^Cancelled:.*(?:preempt|evict|requeue)",
        category=PREEMPTED,
        retryable=True,
        advice="The scheduler took the machines back. Run again from the last checkpoint.",
        example="Cancelled: preempted by Slurm",
        near_miss="Cancelled: interrupted",
    ),
    Rule(
        name="time-limit",
        pattern=r"^Time limit:",
        advice="Ask for more time, or checkpoint and resume. If the output stopped long before, the job had hung.",
        example="Time limit: reached after 60 s",
        near_miss="ValueError: Time limit: must be set",
    ),
    Rule(
        name="node-lost",
        pattern=r"^Node lost:",
        category=HARDWARE,
        retryable=True,
        advice="Run again from the last checkpoint, without that host if it is lost again.",
        example="Node lost: gpu-17 stopped answering",
        near_miss="KeyError: 'node'",
    ),
    Rule(
        name="hang",
        pattern=r"^Hang:",
        advice="See what that process is waiting for. All ranks must make the same collective calls, in one order.",
        example="Hang: no output for 600 s",
        near_miss="Killed by SIGHUP (hangup)",
    ),
)

RULES = (*_WRAPPERS, *_STOPS, *_CAUSES, *_FALLOUT, *_GENERAL)
