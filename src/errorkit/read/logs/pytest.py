"""pytest's long and short tracebacks."""

import re
from collections.abc import Callable

from ... import limits
from ...model import Frame
from .python import NAME
from .sighting import Draft, Sighting

MARKERS = ("= FAILURES =", "= ERRORS =", "E   ", "___ ")

_TITLE = re.compile(r"_{3,} \S.* _{3,}$")
_DEFINITION = re.compile(r"(?:async )?def (\w+)\(")
_PLACE = re.compile(r"(?P<file>[^\s:]+\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+)| \w*|)$")
_RAISED = re.compile(rf"E +(?:(?P<type>{NAME})(?:: |$))?(?P<message>.*)")


class FailedTest:
    """The section about one test, from its title to the next."""

    def __init__(self, sighting: Sighting, found: Callable[[Sighting], None]) -> None:
        self._sighting, self._found = sighting, found
        self._sighting.ended = "process"
        self._draft = Draft()
        self._function: str | None = None
        self.patience = 200

    @staticmethod
    def starts(text: str) -> bool:
        return text.startswith("___") and bool(_TITLE.match(text))

    def read(self, text: str) -> bool:
        """Take `text`, unless the traceback is over."""
        self.patience -= 1
        errors = self._sighting.errors
        if self.patience < 0 or text.startswith(("===", "---", "___", "Traceback (most")):
            self.patience = 0
            return False
        if text.startswith(("During handling of", "The above exception")) and 0 < len(errors) < limits.CHAIN:
            self._draft = Draft(link="context" if text.startswith("During") else "cause")
        elif (raised := _RAISED.match(text)) and self._draft.type is None:
            self._draft.type, self._draft.message = raised["type"] or "AssertionError", raised["message"]
            errors.append(self._draft)
            if len(errors) == 1:
                self._found(self._sighting)
        elif definition := _DEFINITION.match(text):
            self._function = self._function or definition[1]
        elif place := _PLACE.match(text):
            self._draft.add_frame(Frame(place["function"] or self._function, place["file"], int(place["line"])))
            self._function, self.patience = None, 200
        return True
