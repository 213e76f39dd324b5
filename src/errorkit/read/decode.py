"""Turn a file as it was stored, compressed or in another encoding, into text or into blocks of UTF-8."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

from .. import limits

# UTF-16 with no BOM needs no entry: without its NULs, it reads as one of these.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_ASCII = bytes(range(128, 256))

_BLOCK = limits.MIB
_PIECE = 8 * limits.KIB  # Where an archive is cut short, the piece that was being unpacked is lost.
_CONTROL = bytes(set(range(1, 32)) - set(b"\a\b\t\n\f\r\x1b"))


def _encoding_of(start: bytes) -> str:
    """Name the encoding of a file that begins with `start`, which may end within a character."""
    from charset_normalizer import from_bytes  # Most error files are read without it.

    sample = start.rstrip(_NOT_ASCII)
    best = from_bytes(sample, threshold=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return best.encoding if best and best.encoding != "ascii" else "utf_8"


def text_of(data: bytes) -> str:
    """Decode `data`, less the marks and the padding that editors and file systems leave."""
    return data.decode(_encoding_of(data), "replace").replace("\0", "").strip("\x1a\ufeff")


class Source(io.RawIOBase):
    """An open file, with the bytes that were read to tell what it is put back. It counts what is read."""

    def __init__(self, file: IO[bytes], head: bytes = b"", progress: Callable[[int], None] = lambda size: None) -> None:
        self._parts: list[Any] = [io.BytesIO(head), file]
        self._progress, self.total = progress, 0
        self.compressed = False  # Known once its first block is read.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._parts[0].readinto(buffer) or self._parts[1].readinto(buffer)
        self.total += size
        self._progress(size)
        return size


def blocks(source: Source, notes: list[str]) -> Iterator[bytes]:
    """Raises ValueError if `source` is empty or is not text."""
    unpacked = _unpacked(source, notes)
    first = next(unpacked)
    encoding, stored = _encoding_of(first), chain([first], unpacked)
    if encoding != "utf_8":
        stored = (text.encode() for text in codecs.iterdecode(stored, encoding, "replace"))  # type: ignore[assignment]
    checked = holes = False
    for block in stored:
        if b"\0" in block:  # The holes of a file that was truncated under its writer, or preallocated.
            block, holes = block.translate(None, b"\0"), True
        if not checked:
            block = block.removeprefix(codecs.BOM_UTF8)
            checked = bool(sample := block[: 256 * limits.KIB].strip())
            some = sample[:: len(sample) // _PIECE | 1]
            if len(some.translate(None, _CONTROL)) < 0.95 * len(some) and b"most recent call" not in sample:
                raise ValueError("is a binary file, not a log")
        yield block
    if not checked:
        raise ValueError("is a binary file, not a log" if holes else "is empty")


def _unpacked(source: Source, notes: list[str]) -> Iterator[bytes]:
    from xopen import xopen

    stored = io.BufferedReader(source)
    file: Any = xopen(stored, "rb", threads=0)
    if file is stored:
        yield file.read(_BLOCK)
        yield from iter(lambda: file.read(_BLOCK), b"")
        return
    block, total, source.compressed = bytearray(), 0, True
    try:
        while piece := file.read1(_PIECE):
            block += piece
            if len(block) >= _BLOCK:
                yield bytes(block)
                block, total = bytearray(), total + len(block)
                if total > max(limits.EXPANSION_FLOOR, limits.EXPANSION * source.total):
                    notes.append(f"was cut, since it unpacks to over {limits.EXPANSION} times its size")
                    break
    except Exception:  # Each format has errors of its own.
        if not (total or block):
            raise ValueError("is a damaged archive") from None
        notes.append("is a damaged archive, and was read up to the damage")
    yield bytes(block)
