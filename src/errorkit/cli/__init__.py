"""The command line: arguments in, exit status out."""

import gc
import io
import os
import sys

from .arguments import parse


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
