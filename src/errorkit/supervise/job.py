"""A job to supervise, and its place among the supervisors of other nodes."""

from __future__ import annotations

import os
import re
import sys

from .. import identity


class Job:
    """Not a dataclass, because importing those would take a fifth of `errorkit run`'s start-up."""

    def __init__(
        self,
        command: list[str],
        *,
        nprocs: int | None = None,
        folder: str | None = None,
        run_id: str | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        on_hang: str = "stop",
        grace_period: float = 30.0,
    ) -> None:
        self.command, self.nprocs, self.folder, self.run_id = command, nprocs, folder, run_id
        self.timeout, self.hang_timeout, self.on_hang, self.grace_period = timeout, hang_timeout, on_hang, grace_period

    def check(self) -> None:
        if self.hang_timeout and self.folder is None and self.supervisors() > 1:
            raise ValueError(
                "on several nodes --hang-timeout needs a shared --dir, since output on any node is progress on all"
            )

    def _torchrun_option(self, name: str) -> str | None:
        flag = "--" + name.replace("-", "[-_]")
        found = re.search(rf"(?:torchrun|distributed\.run)\b.*?{flag}[= ]([\w.:-]+)", " ".join(self.command))
        return found and found[1]

    def supervisors(self) -> int:
        """Return how many supervisors this job has, counting this one."""
        agents = (self._torchrun_option("nnodes") or "").partition(":")[0]
        return int(agents) if agents.isdigit() else identity.place(os.environ).get("world_size", 1)

    def slot(self) -> int | None:
        """Return which of them this is, if its launcher numbers them."""
        agent = self._torchrun_option("node-rank") or ""
        slot: int | None = identity.place(os.environ).get("rank", int(agent) if agent.isdigit() else None)
        return slot

    def shared_name(self) -> str | None:
        """Return the name that they all work out for this run, without talking to each other."""
        env, place = os.environ, identity.place(os.environ)
        if name := self.run_id or identity.run_id(env):
            return name
        if place.get("launcher") == "kubernetes":  # An indexed job's pods have the host names JOB-INDEX.
            return "k8s-" + re.sub(rf"-{place['rank']}(?:-\w{{5}})?$", "", env.get("HOSTNAME", ""))
        if self.supervisors() <= 1:
            return None
        meeting = [self._torchrun_option(name) for name in ("rdzv-id", "rdzv-endpoint", "master-addr", "master-port")]
        meeting += [env.get("MASTER_ADDR"), env.get("MASTER_PORT")]
        return "-".join(filter(None, (place.get("launcher", "torchrun"), *meeting)))


def python_command(module: str) -> list[str]:
    """Return a command that runs `main()` of one of errorkit's modules, and finds what this process finds."""
    path = [folder for folder in sys.path if isinstance(folder, str)]
    source = f"import sys; sys.path[:] = {path!r}; from errorkit.supervise.{module} import main; main()"
    return [sys.executable, "-c", source]
