"""The text report, in colour where the stream is a terminal that wants it."""

import os
from collections.abc import Callable
from typing import TextIO

from .text import Line, joined

_STYLES = {
    "alarm": "bold red",
    "calm": "bold green",
    "answer": "bold",
    "heading": "bold",
    "place": "cyan",
    "faint": "dim",
}


def show(layout: Callable[[int], list[Line]], stream: TextIO) -> None:
    """`layout` gives the lines for a width."""
    if not stream.isatty() or os.environ.get("NO_COLOR"):
        print(joined(layout(80)), file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for line in layout(min(max(console.width, 40), 120)):
        # As Text, so that nothing from the job is taken for rich's markup.
        console.print(Text.assemble(*((text, _STYLES.get(style, "")) for text, style in line)))
