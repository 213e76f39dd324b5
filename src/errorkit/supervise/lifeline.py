"""If the supervisor is killed, its job is too.

A shell in a session of its own reads from a pipe, and takes the end of that pipe for the supervisor's death.
Linux's parent-death signal would reach only the command, and not the processes that it started.
"""

from __future__ import annotations

import os
import sys

from .. import identity
from .claim import remove_tree
from .commands import start_helper
from .folder import NodeFolder
from .job import python_command

_SCRIPT = """trap '' HUP INT QUIT TERM USR1 USR2
while read -r line; do pids=$line; done
[ "$pids" = done ] || exec "$@" $pids"""


class Lifeline:
    def __init__(self, folder: NodeFolder | None) -> None:
        node_folder, temporary_root = (folder.path, folder.root if folder.temporary else "") if folder else ("", "")
        self.process = start_helper(_SCRIPT, *python_command("lifeline"), node_folder, temporary_root, detached=True)

    def hold(self, pids: list[int]) -> None:
        """Name the commands that are still running."""
        assert self.process.stdin is not None
        self.process.stdin.write(" ".join(map(str, pids)).encode() + b"\n")

    def release(self) -> None:
        self.process.communicate(b"done\n")


def main() -> None:
    import psutil

    node_folder, temporary_root, *commands = sys.argv[1:]
    doomed: set[psutil.Process] = set()
    while True:
        # The orphans have left the tree, but they still carry the variable. Stopping them keeps them from forking.
        found = set()
        for process in psutil.process_iter():
            try:
                is_command = str(process.pid) in commands
                if is_command or (node_folder and process.environ().get(identity.NODE_FOLDER) == node_folder):
                    found |= {process, *process.children(recursive=True)} - doomed
            except psutil.Error:
                pass
        for process in found or doomed:
            try:
                process.suspend() if found else process.kill()
            except psutil.Error:
                pass
        if not found:
            break
        doomed |= found
    if temporary_root and os.path.isdir(temporary_root):
        remove_tree(temporary_root)
