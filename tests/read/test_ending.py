"""The fatal messages of programs that no format knows, and the three ways in which a log can end."""

import pytest

from support import explain_log, traceback_text

WORK = "".join(f"step {step} loss 0.5\n" for step in range(5))
RULE = "-" * 60 + "\n"
EXIT = "srun: error: n1: task 0: Exited with exit code 1\n"
STEP_FAILED = "##[error]Process completed with exit code 2.\n"
EPILOGUE = "Job 12 finished at Mon 10:00\nreal 1m2s\nTotal memory used: 3 GB\nJob ID: 12\n"
LSF = (
    "Sender: LSF System <lsfadmin@n1>\nSubject: Job 7: <fit> in cluster <c> Done\n\n"
    + "./fit || echo fatal problem\n" * 40
    + "The output (if any) follows:\n"
)

FATAL = {
    "home-made": ("ERROR: the grid has no cells\n", "ERROR: the grid has no cells"),
    "r": (
        "Error in merge(a, b) : \n  'by' must name a column\nCalls: join -> merge\nExecution halted\n",
        "Error in merge(a, b) : 'by' must name a column",
    ),
    "julia": (
        "ERROR: LoadError: the span is empty\nStacktrace:\n [1] solve(x::Int64)\n   @ Main ~/s.jl:3\n",
        "LoadError: the span is empty",
    ),
    "a long stack": (
        "ERROR: KeyError: key 3 not found\nStacktrace:\n"
        + "".join(f"  [{n}] f()\n    @ M a.jl:3\n" for n in range(40)),
        "KeyError: key 3 not found",
    ),
    "a compiler's, before the build tool's": (
        "A.java:3: error: cannot find symbol\n1 error\n> Task :compile\nBUILD FAILED in 2s\nsee the report\n"
        + STEP_FAILED,
        "A.java:3: error: cannot find symbol",
    ),
    "before a CI job's clean-up": (
        "ERROR: the service did not start\nPost job cleanup.\n" + "git config --unset\n" * 60,
        "ERROR: the service did not start",
    ),
    "a place below its reason": (
        "Too many output arguments.\n\nError in smooth (line 4)\n",
        "Too many output arguments. Error in smooth (line 4)",
    ),
    "a banner": ("\n--> FATAL ERROR:\nthe inlet has no faces\n\n    From read()\n", "the inlet has no faces"),
    "a bare word": ("FATAL ERROR\nthe inlet has no faces\n", "the inlet has no faces"),
    "a box, and advice": (
        f"{RULE}Fatal error:\nThe cut-off is longer than the box.\n\nFor more information, see the manual\n{RULE}",
        "The cut-off is longer than the box.",
    ),
    "stacked boxes": (
        f"{RULE}overlap is singular 4\n{RULE}{RULE}input line:\n 9: task scf\n{RULE}{RULE}This error has no category\n{RULE}",
        "overlap is singular 4",
    ),
    "fields that say where": (
        "--- !ERROR\nsrc_file: m_io.F90\nsrc_line: 7\nmessage: |\n    the cell is flat\n",
        "the cell is flat",
    ),
    "a usage text": ("sorter: error: --key needs a value\nUsage: sorter FILE\n", "sorter: error: --key needs a value"),
    "a place in brackets": ("[grid.c, line 9]: Error (io): bad magic\n", "[grid.c, line 9]: Error (io): bad magic"),
    "a last sentence": ("the solver failed to converge\n", "the solver failed to converge"),
    "before a launcher's notice": ("ERROR: the grid has no cells\n" + EXIT, "ERROR: the grid has no cells"),
    "before an epilogue": ("ERROR: the grid has no cells\n" + EPILOGUE, "ERROR: the grid has no cells"),
    "before LSF's report": ("ERROR: the grid has no cells\n" + LSF, "ERROR: the grid has no cells"),
    "before a CI job's other steps": (
        "error: the lock file is stale\n" + STEP_FAILED + "##[group]Run report\n" + "uploading\n" * 300,
        "error: the lock file is stale",
    ),
    "after a logger's line on an error": (
        "Jan-01 10:00 [main] DEBUG task - state: done; error: none known\nERROR: the grid has no cells\n",
        "ERROR: the grid has no cells",
    ),
    "a compiler's, before its notes": (
        "a.cc:3:1: error: no match for call\n   f(x);\nIn file included from b.h:1\n"
        + "b.h:4:2: note: candidate\n   void f();\n" * 30
        + "make: *** [a.o] Error 1\ng++ -c a.cc\nError in build(): it did not compile\n",
        "a.cc:3:1: error: no match for call",
    ),
}


@pytest.mark.parametrize(("ending", "summary"), FATAL.values(), ids=FATAL)
def test_a_fatal_message_is_found_with_medium_confidence(ending, summary):
    report = explain_log(WORK + ending)
    assert (report.root_cause.summary.removeprefix("Exited: "), report.confidence) == (summary, "medium")


NOT_FATAL = {
    "work follows": "ERROR: the cache is cold\n" + WORK,
    "it says that it ended well": "ERROR: one grid is coarse\nNormal termination of the run\n",
    "a warning": "WARNING: could not pin memory\n",
    "a count": "errors: 0\n",
    "a measurement": "L2 error = 1.5e-09\n",
    "a status of zero, in a box": f"{RULE}the task ended, error code: 0\n{RULE}",
    "a script's echo": "+ echo fatal error in stage two\n",
    "prose in capitals": "THE BEST ESTIMATE OF THE ERROR IS THE SPREAD\nof the three\nruns above\n",
    "a copy of the script": LSF + "fitted\n",
    "a login's complaint": "Could not chdir to home directory /h: No such file or directory\n",
}


@pytest.mark.parametrize("ending", NOT_FATAL.values(), ids=NOT_FATAL)
def test_near_misses_stay_healthy(ending):
    report = explain_log(WORK + ending)
    assert (report.failed, report.groups) == (False, ())


@pytest.mark.parametrize(
    ("ending", "state", "confidence", "just_stops"),
    [
        ("Training finished\n", "finished", "high", False),
        (EPILOGUE, "finished", "medium", False),
        ("", "unknown", "medium", True),
    ],
)
def test_a_log_that_just_stops_is_told_from_one_that_finished(ending, state, confidence, just_stops):
    report = explain_log(WORK + ending)
    assert (report.failed, report.state, report.confidence) == (False, state, confidence)
    assert ("just stops" in report.reasons[0]) == just_stops


def test_a_line_that_merely_came_last_is_no_reason():
    report = explain_log("reading the mesh\n" + EXIT)
    assert (report.root_cause.summary, report.confidence) == ("Exited with status 1", "low")


@pytest.mark.parametrize("before", ["Resuming from step 40\n", "rows=9 skipped=0\n", "WARNING: the cache is cold\n"])
def test_no_line_before_a_fatal_traceback_excuses_it(before):
    assert explain_log(before + traceback_text("KeyError: 1") + EPILOGUE).root_cause.summary == "KeyError: 1"


@pytest.mark.parametrize("fatal", [traceback_text("KeyError: 1"), 'Exception in thread "main" a.KeyException: 1\n'])
def test_nor_does_a_warning_about_other_trouble(fatal):
    assert explain_log("WARNING: unable to load the native library\n" + fatal).failed


def test_an_abort_is_sure_only_with_its_reason():
    logs = ("Program received signal SIGABRT\n", "free(): double free detected in tcache 2\n")
    assert [explain_log(log).confidence for log in logs] == ["medium", "high"]


def test_work_counts_however_much_later_it_comes():
    quiet = traceback_text("OSError: flaky") + "\n" * 3000
    assert (explain_log(quiet).failed, explain_log(quiet + WORK + "\n" * 3000).failed) == (True, False)


def test_a_crash_that_much_output_follows_is_not_sure_unless_an_exit_is_reported():
    crash, output = "t.sh: line 3: 41 Segmentation fault (core dumped) gcov\n", "a line of output\n" * 150
    logs = (crash, crash + output, crash + output + STEP_FAILED)
    assert [explain_log(log).confidence for log in logs] == ["high", "medium", "high"]


def test_a_caught_error_after_logged_ones_is_not_sure():
    caught = traceback_text("OSError: 4 segments are bad", "run", "check")
    logs = (caught, "-- ERROR [io] -- a segment is short\nshutting down\n" + caught)
    assert [explain_log(log).confidence for log in logs] == ["high", "medium"]


def test_a_tasks_progress_under_a_heading_is_not_its_reason():
    heading = "Fatal error:\n  [1/2] scanning block 1\n  [2/2] scanning block 2\n"
    assert explain_log(heading + "  the index has no rows\n").root_cause.summary == "the index has no rows"
