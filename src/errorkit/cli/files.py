"""Write a report to the file that a user named."""

import contextlib
import functools
import os

_FORMATS = {".json": "json", ".md": "markdown", ".markdown": "markdown", ".html": "html", ".htm": "html"}


def format_of(path: str) -> str:
    return _FORMATS.get(os.path.splitext(path)[1].lower(), "text")


def write(path: str, text: str) -> None:
    """Replace a regular file in one step, since several nodes may write it. Raises ValueError with the reason."""
    special = (os.path.exists(path) and not os.path.isfile(path)) or path.startswith(("/dev/std", "/dev/fd/"))
    target = path if special else os.path.realpath(path)
    draft = target if special else f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        old = os.stat(target) if os.path.isfile(target) and not special else None
        # Whoever opens a file keeps it open, so the draft is private until it has the old file's group and mode.
        create = functools.partial(os.open, mode=old.st_mode & 0o600 if old else 0o666)
        with open(draft, "a" if special else "x", encoding="utf-8", errors="backslashreplace", opener=create) as file:
            if old:
                _copy_access(old, file.fileno())
            file.write(text)
        if not special:
            os.replace(draft, target)
    except OSError as error:
        if not special and os.path.exists(draft):
            os.unlink(draft)
        raise ValueError(f"cannot write {path} ({error.strerror})") from None


def _copy_access(old: os.stat_result, draft: int) -> None:
    # Windows has neither call, and some file systems refuse them.
    with contextlib.suppress(OSError, AttributeError):
        os.fchown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    mode = old.st_mode & 0o777
    if os.fstat(draft).st_gid != old.st_gid:  # Another group gets no more than everyone had.
        mode &= 0o707 | mode << 3
    with contextlib.suppress(OSError, AttributeError):
        os.fchmod(draft, mode)
