"""A `Report` or a `Triage` as text, Markdown, JSON or HTML. Nothing here decides anything."""

from __future__ import annotations

import os
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model import Report, Triage

# Each format is a module here with a function `document`, and has the extensions of its files.
FORMATS = {"text": (), "json": (".json",), "markdown": (".md", ".markdown"), "html": (".html", ".htm")}


def format_of(path: str) -> str:
    extension = os.path.splitext(path)[1].lower()
    return next((format for format, extensions in FORMATS.items() if extension in extensions), "text")


def render(result: Report | Triage, format: str, verbose: bool = False) -> str:
    """Return the whole text of a file in `format`."""
    text: str = import_module(f".{format}", __name__).document(result, verbose)
    return text
