"""The fatal errors of Java, Node, Go and Rust, and the complaints of shells and small tools."""

from functools import partial

from .formats import Format
from .native import NCCL_DETAIL
from .python import ENDING, NAME

_JAVA_OR_NODE = (
    r"^at \S*(?P<ignored>ShutdownHook)",
    r"^(?:- )?(?P<below>cause: .+)",
    rf"^Caused by: (?P<caused>{NAME})(?:: (?P<message>.*))?",
    r"^at (?:async |new )?(?:[\w.@-]*/+)?(?P<function>[^\s(/]+)(?: \[as \w+\])? ?\((?:(?P<file>[^()]+?):(?P<line>\d+)(?::\d+)?|[^()]*)\)",
    r"^at (?:async )?(?P<file>[^\s()]+?):(?P<line>\d+):\d+",
)

FORMATS = (
    Format(
        markers=('Exception in thread "',),
        first=rf'Exception in thread "(?P<thread>[^"]*)" (?P<type>{NAME})(?:: (?P<message>.*))?',
        more=_JAVA_OR_NODE,
        example='Exception in thread "main" java.lang.IllegalStateException: closed\n\tat Job.main(Job.java:4)',
    ),
    Format(
        markers=("detected by the Java Runtime",),
        first=r"A fatal error has been detected by the Java Runtime",
        more=(
            r"^# +(?P<signal>SIG\w+) .*pid=(?P<pid>\d+)",
            r"^# [CVJj] +\[(?P<file>[^+\]]+)\S* +(?P<function>[^\s+(]+)",
        ),
        kind="signal",
        patience=12,
        example="# A fatal error has been detected by the Java Runtime Environment:\n#\n#  SIGSEGV (0xb) at pc=0x7f, pid=13, tid=14",
    ),
    Format(
        markers=("panic: ", "fatal error: "),
        first=r"^(?P<type>panic|fatal error): (?!too many errors)(?P<message>.+)",
        more=(
            r"^goroutine \d+ (?:gp=.* )?\[(?P<own>.)",
            r"^(?P<function>[\w./*()\[\]-]+)\([^()]*\)(?:\s+(?P<file>\S+\.go):(?P<line>\d+)|$)",
            r"^(?P<other>created by|panic:) ",  # One that was recovered and raised again is printed twice.
            r"^(?P<file>\S+\.(?:go|s)):(?P<line>\d+)",
        ),
        example="panic: runtime error: index out of range [3]\n\ngoroutine 1 [running]:\nmain.main()\n\t/t/m.go:3 +0x19",
    ),
    Format(
        markers=(" panicked at",),
        first=r"thread '(?P<thread>[^']*)'(?: \(\d+\))? panicked at "
        r"(?:'(?P<message>.*)', (?=\S+$))?(?P<file>[^\s:]+):(?P<line>\d+)(?::\d+: (?P<summary>.+))?",
        more=(
            r"^\d+: +(?:0x[0-9a-f]+ - )?(?P<function>\S.*)",
            r"^at (?P<file>[^\s:]+):(?P<line>\d+)",
            r"^(?!note: |stack backtrace)(?P<message>.+)",
        ),
        type="panic",
        example="thread 'main' (136) panicked at src/main.rs:4:9:\nattempt to divide by zero",
    ),
    Format(
        markers=("has overflowed its stack", "bytes failed", "heap out of memory"),
        first=r"(?P<message>thread '.{1,100} has overflowed its stack|^memory allocation of \d+ bytes failed|^.{0,100}JavaScript heap out of memory)",
        signal="SIGABRT",
        example="FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
    ),
    Format(
        markers=("FAILED ", "ERROR "),
        first=rf"^(?:FAILED )?\S+\.py::\S+ - (?:(?P<type>{NAME}{ENDING}|Failed)(?:: |$))?(?P<message>.*)",
        ended=None,  # It repeats the failure above, cut to the width of a terminal.
        example="FAILED test_a.py::test_sum - KeyError: 'total'",
    ),
    Format(
        markers=(" failed", " error"),
        first=r"^=* ?(?P<message>\d+ (?:failed|errors?)\b.* in [\d.]+ ?s)",
        kind="exit",
        ended="job",
        example="=== 1 failed, 1 passed in 0.04s ===",
    ),
)

# An exception with no Python traceback above it: Java's, Node's, or all that a cut or a logger left of Python's.
EXCEPTION = Format(
    markers=("Error:", "Exception", "Error [", "Error\x1b"),
    first=rf"^(?:: |Uncaught |Unhandled exception\. )?(?!nccl)(?P<type>(?:{NAME})?(?:Error|Exception))(?: \[\w+\]|\([\w.]+\))?"
    r"(?:: +(?P<message>\S.*)|(?<=Exception)$)",
    more=(*_JAVA_OR_NODE, NCCL_DETAIL),
    ended=None,
    example="TypeError: x is not a function\n    at run (/app/a.js:2:38)",
)

_Complaint = partial(Format, kind="exit", ended=None)

COMPLAINTS = (
    _Complaint(
        markers=(": command not found", ": not found", "while loading shared", "can't open file", "unbound variable"),
        first=r"^(?P<message>.*(?:: command not found|\d: \S+: not found|: unbound variable)$"
        r"|.*: (?:error while loading shared libraries:|can't open file) .*)",
        example="job.sh: line 7: ffmpeg: command not found",
    ),
    _Complaint(
        markers=(": line ",),
        first=r"^(?P<message>\S+: line \d+: (?:.*: (?:No such file or directory|Permission denied)$|syntax error).*)",
        example="job.sh: line 2: ./convert: Permission denied",
    ),
    _Complaint(
        markers=(": error: ",),  # As argparse and compilers print it.
        first=r"^(?P<message>\S+\.\w{1,4}(?::\d+){0,2}: error: .+)",
        ended="process",
        quotes_output=True,
        example="train.py: error: unrecognized arguments: --lr",
    ),
    _Complaint(
        markers=("fatal: ", "Fatal: ", "Fatal error", " line "),
        first=r"^(?P<message>[Ff]atal(?: error)?: (?!too many errors).+|.+ at \S+\.p[lm] line \d+\.)$",
        example="fatal: repository 'x' does not exist",
    ),
)
