"""The text report, in colour where the stream is a terminal that wants it."""

import os
from collections.abc import Callable
from typing import TextIO

from .text import UNLIMITED, Line, joined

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
    if not stream.isatty():
        print(joined(layout(UNLIMITED)), file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    # rich would take the size of standard input first, which may be another terminal or none.
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else os.get_terminal_size(stream.fileno()).columns or 80
    console = Console(file=stream, soft_wrap=True, color_system=None if os.environ.get("NO_COLOR") else "auto")
    for line in layout(max(width, 40)):
        # As Text, so that nothing from the job is taken for rich's markup.
        console.print(Text.assemble(*((text, _STYLES.get(style, "")) for text, style in line)))
