"""Errors that go wrong by themselves, and deaths with no exception."""

from .rule import BUG, HARDWARE, MISMATCH, MISSING, PREEMPTED, SETUP, Rule

# Those for which NVIDIA's catalogue asks for a reset or a repair, less 109, which applications cause too.
HARDWARE_XIDS = "46|48|54|62|64|74|79|95|110|119|120|136|140|143|155|156|158"
SAME_COLLECTIVES = "All ranks must make the same collective calls, in one order, and with the same sizes."

CAUSES = (
    Rule(
        name="gpu-memory",
        pattern=r"(?i)(?:CUDA|HIP|MPS backend|XPU|NPU)(?: error:| failure \d+| failure)? '?out of memory"
        r"|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
        r"|(?:cuda|hip)Error(?:MemoryAllocation|OutOfMemory)|^cupy\.[\w.]*OutOfMemoryError",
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
        pattern=r"uncorrectable (?:ECC|NVLink) error|GPU has fallen off the bus|GPU is lost|cudaErrorECCUncorrectable"
        rf"|NVRM: Xid \S+ (?:{HARDWARE_XIDS}),",
        category=HARDWARE,
        retryable=True,
        advice="Suspect the GPU. Check dmesg and `nvidia-smi -q` on that host, and run again without it.",
        example="RuntimeError: CUDA error: uncorrectable ECC error encountered",
        near_miss="NVRM: Xid (PCI:0000:3b:00): 31, pid=41, name=python, Ch 00000008, MMU Fault",
    ),
    Rule(
        name="network-port-down",
        pattern=r"NET/IB ?:.{0,80}(?:event.{0,20}port error|async fatal event|catastrophic error|device fatal)",
        category=HARDWARE,
        retryable=True,
        advice="An InfiniBand port or adapter of that host failed. Check `ibstat` there, and run again without it.",
        example="NCCL WARN NET/IB : mlx5_0:1 Got async event : port error",
        near_miss="NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration",
    ),
    Rule(
        name="gpu-hang",
        pattern=r"HW Exception by GPU|GPU Hang|launch timed out and was terminated",
        category="gpu",
        advice="A kernel never returned, or the GPU was reset. Check dmesg on that host; if it is always one GPU, "
        "suspect that GPU.",
        example="HW Exception by GPU node-2 (Agent handle: 0x55d0) reason :GPU Hang",
        near_miss="Hang: no output from the GPU ranks",
    ),
    Rule(
        name="gloo-size",
        pattern=r"op\.preamble\.length <= op\.nbytes",
        category=MISMATCH,
        advice=SAME_COLLECTIVES,
        example="gloo::EnforceNotMet: [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 64 vs 8",
        near_miss="gloo::EnforceNotMet: [enforce fail at pair.cc:456] op.preamble.opcode is unknown",
    ),
    Rule(
        name="rocm-error",
        pattern=r"Memory access fault by GPU|HSA_STATUS_ERROR_(?:MEMORY|ILLEGAL|EXCEPTION)|HIP error: an illegal",
        category="gpu",
        advice="A kernel used a bad address or instruction. Set AMD_SERIALIZE_KERNEL=3 to see which; if it is always "
        "one GPU, suspect that GPU.",
        example="Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f12. Reason: Unknown.",
        near_miss="Memory access pattern by GPU node-1: strided",
    ),
    Rule(
        name="cuda-error",
        pattern=r"CUDA error: (?:an illegal|misaligned|unspecified launch)|unhandled cuda error|NVRM: Xid"
        r"|(?i:cuda_?error_?(?:illegal|misaligned|launch_?fail))",
        category="gpu",
        advice="CUDA reports errors late. Set CUDA_LAUNCH_BLOCKING=1 to see the true line; if it is always one "
        "GPU, suspect that GPU.",
        example="RuntimeError: CUDA error: an illegal memory access was encountered",
        near_miss="RuntimeError: CUDA error: no kernel image is available",
    ),
    Rule(
        name="gpu-missing",
        pattern=r"(?i)no (?:(?:CUDA|HIP|supported) )?GPUs?(?: backend)? "
        r"(?:are |is |was |were )?(?:found|available|detected)"
        r"|no (?:CUDA|ROCm)-capable device|Found no NVIDIA driver|busy or unavailable|CUDA (?:is )?(?:not |un)available"
        r"|CUDA driver initialization failed|CUDA unknown error|not detect(?:ed)? any GPU",
        category=SETUP,
        advice="Check that the job asked for GPUs, and that nvidia-smi or rocm-smi sees them on that host. If only "
        "one host fails, suspect its driver.",
        example="ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
        near_miss="ValueError: no GPU memory fraction was given",
    ),
    Rule(
        name="gpu-count",
        pattern=r"invalid device ordinal|Duplicate GPU detected",
        category=SETUP,
        retryable=False,
        advice="Start no more processes on a node than it has GPUs, and check CUDA_VISIBLE_DEVICES.",
        example="RuntimeError: CUDA error: invalid device ordinal",
        near_miss="ValueError: invalid ordinal date",
    ),
    Rule(
        name="port-in-use",
        pattern=r"(?i)\b(?:address|port)\b.{0,30}(?:already (?:in use|used|bound)|is (?:in use|busy|not available))"
        r"|EADDRINUSE|server socket has failed to listen",
        category=SETUP,
        advice="Another process holds the port, often an earlier run. End it, or choose another port.",
        example="OSError: [Errno 98] Address already in use",
        near_miss="OSError: [Errno 99] Cannot assign requested address",
    ),
    Rule(
        name="descriptors",
        pattern=r"Too many open files|received \d+ items of ancdata",
        category="limits",
        advice="Raise `ulimit -n`, or look for files, sockets and shared tensors that are never closed.",
        example="RuntimeError: unable to open shared memory object </torch_41> in read-write mode: Too many open files",
        near_miss="ValueError: too many values to unpack",
    ),
    Rule(
        name="shared-memory",
        pattern=r"(?:insufficient|out of|unable to (?:allocate|open)|while creating) shared memory|</torch_\w+>"
        r"|/dev/shm/.{0,100}No space",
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
        name="storage",
        pattern=r"Stale (?:NFS )?file handle|Input/output error|Cannot send after transport endpoint shutdown",
        category="disk",
        advice="The file system failed a request. Check that it is mounted and healthy on that host.",
        example="ImportError: libx.so: cannot read file data: Input/output error",
        near_miss="ValueError: input/output shapes differ",
    ),
    Rule(
        name="host-memory",
        pattern=r"^[\w.]*MemoryError\b|bad_alloc|an(?:no|')t allocate memory|heap out of memory"
        r"|cannot allocate vector of size",
        category="memory",
        advice="An allocation was refused. Hold less at once, or raise the process's memory or heap limit.",
        example="MemoryError",
        near_miss="ValueError: memory must be positive",
    ),
    Rule(
        name="too-few-slots",
        pattern=r"not enough slots available|More processors requested than permitted",
        category=SETUP,
        retryable=False,
        advice="Start no more tasks than the job has processors, or ask the scheduler for more.",
        example="There are not enough slots available in the system to satisfy the 8 slots",
        near_miss="ValueError: not enough values to unpack",
    ),
    Rule(
        name="launch-failed",
        pattern=r"Task launch for .{0,80} failed on node",
        category=SETUP,
        advice="Slurm could not start tasks on that node. Check it with `scontrol show node`, or leave it out.",
        example="Task launch for StepId=8.0 failed on node n7: Communication connection failure",
        near_miss="RuntimeError: kernel launch failed on node 3 of the graph",
    ),
    Rule(
        name="nccl-setup",
        pattern=r"NCCL.{0,200}(?:invalid usage|invalid argument|internal error)|no socket interface found",
        category=SETUP,
        advice="Run again with NCCL_DEBUG=INFO, and read the first WARN line.",
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, invalid usage",
        near_miss="ValueError: invalid usage of --backend",
    ),
)

# Known by their type alone, so that any other rule comes first.
BY_TYPE = (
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
        category=SETUP,
        retryable=False,
        advice="Check that this node runs the environment you expect, and that its packages match each other.",
        example="ModuleNotFoundError: No module named 'yaml'",
        near_miss="ValueError: import duty is negative",
    ),
    Rule(
        name="not-a-number",
        pattern=r"(?i)^(?:Value|Assertion)Error: .*\b(?:loss|gradient)\w*\b.{0,40}\b(?:nan|inf|not finite)\b"
        r"|^(?:Value|Assertion)Error: .*\b(?:nan|inf|non-finite)\b.{0,40}\b(?:loss|gradient)",
        category=BUG,
        advice="Training diverged. Go back to an earlier checkpoint, and look at the learning rate and that batch.",
        example="ValueError: loss is nan",
        near_miss="ValueError: cannot convert float NaN to integer",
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
)

DEATHS = (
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
        advice="Native code crashed. A core dump, gdb or a build with bounds checks shows where. Check too that its "
        "libraries are those it was built against.",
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
        name="over-own-limit",
        pattern=r"^Cancelled:.*(?:exceed(?:s|ed) (?:the total|its local ephemeral storage|the) limit|exceeded limit"
        r"|TERM_(?:PROCESS|THREAD)LIMIT)",
        category="limits",
        retryable=False,
        advice="The job used more than it asked for. Ask for more, or use less.",
        example="Cancelled: Kubernetes evicted the pod. Usage of EmptyDir volume x exceeds the limit 1Gi.",
        near_miss="Cancelled: Kubernetes evicted the pod. The node was low on resource: memory.",
    ),
    Rule(
        name="hangup",
        pattern=r"^(?:Cancelled:.*|Killed by |Exited with status \d+ \(likely )SIGHUP",
        advice="Its terminal or SSH session closed. Start it under tmux, setsid or a scheduler. nohup is not enough "
        "for torchrun, which handles SIGHUP itself.",
        example="Cancelled: interrupted (SIGHUP)",
        near_miss="Cancelled: interrupted (SIGTERM)",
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
        name="container-vanished",
        pattern=r"^Killed: its container vanished",
        advice="`kubectl describe pod` says why: a sudden memory kill, an eviction, a deletion or a lost machine.",
        example="Killed: its container vanished, last seen using 200 MiB of 4,096 MiB",
        near_miss="Killed by SIGKILL: its container vanished",
    ),
    Rule(
        name="job-vanished",
        pattern=r"^Node lost: every heartbeat",
        advice="The scheduler's log or accounting may say why. Explain that log together with this folder.",
        example="Node lost: every heartbeat stopped",
        near_miss="Node lost: its heartbeat stopped",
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
        name="out-of-step",
        pattern=r"^Collective mismatch:|^Hang: (?:no output for [^,]*, )?waiting (?:for peers|at exit)",
        advice=SAME_COLLECTIVES,
        example="Hang: waiting for peers for 20 s in save (train.py:9); it is in barrier, while 3 others are in step",
        near_miss="Hang: stuck for 20 s in load (train.py:4), while 3 others wait in all_reduce",
    ),
    Rule(
        name="hang",
        pattern=r"^Hang:",
        advice="See what that line waits for. A timeout there would make the hang an error.",
        example="Hang: no output for 600 s",
        near_miss="Killed by SIGHUP (hangup)",
    ),
)
