"""Bytes into text."""

# UTF-16 with no BOM needs no entry: without its NULs, it reads as one of these.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_ASCII = bytes(range(128, 256))


def encoding_of(start: bytes) -> str:
    """Name the encoding of a file that begins with `start`, which may end within a character."""
    from charset_normalizer import from_bytes  # Most error files are read without it.

    sample = start.rstrip(_NOT_ASCII)
    best = from_bytes(sample, threshold=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return best.encoding if best and best.encoding != "ascii" else "utf_8"


def text_of(data: bytes) -> str:
    """Decode `data`, less the marks and the padding that editors and file systems leave."""
    return data.decode(encoding_of(data), "replace").replace("\0", "").strip("\x1a\ufeff")
