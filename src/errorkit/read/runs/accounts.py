"""The accounts from one node: its processes' records, their deaths, and the job's output."""

import os
from collections.abc import Iterator, Sequence

from ... import exits, limits
from ...evidence import Account, Afterwards, Evidence, Instant, Process, Sender, What, Who
from ...model import Error, headline
from ...rules import Rule
from ..decode import Source
from ..logs import Log
from ..logs.accounts import logged_before, take_fatal_message
from ..logs.line_kinds import last_words, points_back
from .node import Node, ProcessFiles, Table

_UNHOOKED = (
    "ran without errorkit's hook, so only output and exit statuses were seen. "
    "Install errorkit in that environment, and start Python 3.8+ without -S and with the ERRORKIT_ variables."
)


class NodeReader:
    def __init__(self, node: Node, problems: list[str]) -> None:
        self.node, self.problems = node, problems
        self.clock = node.record.get("clock") or node.folder
        self.files = ProcessFiles(node, problems)
        self.journals = self.files.journals
        self.table = Table(node, self.files)
        self.tail: tuple[str, ...] = ()
        self.fatal_message = ""
        self.explanations: list[str] = []  # What stood before each exit that the output reports.
        self.complaints: dict[str, str] = {}  # By the program whose name begins each.

    def evidence(self, rules: Sequence[Rule]) -> Evidence:
        log = self._read_output(rules)
        self.fatal_message = take_fatal_message(log)
        complaints = (each.what.message for each in log.accounts if _is_complaint(each))
        self.complaints = {message.partition(": ")[0].removesuffix(".py"): message for message in complaints}
        reported = (each.what for each in log.accounts if each.what.kind == "exit" and each.ended == "job")
        self.explanations = [what.message for what in reported if what.message and not points_back(what.message)]
        self._note_unhooked(log)
        accounts = list(self._recorded(log))
        accounts += filter(None, map(self._death, list(self.table.processes.values())))
        result = self._last_attempt(accounts, log)
        result.accounts = [*self._blame_memory(result.accounts), *logged_before(accounts), *self._stop()]
        result.accounts += list(self._output_trouble(result.accounts))
        sizes = (self.node.record.get("world_size"), *(each.number("world_size") for each in self.journals.values()))
        result.world_size = max(each or 0 for each in sizes) or None
        return result

    def _read_output(self, rules: Sequence[Rule]) -> Evidence:
        if (kept := self.node.record.get("output_kept")) is not None:
            self.problems.append(f"There was room for only the last {kept:,} bytes of output.")
        elif self.node.record.get("output_dropped") and self.node.exit_code:
            self.problems.append(f"Only the last {limits.OUTPUT_BYTES // limits.MIB} MiB of output were kept and read.")
        if self.node.record.get("pruned"):
            self.problems.append(f"Only the last {limits.PROCESSES:,} Python processes were kept in the evidence.")
        path = os.path.join(self.node.folder, "output.log")
        try:
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    log, self.tail = Log(rules).read(Source(file), path).finish()
                return log
        except (OSError, ValueError):  # The job printed nothing, or nothing that is text.
            pass
        return Evidence()

    def _note_unhooked(self, log: Evidence) -> None:
        if self.node.exit_code == 0 or self.node.record.get("pruned"):
            return
        pids = [pid for pid in self.table.pythons if pid not in self.journals]
        frames = (frame for each in log.accounts for error in each.what.chain for frame in error.frames)
        if pids:
            who = f"Python process {pids[0]}" + (f" and {len(pids) - 1:,} more" if len(pids) > 1 else "")
        elif not self.journals and any((frame.file or "").endswith((".py", "<string>")) for frame in frames):
            who = "A Python process"  # It came and went between two of the supervisor's looks.
        else:
            return
        self.problems.append(f"{who} on {self.node.host} {_UNHOOKED}")

    def _instant(self, time_ns: int | None) -> Instant | None:
        return Instant(self.clock, time_ns) if time_ns else None

    def _with_last_words(self, what: What, process: Process | None) -> What:
        if own := process and self.complaints.get(process.name.removesuffix(".py").rpartition(".")[2]):
            return what._replace(message=own, own_words=True)
        stderr = self.node.record.get("stderr", [])
        words = last_words(self.tail, self.fatal_message, stderr)
        if not words and stderr and self.node.record.get("stderr_may_be_last") and stderr[-1].strip() in self.tail:
            words = last_words([stderr[-1].strip()], "", stderr)
        words = next(iter(self.explanations), words) if points_back(self.tail[-1] if self.tail else "") else words
        could_not_run = bool(process and process.exit_code in (126, 127) and words.endswith(("not found", "denied")))
        named = process is not None and words.startswith(f"{process.name}: ")
        return what._replace(message=words, own_words=named or could_not_run)

    def _recorded(self, log: Evidence) -> Iterator[Account]:
        finished = dict(self.table.finished)
        for account, marks in self.files.records:
            who, chain, in_flight = account.who, account.what.chain, marks["in_flight"]
            process = self.table.processes.get(who.pid or 0)
            in_thread = ".thread-" in (account.source or "")
            is_exit = bool(chain) and chain[-1].type == "SystemExit"
            # It was caught after all, and the process had no time to take the record back.
            if (in_flight and who.pid in finished) or (is_exit and process is not None and process.exit_code == 0):
                continue
            account = account._replace(
                who=who._replace(rank=process.rank if process else who.rank, host=self.node.host),
                when=self._instant(account.time_ns),
                ended="thread" if in_thread else None if in_flight == "handling" else account.ended,
            )
            if is_exit:
                account = self._call_to_exit(account, process)
            elif marks["own_str"] and not in_flight:
                account = _as_printed(account, log.accounts)
            status = self.table.finished.pop(who.pid, None) if account.ended == "process" else None
            if process and process.exit_code is None:  # It came and went between two of the supervisor's looks.
                self.table.update(process.pid, exit_code=status)
            yield account

    def _call_to_exit(self, account: Account, process: Process | None) -> Account:
        """`sys.exit` only raises an exception, so a call to it is no proof that it ended the process."""
        pid, what = account.who.pid, self._with_last_words(account.what, process)
        if process and pid in self.table.obeyed:
            what = what._replace(signal="SIGTERM", sender=self._sender(process, "SIGTERM"))
        account = account._replace(what=what, output=self.tail)
        if pid in self.table.caught:
            return account._replace(what=what._replace(message=""), ended=None, afterwards=Afterwards(ignored=True))
        killed = process is not None and (process.exit_code or 0) < 0 and not process.stopped_ns
        return account._replace(ended=None) if killed and pid not in self.table.shut_down else account

    def _death(self, process: Process) -> Account | None:
        pid, code, journal = process.pid, process.exit_code, self.journals.get(process.pid)
        crash = journal.crash() if journal else None
        # A launcher's signal can catch a process that had ended, while the interpreter is shutting down.
        too_late = code == -15 and pid in self.table.signalled and not process.stopped_ns
        if pid in self.table.finished and not crash and (code is None or too_late):
            self.table.update(pid, exit_code=self.table.finished[pid])
            return None
        if not (crash or code):
            return None
        signal = exits.decode(code).signal if code and code < 0 else None
        what = crash.what if crash else What("signal" if signal else "exit", signal=signal)
        if what.signal in (None, "SIGABRT") and not what.message:
            what = self._with_last_words(what, process)
        frames = process.stack if what.kind == "signal" else ()
        return Account(
            "supervisor",
            Who(process.rank, journal.number("local_rank") if journal else None, self.node.host, pid),
            what._replace(exit_code=code, frames=frames, sender=self._sender(process, signal)),
            self._instant(process.ended_ns),
            crash.source if crash else process.source,
            "process",
            process.ended_ns,
            process.context,
            crash.devices if crash else None,
            output=self.tail,
        )

    def _sender(self, process: Process, signal: str | None) -> Sender | None:
        told = self.table.killed if signal == "SIGKILL" else self.table.signalled
        if process.pid in told and signal in (*exits.STOP_SIGNALS, "SIGKILL"):
            return "launcher"
        # A Python parent notes each signal that it sends, so this one came from outside the job.
        return "outside" if signal == "SIGTERM" and process.parent in self.journals and self.table.signalled else None

    def _last_attempt(self, accounts: list[Account], log: Evidence) -> Evidence:
        """Set aside the processes of a launcher's earlier attempts. The launcher itself belongs to the last."""
        ranked = (pid for pid in self.journals if self.table.processes[pid].rank is not None)
        attempts = {pid: number for pid in ranked if (number := self.journals[pid].number("attempt")) is not None}
        earlier = {number: Evidence(state="finished") for number in sorted(set(attempts.values()))[:-1]}
        last = Evidence(notes=log.notes, earlier=[(f"attempt {number}", part) for number, part in earlier.items()])

        def part_of(pid: int | None) -> Evidence:
            number = next((attempts[each.pid] for each in self.table.line(pid) if each.pid in attempts), -1)
            return earlier.get(number, last)

        for account in accounts:
            part_of(account.who.pid).accounts.append(account)
        for process in self.table.processes.values():
            part_of(process.pid).processes.append(process)
        # The output repeats the errors of earlier attempts, and does not always show where those ended.
        old = {each.what.chain[-1].gist for part in earlier.values() for each in part.accounts if each.what.chain}
        said = {each.what.message for each in accounts}
        for each in log.accounts:
            repeated = _is_last_words(each, said) or (each.what.chain and each.what.chain[-1].gist in old)
            if part_of(each.who.pid) is last and not repeated:
                host = each.who.host or (self.node.host if each.who.pid in self.table.processes else None)
                last.accounts.append(each._replace(witness="output", who=each.who._replace(host=host)))
        if not self.journals:
            last.earlier = log.earlier
        return last

    def _blame_memory(self, accounts: list[Account]) -> list[Account]:
        """The kernel counts memory kills and names no process, so they are laid on the largest that were killed."""
        oom = self.node.record.get("oom", {})
        kills, limit = oom.get("kills", 0), oom.get("limit")
        deaths = [each for each in accounts if kills > 0 and each.what.sender != "launcher" and not each.what.chain]
        killed = [each for each in deaths if each.what.signal == "SIGKILL"]
        killed.sort(key=lambda each: (-self.table.memory.get(each.who.pid, 0), each.time_ns is None))
        blamed = {}
        for victim in killed[:kills] or [each for each in deaths if each.what.exit_code == 137][:1]:
            used = self.table.memory.get(victim.who.pid)
            message = "killed by the kernel" + (f", last seen using {used / limits.MIB:,.0f} MiB" if used else "")
            message += f", with a limit of {limit / limits.MIB:,.0f} MiB" if limit else ""
            what = victim.what._replace(kind="oom", signal="SIGKILL", message=message)
            blamed[id(victim)] = victim._replace(what=what, context=self.files.contexts.get(victim.who.pid))
        return [blamed.get(id(each), each) for each in accounts]

    def _output_trouble(self, accounts: list[Account]) -> Iterator[Account]:
        """Output that could not be written is the cause if it alone failed the job, or if the job died of it."""
        trouble = self.node.record.get("output_trouble", {})
        if not (message := trouble.get("message")):
            return
        met = any(error.type == "BrokenPipeError" for each in accounts for error in each.what.chain)
        if trouble.get("fatal") or met:
            what = What("exit", message=message, own_words=True)
            when = self._instant(self.node.record.get("time_ns"))
            yield Account("supervisor", Who(host=self.node.host), what, when, f"{self.node.path}:1", "job")
        else:
            self.problems.append(f"{message[0].upper()}{message[1:]}.")

    def _stop(self) -> Iterator[Account]:
        if stop := self.node.stop:
            time = stop.get("time_ns")
            yield Account(
                "supervisor",
                Who(host=self.node.host),
                What(stop["kind"], signal=stop.get("signal"), message=stop.get("message", "")),
                self._instant(time),
                f"{self.node.path}:1",
                "job",
                time,
                next(iter(self.files.contexts.values()), None),
                output=self.tail,
            )


def _as_printed(recorded: Account, printed: list[Account]) -> Account:
    """Take each message from the job's output, where Python had the first call to the error's own `__str__`."""
    ranks = (None, recorded.who.rank)
    errors = [error for each in printed if each.who.rank in ranks for error in each.what.chain if error.frames]

    def as_printed(error: Error) -> Error:
        place = error.short_type, error.frames[-1][1:3] if error.frames else None
        messages = {each.message for each in errors if (each.short_type, each.frames[-1][1:3]) == place}
        message = messages.pop() if len(messages) == 1 else ""
        return error if error.message.startswith(headline(message)) else error._replace(message=message)

    return recorded._replace(what=recorded.what._replace(chain=tuple(map(as_printed, recorded.what.chain))))


def _is_complaint(printed: Account) -> bool:
    return printed.what.kind == "exit" and printed.what.exit_code is None and printed.ended in (None, "process")


def _is_last_words(printed: Account, said: set[str]) -> bool:
    """A program's complaint on its way out is already the message of the exit that was seen."""
    if not printed.what.chain:
        return _is_complaint(printed)
    error = printed.what.chain[-1]
    in_passing = printed.ended is None and not error.frames
    return in_passing and error.type is None and any(words.endswith(error.message) for words in said)
