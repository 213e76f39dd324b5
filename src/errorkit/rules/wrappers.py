"""Errors that restate a child's failure, or only say that a process was told to stop."""

from .rule import CHILD, CONTROL_FLOW, INTERRUPT, MEMORY_KILL, Rule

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
