"""Exit statuses and signals, decoded.

Numbers are read as Linux assigns them, on every platform: a cluster's log is often explained on a laptop.
"""

from typing import NamedTuple

# The descriptions are strsignal(3)'s, which is how shells, make and MPI name a signal.
_SIGNALS = {
    1: ("SIGHUP", "Hangup"),
    2: ("SIGINT", "Interrupt"),
    3: ("SIGQUIT", "Quit"),
    4: ("SIGILL", "Illegal instruction"),
    5: ("SIGTRAP", "Trace/breakpoint trap"),
    6: ("SIGABRT", "Aborted"),
    7: ("SIGBUS", "Bus error"),
    8: ("SIGFPE", "Floating point exception"),
    9: ("SIGKILL", "Killed"),
    10: ("SIGUSR1", "User defined signal 1"),
    11: ("SIGSEGV", "Segmentation fault"),
    12: ("SIGUSR2", "User defined signal 2"),
    13: ("SIGPIPE", "Broken pipe"),
    14: ("SIGALRM", "Alarm clock"),
    15: ("SIGTERM", "Terminated"),
    16: ("SIGSTKFLT", "Stack fault"),
    24: ("SIGXCPU", "CPU time limit exceeded"),
    25: ("SIGXFSZ", "File size limit exceeded"),
    26: ("SIGVTALRM", "Virtual timer expired"),
    27: ("SIGPROF", "Profiling timer expired"),
    29: ("SIGIO", "I/O possible"),
    30: ("SIGPWR", "Power failure"),
    31: ("SIGSYS", "Bad system call"),
}
# The first eight end no process, and glibc keeps the last two for itself. So no status above 128 stands for one.
_RARE_SIGNALS = {
    17: "SIGCHLD",
    18: "SIGCONT",
    19: "SIGSTOP",
    20: "SIGTSTP",
    21: "SIGTTIN",
    22: "SIGTTOU",
    23: "SIGURG",
    28: "SIGWINCH",
    32: "SIG32",
    33: "SIG33",
}
_REAL_TIME = range(34, 65)
_DESCRIPTIONS = dict(_SIGNALS.values())
_BY_DESCRIPTION = {text.lower(): name for name, text in _SIGNALS.values()} | {"abort trap": "SIGABRT"}

_CONVENTIONS = {
    124: "likely the time limit of the timeout command",
    126: "the command could not be executed",
    127: "the command was not found",
}
_WINDOWS = {
    0x80000003: "breakpoint",
    0xC0000005: "access violation",
    0xC0000017: "no memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC0000139: "DLL entry point not found",
    0xC000013A: "stopped by Ctrl-C",
    0xC0000142: "DLL initialisation failed",
    0xC0000374: "heap corruption",
    0xC0000409: "abort, or stack buffer overrun",
    0xE06D7363: "uncaught C++ exception",
}

DESCRIPTION_PATTERN = "|".join([*_DESCRIPTIONS.values(), "Abort trap", "Floating-point exception"])
STOP_SIGNALS = frozenset({"SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"})


class Exit(NamedTuple):
    signal: str | None = None
    meaning: str | None = None
    crashed: bool = False  # The status tells of a signal or a Windows exception, not of a choice to exit.


def signal_name(signal: int | str) -> str | None:
    """Name a signal that is given by number, by name or by description."""
    text = str(signal)
    if text.startswith(("SIG", "sig")) and " " not in text:
        return text.upper()
    if not (text.isascii() and text.isdigit()):
        return _BY_DESCRIPTION.get(text.lower().replace("-", " "))
    number = int(text[:9])
    if number in _REAL_TIME:
        return f"SIGRTMIN+{number - _REAL_TIME.start}".removesuffix("+0")
    return _SIGNALS[number][0] if number in _SIGNALS else _RARE_SIGNALS.get(number)


def describe_signal(name: str) -> str:
    """Return a signal's name, with its meaning if that adds anything."""
    if name.startswith("SIGRT"):
        return f"{name} (a real-time signal)"
    if name in _DESCRIPTIONS and name not in ("SIGKILL", "SIGTERM"):
        return f"{name} ({_DESCRIPTIONS[name].lower()})"
    return name


def decode(status: int) -> Exit:
    """Say what an exit status means."""
    if status < 0 and (name := signal_name(-status)):
        return Exit(name, describe_signal(name), crashed=True)
    unsigned = status & 0xFFFFFFFF
    if unsigned in _WINDOWS or unsigned >> 24 == 0xC0:
        return Exit(None, f"0x{unsigned:08X}, Windows {_WINDOWS.get(unsigned, 'exception')}", crashed=True)
    # A shell reports signal N as 128+N, and a launcher that calls exit(-N) leaves 256-N.
    number = 256 - status if 256 - status in (6, 7, 9, 11, 15) else status - 128
    if number > 0 and number not in _RARE_SIGNALS and (name := signal_name(number)):
        return Exit(name, f"likely {describe_signal(name)}", crashed=True)
    return Exit(None, _CONVENTIONS.get(status))
