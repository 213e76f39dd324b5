"""What a rule is made of."""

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
MISMATCH = "mismatch"  # Of collectives. The rank that reports it need not be the one that is wrong.
COLLECTIVE = "collective"  # Another process of the job did not arrive in time.
# What was at the other end of these two may or may not be part of the job.
CONNECTION = "connection"  # It hung up, or could not be reached.
WAIT = "wait"  # It did not answer in time.
MISSING = "missing"  # What an earlier step should have made is not there.
SETUP = "setup"  # The job was installed or started wrongly.
HARDWARE = "hardware"
MEMORY_KILL = "memory-kill"
INTERRUPT = "interrupt"
PREEMPTED = "preempted"
BUG = "bug"
CHILD = "child"  # A child failed, in a sentence that may go on to say why.
CONTROL_FLOW = "control-flow"  # It is raised in the ordinary course of things, so it masks nothing.
