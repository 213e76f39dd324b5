import os
import resource
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from support import kill_tree

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

_LAUNCHERS = (
    "TORCHELASTIC_",
    "SLURM",
    "PBS_",
    "LSB_",
    "PET_",
    "KUBERNETES_",
    "OMPI_",
    "PMI",
    "GITHUB_",
    "SENTRY_",
    "ERRORKIT_",
    "MASTER_",
)
_SETTINGS = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "JOB_COMPLETION_INDEX",
    "NO_COLOR",
    "PYTHONUNBUFFERED",
    "PYTHONFAULTHANDLER",
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a folder of its own, no launcher above it, and a guard that lets errorkit's bugs through."""
    (tmp_path / ".tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(_LAUNCHERS) or name in _SETTINGS]:
        monkeypatch.delenv(name)
    short = tmp_path_factory.getbasetemp() / os.urandom(4).hex()  # A socket's path must fit in 108 bytes.
    short.symlink_to(tmp_path / ".tmp")
    monkeypatch.setenv("TMPDIR", str(short))
    monkeypatch.setenv("ERRORKIT_STRICT", "1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])


@pytest.fixture
def error_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", str(tmp_path / "errors" / "error.json"))
    return tmp_path / "errors" / "error.json"


@pytest.fixture
def start():
    """Start processes that are killed, if need be, when the test ends."""
    started = []

    def start(*command, env=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            **options,
        }
        started.append(subprocess.Popen([*map(str, command)], env={**os.environ, **(env or {})}, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            kill_tree(process)
        process.wait()
