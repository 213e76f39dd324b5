"""The command line: arguments in, exit status out."""

import argparse
import gc
import io
import os
import re
import sys

from .. import __version__, identity
from ..render import FORMATS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

_EXPLAIN = """examples:
  errorkit explain slurm-48213.out
  errorkit explain torchrun-logs/ -v
  kubectl logs trainer-0 | errorkit explain -
  errorkit explain evidence/ -o report.html
  errorkit explain evidence/ --field retryable

Exits 0 with a report, whatever it says, and 2 if nothing could be read."""
_TRIAGE = """examples:
  errorkit triage slurm-77_*.out
  errorkit triage /shared/evidence -o triage.html
  sbatch --array=$(errorkit triage logs/ --tasks retryable) sweep.sbatch

Exits 0 with a result, whatever it says, and 2 if no job could be read."""
_INSPECT = """examples:
  errorkit inspect /shared/evidence
  errorkit inspect $(pgrep -o torchrun) -v
  errorkit inspect 4242 --dir /shared/seen    on each node, and then:
  errorkit explain /shared/seen

The job goes on. With -v, a pid's processes are paused once, for native frames.
Exits 0 with a report, whatever it says, and 2 if nothing could be read."""
_RUN = """examples:
  errorkit run -- torchrun --nproc-per-node 8 train.py
  errorkit run -n 4 --hang-timeout 600 -- python train.py
  errorkit run --report report.html --notify github -- make test
  srun errorkit run --dir /shared/evidence -- torchrun --nnodes 16 ... train.py

ERRORKIT_OPTIONS can hold default flags. Those given here come after them.

Exits as the command did: 128+N after signal N, 126 or 127 if it could not
start, and 124 if errorkit stopped it."""


def main(argv: list[str] | None = None) -> int:
    # A job's text can be anything, and a terminal may be ASCII only.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if argv is None else argv)
    try:
        if options.action == "run":
            from .run import run

            return run(options)
        from . import explain

        gc.set_threshold(100_000)  # A large job's failures are many objects, which it would walk again and again.
        getattr(explain, options.action)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except ValueError as problem:
        from ..redact import printable

        print("errorkit:", " ".join(printable(str(problem)).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        raise _UsageError(re.sub(r"(?<=://)[^\s']+", "***", f"{message} (see {self.prog} --help)"))


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=80)  # Finding the terminal's width would import shutil on every start.


def _seconds(text: str, least: float = 0.001) -> float:
    try:
        if least <= float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a {'positive ' if least else ''}number of seconds")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _destination(text: str) -> str:
    if text not in ("github", "kubernetes", "sentry") and "://" not in text:  # It is not shown, as it may be a secret.
        raise argparse.ArgumentTypeError("give github, kubernetes, sentry or an Apprise URL")
    return text


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="errorkit",
        description="Name the process that made a job fail, and say why.",
        epilog="examples:\n  errorkit explain job.log\n  errorkit run -- torchrun --nproc-per-node 8 train.py",
        formatter_class=_Formatter,
    )
    top.add_argument("--version", action="version", version=f"errorkit {__version__}")
    actions = top.add_subparsers(dest="action", metavar="{explain,inspect,run,triage}", required=True, prog="errorkit")

    def action(
        name: str, purpose: str, epilog: str, shown: str = "every error in full, and the process tree"
    ) -> argparse.ArgumentParser:
        added = actions.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, formatter_class=_Formatter, allow_abbrev=False
        )
        added.add_argument("-v", "--verbose", action="store_true", help=f"show {shown}")
        added.add_argument("--rules", metavar="FILE", action="append", default=[], help="add the rules in a TOML file")
        return added

    def output_flags(add: "Callable[..., object]", keys: str = "retryable or root_cause.rank") -> None:
        add("--format", choices=FORMATS, help="the default is by -o's extension, or text")
        add("--field", metavar="KEY", help=f"print one value of the JSON, such as {keys}")
        add("-o", "--output", metavar="FILE", help="write to a file")

    add = action("explain", "explain a job from its logs, error files or folders", _EXPLAIN).add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a log, an error file, a folder, a saved report, or - for standard input",
    )
    output_flags(add)

    add = action("inspect", "tell whether a running job is stuck, and who holds it up", _INSPECT).add_argument
    add("targets", nargs="+", metavar="TARGET", help="a folder of `errorkit run --dir`, or the pid of any job")
    add("--dir", metavar="DIR", help="save what was seen of pids here; the nodes of a job can share it")
    output_flags(add)

    add = action("run", "run a command, and explain it if it fails", _RUN).add_argument
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    add("-n", "--nprocs", type=_count, metavar="N", help="start N ranks, and stop them all when one fails")
    add("--report", metavar="FILE", help="also write the report, as .txt, .json, .md or .html; on success too")
    add("--dir", metavar="DIR", help="keep the evidence here; the nodes of a job can share it")
    add("--run-id", metavar="NAME", help="name this run in DIR, if its launcher does not")
    add("--timeout", type=_seconds, metavar="SECONDS", help="stop the job after this long")
    add("--hang-timeout", type=_seconds, metavar="SECONDS", help="take every stack after this long without output")
    add(
        "--on-hang",
        choices=("stop", "dump"),
        default="stop",
        help="then stop the job (the default), or report and go on",
    )
    add(
        "--grace-period",
        type=lambda text: _seconds(text, 0),
        default=30.0,
        metavar="SECONDS",
        help="between errorkit's own SIGTERM and SIGKILL (default: 30)",
    )
    add(
        "--notify",
        type=_destination,
        metavar="WHERE",
        action="append",
        default=[],
        help="send a failure there too: github, kubernetes, sentry or an Apprise URL",
    )
    add("--locals", action="store_true", help="record the local variables of each frame")

    add = action("triage", "group many jobs by why they failed", _TRIAGE, "every cause and job").add_argument
    add("paths", nargs="+", metavar="PATH", help="logs, run folders and saved reports, or folders of them")
    add("--tasks", choices=("failed", "retryable"), help="print only those array indices, as sbatch --array takes them")
    output_flags(add, "causes.0.summary")
    return top


def parse(argv: list[str]) -> argparse.Namespace:
    top = parser()
    try:
        options = top.parse_args(argv)
        if options.action == "run":
            if defaults := os.environ.get(identity.OPTIONS):
                options = _with_defaults(top, argv, defaults, options.notify)
            options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
            if not options.command:
                top.error("run needs a command, as in: errorkit run -- python train.py")
        if options.action == "triage" and options.tasks and (options.format or options.field):
            top.error("--tasks prints only indices, so it goes with neither --format nor --field")
    except _UsageError as problem:
        top.exit(2, f"errorkit: {problem}\n")
    return options


def _with_defaults(
    top: argparse.ArgumentParser, argv: list[str], defaults: str, notify: list[str]
) -> argparse.Namespace:
    import shlex

    try:
        if top.parse_args(["run", *(flags := shlex.split(defaults))]).command:
            raise ValueError("it may hold only flags")
    except (_UsageError, ValueError) as problem:
        raise _UsageError(f"{identity.OPTIONS}: {problem}") from None
    options = top.parse_args(["run", *flags, *argv[1:]])
    if identity.SUPERVISOR in os.environ:  # The supervisor above has these defaults too, and speaks for the job.
        options.notify = notify
    return options
