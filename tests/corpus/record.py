"""Run the corpus's jobs, and store what each leaves in its `run` folder: python tests/corpus/record.py JOB..."""

import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def run(job, scratch):
    """Run a copy of `job` in the folder `scratch`, and return its run folder."""
    shutil.copytree(job, scratch, ignore=shutil.ignore_patterns("run"), dirs_exist_ok=True)
    commands = {"job.sh": ["--", "sh"], "job.py": ["--", "python"], "rank.py": ["-n", "3", "--", "python"]}
    script = next(name for name in commands if (job / name).exists())
    command = [sys.executable, "-m", "errorkit", "run", "--dir", "run", *commands[script], script]
    subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    return Path(scratch, "run")


def store(job):
    """Keep the folder under short names, and with none of this machine's."""
    shutil.rmtree(job / "run", ignore_errors=True)
    (kept := job / "run/0001-job/n1").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = str(Path(__file__).resolve().parents[2] / "src")
        names = {scratch: "/app", source: "/venv/site-packages", sys.prefix: "/venv", sys.base_prefix: "/usr"}
        for file in run(job, scratch).glob("*/*/*.*"):
            text = file.read_text().replace(socket.gethostname(), "n1")
            for name, neutral in names.items():
                text = text.replace(name, neutral)
            (kept / file.name).write_text(text)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        store(Path(argument))
