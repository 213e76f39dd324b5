"""The complaints that shells, loaders and small tools print as they exit. Any later output shows one harmless."""

from functools import partial

from .formats import Format

_Complaint = partial(Format, kind="exit", ended=None)

FORMATS = (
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
