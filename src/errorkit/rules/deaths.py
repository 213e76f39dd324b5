"""Deaths with no exception, by their summaries."""

from .causes import SAME_COLLECTIVES
from .rule import HARDWARE, PREEMPTED, Rule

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
