"""Since when a thread has been in each of its calls, from looks at its stack. docs/formats.md has the events."""

from __future__ import annotations

from .. import limits
from .journal import line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    Place = tuple[str, str, int]  # A file, a function and a line.

SECOND = 10**9
_BUSY_SHARE = 0.05  # Of one core.


class Load:
    """Whether a CPU clock has been running over the last second or two."""

    def __init__(self) -> None:
        self.busy, self._since, self._used = False, 0, 0

    def step(self, used: int, now: int) -> None:
        if now - self._since > SECOND:
            self.busy = bool(self._since) and used - self._used > _BUSY_SHARE * (now - self._since)
            self._since, self._used = now, used


class _Call:
    def __init__(self, place: Place, now: int) -> None:
        self.place, self.entered, self.arrived = place, now, now
        self.left: dict[int, int] = {}  # When it left each line that it has been seen at.


class Trail:
    def __init__(self, name: str | None = None, daemon: bool = False) -> None:
        self._name, self._daemon = name, daemon
        self._calls: list[_Call] = []
        self._longest: dict[Place | None, int] = {}  # Of the stays at each line, and under None, of the sleeps.
        self._used: int | None = None
        self.woke, self.load = 0, Load()
        self.native: list[str] = []  # The functions of C beneath its calls, if they were read.

    def step(self, stack: list[Place], used: int | None, now: int) -> bool:
        """Take in a stack, outermost call first, and the thread's CPU time. Returns whether the stack has changed."""
        del stack[limits.FRAMES // 2 : -limits.FRAMES // 2]
        calls, same = self._calls, 0
        while same < len(calls) and same < len(stack) and calls[same].place == stack[same]:
            same += 1
        if moved := same < max(len(calls), len(stack)):
            for call in calls[same:]:
                self._remember(call.place, now - call.arrived)
            if same < min(len(calls), len(stack)) and (call := calls[same]).place[:2] == stack[same][:2]:
                call.left[call.place[2]], call.place, call.arrived = now, stack[same], now
                same += 1
            calls[same:] = [_Call(place, now) for place in stack[same:]]
        # A loop that sleeps is nearly always seen at its sleep. Only the CPU clock shows that it goes round.
        if moved or used is None or used != self._used:
            if moved:
                self._longest.pop(None, None)
            else:
                self._remember(None, now - self.woke)
            self.woke, self._used = now, used
        self.load.step(used or 0, now)
        return moved

    def _remember(self, place: Place | None, stay: int) -> None:
        if stay > max(SECOND, self._longest.get(place, 0)):
            self._longest[place] = stay

    def marks(self) -> Iterator[tuple[int, int, int]]:
        """Yield all that is true of the thread for now, each thing as a token that ends in when it became so."""
        for depth, call in enumerate(self._calls):
            yield id(self), 2 * depth, call.entered
            yield id(self), 2 * depth + 1, call.arrived
        yield id(self), -1, self.woke

    def stack(self) -> list[Place]:
        return [call.place for call in self._calls]

    def lines_seen(self, until: int) -> int:
        """Count the lines that calls which began by `until` have been seen at."""
        return sum(len({*call.left, call.place[2]}) for call in self._calls if call.entered <= until)

    def text(self, until: int, kernel: str | None = None) -> str:
        """Describe the thread. Times after `until` are left out, as what began then may be over by now."""

        def held(time: int) -> int | None:
            return time if time <= until else None

        fields = {"name": self._name, "daemon": self._daemon or None, "busy": self.load.busy or None, "kernel": kernel}
        rows = [line("thread", **fields, asleep=held(self.woke), usual=self._longest.get(None))]
        for call in self._calls:
            file, function, number = call.place
            left = ",".join(f"{each}:{time}" for each, time in call.left.items()) or None
            times = {"entered": held(call.entered), "arrived": held(call.arrived), "left": left}
            rows.append(
                line("call", file=file, function=function, line=number, **times, usual=self._longest.get(call.place))
            )
        return "".join([*rows, *(line("native", function=each) for each in self.native)])


def kernel_wait(task: int | None) -> str | None:
    """Name the function of Linux in which a thread sleeps."""
    try:
        with open(f"/proc/{task}/wchan", "rb") as file:
            return file.read().decode("ascii", "replace").strip("0") or None
    except OSError:
        return None
