"""A `Report` or a `Triage` as text, Markdown, JSON or HTML. Nothing here decides anything."""

from ..model import Report, Triage


def render(result: Report | Triage, format: str, verbose: bool = False) -> str:
    """Return the whole text of a file in `format`."""
    from . import html, json, markdown, text, triage

    if format == "json":
        return json.dumps(result)
    if isinstance(result, Triage):
        if format == "text":
            return triage.plain(result, verbose) + "\n"
        return {"markdown": triage.as_markdown, "html": triage.as_html}[format](result)
    if format == "text":
        return text.plain(result, verbose) + "\n"
    return {"markdown": markdown.document, "html": html.document}[format](result)
