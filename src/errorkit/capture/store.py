"""Put a record at its path: whole or not at all, and without losing another process's."""

from __future__ import annotations

import _thread
import json
import os
import stat
import time
from builtins import open  # noqa: UP029  # The interpreter takes the built-in away as it shuts down.

from .. import identity, limits
from . import journal
from .snapshot import KEY
from .snapshot import snapshot as snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]


def read(path: str) -> Json:
    with open(path, "rb") as file:
        record: Json = json.load(file)
    return record


def signed(record: Json) -> str:
    """Return a record's text. It names this process as its writer, which alone may replace it within a run."""
    if isinstance(record.get(KEY), dict):
        record[KEY]["writer"] = journal.writer(os.getpid())
    return json.dumps(record)


def write(path: str, record: object) -> None:
    """Replace the file at `path` in one step."""
    draft = _draft(path, json.dumps(record))
    try:
        os.replace(draft, path)
    finally:
        _remove(draft)


def publish(path: str, text: str) -> None:
    """Store a record at `path`, or beside it if `path` holds another process's error from this run."""
    if os.path.exists(path) and not os.path.isfile(path):
        _write_special(path, text)
        return
    path = os.path.realpath(path)  # A symbolic link stays one.
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = _draft(path, text)
    try:
        if not _take(path, draft):
            os.replace(draft, journal.beside(path, os.getpid(), ".json"))
    finally:
        _remove(draft)


def _write_special(path: str, text: str) -> None:
    if stat.S_ISDIR(os.stat(path).st_mode):
        write(journal.beside(os.path.join(path, "error"), os.getpid(), ".json"), json.loads(text))
        return
    # A FIFO with no reader, or a full one, must not hold the process up.
    descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)


def _draft(path: str, text: str) -> str:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name[:64]}.{journal.writer(os.getpid())}.{_thread.get_ident()}.tmp")
    try:
        with open(draft, "w", encoding="utf-8") as file:
            if os.path.isfile(path):  # Its owner may have kept it from other users.
                _copy_mode(path, draft)
            file.write(text)
    except BaseException:
        _remove(draft)
        raise
    return draft


def _copy_mode(source: str, target: str) -> None:
    try:
        os.chmod(target, stat.S_IMODE(os.stat(source).st_mode))
    except OSError:  # It has just gone, or this file system has no modes.
        pass


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def _link(source: str, target: str) -> bool:
    """Give `source` the name `target`, unless that is taken. Unlike a lock, this is atomic on NFS too."""
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError:  # Some file systems have no links, and there a race can lose a record.
        if os.path.exists(target):
            return False
        with open(source, "rb") as original, open(target + ".tmp", "wb") as copy:
            copy.write(original.read())
        os.replace(target + ".tmp", target)
    return True


def _take(path: str, draft: str) -> bool:
    """Move `draft` to `path` if no other process of this run was there first."""
    if _link(draft, path):
        return True
    found, detail = _inspect(path)
    if detail.get("writer") == journal.writer(os.getpid()):
        os.replace(draft, path)
        return True
    if _of_this_run(found, detail):
        is_a_childs = (detail.get("host"), detail.get("ppid")) == (identity.host(), os.getpid())
        if not (is_a_childs and _inspect(draft)[1].get("path")):
            return False
        # This is a launcher's verdict on its children, and they inherited its path.
        _link(path, journal.beside(path, detail["pid"], ".json"))
        os.replace(draft, path)
        return True
    return _replace_stale(path, found, draft)


def _replace_stale(path: str, found: os.stat_result, draft: str) -> bool:
    """Many processes may find the same stale file. The one that wins a name made from it replaces it."""
    claim = f"{path}.{found.st_ino}.{found.st_mtime_ns}.tmp"
    if not _link(draft, claim):
        return False
    try:
        now = os.stat(path)
        if (now.st_ino, now.st_mtime_ns) != (found.st_ino, found.st_mtime_ns):
            return False
        os.replace(draft, path)
    finally:
        _remove(claim)
    _remove_stale_neighbours(path)
    return True


def _inspect(path: str) -> tuple[os.stat_result, Json]:
    with open(path, "rb") as file:
        found = os.fstat(file.fileno())
        try:
            return found, dict(json.loads(file.read(limits.JSON_BYTES))[KEY])
        except (ValueError, LookupError, TypeError, RecursionError):
            return found, {}


def _of_this_run(found: os.stat_result, detail: Json) -> bool:
    place, run = identity.place(os.environ), identity.run_id(os.environ)
    if detail:
        if (detail.get("run"), detail.get("attempt")) != (run, place.get("attempt")):
            return False
        other_rank = None not in (detail.get("rank"), place.get("rank")) and detail["rank"] != place["rank"]
        # A launcher may start its last rank after its first has already failed.
        if other_rank and (run or detail.get("ppid") == os.getppid()):
            return True
        if run and "rank" not in place:
            return True
    return found.st_mtime_ns >= started_ns()


def started_ns() -> int:
    """Return when this process began, or the process that it was forked from."""
    try:
        ticks = int(journal.proc_stat(journal.FIRST_PID)[20])
    except (OSError, IndexError):
        return journal.IMPORTED_NS
    # The kernel rounds the start down to a tick, so the next tick is the first that is surely after it.
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")
    return min(time.time_ns() - int(age * 1e9), journal.IMPORTED_NS)


def _remove_stale_neighbours(path: str) -> None:
    folder, name = os.path.split(path)
    for neighbour in os.listdir(folder):
        if neighbour.startswith(name + journal.BESIDE) and neighbour.endswith((".json", journal.SUFFIX)):
            found, detail = _inspect(os.path.join(folder, neighbour))
            # A journal does not say which run it is from. One that tells of no crash may be a live process's.
            if detail and not _of_this_run(found, detail):
                _remove(os.path.join(folder, neighbour))
