"""Python's tracebacks, as the interpreter, rich, IPython and pytest print them."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

from ... import limits
from ...model import Chaining, Frame
from .failures import LoggedFailure, PartialError
from .lines import Line, Origin

MARKERS = ("most recent call", 'File "', "File “", "File &quot;", 'File \\"')

_HEADER = re.compile(
    r"[╭─+\- ]*(?P<quoted>Original )?(?:Exception Group )?Traceback (?:of TorchScript.{0,30})?\(most recent call last\)"
)
_FRAME = re.compile(
    r"File [\"“](?P<file>[^\"”]*)[\"”], line (?P<line>\d{1,9})(?!\d* in )"
    # A web page drops <module>, and then the source line follows "in".
    r"(?:, in(?: (?P<function><[^<>]{1,80}>|\w+(?:\.\w+)*(?![\w.(\[]| =)))?)?"
)
_RICH_FRAME = re.compile(r"(?P<file>\S.*):(?P<line>\d{1,9}) in ?(?P<function>\S+)$")
_IPYTHON_FRAME = re.compile(
    r"(?:File (?P<file>\S.{0,500}?):\d+|(?P<cell>(?:Cell|Input) In ?\[\d+\])(?:, line \d+)?|(?P<old>\S+(?:\.pyx?|>)))"
    r"(?:,? in (?P<function>[\w.]+|<[^>]+>).*)?$"
)
_POINTED_LINE = re.compile(r"(?:❱|-*>) +(?P<line>\d{1,9}) ?[│| ]*(?P<code>.*)")
_GUTTER = re.compile(r"\s*[|│+](?: |$)")
_FILLER = re.compile(r"[\^~ ]+$|\[Previous line repeated|\.\.\.<\d+ lines>\.\.\.")
_CARETS = re.compile(r" [~^]*\^[~^]*(?= |$)")

NAME = r"(?:[A-Za-z_][\w$]*\.|<locals>\.){0,12}[A-Za-z_][\w$]{0,100}"
ENDING = r"(?:Error|Exception|Exit|Interrupt|Warning|Timeout|Failure|Group|Iteration|\.(?:\w*error|timeout|Empty))"
_EXCEPTION = re.compile(rf"(?P<type>{NAME}(?:\([\w.]+\))?)(?:(?P<colon>:)(?: +|$)(?P<message>.*)|$)")
_EXCEPTION_WITHIN = re.compile(rf"(?<![^ ])(?P<type>{NAME}(?:\([\w.]+\)(?=:))?)(?=(?P<colon>:(?: |$))| |$)")
_SURE_NAME = re.compile(rf"{ENDING}(?:\(.*\))?$")
_POSSIBLE_NAME = re.compile(r"(?:^|\.)_?[A-Z]+[a-z]\w*$")
_DOUBLED = re.compile(r"^([\w.]{1,100}?(?:Error|Exception))\1+(?:: ?)*")

_LINKS: dict[str, Chaining] = {"During handling of the above": "context", "The above exception was the ": "cause"}
_HEADING = re.compile(
    r"Exception in thread (?P<thread>[^\"].{0,200}):$|Process (?P<process>\S{1,100}):$"
    r"|(?P<ignored>Exception ignored|Error in atexit\.|--- Logging error ---|Error in sys\.excepthook)"
)
_ENDS_MESSAGE = re.compile(r"\s*(?:\+-|===|```|[\w.]*RemoteTraceback:$)")
_INTRODUCES = re.compile(r'(?::|"""|:\n-{20,}(?:\n\w+)?)$')  # papermill puts a rule and a name after the colon.
_SPAWNED = re.compile(r"-- Process (\d{1,9}) terminated with the following error:")
_TOP_LEVEL = (None, "<module>", "_run_module_as_main", "_bootstrap")
_PATIENCE = 50  # Lines of other output that may fall within a traceback.

PYTEST_MARKERS = ("= FAILURES =", "= ERRORS =", "E   ", "___ ")

_TEST_TITLE = re.compile(r"_{3,} \S.* _{3,}$")
_DEFINITION = re.compile(r"(?:async )?def (\w+)\(")
_PLACE = re.compile(r"(?P<file>[^\s:]+\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+)| \w*|)$")
_RAISED = re.compile(rf"E +(?:(?P<type>{NAME})(?:: |$))?(?P<message>.*)")


@functools.lru_cache(maxsize=4096)
def _frame(file: str, line: str | int | None, function: str | None, code: str | None = None) -> Frame:
    """Ranks print the same frames, so they share them."""
    return Frame(function, file or None, int(line) if line else None, code and limits.cut(code, limits.VALUE_CHARS))


class Tracebacks:
    """The tracebacks in one stream of lines.

    Processes with no prefix write into one stream at once. Nothing says whose frame is whose, so tracebacks
    that overlap share all their frames, and each still ends in its own exception.
    """

    def __init__(self, begin_failure: Callable[[], LoggedFailure], found: Callable[[LoggedFailure], None]) -> None:
        """`begin_failure` makes a failure at the line being read, and `found` gets those that turn out to be real."""
        self._begin_failure, self._found = begin_failure, found
        self.last: LoggedFailure | None = None
        self.subject: Origin | None = None  # Whose traceback the writer of this stream is about to show.
        self._outer = 0  # How many of the last chain's errors quote the rest.
        self._in_message = False
        self._link: Chaining | None = None
        self._heading: re.Match[str] | None = None
        self.reset()

    def reset(self) -> None:
        self._error = PartialError()
        self._open = self._strays = self._indent = 0
        self._start: LoggedFailure | None = None
        self._awaits_code = self._ended = self._quoting = False
        self._style = self._carry = ""

    @property
    def busy(self) -> bool:
        return self._start is not None

    def so_far(self) -> tuple[Frame, ...] | None:
        """Return the frames of the open traceback, if it is a plain one that has had nothing but frames."""
        frames = self._error.frames
        if self._open != 1 or self._strays or self._style or self._ended or (frames and self._indent != 2):
            return None
        return tuple(frames)

    def take(self, frames: tuple[Frame, ...]) -> None:
        """Go on as if the lines that gave `so_far` these frames had been read again."""
        self._error.frames, self._indent, self._awaits_code = frames, 2, frames[-1].code is None

    def read(self, line: Line) -> bool:
        """Take `line` if it is part of a traceback."""
        text = line.text
        if gutter := _GUTTER.match(text):
            text = text[gutter.end() :].rstrip("│| " if self._style == "rich" else " ")
        words = text.lstrip()
        if words.startswith("**") and words.endswith("**") and words[2:3] != "*":  # Made bold for a web page.
            text = words = words[2:-2]
        if not words:
            self._in_message = self._in_message and self._introduces_more()
            self._carry = ""
            return True
        if frame := _FRAME.match(words):
            self._add_frame(frame, len(text) - len(words))
        elif header := _HEADER.match(words):
            self._begin(header, words)
        elif self._start is not None and self._continue(words, len(text) - len(words), bool(gutter)):
            pass
        elif link := _LINKS.get(words[:28]):
            self._link, self._in_message = link, False
        elif heading := _HEADING.match(words):
            self._heading, self._in_message = heading, False
        elif spawned := _SPAWNED.match(words):
            if self.last is not None:
                self.last.origin = self.last.origin._replace(rank=int(spawned[1]))
                self.extend_message(line, True)
            self.subject = line.origin._replace(rank=int(spawned[1]))
        else:
            return False
        return True

    def extend_message(self, line: Line, plain: bool) -> bool:
        """Add a line that nothing else has claimed to the last exception's message, or else close that."""
        text, last = line.text, self.last
        logged = last is not None and line.time is not None and last.time is None
        self._in_message &= plain and not logged and not _ENDS_MESSAGE.match(text)
        if self._in_message and last is not None:
            error = last.errors[-1 - self._outer]
            # With no colon there is no message, unless another process wrote between the type and the colon.
            if not (error.message or text.startswith(": ")):
                self._in_message = False
                return False
            # Past the limit, only indentation shows that a line is still part of it.
            kept = error.extend("\n" + (text if error.message else text.removeprefix(": ")))
            self._in_message = kept or text.startswith((" ", "\t"))
        return self._in_message

    def abandon(self) -> None:
        """At the end of the log, report the traceback that is open, if it has no exception line."""
        if self._start and self._open and self._error.frames and not (self._ended or self._quoting):
            self._error.message = "A traceback is cut off before its exception"
            self._start.errors = [self._error]
            self._found(self._start)

    def _introduces_more(self, frames_follow: bool = False) -> bool:
        message = self.last.errors[-1 - self._outer].message if self.last else ""
        # Ray quotes frames with no header, after a line that names the task.
        return bool(_INTRODUCES.search(message[-200:])) or message == " " or (frames_follow and "ray::" in message)

    def _begin(self, header: re.Match[str] | None, words: str = "") -> None:
        if self._open and header and not self._style:
            self._open += 1
            self._strays = 0
            return
        quoting = self._in_message and (bool(header and header["quoted"]) or self._introduces_more(header is None))
        self.reset()
        self._start, self._quoting, self._open, self._in_message = (
            self._begin_failure(),
            quoting,
            int(bool(header)),
            False,
        )
        if header and not words.startswith(":", header.end()):
            self._style = "rich" if words.endswith(("╮", "+", "─")) else "ipython"

    def _add_frame(self, frame: re.Match[str], indent: int) -> None:
        if self._start is None:  # The head of the log is cut off, or this is a syntax error, or Ray's message.
            self._begin(None)
        self._indent, self._strays, self._style = indent, 0, ""
        code, exception = _split_flattened(frame.string[frame.end() :].strip())
        self._error.add_frame(_frame(frame["file"], frame["line"], frame["function"], code))
        self._awaits_code = not code
        if exception:
            self._end(*exception)

    def _continue(self, words: str, indent: int, in_gutter: bool) -> bool:
        if _FILLER.match(words):
            return True
        if self._style and self._decorated(words, in_gutter):
            return True
        if self._open > 1 or self._ended:
            words = _DOUBLED.sub(r"\1: ", words.replace("^", "").lstrip())
        exception = _EXCEPTION.match(words)
        if exception and self._is_exception(exception, indent):
            self._end(exception["type"], exception["message"] or (" " if exception["colon"] else ""))
            return True
        if self._error.frames and not self._style:
            if self._awaits_code and indent >= self._indent:
                function, file, number, *_ = self._error.frames[-1]
                self._error.replace_frame(_frame(file, number, function, words))
                self._awaits_code = False
                return True
            if indent > self._indent:
                return True
        self._strays += 1
        if self._strays > (_PATIENCE if self._open else 3):
            self.reset()
        return False

    def _is_exception(self, exception: re.Match[str], indent: int) -> bool:
        if _SURE_NAME.search(exception["type"]):
            if self._style or indent < self._indent:
                return True
            return not self._awaits_code if exception["colon"] and indent > self._indent else indent == self._indent
        # Any class can be raised, but "Loss: 0.3" from another process has the same form.
        if not _POSSIBLE_NAME.search(exception["type"]) or not self._error.frames or self._strays > 3:
            return False
        named = exception["type"].rpartition(".")[2] in (self._error.frames[-1].code or "")
        if not (named or "." in exception["type"] or re.search("[a-z][A-Z]", exception["type"])):
            return False
        return bool(self._style) or indent < self._indent or (indent == self._indent and not self._awaits_code)

    def _decorated(self, words: str, in_gutter: bool) -> bool:
        """Read a line of rich's or IPython's form, which show several lines of source and point at one."""
        if pointed := _POINTED_LINE.match(words):
            if self._error.frames:
                function, file, *_ = self._error.frames[-1]
                self._error.replace_frame(_frame(file, pointed["line"], function, pointed["code"]))
        elif words[0].isdigit() or words[0] in "│╭╰(" or words.startswith("+-"):
            pass
        elif self._style == "rich" and in_gutter:
            self._carry = (self._carry + words)[-1000:]  # A long path is wrapped.
            if frame := _RICH_FRAME.match(self._carry):
                self._error.add_frame(_frame(frame["file"], frame["line"], frame["function"]))
                self._carry = ""
        elif self._style == "ipython" and (frame := _IPYTHON_FRAME.match(words)):
            file = frame["file"] or frame["cell"] or frame["old"]
            self._error.add_frame(_frame(file, None, frame["function"] or "<module>"))
        else:
            return False
        return True

    def _end(self, type: str, message: str) -> None:
        assert self._start is not None
        frames = tuple(dict.fromkeys(self._error.frames) if self._open > 1 or self._ended else self._error.frames)
        error = PartialError(type, message, frames)
        if self.last is not None and (self._quoting or self._link) and len(self.last.errors) < 2 * limits.CHAIN:
            self._join(self.last, error)
        else:
            self.last, self._outer = self._introduce(self._start, error), 0
            self._found(self.last)
        # Only the interpreter prints a traceback from the top of the stack, and only PyTorch's hook adds a rank.
        from_the_top = frames and (frames[0].function in _TOP_LEVEL or self.last.stream.rank is not None)
        if from_the_top and not self._outer and (self._open or type == "SyntaxError"):
            self.last.ended = self.last.ended or "process"
        self._link, self._heading, self._in_message = None, None, True
        if self._open > 1:
            self._open, self._ended, self._quoting = self._open - 1, True, False
        else:
            self.reset()

    def _join(self, last: LoggedFailure, error: PartialError) -> None:
        """Add `error` to a chain. A traceback that a message quotes is older than the error which quotes it."""
        if self._quoting and not self._link:
            quoter = last.errors[-1 - self._outer]
            error.link, quoter.link = quoter.link and "cause", "quote"
            self._outer += 1
        else:
            error.link = self._link
            # The quoted chain has ended if the error now being raised has the quoting error's callers above it.
            if self._outer and error.frames and error.frames[0].function in _TOP_LEVEL[1:]:
                self._outer = 0
        last.errors.insert(len(last.errors) - self._outer, error)

    def _introduce(self, start: LoggedFailure, error: PartialError) -> LoggedFailure:
        # Tracebacks that overlap share a start, and the first to end has taken it.
        failure = replace(start, ended=None, ignored=False, thread=None, work=None) if start.errors else start
        failure.errors, failure.origin, self.subject = [error], self.subject or start.stream, None
        # Nothing can leave a finalizer, whether or not the line that says so has survived.
        in_finalizer = error.frames and error.frames[0].function == "__del__"
        if in_finalizer or (self._heading and self._heading["ignored"]):
            failure.ignored = True
        elif self._heading:
            failure.ended, failure.thread = "thread", self._heading["thread"] or self._heading["process"]
        return failure


def _split_flattened(rest: str) -> tuple[str | None, tuple[str, str] | None]:
    """Split what follows a frame on its own line into the source line and, if it is there, the exception."""
    if not rest:
        return None, None
    for tried, word in enumerate(_EXCEPTION_WITHIN.finditer(rest)):
        name, before = word["type"], rest[: word.start()]
        sure = _SURE_NAME.search(name)
        if tried > 200:
            break
        if not (sure or (word["colon"] and _POSSIBLE_NAME.search(name))):
            continue
        balanced = before.count('"') % 2 == 0 and (before.count("(") <= before.count(")") or (sure and word["colon"]))
        if balanced and not before.endswith(("raise ", "except ", "= ", "class ", ", ", "import ")):
            message = rest[word.end() :].lstrip(": ").rstrip(" |+") if word["colon"] else ""
            return _CARETS.sub("", before).strip(" |") or None, (name, message or (" " if word["colon"] else ""))
    return _CARETS.sub("", rest).strip(" |") or None, None


class FailedTest:
    """The section about one test, from its title to the next."""

    def __init__(self, failure: LoggedFailure, found: Callable[[LoggedFailure], None]) -> None:
        self._failure, self._found = failure, found
        self._failure.ended = "process"
        self._error = PartialError()
        self._function: str | None = None
        self.patience = 200

    @staticmethod
    def starts(text: str) -> bool:
        return text.startswith("___") and bool(_TEST_TITLE.match(text))

    def read(self, text: str) -> bool:
        """Take `text`, unless the traceback is over."""
        self.patience -= 1
        errors = self._failure.errors
        if self.patience < 0 or text.startswith(("===", "---", "___", "Traceback (most")):
            self.patience = 0
            return False
        if text.startswith(("During handling of", "The above exception")) and 0 < len(errors) < limits.CHAIN:
            self._error = PartialError(link="context" if text.startswith("During") else "cause")
        elif (raised := _RAISED.match(text)) and self._error.type is None:
            self._error.type, self._error.message = raised["type"] or "AssertionError", raised["message"]
            errors.append(self._error)
            if len(errors) == 1:
                self._found(self._failure)
        elif definition := _DEFINITION.match(text):
            self._function = self._function or definition[1]
        elif place := _PLACE.match(text):
            self._error.add_frame(Frame(place["function"] or self._function, place["file"], int(place["line"])))
            self._function, self.patience = None, 200
        return True
