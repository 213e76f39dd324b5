"""Errors that come of another: a process lost a peer, restates its child's failure, or was told to stop."""

from .rule import CHILD, COLLECTIVE, CONNECTION, CONTROL_FLOW, INTERRUPT, MEMORY_KILL, PEER, WAIT, Rule

WORK_COUNT, STUCK_WATCHDOG = "nccl-work-count", "nccl-stuck-watchdog"  # These two can name a rank.
_PEER = "Look for an error or a kill on the other ranks and nodes, at this time or just before."
_LATE = "Find the rank that did not reach the collective. Under `errorkit run`, the report names it."

FALLOUT = (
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
        name=WORK_COUNT,
        pattern=r"(?i)(?:timeout|exception).{0,300}last enqueued (?:NCCL )?work: (?P<enqueued>-?\d+), "
        r"last completed (?:NCCL )?work: (?P<completed>-?\d+)",
        role="fallout",
        category=COLLECTIVE,
        summary="timed out in a collective",
        advice=_LATE,
        marker="ast enqueued ",
        example="[PG 0 Rank 1] Timeout at NCCL work: 8, last enqueued NCCL work: 9, last completed NCCL work: 7.",
        near_miss="NCCL Work update periodically: last enqueued NCCL work: 9, last completed NCCL work: 9.",
    ),
    Rule(
        name=STUCK_WATCHDOG,
        pattern=r"watchdog got stuck|NCCL watchdog hang",
        role="fallout",
        category=COLLECTIVE,
        summary="timed out in a collective",
        advice="A CUDA call or the GIL held up NCCL's watchdog. Check that rank's GPU, and its stack with py-spy.",
        marker="watchdog got stuck",
        example="[PG 0 Rank 2] ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress",
        near_miss="RuntimeError: the queue got stuck",
    ),
    Rule(
        name="collective-timeout",
        pattern=r"Timed out waiting \d+ms for \w+ operation|to pass monitoredBarrier|gloo.{0,200}Read timeout"
        r"|NCCL (?:operations have failed or timed out|communicator was aborted)|[Tt]imeout at NCCL work"
        r"|Heartbeat monitor timed out|due to (?:a )?collective timeout|timed out in monitoredBarrier"
        r"|Some NCCL operations have failed|we are taking the entire process down"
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
        r"|Socket Timeout|wait timeout after|Timeout waiting for key|store based barrier|retrieving ncclUniqueId"
        r"|Dist\w+Error: Wait timeout|waitForInput: .{0,300}timed out|DistStoreError: .*[Tt]ime(?:d )?out",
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
        r"|Failed to send, sent \d+ bytes|Socket recv failed while polling|NET/IB ?: Got completion from peer"
        r"|Polled an error from coordination service|send a keep-alive heartbeat"
        r"|^RuntimeError: cancelled\nat .* in acquire_"
        r"|(?:eof|ECONNRESET|EPIPE).{0,40}\(this error originated at",
        role="fallout",
        category=PEER,
        summary="lost the connection to a peer",
        advice=_PEER,
        marker="send a keep-alive heartbeat",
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

_CHILD = "The child's own error is in its output, or above this one. Run the job under `errorkit run` to capture it."

WRAPPERS = (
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
        r"|UncompletedJobError|DeadKernelError)\b(?:.*?\b(?P<signal>SIG[A-Z]+))?|^A worker died or was killed",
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
        r"|FailedJobError|PapermillExecutionError|CellExecutionError)\b"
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

STOPS = (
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
        pattern=r"^[\w.]*CancelledError\b|^java\.lang\.InterruptedException\b",
        role="stopped",
        summary="had a task cancelled",
        example="asyncio.exceptions.CancelledError",
        near_miss="OrderCancelled: order 7",
    ),
    Rule(
        name="in-signal-handler",
        pattern=r"^RuntimeError: reentrant call inside <_io\.",
        role="stopped",
        summary="interrupted while reading or writing",
        example="RuntimeError: reentrant call inside <_io.BufferedWriter name='<stderr>'>",
        near_miss="RuntimeError: reentrant checkpointing is not supported",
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

SEE_ELSEWHERE = Rule(
    name="see-elsewhere",
    pattern=r"(?i)\b(?:see|check|inspect) (?:the )?(?:root cause above|previous error|(?:\w+ ){2,5}root cause)"
    r"|failed[.,;]? \(?(?:see|check) (?:the |its )?(?:\w+ ){1,2}above|error is (?:reported|shown) (?:as )?above"
    r"|(?:due to|because of) (?:an? |the )?(?:previous|earlier|above) errors?"
    r"|\. see (?:the )?logs? for (?:more )?details",
    role="wrapper",
    advice=_CHILD,
    example="Exception: Start-up failed in a background process. See stack trace for root cause.",
    near_miss="ValueError: see the manual for valid roots",
)
