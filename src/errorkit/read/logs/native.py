"""How native programs die, and how a shell says so."""

from functools import partial

from ...exits import DESCRIPTION_PATTERN as SIGNAL
from ...rules.causes import HARDWARE_XIDS
from .. import journal
from .formats import Format

_BACKTRACE = (
    r"^(?:frame #\d+:|\d+:? +0x[0-9a-f]+) (?P<function>[^\s(<]+)",  # PyTorch and Node
    r"^(?:PC: )?@ +0x[0-9a-f]+ +(?:\d+ +)?(?P<function>[^\s(]+)",  # glog and Abseil
    r"^#\d+ +0x[0-9a-f]+ in (?P<function>[^\s(]+)(?:.* (?P<file>[^\s:]+):(?P<line>\d+))?",  # gdb, ASan and gfortran
    r"^(?:\[bt\] \(\d+\)|\[ ?\d+\])? ?(?P<file>[^\s(]+)\((?P<function>[^\s(+]+)?.*\) ?\[0x[0-9a-f]+\]",  # backtrace(3)
)
NCCL_DETAIL = r"^(?P<below>nccl\w+Error: .*|Last error:.*)"

FORMATS = (
    Format(
        markers=("terminate called after",),
        first=r"terminate called after throwing an instance of '(?P<type>[^']+)'",
        more=(r"^what\(\):\s*(?P<message>.*)", NCCL_DETAIL, *_BACKTRACE),
        signal="SIGABRT",
        example="terminate called after throwing an instance of 'std::runtime_error'\n  what():  boom",
    ),
    Format(
        markers=("Unhandled exception: ",),  # Ray's terminate handler
        first=r"Unhandled exception: (?P<type>[\w:]+)\.",
        more=(r"^what\(\):\s*(?P<message>.*)",),
        signal="SIGABRT",
        example="logging.cc:113: Unhandled exception: St9bad_alloc. what(): std::bad_alloc",
    ),
    Format(
        markers=("exception of type",),
        first=r"terminating (?:with|due to) uncaught exception of type (?P<type>\S+?)(?:: (?P<message>.*)|$)",
        signal="SIGABRT",
        example="libc++abi: terminating due to uncaught exception of type std::runtime_error: boom",
    ),
    Format(
        markers=("terminate called without", "terminate called rec"),
        first=r"(?P<message>terminate called (?:without an active exception|recursively))",
        kind="signal",
        signal="SIGABRT",
        ended=None,  # It is more often the mess that a dying process leaves than what killed it.
        example="terminate called without an active exception",
    ),
    Format(
        markers=("watchdog thread terminated",),
        first=r"^(?:.{0,100}?Rank (?P<rank>\d+)\])?.{0,40}? watchdog thread terminated with exception: (?P<message>.+)",
        more=(NCCL_DETAIL, *_BACKTRACE),
        signal="SIGABRT",
        example="[PG 0 Rank 7] Process group watchdog thread terminated with exception: CUDA error: misaligned address",
    ),
    Format(
        markers=("Fatal Python error", "Windows fatal exception"),
        first=rf"(?:Fatal Python error|Windows fatal exception): (?:(?P<signal>{SIGNAL})|(?P<message>.+))",
        more=(
            f"^{journal.C_STACK_HEADING}|^{journal.C_STACK_LINE}",
            r"^(?:(?P<own>Current thread|Stack)|(?P<other>Thread))\b.*\(most recent call first\)",
            r"^File \"(?P<file>[^\"]*)\", line (?P<line>\d+) in (?P<function>\S+)",
        ),
        kind="signal",
        example='Fatal Python error: Aborted\n\nCurrent thread 0x01 (most recent call first):\n  File "a.py", line 1 in f',
    ),
    Format(
        markers=("Assertion `", "Assertion '"),
        first=r"block: \[[\d,]+\], thread: \[[\d,]+\] Assertion .* failed",
        message="device-side assert in a kernel",
        ended=None,  # The exception that follows has the rank and the frames.
        example="Loss.cu:250: nll_loss: block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` failed.",
    ),
    Format(
        markers=("Assertion `", "Assertion '"),
        first=r"(?:(?<![^ ])(?P<file>[^\s:]+):(?P<line>\d+): (?:[^(]{0,200}?(?P<function>[\w:~]{1,200})(?:\(.{0,500})?: )?)?"
        r"(?P<message>Assertion [`'].*?['`] failed)",
        kind="signal",
        signal="SIGABRT",
        example="solve: solve.cc:4: int main(int, char**): Assertion `rows > 0' failed.",
    ),
    Format(
        markers=("Check failed",),
        first=r"(?P<message>Check failed: .*)",
        more=_BACKTRACE,
        signal="SIGABRT",
        example="F0101 10:00:00.123456 42 net.cc:7] Check failed: rows > 0 (0 vs. 0)",
    ),
    Format(
        markers=("free(): ", "alloc(): ", "_chunk(): ", "double free", "corrupted ", " detected ***", "*** Error in"),
        first=r"^(?:\*\*\* Error in .{1,300}': )?(?P<message>(?:free|malloc|realloc|munmap_chunk)\(\): .*|double free or corruption.*"
        r"|corrupted (?:size vs|double-linked).*|\*\*\* (?:stack smashing|buffer overflow) detected.*)",
        kind="signal",
        signal="SIGABRT",
        example="free(): double free detected in tcache 2",
    ),
    Format(
        markers=("Sanitizer: ",),
        first=r"==(?P<pid>\d+)== ?ERROR: (?P<type>\w+Sanitizer): (?P<message>.*)",
        more=(r"(?P<other>allocated|freed) by thread", *_BACKTRACE),
        example="==135==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x60\n    #0 0x56 in main /t/a.cc:4",
    ),
    Format(
        markers=("*** SIG", "received signal SIG", "Caught signal ", "Signal: ", "forrtl: severe (174)"),
        first=r"(?:^\*\*\* (?=SIG\w+ (?:\(@\w+\) )?received)|Program received signal |Caught signal (?=\d+ \()"
        rf"|^Signal: (?:{SIGNAL}) \(|forrtl: severe \(174\): )(?P<signal>SIG[A-Z]+|\d+)(?:.* by PID (?P<pid>\d+))?",
        more=_BACKTRACE,
        kind="signal",
        example="*** SIGSEGV (@0x0) received by PID 42 (TID 0x7f) from PID 0; stack trace: ***\n    @ 0x7f01 fill()",
    ),
    Format(
        markers=("::sigHandler(",),  # OpenFOAM's, which prints the stack and nothing else.
        first=r"#\d+ +Foam::(?P<signal>sig(?:Fpe|Segv))::sigHandler",
        more=(r"^#\d+ +(?P<function>[\w:]{2,})",),
        kind="signal",
        example="#1  Foam::sigFpe::sigHandler(int) at ??:?\n#2  Foam::divide(Foam::Field<double>&) at ??:?",
    ),
    Format(
        markers=("Fortran runtime error", "forrtl: severe", "FIO-F-"),
        first=r"(?P<message>(?:Fortran runtime error: |forrtl: severe \(\d+\): |FIO-F-\d+/).*)",
        more=_BACKTRACE,
        example="Fortran runtime error: Index '5' of dimension 1 of array 'a' above upper bound of 3",
    ),
    Format(
        markers=("NCCL WARN",),  # The exception that follows says only "unhandled system error".
        first=r"(?P<message>NCCL WARN (?:Cuda failure|Duplicate GPU|.*(?:No space left|annot allocate memory)).*)",
        ended=None,
        example="n1:20:22 [0] misc/shmutils.cc:88 NCCL WARN Error: failed to extend /dev/shm/nccl-WU, error: No space left on device",
    ),
    Format(
        markers=("NET/IB",),  # Only the host whose port failed says this. Its peers see their sends time out.
        first=r"^(?:(?P<host>[\w.-]+):(?P<pid>\d+):\d+ )?.{0,200}?"
        r"(?P<message>NET/IB ?:.{0,80}(?:event.{0,20}port error|async fatal event|catastrophic error).*)",
        example="n1:20:22 [0] transport/net_ib.cc:203 NCCL WARN NET/IB : mlx5_3:1 Got async event : port error",
    ),
    Format(
        markers=("NVRM: Xid",),  # It is copied from the kernel's log once the job is over.
        first=rf"(?P<message>NVRM: Xid \S+ (?:{HARDWARE_XIDS}), pid=(?P<pid>\d+).*)",
        reported_at_exit=True,
        example="[812.3] NVRM: Xid (PCI:0000:b9:00): 79, pid=41, GPU has fallen off the bus.",
    ),
    Format(
        markers=("NVRM: Xid",),
        first=rf"(?P<message>NVRM: Xid \S+ (?:{HARDWARE_XIDS}),.*)",
        example="[812.3] NVRM: Xid (PCI:0000:b9:00): 48, An uncorrectable double bit error (DBE) has been detected",
    ),
    Format(
        markers=("NVRM: Xid",),
        first=r"(?P<message>NVRM: Xid \S+ (?!(?:45|63|92),).*)",  # Those three tell of clean-up or of a repair.
        ended=None,  # The application's own error says more.
        example="[812.3] NVRM: Xid (PCI:0000:b9:00): 13, pid=41, Graphics Exception",
    ),
    Format(
        markers=("by GPU node-", "by agent node-", "borting with error"),  # ROCm's runtime
        first=r"(?P<message>(?:Memory access fault|HW Exception|Memory critical error) by \w+ node-.*"
        r"|Queue \S+ [Aa]borting with error.*)",
        signal="SIGABRT",
        example="Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f12. Reason: Unknown.",
    ),
    Format(
        markers=("ut of memory: Kill",),
        first=r"ut of memory: Kill(?:ed)? process (?P<pid>\d+) \((?P<name>[^)]*)\)",
        kind="oom",
        message="the kernel killed {name}",
        signal="SIGKILL",
        reported_at_exit=True,
        example="Memory cgroup out of memory: Killed process 42 (python) total-vm:900kB, anon-rss:800kB",
    ),
    Format(
        markers=("bus error encountered in", "segmentation fault encountered in"),
        first=r"Unexpected (?P<signal>bus error|segmentation fault) encountered in worker\.? ?(?P<message>.+)?",
        kind="signal",
        example="ERROR: Unexpected segmentation fault encountered in worker.",
    ),
    Format(
        markers=(*SIGNAL.split("|"), "zsh: "),
        first=rf"(?:^|\bline \d+: +(?P<pid>\d+) |^\[\d+\][+-]? +(?:\d+ )?|zsh: )(?P<signal>(?i:{SIGNAL}))"
        r"(?::? \d+)?(?: ?\(core dumped\)|$|(?(pid)\s|\s\s))",
        kind="signal",
        about_others=True,
        example="job.sh: line 3:  3445 Segmentation fault      (core dumped) ./resample in.wav",
    ),
)

# A line at one of these levels is a failure, whatever it says. glog aborts after one, and other loggers may go on.
_Fatal = partial(Format, first=r"(?P<message>\S.*)", more=_BACKTRACE)
BY_LEVEL = {
    "F": _Fatal(markers=("\nF0", "\nF1", ": F ", "[F "), signal="SIGABRT", example="[F net.cc:7] Unknown layer"),
    "FATAL": _Fatal(markers=("FATAL",), ended=None, example="10:00:00 FATAL no such table"),
}
