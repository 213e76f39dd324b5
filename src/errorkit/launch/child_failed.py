"""`ChildFailedError`: a launcher's failed children as one exception."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from .. import redact
from ..capture.handler import is_child_failed
from ..diagnose import diagnose
from ..evidence import Account, Evidence, Instant
from ..model import Failure, Report
from ..read import torchrun
from ..rules import Rule
from .layout import layout
from .process_failure import ProcessFailure

_SHOWN = 10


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
        text = layout(self.name, self.failures, first, set(shown), "=", "-")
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

        def time_of(item: tuple[int, ProcessFailure]) -> tuple[int, bool, int]:
            fine = getattr(item[1], "_time_ns", None)
            return item[1].timestamp, fine is None, fine or 0

        return min(self.failures.items(), key=time_of)

    def format_msg(self, boarder_delim: str = "=", section_delim: str = "-") -> str:
        """Return every failure, in PyTorch's layout."""
        return layout(self.name, self.failures, self.get_first_failure()[0], None, boarder_delim, section_delim)

    def _step(self, rank: int) -> str:
        return f"{self.name} {rank}" if len(self.failures) > 1 or rank else self.name

    def _evidence(self) -> Evidence:
        evidence = Evidence(statuses=[1], state="finished")
        children = {rank: as_ours(failure) for rank, failure in self.failures.items()}
        pids = {child.pid for child in children.values()} - {0}  # 0 stands for an unknown one.
        earlier: dict[str, Evidence] = {}
        for rank, child in children.items():
            # If children share a path, the file there is one of theirs and says nothing about the rest.
            own = [each for each in child._evidence.accounts if each.who.pid == child.pid or each.who.pid not in pids]
            step = self._step(rank)
            for each in _accounts(own, child._death(rank)):
                evidence.accounts.append(each._replace(who=each.who._replace(path=(step, *each.who.path))))
            earlier.update(each for each in child._evidence.earlier if each[1].accounts[0].who.pid not in pids)
            evidence.notes += child._evidence.notes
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
    return failure if isinstance(failure, ProcessFailure) else ProcessFailure._like(failure, failure.error_file)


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
                failures[other] = ProcessFailure._like(error.failures[other], path)
            elif os.path.isfile(path):
                failures[other] = ProcessFailure(local_rank, 0, 1, path)
    return ChildFailedError(str(getattr(error, "name", "child")), failures)


def _listing(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def ranked(error: BaseException, rules: Sequence[Rule]) -> Report:
    ours = adopted(error)
    return diagnose(ours._evidence(), rules) if rules else ours.report
