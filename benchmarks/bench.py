"""Print each cost as a ratio to its peer or its floor, measured side by side. docs/performance.md gives the method.

python benchmarks/bench.py [NAME...]
"""

import contextlib
import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import near_matches
import orjson
import psutil
import workloads
from sentry_sdk.utils import event_from_exception
from torch.distributed.elastic.multiprocessing import errors as pytorch

import errorkit
from errorkit.read.folders import find
from errorkit.read.logs.catalogue import catalogue
from errorkit.read.paths import read_found

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "407f133"
PYTHON = sys.executable
ERRORKIT = str(Path(PYTHON).with_name("errorkit"))
RUN = [ERRORKIT, "run", "--"]
PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); print(resource.getrusage(-1).ru_maxrss / 1024)"  # noqa: E501


def row(work, value, target=None, unit="x"):
    verdict = "" if target is None else f"target {target:.3g}{unit}, {'met' if value <= target else 'MISSED'}"
    print(f"{work:68} {value:9.4g}{unit:3} {verdict}", flush=True)


def best(rounds, *actions):
    """Time the actions in turn, again and again, so that all meet the same conditions. Return each one's best."""
    return [min(times) for times in zip(*([timed(action) for action in actions] for _ in range(rounds)), strict=True)]


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(*words, **options):
    # Not to /dev/null: grep stops at the first match when nobody could see its count.
    return lambda: subprocess.run(words, stdout=subprocess.PIPE, check=True, **options)


def grep(flags, path):
    words = (re.sub(r"([][(){}.*+?^$|\\])", r"\\\1", each.decode().strip("\n")) for each in catalogue(()).markers.words)
    return command("grep", flags, "|".join(words), path, env={"LC_ALL": "C", "PATH": os.environ["PATH"]})


def peak_megabytes(*words):
    return float(subprocess.check_output([PYTHON, "-S", "-c", PEAK, *words]))


def imports():
    sources = ("pass", "from errorkit import record", "import sentry_sdk", f"import {pytorch.__name__}")
    bare, ours, sentry, theirs = best(7, *(command(PYTHON, "-c", source) for source in sources))
    row("import record / PyTorch's module", (ours - bare) / (theirs - bare), 0.01)
    row("import record / sentry_sdk", (ours - bare) / (sentry - bare), 0.1)


def recording():
    os.environ["TORCHELASTIC_ERROR_FILE"] = os.path.abspath("error.json")
    ours, theirs = (library.record(lambda: None) for library in (errorkit, pytorch))
    ours, theirs = best(9, lambda: timeit.timeit(ours, number=10**5), lambda: timeit.timeit(theirs, number=10**5))
    row("A call that succeeds / PyTorch's", ours / theirs, 1)

    try:
        workloads.fail(49)
    except ValueError as caught:
        error = caught
        ours, theirs, sentry = best(
            300,
            lambda: errorkit.ErrorHandler().record_exception(error),
            lambda: Theirs().record_exception(error),
            lambda: event_from_exception(error),
        )
    row("Recording 50 frames / PyTorch's", ours / theirs, 2)
    row("Recording 50 frames / sentry-sdk's event", ours / sentry, 1)
    del os.environ["TORCHELASTIC_ERROR_FILE"]


class Theirs(pytorch.ErrorHandler):
    def _get_error_file_path(self):
        return "theirs.json"


def start_up():
    bare, ours = best(30, command(PYTHON, "-c", "pass"), command(*RUN, "true"))
    row("errorkit run -- true / python -c pass", ours / bare, 6)
    outputs = [
        [float(command(*run, PYTHON, "-S", "-c", workloads.CHILDREN)().stdout) for run in ([], RUN)] for _ in range(3)
    ]
    bare, ours = map(min, zip(*outputs, strict=True))
    row("A Python child's start-up, under run / without", ours / bare, 1.3)


def cpu_share():
    """Whole runs differ by more than 1% from one to the next, so errorkit's own threads are timed within a run."""
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1", "--no-python"]
    for name, launcher, source in (
        ("A CPU-bound job", [], workloads.SPIN),
        ("A 4-rank gloo job", torchrun, workloads.GLOO),
    ):
        job = subprocess.Popen(
            [*RUN, *launcher, PYTHON, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        job.stdout.readline()
        time.sleep(6)
        (own_before, all_before), _, (own, total) = cpu_ns(job.pid), time.sleep(10), cpu_ns(job.pid)
        job.terminate()
        job.wait()
        row(
            f"{name}: all CPU time / the job's own",
            (total - all_before) / (total - all_before - own + own_before),
            1.01,
        )


def cpu_ns(supervisor):
    own = total = 0
    for process in (psutil.Process(supervisor), *psutil.Process(supervisor).children(recursive=True)):
        # The watcher is the first thread that a Python process starts.
        for order, thread in enumerate(sorted(process.threads())):
            spent = int(Path(f"/proc/{process.pid}/task/{thread.id}/schedstat").read_text().split()[0])
            total += spent
            own += spent * (process.pid == supervisor or order == 1)
    return own, total


def hangs():
    stuck = ROOT / "examples/stuck.py"
    job = subprocess.Popen(
        [ERRORKIT, "run", "-n", "8", "--dir", "live", "--", PYTHON, stuck], stderr=subprocess.DEVNULL
    )
    time.sleep(6)
    for name, target in (("a folder", ["live"]), ("a pid", [str(job.pid), "--dir", "seen"])):
        ask = command(ERRORKIT, "inspect", *target, "--field", "root_cause.rank")
        assert ask().stdout == b"2\n"
        row(f"inspect of 8 ranks, by {name}", best(3, ask)[0], 5, " s")
    job.terminate()
    job.wait()

    workloads.hung_folder("hung", 16384)
    floor, ours = best(
        3, lambda: read_found(find(["hung"]), (), lambda size: None), lambda: str(errorkit.explain("hung"))
    )
    assert errorkit.explain("hung").root_cause.rank == 777
    row("16,384 stacks: explain / reading them", ours / floor, 3)


def big_log():
    workloads.training_log("big.log", 10**9)
    floor, ours = best(
        3,
        *(
            command(f"{pipe} | cat >/dev/null", shell=True)
            for pipe in ("cat big.log | cat", f"{ERRORKIT} run -- cat big.log")
        ),
    )
    row("1 GB of output through run / through cat", ours / floor, 2)

    floor, ours = best(3, grep("-cE", "big.log"), command(ERRORKIT, "explain", "big.log"))
    assert errorkit.explain("big.log").root_cause.rank == 1
    row("explain on a 1 GB log / grep -cE", ours / floor, 0.7)
    workloads.training_log("small.log", 10**8)
    row("Ten times the bytes", ours / best(3, command(ERRORKIT, "explain", "small.log"))[0], 12)
    workloads.training_log("big.log", 2 * 10**9)
    row("Peak memory on a 2 GB log", peak_megabytes(ERRORKIT, "explain", "big.log"), 150, " MB")
    workloads.training_log("big.log", 5 * 10**8, newline=" ")
    row("Peak memory on one line of 500 MB", peak_megabytes(ERRORKIT, "explain", "big.log"), 150, " MB")
    workloads.crowd_log("big.log", 200_000, frames=2, distinct=True)
    row("Peak memory on a log of 200,000 distinct errors", peak_megabytes(ERRORKIT, "explain", "big.log"), 150, " MB")
    os.unlink("big.log")


def bars():
    times = []
    for to_a_line in (2_000, 20_000, 200_000):
        workloads.progress_bars("bars.log", 7 * 10**7, to_a_line)
        floor, ours = best(3, grep("-cE", "bars.log"), command(ERRORKIT, "explain", "bars.log"))
        assert errorkit.explain("bars.log").root_cause.rank == 1
        row(f"70 MB of progress bars, {to_a_line:,} to a line / grep -cE", ours / floor, 5)
        times.append(ours)
    row("Lines 100 times as long, in as many bytes", times[-1] / times[0], 1.2)


def floods():
    archive = command("git", "-C", ROOT, "archive", RELEASE, "src")().stdout
    command("tar", "-x", input=archive)()
    workloads.logged_errors("logged.log", 100_000)
    workloads.crowd_log("distinct.log", 10**6, frames=2, distinct=True)
    for name, path in (("100,000 logged tracebacks", "logged.log"), ("A million distinct errors", "distinct.log")):
        words = PYTHON, "-m", "errorkit", "explain", path
        before, ours = best(1, command(*words, env=os.environ | {"PYTHONPATH": "src"}), command(*words))
        row(f"{name} / errorkit 0.1", ours / before, 1 / 3)
        os.unlink(path)


def sweep():
    for name, failing, words, target in (
        ("a tenth failed", 10, (), 5),
        ("all failed", 1, (), None),
        ("no lines of progress", 10, ("cell {n}: residual {value:.4f} after {count} sweeps",), None),
    ):
        workloads.sweep("sweep", 10_000, failing, *words)
        triage = [ERRORKIT, "triage", "sweep"]
        floor, ours = best(3 if target else 1, grep("-rcE", "sweep"), command(*triage))
        row(f"triage of 10,000 logs, {name} / grep -rcE", ours / floor, target)
        if target:
            row("Peak memory of all its processes", peak_of_all(*triage), 300, " MB")
            assert command(*triage)().stdout.startswith(b"10,000 jobs: 1,000 failed for 3 reasons, 9,000 finished\n")
        shutil.rmtree("sweep")


def peak_of_all(*words):
    process, peak = psutil.Popen(words, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.05)
    return peak / 2**20


def crowd():
    def split_lines(name="4096.log"):
        with open(name) as file:
            for line in file:
                line.split()

    def explain(name):
        return lambda: str(errorkit.explain(name))

    for ranks in (4096, 40960):
        workloads.crowd_log(f"{ranks}.log", ranks)
        workloads.crowd_log(f"{ranks}-distinct.log", ranks // 2, distinct=True)
    workloads.interleave("4096.log", 4096)
    floor, ours, mixed, tenfold = best(3, split_lines, *map(explain, ("4096.log", "interleaved-4096.log", "40960.log")))
    row("explain on 4,096 tracebacks / a loop that splits the lines", ours / floor, 10)
    row("The same, interleaved line by line", mixed / floor, 10)
    timed_floor, timed = best(3, lambda: split_lines("timed-4096.log"), explain("timed-4096.log"))
    assert errorkit.explain("timed-4096.log").root_cause.rank == 777
    row("The same, with a new time on every line", timed / timed_floor, 10)
    row("Ten times the ranks", tenfold / ours, 12)
    few, many = best(2, explain("4096-distinct.log"), explain("40960-distinct.log"))
    row("Ten times the distinct errors", many / few, 12)
    row("Ten times the length of a near match, at worst", near_matches.worst()[0], 12)


def error_files():
    paths = workloads.error_files("files", 16384)

    def parse():
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                orjson.loads(file.read())

    def classes(library):
        return lambda: str(
            library.ChildFailedError(
                "job", {n: library.ProcessFailure(n % 8, n + 1, 1, path) for n, path in enumerate(paths)}
            )
        )

    pytorch.socket.getfqdn = lambda: "host"  # Or it would ask for this machine's name 16,384 times.
    floor, ours, our_classes, theirs = best(
        3, parse, lambda: str(errorkit.explain("files")), classes(errorkit), classes(pytorch)
    )
    row("16,384 error files: explain / PyTorch's classes", ours / theirs, 1)
    row("16,384 error files: our classes / PyTorch's", our_classes / theirs, 1)
    row("16,384 error files: explain / opening them and orjson", ours / floor, 3)


def many_ranks():
    times = []
    for ranks in (10_000, 100_000):
        workloads.run_folder(f"run-{ranks}", ranks)
        explain = [ERRORKIT, "explain", f"run-{ranks}"]
        times += best(2, command(*explain))  # The first meets a disk that is still writing the folder.
    megabytes = peak_megabytes(*explain, "-o", "saved.json")
    explain[-1] = "saved.json"
    text = command(*explain)().stdout.decode()
    assert "rank 777 " in text.partition("\n")[0], text
    row("A run folder of 100,000 ranks / one of 10,000", times[1] / times[0], 12)
    row("Peak memory on it", megabytes, 500, " MB")
    row("Lines in its report", text.count("\n"), 23, "")
    row("Size of its HTML report", len(command(*explain, "--format", "html")().stdout) / 1000, None, " kB")


if __name__ == "__main__":
    gc.freeze()  # Or each collection would also walk PyTorch's modules, which only the benchmark needs.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for benchmark in (
            imports,
            recording,
            start_up,
            cpu_share,
            hangs,
            big_log,
            bars,
            floods,
            sweep,
            crowd,
            error_files,
            many_ranks,
        ):
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark()
