"""Open MPI, other interpreters, a PID namespace, Chromium, and installing."""

import os
import shutil
import venv
from html.parser import HTMLParser
from pathlib import Path

import pytest

import errorkit
from errorkit.render import render
from support import ERRORKIT, PYTHON, ROOT, error_file, execute, functions, supervise, write

MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--mca",
    "btl",
    "self,vader",
    "--mca",
    "oob_tcp_if_include",
    "lo",
    "-np",
    3,
]
MPI_JOB = "from mpi4py import MPI\ndef load(): raise KeyError('x')\nload() if MPI.COMM_WORLD.rank == 1 else MPI.COMM_WORLD.barrier()"


@pytest.mark.parametrize("outside", [True, False], ids=["around mpirun", "around each rank"])
def test_an_mpi4py_rank_that_fails(outside):
    run = [*ERRORKIT, "run", "--dir", "shared", "--"]
    done = execute(*(run + MPIRUN if outside else MPIRUN + run), PYTHON, "-m", "mpi4py", write("job.py", MPI_JOB))
    report = errorkit.explain("shared")
    assert (done.returncode != 0, report.attempts) == (True, ())
    assert (report.root_cause.rank, report.root_cause.summary, functions(report.root_cause)[-1]) == (
        1,
        "KeyError: 'x'",
        "load",
    )


def test_old_interpreters_keep_their_own_sitecustomize_and_are_explained():
    write("custom/sitecustomize.py", "import sys\nif sys.hexversion < 0x030A0000: print('customised')")
    write("job.py", "def load(): raise KeyError('x')\nload()")
    python_2, python_38 = os.environ["OTHER_PYTHONS"].split()
    for interpreter, hooked in ((python_2, False), (python_38, True)):
        done = supervise(interpreter, "job.py", env={"PYTHONPATH": "custom"})
        assert (done.stdout, done.root["summary"], functions(done.root)[-1]) == (
            "customised\n",
            "KeyError: 'x'",
            "load",
        )
        assert ("output.log" not in done.root["source"]) == hooked


def test_as_pid_1_it_reaps_orphans_and_passes_signals_on():
    script = "(true &); sleep 0.5; grep -l 'State:.Z' /proc/*/status; trap 'echo told; exit 3' TERM; kill -TERM 1; while :; do sleep 0.1; done"
    done = execute("unshare", "--pid", "--fork", "--mount-proc", *ERRORKIT, "run", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (3, "told\n")


@pytest.mark.parametrize(
    "fill", ['cat /dev/zero > "$TMPDIR/all"; "$@"', '"$@" sh -c \'cat /dev/zero > "$TMPDIR/all"; "$@"\' sh']
)
def test_a_full_tmpdir_still_gives_a_report(fill):
    script = f'mount -t tmpfs -o size=1m none "$TMPDIR"; {fill} python -c "1 / 0"'
    done = execute("unshare", "--mount", "sh", "-c", script, "sh", *ERRORKIT, "run", "--report", "report.json", "--")
    source = errorkit.explain("report.json").root_cause.source
    shutil.rmtree(Path(source).parents[2])
    assert (done.returncode, done.stderr.endswith("ZeroDivisionError: division by zero\n")) == (1, True)


def test_output_to_a_disk_that_fills_is_never_a_success():
    script = 'mkdir small; mount -t tmpfs -o size=64k none small; "$@" seq 100000 > small/out'
    done = execute("unshare", "--mount", "sh", "-c", script, "sh", *ERRORKIT, "run", "--")
    assert (done.returncode, done.stderr) == (1, "errorkit: some output was lost: No space left on device\n")


def test_the_html_report_in_chromium():
    attack = "<script>document.title='run'</script><img src=x onerror=document.write(1)>"
    write(
        "report.html",
        render(
            errorkit.explain(error_file("a.json", f"KeyError: {attack}", rank=0, host=attack, function=attack)), "html"
        ),
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    chromium = [
        shutil.which("chromium"),
        *flags,
        "--user-data-dir=profile",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(execute(*chromium, "--dump-dom", Path("report.html").resolve().as_uri()).stdout)
    assert ({"details", "h1"} <= tags, tags & {"script", "img", "link"}) == (True, set())
    assert f"KeyError: {attack}" in texts
    for name, scheme in (("dark", 0), ("light", 1)):
        execute(
            *chromium,
            f"--blink-settings=preferredColorScheme={scheme}",
            f"--screenshot={name}.png",
            Path("report.html").resolve().as_uri(),
        )
    assert Path("dark.png").read_bytes() != Path("light.png").read_bytes()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_example_outside_the_checkout(source):
    venv.create("env", with_pip=True)
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        execute("env/bin/pip", "wheel", "--no-deps", "-w", "dist", ROOT, check=True)
        (target,) = Path("dist").iterdir()
    execute("env/bin/pip", "install", target, check=True, timeout=600)
    shutil.copy(ROOT / "examples/train.py", ".")
    done = execute("env/bin/errorkit", "run", "-n", 4, "--report", "report.html", "--", "env/bin/python", "train.py")
    assert done.stderr.endswith("ValueError: batch 3 has 0 rows\n")
    isolated = execute("env/bin/errorkit", "run", "env/bin/python", "-I", "-c", "import os; os.abort()")
    assert "<string>:1 in <module>" in isolated.stderr
    assert "prefers-color-scheme" in Path("report.html").read_text()
    assert {"py.typed", "report.schema.json", "error-file.schema.json"} <= {
        path.name for path in Path("env/lib").glob("*/site-packages/errorkit/**/*")
    }
