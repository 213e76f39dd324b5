"""Python's tracebacks, in each form that they are printed in."""

import sys

import pytest

from support import PYTHON, execute, explain_log, functions, python, traceback_text, write

LOAD = "def load():\n    raise KeyError('x')\n"
REAL = {
    "plain": LOAD + "load()",
    "masked by finally": LOAD + "try: load()\nfinally: None.close()",
    "thread": LOAD + "import threading\nthreading.Thread(target=load).start()",
    "process": LOAD + "import multiprocessing as mp\nmp.get_context('fork').Process(target=load).start()",
    "pool": LOAD + "import multiprocessing as mp\nmp.get_context('fork').Pool(1).apply(load)",
    "quoted by hand": LOAD
    + "import traceback\ntry: load()\nexcept KeyError: text = traceback.format_exc()\nraise RuntimeError('it said:\\n' + text)",
    "rich": LOAD + "import rich.traceback\nrich.traceback.install(show_locals=True, width=60)\nload()",
    "rich in ascii": LOAD
    + "import sys, rich.traceback\nsys.stderr.reconfigure(encoding='ascii')\nrich.traceback.install()\nload()",
}
if sys.version_info >= (3, 11):
    REAL["group"] = (
        LOAD
        + "try: load()\nexcept KeyError as error: inner = error\nraise ExceptionGroup('a', [ExceptionGroup('b', [inner])])"
    )


@pytest.mark.parametrize("source", REAL.values(), ids=REAL)
def test_what_the_interpreter_really_prints(source):
    root = explain_log(python(source).stderr).root_cause
    assert (root.summary, root.frames[-1].function, root.frames[-1].line) == ("KeyError: 'x'", "load", 2)


@pytest.mark.parametrize("style", ["auto", "short", "native"])
def test_pytest(style):
    done = execute(
        PYTHON,
        "-m",
        "pytest",
        f"--tb={style}",
        "-p",
        "no:cacheprovider",
        write("test_it.py", LOAD + "def test_it():\n    try: load()\n    finally: None.close()"),
    )
    root = explain_log(done.stdout).root_cause
    assert (root.summary, functions(root)[-1]) == ("KeyError: 'x'", "load")


def test_a_syntax_error_has_no_header():
    root = explain_log(python("x = (").stderr).root_cause
    assert (root.summary, root.frames[0].line) == ("SyntaxError: '(' was never closed", 1)


def test_a_faulthandler_dump_gives_the_thread_that_crashed():
    source = "import faulthandler, os, threading\nfaulthandler.enable()\ndef crash(): os.abort()\nthreading.Thread(target=crash).start()"
    root = explain_log(python(source).stderr).root_cause
    assert (root.signal, functions(root)[-2:]) == ("SIGABRT", ["run", "crash"])


WRITTEN = {
    "python 2": (
        'Traceback (most recent call last):\n  File "a.py", line 3, in load\n    s.bind(x)\nsocket.error: [Errno 13] denied\n',
        "socket.error: [Errno 13] denied",
    ),
    "3.13": (
        'Traceback (most recent call last):\n  File "a.py", line 3, in load\n    f(\n    ...<3 lines>...\n    )\n    ~^\nOutOfCheese: no\n',
        "OutOfCheese: no",
    ),
    "3.14 crash": (
        'Fatal Python error: Bus error\n\nThread 0x00007f01 [w] (most recent call first):\n  File "b.py", line 1 in idle\n\nCurrent thread 0x00007f02 [python] (most recent call first):\n  File "a.py", line 3 in load\n\nCurrent thread\'s C stack trace (most recent call first):\n  Binary file "/bin/python", at +0x3c050 [0x7f]\n',
        "Killed by SIGBUS (bus error)",
    ),
    "ipython 8": (
        "-----\nKeyError      Traceback (most recent call last)\nCell In[1], line 1\n----> 1 load()\n\nFile ~/a.py:3, in load(path)\n      2 def load(path):\n----> 3     return d['x']\n\nKeyError: 'x'\n",
        "KeyError: 'x'",
    ),
    "ipython 7": (
        "KeyError      Traceback (most recent call last)\n<ipython-input-1-5e> in <module>\n----> 1 load()\n\n~/a.py in load(path)\n--> 300     return d['x']\n\nKeyError: 'x'\n",
        "KeyError: 'x'",
    ),
    "multi-line message": (
        traceback_text("RuntimeError: Error(s) in loading:", "load") + "\tMissing key(s): 'w'.\n\tmore\n",
        "RuntimeError: Error(s) in loading: Missing key(s): 'w'.",
    ),
    "loader worker": (
        traceback_text("KeyError: Caught KeyError in DataLoader worker process 3.")
        + "Original "
        + traceback_text("KeyError: 'x'", "load"),
        "KeyError: 'x'",
    ),
    "ray": (
        traceback_text("ray.exceptions.RayTaskError(KeyError): ray::f() (pid=4, ip=10.0.0.1)")
        + traceback_text("KeyError: 'x'", "load").partition("\n")[2]
        + "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
        "KeyError: 'x'",
    ),
    "py4j": (
        traceback_text("py4j.protocol.Py4JJavaError: An error occurred while calling o44.count.")
        + ": org.apache.spark.SparkException: Job aborted due to stage failure: Lost task 0.0: org.apache.spark.api.python.PythonException: "
        + traceback_text("KeyError: 'x'", "load"),
        "KeyError: 'x'",
    ),
    "py4j callback": (
        "py4j.Py4JException: An exception was raised by the Python Proxy. Return Message: "
        + traceback_text("KeyError: 'x'", "load"),
        "KeyError: 'x'",
    ),
    "bold": (traceback_text("**KeyError: 'x'**", "load"), "KeyError: 'x'"),
    "in a repr": ("result: " + repr(traceback_text("KeyError: 1", "load"))[1:-1], "KeyError: 1"),
    "in html": (traceback_text("KeyError: 1", "load").replace('"', "&quot;"), "KeyError: 1"),
    "another process writes in between": (traceback_text("Loss: 0.3\nstep 4\nKeyError: 'x'", "load"), "KeyError: 'x'"),
    "two write at once": (
        "Traceback (most recent call last):\n" + traceback_text("KeyErrorKeyError: : 'x'", "load"),
        "KeyError: 'x'",
    ),
    "flattened, with a class of its own": (
        traceback_text("Stale: index 3", "load").replace("\n", " "),
        "Stale: index 3",
    ),
}


@pytest.mark.parametrize(("log", "summary"), WRITTEN.values(), ids=WRITTEN)
def test_other_forms(log, summary):
    root = explain_log(log).root_cause
    assert (root.summary, functions(root)[-1]) == (summary, "load")


@pytest.mark.parametrize(
    ("after", "summary"), [("loading the next file", "AssertionError"), (": no rows", "AssertionError: no rows")]
)
def test_an_exception_with_no_colon_has_no_message(after, summary):
    assert explain_log(traceback_text("AssertionError") + after + "\n").root_cause.summary == summary


def test_a_pools_traceback_is_not_quoted_by_the_error_above_it():
    remote = 'multiprocessing.pool.RemoteTraceback: \n"""\n' + traceback_text("KeyError: 'x'", "task") + '"""\n'
    raised = "The above exception was the direct cause of the following exception:\n" + traceback_text("KeyError: 'x'")
    report = explain_log(traceback_text("ValueError: first") + remote + raised)
    assert [group.summary for group in report.groups] == ["ValueError: first", "KeyError: 'x'"]


def test_a_recursion_is_shown_as_one_frame_below_its_callers():
    head, _, again = traceback_text("RecursionError: too deep", "<module>", "walk").rpartition('  File "')
    frame, _, error = f'  File "{again}'.rpartition("Recursion")
    assert str(explain_log(f"{head}{frame * 9}Recursion{error}")).splitlines()[3:6] == [
        "  train.py:10 in <module>  step_1()",
        "  ... 8 more frames",
        "  train.py:20 in walk      step_2()",
    ]


def test_mp_spawn_names_the_rank():
    log = (
        traceback_text("ProcessRaisedException: ")
        + "\n-- Process 3 terminated with the following error:\n"
        + traceback_text("KeyError: 'x'", "load")
    )
    root = explain_log(log).root_cause
    assert (root.rank, root.summary) == (3, "KeyError: 'x'")


def test_a_traceback_that_is_cut_off_says_so():
    report = explain_log(traceback_text("").rstrip())
    assert (report.root_cause.summary, report.confidence) == ("A traceback is cut off before its exception", "low")


def test_a_stack_with_no_exception_is_no_failure():
    assert not explain_log(
        'Stack (most recent call last):\n  File "a.py", line 3, in <module>\n    log()\n' + "ready\n" * 5
    ).failed


def test_a_very_deep_traceback_keeps_both_ends():
    frames = functions(explain_log(traceback_text("KeyError: 'x'", "<module>", *["down"] * 500, "load")).root_cause)
    assert (frames[0], frames[-1], len(frames), "[frames were cut]" in frames) == ("<module>", "load", 200, True)


SHORT = [
    "Traceback (most recent call last):",
    '  File "a.py", line 1, in <module>',
    "    total = add(x)",
    "KeyError: 7",
]
STORED = {
    "on one line": " ".join(SHORT),
    "with no-break spaces": "\n".join(SHORT).replace("  ", "\xa0\xa0").replace(": ", ":\xa0"),
    "behind a prefix of no known form": "\n".join(f"web_1 | {line}" for line in SHORT),
}


@pytest.mark.parametrize("log", STORED.values(), ids=STORED)
def test_the_source_line_and_the_message_come_back_exactly(log):
    root = explain_log(log + "\n").root_cause
    assert (root.summary, [frame[:4] for frame in root.frames]) == (
        "KeyError: 7",
        [("<module>", "a.py", 1, "total = add(x)")],
    )


@pytest.mark.parametrize(("length", "rank"), [(30, 3), (310, None)])
def test_a_very_long_lead_is_not_learned_as_a_prefix(length, rank):
    report = explain_log("".join(f"{'x' * length} rank=3 | {line}\n" for line in SHORT))
    assert (report.root_cause and report.root_cause.rank) == rank


def test_a_row_of_carets_is_no_source_line():
    assert explain_log("\n".join([*SHORT[:2], "    ^^^^", SHORT[3]])).root_cause.frames[0].code is None


def test_the_indented_lines_of_a_long_message_are_not_words_of_success():
    log = traceback_text("RuntimeError: cannot load:" + "\n\tkey" * 80 + "\n\tthe search is done")
    assert explain_log(log).state == "unknown"


def test_a_traceback_keeps_all_its_frames_beside_a_printed_report_of_it():
    log = traceback_text("KeyError: 7", *(f"call_{depth}" for depth in range(12)))
    printed = str(explain_log(log)).replace("Root cause", "Root cause: rank 2 on n1 (pid 41)", 1)
    root = explain_log(f"{log}\n{printed}\n").root_cause
    assert (root.rank, functions(root)) == (2, functions(explain_log(log).root_cause))


def test_an_exception_with_no_traceback_is_not_said_to_have_ended_the_job():
    assert "does not show that it ended the job" in explain_log("KeyError: 7\n").reasons[0]


def test_a_printed_report_of_a_healthy_job_is_no_failure():
    assert not explain_log(str(explain_log("step 1\nall done\n")) + "\n").failed
