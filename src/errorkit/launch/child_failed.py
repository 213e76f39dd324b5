"""`ChildFailedError`: a launcher's failed children as one exception, and the record of their root cause."""

import copy
import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from .. import exits, identity, redact
from ..capture import snapshot
from ..capture.handler import is_child_failed
from ..diagnose import diagnose
from ..evidence import Account, Evidence, Instant
from ..model import Error, Failure, Frame, Report
from ..read import torchrun
from ..rules import Rule
from .process_failure import NOT_AVAILABLE, ProcessFailure, converted, evidence_of, time_of

_SHOWN = 10
_WIDEST_BORDER = 60


class ChildFailedError(Exception):
    """Raise this from a launcher, with its failed children by global rank. `record` then hands up the root cause."""

    def __init__(self, name: str, failures: dict[int, ProcessFailure]) -> None:
        if not failures:
            raise AssertionError("ChildFailedError needs at least one failure")
        super().__init__(f"{name} FAILED")
        self.name = name
        self.failures = failures

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.args), vars(self)

    def __str__(self) -> str:
        """Return PyTorch's layout, which log scrapers rely on, and then the report."""
        first = self.get_first_failure()[0]
        try:
            root, report = self._branch(), f"\n\n{self.report}"
        except Exception as error:
            if os.environ.get("ERRORKIT_STRICT"):
                raise
            root, report = first, f"\nerrorkit: could not rank these failures ({error!r})"
        shown = list(dict.fromkeys([first, first if root is None else root, *islice(self.failures, _SHOWN)]))[:_SHOWN]
        text = _layout(self.name, self.failures, first, set(shown), "=", "-")
        return redact.printable(redact.redact(text, redact.known_secrets())) + report

    @cached_property
    def report(self) -> Report:
        """The failures, ranked."""
        return diagnose(self._evidence())

    @property
    def root_cause(self) -> Failure:
        """The report's verdict. Unlike the first failure, it is not fallout if a cause is in view."""
        assert self.report.root_cause is not None
        return self.report.root_cause

    def get_first_failure(self) -> tuple[int, ProcessFailure]:
        """Return the earliest failure and its rank, as PyTorch does. That is often only fallout."""
        return min(self.failures.items(), key=lambda item: time_of(item[1]))

    def format_msg(self, boarder_delim: str = "=", section_delim: str = "-") -> str:
        """Return every failure, in PyTorch's layout."""
        return _layout(self.name, self.failures, self.get_first_failure()[0], None, boarder_delim, section_delim)

    def _step(self, rank: int) -> str:
        return f"{self.name} {rank}" if len(self.failures) > 1 or rank else self.name

    def _evidence(self) -> Evidence:
        evidence = Evidence(statuses=[1], state="finished")
        children = {rank: as_ours(failure) for rank, failure in self.failures.items()}
        pids = {child.pid for child in children.values()} - {0}  # 0 stands for an unknown one.
        earlier: dict[str, Evidence] = {}
        for rank, child in children.items():
            left, death = evidence_of(child, rank)
            # If children share a path, the file there is one of theirs and says nothing about the rest.
            own = [each for each in left.accounts if each.who.pid == child.pid or each.who.pid not in pids]
            step = self._step(rank)
            for each in _accounts(own, death):
                evidence.accounts.append(each._replace(who=each.who._replace(path=(step, *each.who.path))))
            earlier.update(each for each in left.earlier if each[1].accounts[0].who.pid not in pids)
            evidence.notes += left.notes
        evidence.earlier = list(earlier.items())
        return evidence

    def _branch(self) -> int | None:
        """Return the rank of the child that the root cause is, or is below."""
        root = self.root_cause
        return next(
            (rank for rank in self.failures if root.path[:1] == (self._step(rank),)),
            root.rank if root.rank in self.failures else None,
        )


def _accounts(own: list[Account], death: Account) -> Iterator[Account]:
    """Yield what a child left, and its death if that adds anything."""
    yield from (_completed(each, death) for each in own)
    recorded, signal = any(each.time_ns is not None for each in own), death.what.signal
    # An exit code adds nothing to a record. A crash may be a second failure, unless the record is from below.
    if not recorded or (signal and death.what.sender != "launcher" and not any(each.who.path for each in own)):
        # The child may be a shell, and the process that failed its only child.
        writers = [each.who.pid for each in own if each.who.pid is not None and (recorded or not signal)]
        yield death._replace(who=death.who._replace(pid=writers[0])) if writers else death


def _completed(left: Account, death: Account) -> Account:
    """Add what the launcher knows to what its child left."""
    known = ("rank", "local_rank", "host", *(() if left.time_ns is None else ("pid",)))
    who = left.who._replace(**{name: getattr(death.who, name) for name in known if getattr(left.who, name) is None})
    if left.time_ns is None:
        return left._replace(who=who)
    # The launcher knows its own child's rank best. One from further down keeps the rank that it had.
    who = who if who.path else who._replace(rank=death.who.rank)
    what = left.what if left.what.exit_code is not None else left.what._replace(exit_code=death.what.exit_code)
    return left._replace(who=who, what=what, when=Instant(who.host or "", left.time_ns))


def _restore(cls: type[ChildFailedError], args: tuple[object, ...]) -> ChildFailedError:
    return cls.__new__(cls, *args)


def as_ours(failure: Any) -> ProcessFailure:
    """Accept PyTorch's ProcessFailure too."""
    return failure if isinstance(failure, ProcessFailure) else converted(failure, failure.error_file)


def adopted(error: Any) -> ChildFailedError:
    """Return errorkit's form of PyTorch's ChildFailedError. Raises TypeError for any other exception."""
    if isinstance(error, ChildFailedError):
        return error
    if not is_child_failed(error):
        raise TypeError(f"explain takes paths or a ChildFailedError, not {type(error).__name__}")
    failures = {rank: as_ours(each) for rank, each in error.failures.items()}
    # For a function, PyTorch's agent lists only the first failure that it notices. The others' files are beside it.
    for rank, known in [each for each in failures.items() if torchrun.place(each[1].error_file)][:1]:
        attempt, name = os.path.dirname(os.path.dirname(known.error_file)), os.path.basename(known.error_file)
        for local_rank in (int(each) for each in _listing(attempt) if each.isdecimal()):
            path, other = os.path.join(attempt, str(local_rank), name), rank - known.local_rank + local_rank
            if other in failures:  # PyTorch forgets the path if no file is there, though a journal may be.
                failures[other] = converted(error.failures[other], path)
            elif os.path.isfile(path):
                failures[other] = ProcessFailure(local_rank, 0, 1, path)
    return ChildFailedError(str(getattr(error, "name", "child")), failures)


def _listing(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def ranked(error: BaseException, rules: Sequence[Rule]) -> Report:
    ours = adopted(error)
    return diagnose(ours._evidence(), rules) if rules else ours.report


def _layout(
    name: str, failures: dict[int, ProcessFailure], first: int, shown: set[int] | None, border: str, section: str
) -> str:
    """Lay out the failures whose ranks are `shown`, or all."""
    title, numbered = f"{name} FAILED", enumerate(failures.items())
    entries = {rank: _entry(index, rank, each) for index, (rank, each) in numbered if shown is None or rank in shown}
    width = min(max(len(line) for text in (title, *entries.values()) for line in text.split("\n")), _WIDEST_BORDER)
    more = [f"  <{len(failures) - len(entries):,} MORE FAILURES, COUNTED BELOW>"] * (len(entries) < len(failures))
    root = [section * width, "Root Cause (first observed failure):", entries.pop(first)]
    others = [section * width, "Failures:", *(entries.values() or ["  <NO_OTHER_FAILURES>"]), *more]
    return "\n".join(["", border * width, title, *others, *root, border * width])


def _enriched(message: str, error_file: str) -> str:
    from .. import get_error_handler  # Looked up now, since replacing it is how a build adds its own handler.

    try:
        return get_error_handler().maybe_enrich_signal_failure_message(message, error_file)
    except Exception:  # The launcher's error must still print.
        return message


def _entry(index: int, rank: int, failure: ProcessFailure) -> str:
    text = failure.message
    if isinstance(text, dict):
        extra = text.get("extraInfo")
        text = (extra if isinstance(extra, dict) else {}).get("py_callstack", text.get("message", NOT_AVAILABLE))
        text = ("".join(map(str, text)) if isinstance(text, list) else str(text)).replace("\n", "\n  ")
    if failure.exitcode < 0:
        text = _enriched(text, failure.error_file)
    signal = failure.signal_name()
    fields = {
        "time": failure.timestamp_isoformat(),
        "host": getattr(failure, "host", None) or identity.host(),
        "rank": f"{rank} (local_rank: {failure.local_rank})",
        "exitcode": f"{failure.exitcode} (pid: {failure.pid}) " + (f" ({signal})" if signal != NOT_AVAILABLE else ""),
        "error_file": failure.error_file,
        "traceback": text,
    }
    return "\n".join([f"[{index}]:", *(f"  {name:10}: {value}" for name, value in fields.items())])


def root_record(error: Any) -> tuple[str | None, int, dict[str, Any]] | None:
    """Return the root cause's file if it has one, its exit code and its record. None if nothing is worth saying."""
    error = adopted(error)
    root, rank = error.root_cause, error._branch()
    child = as_ours(error.get_first_failure()[1] if rank is None else error.failures[rank])
    is_the_source = os.path.realpath(child.error_file) == os.path.realpath((root.source or "").removesuffix(":1"))
    file = child.error_file if root.source and is_the_source else None
    says_more = root.kind != "exit" or root.chain or root.message or exits.decode(root.exit_code or 0).crashed
    if not (file or says_more):
        return None
    record = copy.deepcopy(child.error_file_data) if file else _record_of(root, child.exitcode)
    if not isinstance(record.get(snapshot.KEY), dict):
        record[snapshot.KEY] = {"version": snapshot.VERSION}
    detail = record[snapshot.KEY]
    for name in ("rank", "local_rank", "host", "pid", "exit_code", "signal"):
        if detail.get(name) is None:
            detail[name] = getattr(root, name)
    detail["path"] = list(root.path or (error.name,))
    # Which run it is from decides what it may replace, and that is now this process's.
    detail.update(run=identity.run_id(os.environ), attempt=identity.place(os.environ).get("attempt"))
    return file, child.exitcode, record


def _record_of(failure: Failure, exit_code: int) -> dict[str, Any]:
    """Make the error file that a process could not write."""

    def frames(stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
        return [{name: getattr(frame, name) for name in ("function", "file", "line", "code")} for frame in stack]

    def errors(chain: tuple[Error, ...]) -> list[dict[str, Any]]:
        return [each._asdict() | {"frames": frames(each.frames), "type": each.type or ""} for each in chain]

    if failure.kind == "exception":
        chain = errors((Error(failure.exception_type, failure.message, failure.frames),))
        detail: dict[str, Any] = {"errors": chain}
    else:
        chain = errors((Error(failure.summary, "", failure.frames),))
        detail = {"kind": failure.kind, "message": failure.message, "frames": frames(failure.frames)}
    detail |= {"context": failure.context or {}}
    record = snapshot.envelope(failure.summary, snapshot.callstack(chain), failure.time_ns or time.time_ns(), detail)
    record["message"]["errorCode"] = exit_code
    return record
