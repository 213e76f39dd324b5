"""The two processes that `errorkit.run` starts: its supervisor, and each rank of a function."""

import json
import os
import pickle
import sys
import threading
from multiprocessing import spawn

from ..capture.record import record
from .job import Job
from .supervisor import Supervisor

importing_main = False  # A rank is importing the launcher's script, as multiprocessing's "spawn" does.


def main() -> None:
    role, scratch, *rest = sys.argv[1:]
    _supervise(scratch, *rest) if role == "supervisor" else _call(scratch)


def _supervise(scratch: str, lifeline: str) -> None:
    with open(os.path.join(scratch, "job.json")) as file:
        supervisor = Supervisor(Job(**json.load(file)))

    def watch_launcher() -> None:
        os.read(int(lifeline), 1)  # Nothing is written, so this returns when the launcher closes it or dies.
        supervisor.cancelled = True

    if lifeline:
        os.set_inheritable(int(lifeline), False)
        threading.Thread(target=watch_launcher, daemon=True).start()
    status, folder = supervisor.run(), supervisor.folder
    if folder is not None and folder.temporary and (not status or supervisor.cancelled):
        folder.remove()
    ranks = [supervisor.descendants.rows[command.pid] for command in supervisor.commands]
    outcome = {
        "status": status,
        "ranks": ranks,
        "node": folder and folder.path,
        "evidence": folder.evidence() if folder and status else [],
    }
    with open(os.path.join(scratch, "outcome.json"), "w") as file:
        json.dump(outcome, file)


@record
def _call(scratch: str) -> None:
    global importing_main
    with open(os.path.join(scratch, "call.pickle"), "rb") as file:
        importing_main = True
        spawn.prepare(pickle.load(file))
        importing_main = False
        function, args = pickle.load(file)
    path = os.path.join(scratch, f"result-{os.environ['RANK']}")
    result = pickle.dumps(function(*args))
    with open(path, "wb") as file:
        file.write(result)
