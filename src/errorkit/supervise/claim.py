"""Make a supervisor's folder among those of other nodes and runs, with no lock."""

from __future__ import annotations

import os
import re

from .. import identity
from ..capture.guard import guarded


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name)[:150]


def list_runs(root: str) -> list[tuple[int, str]]:
    """Return the number and the name of each run in `root`."""
    matches = (re.fullmatch(r"(\d+)-(.+)", name) for name in os.listdir(root))
    return sorted((int(found[1]), found[2]) for found in matches if found)


def claim(root: str, name: str, slot: int | str | None) -> str:
    """Make this supervisor's folder. A run that already has its slot is an earlier one of the same name."""
    os.makedirs(root, 0o700, exist_ok=True)
    unique = f"{_safe(identity.host())}-{os.getpid()}"
    name = _safe(name)
    node = unique if slot is None else _safe(f"node-{slot}")
    runs = list_runs(root)
    again = [int(each.rpartition("~")[2]) for _, each in runs if re.fullmatch(rf"{re.escape(name)}~\d+", each)]
    generation = max(again, default=1)
    while True:
        wanted = name if generation == 1 else f"{name}~{generation}"
        numbers = [number for number, each in runs if each == wanted] or [max([0, *(number for number, _ in runs)]) + 1]
        folders = [os.path.join(root, f"{number:04}-{wanted}", node) for number in numbers]
        if not any(map(os.path.exists, folders)):
            os.makedirs(os.path.dirname(folders[0]), 0o700, exist_ok=True)
            try:
                os.mkdir(folders[0], 0o700)
                return folders[0]
            except FileExistsError:
                pass
        generation += 1


def temporary_root(room: int = 1) -> str:
    """Make a private folder in the first of the usual places that can take this many bytes."""
    # Importing tempfile takes as long as the rest of start-up.
    for parent in filter(None, (os.environ.get("TMPDIR"), os.environ.get("TEMP"), "/tmp", "/var/tmp", "/dev/shm")):
        root = os.path.abspath(os.path.join(parent, f"errorkit-{os.urandom(4).hex()}"))
        try:
            os.mkdir(root, 0o700)
            with open(os.path.join(root, "room"), "wb") as file:  # A full disk still takes an empty file.
                file.write(bytes(room))
            os.unlink(file.name)
            return root
        except OSError as error:
            problem = error
            remove_tree(root)
    raise problem


def remove_tree(folder: str) -> None:
    # Not shutil's, which imports three compression libraries.
    for parent, _, files in os.walk(folder, topdown=False):
        for name in files:
            guarded(os.unlink, os.path.join(parent, name), quiet=True)
        guarded(os.rmdir, parent, quiet=True)
