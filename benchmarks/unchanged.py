"""Look for ways in which `errorkit run` changes a job, at a length that the tests cannot afford.

python benchmarks/unchanged.py busy      1,000 stack requests and 1,000 SIGTERMs of a job with busy threads
python benchmarks/unchanged.py cpython   CPython's own tests, with and without errorkit. Suites may be named

PYTHON names the job's interpreter, which needs its `test` package for the second.
"""

import os
import re
import subprocess
import sys
import tempfile

PYTHON = os.environ.get("PYTHON", sys.executable)
RUN = [sys.executable, "-m", "errorkit", "run"]
SUITES = (
    "signal",
    "subprocess",
    "threading",
    "os",
    "sys",
    "faulthandler",
    "multiprocessing_fork",
    "multiprocessing_spawn",
)
SPINS = "test_print_exception_gh_102056"  # It can recurse for ever, with or without errorkit.

BUSY = """
import threading, time
def down(n): return n and down(n - 1)
def spin(until):
    while not until(): down(400)
for _ in range(2): threading.Thread(target=spin, args=[bool], daemon=True).start()
"""
# Each silence has the stacks taken. A rank speaks once its hook has had the time to answer.
SAMPLED = f"""{BUSY}
import os
request = os.path.join(os.environ["ERRORKIT_NODE_FOLDER"], "stacks-wanted")
for _ in range(250):
    asked = os.path.getsize(request) if os.path.exists(request) else 0
    print(flush=True)
    spin(lambda: os.path.exists(request) and os.path.getsize(request) > asked)
    until = time.time() + 0.8
    spin(lambda: time.time() > until)
print("asked " * 250)
"""
TERMINATED = f"""
import subprocess, sys, time
for _ in range(1000):
    child = subprocess.Popen([sys.executable, "-c", {BUSY + "print(flush=True); spin(bool)"!r}], stdout=subprocess.PIPE)
    child.stdout.readline(); time.sleep(0.03); child.terminate()
    print(child.wait())
"""


def output(*command):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def busy():
    done = output(*RUN, "-n", "4", "--hang-timeout", "0.1", "--on-hang", "dump", "--", PYTHON, "-c", SAMPLED)
    print(f"{done.stdout.count('asked'):,} stack requests, status {done.returncode}", flush=True)
    statuses = output(*RUN, "--", PYTHON, "-c", TERMINATED).stdout.split()
    print(f"{len(statuses):,} SIGTERMs, statuses {sorted(set(statuses))}")


def failures(run, suite):
    text = output(*run, PYTHON, "-m", "test", "-v", "--timeout", "400", "-i", SPINS, f"test_{suite}").stdout
    return set(re.findall(r"^(?:FAIL|ERROR): (\w+)", text, re.M)), re.findall(
        r"^(?:Total tests|Result): .*", text, re.M
    )


def cpython():
    for suite in sys.argv[2:] or SUITES:
        (bare, _), (under, totals) = failures([], suite), failures([*RUN, "--"], suite)
        print(f"test_{suite}: {'; '.join(totals) or 'DID NOT FINISH'}; differs in {sorted(bare ^ under)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TMPDIR"] = scratch
        {"busy": busy, "cpython": cpython}[sys.argv[1]]()
