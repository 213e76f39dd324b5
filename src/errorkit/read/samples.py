"""Samples: where the threads of a process stood, and since when."""

from collections.abc import Mapping
from typing import Any, get_args

from ..evidence import Call, Collective, Loop, LoopKind, Sample, Thread
from ..model import Frame
from .journal import OURS, Event, Journal
from .jsonfile import integer, text

SUFFIXES = (".stack", ".outside")


def read_samples(file: Journal, sources: Mapping[str, Any], loops: Mapping[str, Any]) -> list[Sample]:
    """`sources` and `loops` are those of the node's record, by "FILE:LINE"."""
    samples: list[Sample] = []
    for name, event in file.events:
        get = event.get
        if name == "sample" and (time := integer(get("time"))):
            until, progress, usual = (integer(get(key)) for key in ("expires", "progress", "usual"))
            samples.append(
                Sample(time, [], [], get("state"), "counted" in event, "busy" in event, until, progress, usual)
            )
        elif name == "stack" and (time := integer(get("time"))):  # Version 0.1.0 wrote only this, of a standstill.
            still = (integer(get("still_ms")) or 0) * 10**6
            frames = (each._replace(code=text(sources.get(f"{each.file}:{each.line}"))) for each in file.stack)
            thread = Thread([Call(each, entered=time, arrived=time) for each in frames], [])
            samples.append(Sample(time, [thread], [], until=time + 15 * 10**8 + still // 2))
        elif not samples:
            continue
        elif name == "call" and samples[-1].threads and not OURS.search(get("file", "")):
            place = f"{get('file')}:{get('line')}"
            frame = Frame(get("function"), get("file"), integer(get("line")) or None, text(sources.get(place)))
            left = [
                (integer(line), integer(at))
                for line, _, at in (each.partition(":") for each in get("left", "").split(",") if each)
            ]
            times = (integer(get(key)) for key in ("entered", "arrived", "usual"))
            call = Call(frame, _loops(loops.get(place)), tuple((line, at) for line, at in left if line and at), *times)
            samples[-1].threads[-1].calls.append(call)
        elif name == "native" and samples[-1].threads:
            samples[-1].threads[-1].native.append(Frame(get("function")))
        elif name == "thread":
            times = (integer(get(key)) for key in ("asleep", "usual"))
            samples[-1].threads.append(
                Thread([], [], get("name"), "daemon" in event, "busy" in event, get("kernel"), *times)
            )
        elif name == "collective":
            samples[-1].collectives.append(collective(event))
        elif name == "ended":
            samples[-1] = samples[-1]._replace(until=integer(get("time")))
    return [each for each in samples if each.threads]


def collective(event: Event) -> Collective:
    get = event.get
    return Collective(
        "open" in event, get("group"), get("name"), get("dtype"), integer(get("number")), integer(get("elements"))
    )


def _loops(rows: object) -> tuple[Loop, ...]:
    if type(rows) is not list:
        return ()
    whole = (row for row in rows if type(row) is list and list(map(type, row)) == [str, int, int])
    return tuple(Loop(*row) for row in whole if row[0] in get_args(LoopKind))
