"""The rank whose collective is not that of the others, by PyTorch's flight recorder."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from ..evidence import Account, Collective, What
from ..model import Error
from ..tree import Tree

T = TypeVar("T")
REASON = "PyTorch's flight recorder shows that its collective is not that of the others."
_EVEN = ("all_reduce", "broadcast", "reduce", "all_gather")  # In the rest, ranks may rightly send different amounts.


def odd_call(calls: Iterable[tuple[T, Collective]]) -> tuple[T, str] | None:
    """Return the one caller that differs from two or more others, and how."""
    numbered: dict[object, list[tuple[T, Collective]]] = defaultdict(list)
    for caller, call in calls:
        if call.name:
            numbered[call.group, call.number].append((caller, call))
    for members in numbered.values():
        (usual, count), *rest = Counter(_signature(call) for _, call in members).most_common()
        if rest and count == len(members) - 1 > 1:
            caller, odd = next(pair for pair in members if _signature(pair[1]) != usual)
            if odd.name != usual[0]:
                return caller, f"its collective {odd.number} is {odd.name}, and that of the others is {usual[0]}"
            mine, theirs = (odd.dtype, usual[2]) if odd.elements == usual[1] else (f"{odd.elements} elements", usual[1])
            return caller, f"it sent {mine} to {odd.name} {odd.number}, and the others {theirs}"
    return None


def _signature(call: Collective) -> tuple[object, object, object]:
    return (call.name, call.elements, call.dtype) if call.name in _EVEN else (call.name, None, None)


def behind_an_abort(tree: Tree) -> Account | None:
    """Gloo aborts the rank that receives too much, which need not be the one that is wrong."""
    calls = [(each, call) for each in tree.ranks() for call in each.collectives]
    # Only its neighbours may have had time to report. If they differ, it sides with the one that sent less.
    least = {
        (call.group, call.number): (each, call)
        for each, call in sorted(calls, key=lambda pair: -(pair[1].elements or 0))
    }
    if not (found := odd_call(calls) or odd_call([*calls, *least.values()])):
        return None
    process, words = found
    what = What(chain=(Error("Collective mismatch", words, process.stack),))
    return process.inferred(what)._replace(inference=REASON)
