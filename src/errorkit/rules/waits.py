"""What a stack is waiting for, by the library that it is in or by its line of the job's own code."""

import re
from typing import Literal, NamedTuple

Wait = Literal["collective", "backward", "helper", "channel", "network", "events", "input"]


class Library(NamedTuple):
    wait: Wait
    pattern: str  # For "FILE FUNCTION".
    depth: int = 1  # How many of the innermost frames are tried.


# The first that matches decides.
LIBRARIES = (
    Library("collective", r"torch/distributed/(?:distributed_c10d|rendezvous|utils|_functional_collectives)\.py "),
    Library("collective", r"torch/(?:nn/parallel/distributed\.py|distributed/rpc/\w+\.py) "),
    Library("collective", r"/(?:horovod|mpi4py|deepspeed/comm)/|/multihost_utils\.py "),
    Library("collective", r"/threading\.py _wait$", 4),  # A Barrier, of multiprocessing too.
    Library("backward", r"torch/autograd/\w+\.py (?:_engine_run_)?backward$"),  # DDP waits for gradients in there.
    Library("helper", r"/subprocess\.py (?:_?wait|_?communicate)$", 5),
    Library("helper", r"/multiprocessing/(?:pool|process|util)\.py (?:get|wait|next|join|_exit_function)$", 5),
    Library("helper", r"/threading\.py (?:join|_shutdown)$|/concurrent/futures/_base\.py |/joblib/parallel\.py ", 3),
    Library("helper", r"/dataloader\.py _(?:try_)?get_data$|torch/multiprocessing/spawn\.py join$|/elastic/agent/", 7),
    Library("events", r"/asyncio/base_events\.py _run_once$", 2),
    Library("input", r"/(?:pdb|cmd|code|getpass)\.py "),
    Library("channel", r"/(?:multiprocessing/\w+|queue|threading|selectors|subprocess|concurrent/futures/thread)\.py "),
    Library("network", r"/(?:socket|ssl|socketserver)\.py |/urllib3/"),
)

# These are calls into C, which leave no frame of their own.
COMMUNICATES = re.compile(
    r"(?i:(?:monitored_)?barrier|bcast|broadcast\w*|all_?(?:reduce|gather|to_?all)\w*|reduce_scatter\w*|sendrecv\w*)"
    r"|(?:Gather|Scatter)v?|Reduce|S?[Ss]end|[Rr]ecv|Probe|Wait(?:all|any|some)?|Fence|Finalize|Init(?:_thread)?"
)
_SOCKET = r"(?i:sock|conn|client|server|\bs)\w*\.(?:recv\w*|send\w*|accept|connect)\("
LINES: tuple[tuple[Wait, str], ...] = (
    ("network", _SOCKET),
    ("collective", rf"\.(?:{COMMUNICATES.pattern})\(|(?i:comm\w*\.(?:gather|scatter|reduce|probe|split|dup)\()"),
    ("collective", r"from mpi4py import|\.wait(?:all|any)?\(\)|[Ss]tore\w*(?:\.(?:get|wait))?\("),
    ("helper", r"\bos\.(?:wait\w*|system)\("),
    ("input", r"\binput\("),
    ("channel", r"\.acquire\(|^with .*(?i:lock|mutex)|\b(?:flock|lockf|select)\("),
)
