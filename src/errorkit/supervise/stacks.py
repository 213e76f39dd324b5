"""Have the stack of each Python process added to its journal, with no signal and no pause."""

import json
import os
import shutil
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from ..capture import journal, stacks

_ANSWER_SECONDS = 0.5
_SPY_SECONDS = 3
_SPIES = 16


def take_stacks(folder: str, alive: dict[int, psutil.Process]) -> None:
    names = sorted(name for name in os.listdir(folder) if name.endswith(journal.SUFFIX))
    paths = {int(pid): os.path.join(folder, name) for name in names if (pid := name.partition("-")[0]).isdigit()}
    silent = {pid: os.path.getsize(path) for pid, path in paths.items() if pid in alive}
    if not silent:
        return
    with open(os.path.join(folder, stacks.REQUEST), "ab") as request:
        request.write(b".")
    deadline = time.monotonic() + _ANSWER_SECONDS
    while silent and time.monotonic() < deadline:
        time.sleep(0.02)
        silent = {pid: size for pid, size in silent.items() if not _has_answered(paths[pid], size)}
    # The hook cannot answer while C code holds the GIL, or while its process is suspended.
    with ThreadPoolExecutor(_SPIES) as pool:
        pool.map(lambda pid: _read_from_outside(pid, paths[pid], deadline + _SPY_SECONDS), silent)


def _has_answered(path: str, since: int) -> bool:
    with open(path, "rb") as file:
        file.seek(since)
        return b"@stack\t" in file.read()


def _read_from_outside(pid: int, path: str, deadline: float) -> None:
    """This raises if py-spy is missing or may not read the process, and then there is no stack."""
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    command = [program, "dump", "--json", "--nonblocking", "--pid", str(pid)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=deadline - time.monotonic())
    threads = json.loads(done.stdout)
    main = next((each for each in threads if each["os_thread_id"] == pid), threads[-1])  # The oldest comes last.
    with open(path, "a", encoding="utf-8", errors="replace") as file:
        file.write(stacks.dump((each["filename"], each["line"], each["name"]) for each in main["frames"]))
