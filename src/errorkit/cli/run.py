"""`errorkit run`. A job that succeeds loads none of the code that reads, ranks or renders."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import threading

from ..supervise.descriptors import say
from ..supervise.job import Job
from ..supervise.supervisor import Supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..model import Report
    from ..rules import Rule
    from ..supervise.folder import NodeFolder

_writing = threading.Lock()


def run(options: argparse.Namespace) -> int:
    job = Job(
        options.command,
        nprocs=options.nprocs,
        folder=options.dir,
        run_id=options.run_id,
        timeout=options.timeout,
        hang_timeout=options.hang_timeout,
        on_hang=options.on_hang,
        grace_period=options.grace_period,
    )
    job.check()
    rules: list[Rule] = []
    if options.rules:  # A mistake in them is better found before the job than after it.
        from ..api import load_rules

        rules = load_rules(options.rules)
    if options.locals:
        os.environ["ERRORKIT_LOCALS"] = "1"

    if urls := [each for each in options.notify if "://" in each]:
        from .. import redact

        redact.OWN_SECRETS.extend(urls)

    printing: list[Callable[[float], bool]] = []

    def report_hang(folder: NodeFolder) -> None:
        report = _explain(folder, rules)
        printing[:] = [_in_background(lambda: _show(report, supervisor, options.verbose))]

    supervisor = Supervisor(job, report_hang)
    status, folder = supervisor.run(), supervisor.folder
    for done in printing:
        supervisor.wait_for_reader(done, [2])
    if folder is not None and (status or options.report or _may_owe_a_message(folder, options)):
        if status and any(map(_is_per_job, options.notify)):
            _attempt("could not tell the other nodes", folder.mark_failed)
        _attempt("could not explain the job", lambda: _deliver(_explain(folder, rules), status, supervisor, options))
    elif supervisor.relay.trouble:
        say(supervisor.relay.trouble)
    if folder is not None and folder.temporary and (not status or supervisor.start_error):
        folder.remove()
    if status == 128 + signal.SIGINT:
        supervisor.exit_as_interrupted()
    return status


def _in_background(write: Callable[[], object]) -> Callable[[float], bool]:
    """Write where the reader may have stalled. Returns a function that waits a while, and tells if it is done."""
    done = threading.Event()

    def work() -> None:
        with _writing:
            _attempt("could not print the report", write)
        done.set()

    threading.Thread(target=work, daemon=True).start()
    return done.wait


def _attempt(excuse: str, action: Callable[[], object]) -> None:
    """Whatever goes wrong here, the exit status stays the job's."""
    try:
        action()
    except Exception as problem:
        if os.environ.get("ERRORKIT_STRICT") and not isinstance(problem, (OSError, ValueError)):
            raise
        say(f"{excuse}: {problem}")


def _explain(folder: NodeFolder, rules: list[Rule]) -> Report:
    from ..api import explain

    return explain(*folder.evidence(), rules=rules)


def _deliver(report: Report, status: int, supervisor: Supervisor, options: argparse.Namespace) -> None:
    from .. import notify
    from ..render import format_of, render
    from .explain import write_file

    if options.report:
        text = render(report, format_of(options.report), options.verbose)
        _attempt("no report", lambda: write_file(options.report, text))
    assert supervisor.folder is not None
    if status and "github" in options.notify and supervisor.relay.tail.ends_within_a_line(1):
        _attempt("could not notify github", print)
    speaks = report.failed and any(map(_is_per_job, options.notify)) and _speaks_for_the_job(report, supervisor.folder)
    # Nodes that share no folder cannot agree on one. Sentry groups their events, and for people the first speaks.
    one_of_many = supervisor.folder.temporary and supervisor.job.supervisors() > 1 and supervisor.job.slot()
    for where in dict.fromkeys(options.notify):
        if (speaks if _is_per_job(where) else status) and not (one_of_many and "://" in where):
            name = where.partition("://")[0]
            _attempt(f"could not notify {name}", lambda: notify.send(where, report, supervisor.job.title()))  # noqa: B023
    if status:
        supervisor.wait_for_reader(_in_background(lambda: _show(report, supervisor, options.verbose)), [2])


def _is_per_job(where: str) -> bool:
    return where not in ("github", "kubernetes")


def _may_owe_a_message(folder: NodeFolder, options: argparse.Namespace) -> bool:
    """A node that failed and was unsure leaves the message to the last to end, whose own command may succeed."""
    return any(map(_is_per_job, options.notify)) and folder.is_marked_failed()


def _speaks_for_the_job(report: Report, folder: NodeFolder) -> bool:
    """Pick one node of many: the first that knows the cause, or else the last to end."""
    all_ended = report.state != "running" and folder.all_have_begun()
    if not (all_ended or report.confidence == "high"):
        return False
    if folder.evidence() == [folder.path]:  # It has read only its own part of a large job.
        return False
    return folder.claim_the_message()


def _only_line(report: Report, supervisor: Supervisor) -> str | None:
    """Return all that there is to say, if nothing went wrong within the job."""
    root, trouble = report.root_cause, supervisor.relay.trouble
    return supervisor.start_error or (trouble if root is not None and root.message == trouble else None)


def _show(report: Report, supervisor: Supervisor, verbose: bool) -> None:
    from ..render import text, wording

    # Not sys.stderr: a write that fails there is tried again at exit, and then changes the exit status.
    encoding = getattr(sys.stderr, "encoding", "utf-8")
    with open(2, "w", encoding=encoding, errors="backslashreplace", closefd=False) as stream:
        if line := _only_line(report, supervisor):
            print(f"errorkit: {wording.one_line(line)}", file=stream)
            return
        stream.write("\n\n" if supervisor.relay.tail.ends_within_a_line(2) else "\n")
        text.show(report, verbose, stream)
        print(f"\n{wording.verdict(report)}", file=stream)
