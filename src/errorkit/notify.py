"""Put a report where people already look. Nothing here runs unless it is asked for."""

import os
import re
import time
from typing import Any

from . import limits
from .model import Report
from .redact import redact
from .render import markdown, wording

_STEP_SUMMARY_BYTES = limits.MIB  # GitHub drops a larger one whole.
_TERMINATION_BYTES = 4096
_PATIENCE = 10  # Seconds, for Sentry.
# What a chat would take for a mention or a link: @here, <!channel>, <#room>, <url|words> and [words](url).
_MARKUP = re.compile(r"[@!](?=[\w&])|<(?=#)|:(?=//)|\](?=\()")


def send(where: str, report: Report, job: str) -> None:
    """Raises ValueError or OSError, with a reason that does not hold `where`."""
    if "://" in where:
        apprise(where, report, job)
    else:
        {"github": github, "kubernetes": kubernetes, "sentry": sentry}[where](report)


def apprise(url: str, report: Report, job: str) -> None:
    try:
        from apprise import Apprise, NotifyFormat, NotifyType
    except ImportError:
        raise ValueError("it needs errorkit's extra, errorkit[notify]") from None
    title = f"{wording.one_line(redact(job))} failed"
    title, body = (_MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", each) for each in (title, str(report)))
    services = Apprise()
    if not services.add(url):
        raise ValueError("Apprise does not know this form of URL")
    if not services.notify(body, title, NotifyType.FAILURE, NotifyFormat.TEXT):
        raise ValueError("the service could not be reached, or refused the message")


def github(report: Report) -> None:
    """Add the report to the step's summary, and annotate the line that failed."""
    root = report.root_cause
    assert root is not None
    workspace = os.path.join(os.environ.get("GITHUB_WORKSPACE") or os.getcwd(), "")
    own = [frame for frame in root.frames if frame.file and frame.line and not frame.in_library]
    listed = f"title={_property(wording.title(report))}"
    if frames := [each for each in own if (each.file or "").startswith(workspace)] or own:
        file = wording.one_line(frames[-1].file).removeprefix(workspace)
        listed = f"file={_property(file)},line={frames[-1].line},{listed}"
    print(f"::error {listed}::{_escaped(wording.one_line(root.summary))}", flush=True)

    if "GITHUB_STEP_SUMMARY" not in os.environ:
        raise ValueError("GITHUB_STEP_SUMMARY is not set")
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        for text in (markdown.document(report), markdown.brief(report)):
            if summary.tell() + len(data := f"\n{text}".encode()) <= _STEP_SUMMARY_BYTES:
                summary.write(data)
                return
    raise ValueError("the step summary is full")


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")


def kubernetes(report: Report) -> None:
    """Write the container's termination message."""
    data, mark = f"{wording.verdict(report)}\n\n{report}\n".encode(), b"\n[cut]\n"
    if len(data) > _TERMINATION_BYTES:
        data = data[: _TERMINATION_BYTES - len(mark)].decode(errors="ignore").encode() + mark
    with open(os.environ.get("ERRORKIT_TERMINATION_LOG", "/dev/termination-log"), "wb") as file:
        file.write(data)


def sentry(report: Report) -> None:
    """Send one event for the job, to SENTRY_DSN."""
    try:
        import sentry_sdk
    except ImportError:
        raise ValueError("it needs errorkit's extra, errorkit[sentry]") from None
    if not os.environ.get("SENTRY_DSN"):
        raise ValueError("SENTRY_DSN is not set")
    root = report.root_cause
    assert root is not None
    frames = [
        {
            "filename": frame.file,
            "function": frame.function,
            "lineno": frame.line,
            "context_line": frame.code,
            "in_app": not frame.in_library,
            "vars": dict(frame.locals),
        }
        for frame in root.frames
    ]
    exception = {
        "type": root.exception_type or root.kind,
        "value": root.message if root.exception_type else root.summary,
    }
    tags = {"kind": root.kind, "rank": root.rank, "confidence": report.confidence, "retryable": report.retryable}
    event: Any = {
        "level": "fatal",
        "server_name": root.host,
        "fingerprint": [report.fingerprint],
        "exception": {"values": [exception | ({"stacktrace": {"frames": frames}} if frames else {})]},
        "tags": {name: str(value) for name, value in tags.items() if value is not None},
        "extra": {"report": str(report), "context": root.context},
    }
    lost: list[str] = []

    class Transport(sentry_sdk.HttpTransport):
        def on_dropped_event(self, reason: str) -> None:
            lost.append(reason)

    # No integrations: they would describe this process, and send its command line unmasked.
    client = sentry_sdk.Client(
        transport=Transport, default_integrations=False, auto_enabling_integrations=False, send_client_reports=False
    )
    client.capture_event(event)
    began = time.monotonic()
    client.close(timeout=_PATIENCE)
    if lost or time.monotonic() - began >= _PATIENCE:
        raise ValueError(f"the event was not delivered ({lost[0].replace('_', ' ') if lost else 'no answer'})")
