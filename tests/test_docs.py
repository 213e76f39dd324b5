"""The manual's examples work."""

import os
import re
import shutil

import pytest
import yaml

from errorkit import limits
from errorkit.cli import parse
from errorkit.supervise.job import Job
from support import ROOT, execute, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [each for each in PAGES if "```console" in each.read_text()], ids=lambda page: page.name
)
def test_each_console_session(page):
    """A block that begins `# name.py` is saved under that name. In a session, `...` stands for any text."""
    shutil.copytree(ROOT / "examples", "examples")
    for language, body in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text()):
        if name := re.match(r"# (\S+\.\w+)\n", body):
            write(name[1], body)
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body) if language == "console" else ():
            done = execute("bash", "-c", f"exec 2>&1; {command}")
            parts = [re.sub(r"\d+", r"\\d+", re.escape(" ".join(part.split()))) for part in shown.split("...")]
            assert re.fullmatch(".*".join(parts), " ".join(done.stdout.split())), done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()) if not os.path.exists(page.parent / link)
    ] == []


def test_the_stated_limits_are_the_real_ones():
    stated = dict(re.findall(r"\| `([A-Z_]+)` \| ([\d,]+(?: [KM]iB)?)", (ROOT / "docs/guarantees.md").read_text()))
    units = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}
    assert len(stated) > 10
    for name, text in stated.items():
        number, _, unit = text.replace(",", "").partition(" ")
        assert int(number) * units[unit] == getattr(limits, name)


def test_the_kubernetes_manifest_runs_a_valid_command():
    service, claim, job = yaml.safe_load_all((ROOT / "docs/job.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    options = parse(container["command"][1:] + container["args"])
    assert (options.dir, Job(options.command).supervisors()) == (
        container["volumeMounts"][0]["mountPath"],
        job["spec"]["completions"],
    )
    assert options.hang_timeout + options.grace_period < 600
    assert f"--master-addr={job['metadata']['name']}-0.{service['metadata']['name']}" in options.command
    assert (pod["subdomain"], list(service["spec"]["selector"].values())) == (
        service["metadata"]["name"],
        [job["metadata"]["name"]],
    )
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
