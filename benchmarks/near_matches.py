"""Feed every reader long runs of what nearly matches its patterns, and see whether time grows faster than length."""

import io
import sys
import time

from errorkit.diagnose import diagnose
from errorkit.read.decode import Source
from errorkit.read.logs import Log
from errorkit.read.logs.catalogue import catalogue
from errorkit.redact import printable, redact
from errorkit.render import render
from errorkit.rules import RULES

FILLERS = (" ", "a", "0", "a.", "a ", "(", "[", ":", '"', "-", "/", "a:1", "^", "\t", "\\", "=", "`")
FRAME = 'Traceback (most recent call last):\n  File "a.py", line 1, in f'
LEADS = ("", "token=", "://", "Bearer ", "PRIVATE KEY-----", "eyJ", "\x1b[", "\x1b]", "{", FRAME, FRAME + "\n    ")


def near_matches():
    """Yield a start, and what to repeat after it."""
    formats = {format for *_, format in catalogue(())._by_marker}
    examples = sorted({format.example for format in formats} | {f"{FRAME}\n{rule.example}" for rule in RULES})
    for lead in LEADS:
        yield from ((lead, filler) for filler in (*FILLERS, lead or "x"))
    for example in examples:
        words = example.rpartition("\n")[2].split(" ")
        yield from ((example + "\n", filler) for filler in FILLERS[:8])
        yield from ((example[:-3], filler) for filler in FILLERS[:8])
        yield example + "\n", " ".join(words[: len(words) // 2 + 1])[:-1] + " "


def seconds(lead, filler, length):
    text = lead + filler * (length // len(filler)) + "!"
    began = time.process_time()
    log = f"calm\n{text}\nKilled\n".replace("\x1b", "^[").encode()
    evidence, _ = Log().read(Source(io.BytesIO(log)), "job.log").finish()
    render(diagnose(evidence), "markdown")
    printable(redact(text))
    return time.process_time() - began


def worst(short=20_000):
    """Return the largest growth in time for ten times the length, and the slowest rate in seconds for a megabyte."""
    seconds("", "a", 10)
    slowest = sorted(((seconds(*each, short), each) for each in near_matches()), reverse=True)[:8]
    long = [(seconds(*each, 10 * short), min(seconds(*each, short) for _ in range(3))) for _, each in slowest]
    if "-v" in sys.argv:
        print(*zip(long, slowest, strict=True), sep="\n")
    return max(ten / one for ten, one in long), max(ten for ten, _ in long) * 1e5 / short


if __name__ == "__main__":
    if "--once" in sys.argv:
        print(len([seconds(*each, 1000) for each in near_matches()]), "near matches read")
    else:
        print("growth {:.1f}x for ten times the length; at worst {:.1f} s for a megabyte".format(*worst()))
