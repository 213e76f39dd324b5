"""Failures in the layout of PyTorch's ChildFailedError, which log scrapers rely on."""

from .. import identity
from .process_failure import NOT_AVAILABLE, ProcessFailure

_WIDEST_BORDER = 60


def layout(
    name: str, failures: dict[int, ProcessFailure], first: int, shown: set[int] | None, border: str, section: str
) -> str:
    """Lay out the failures whose ranks are `shown`, or all."""
    title, numbered = f"{name} FAILED", enumerate(failures.items())
    entries = {rank: _entry(index, rank, each) for index, (rank, each) in numbered if shown is None or rank in shown}
    width = min(max(len(line) for text in (title, *entries.values()) for line in text.split("\n")), _WIDEST_BORDER)
    more = [f"  <{len(failures) - len(entries):,} MORE FAILURES, COUNTED BELOW>"] * (len(entries) < len(failures))
    root = [section * width, "Root Cause (first observed failure):", entries.pop(first)]
    others = [section * width, "Failures:", *(entries.values() or ["  <NO_OTHER_FAILURES>"]), *more]
    return "\n".join(["", border * width, title, *others, *root, border * width])


def _enriched(message: str, error_file: str) -> str:
    from .. import get_error_handler  # Looked up now, since replacing it is how a build adds its own handler.

    try:
        return get_error_handler().maybe_enrich_signal_failure_message(message, error_file)
    except Exception:  # The launcher's error must still print.
        return message


def _entry(index: int, rank: int, failure: ProcessFailure) -> str:
    text = failure.message
    if isinstance(text, dict):
        extra = text.get("extraInfo")
        text = (extra if isinstance(extra, dict) else {}).get("py_callstack", text.get("message", NOT_AVAILABLE))
        text = ("".join(map(str, text)) if isinstance(text, list) else str(text)).replace("\n", "\n  ")
    if failure.exitcode < 0:
        text = _enriched(text, failure.error_file)
    signal = failure.signal_name()
    fields = {
        "time": failure.timestamp_isoformat(),
        "host": getattr(failure, "host", None) or identity.host(),
        "rank": f"{rank} (local_rank: {failure.local_rank})",
        "exitcode": f"{failure.exitcode} (pid: {failure.pid}) " + (f" ({signal})" if signal != NOT_AVAILABLE else ""),
        "error_file": failure.error_file,
        "traceback": text,
    }
    return "\n".join([f"[{index}]:", *(f"  {name:10}: {value}" for name, value in fields.items())])
