"""Which exception of a chain leads, whether it was recorded or printed."""

import pytest

import errorkit
from support import explain_log, functions, python

HEAD = """
import errorkit, shutil, subprocess
def load(): return {}["x"]
def fail_politely(): raise RuntimeError("polite")
def close(): raise OSError("not open")
class Session:
    def __enter__(self): pass
    def __exit__(self, *error): raise OSError("not open")
@errorkit.record
def main(): fit()
def fit():
"""
MASKED, DELIBERATE = ("KeyError: 'x'", ["main", "fit", "load"]), "RuntimeError: {} (caused by KeyError: 'x')"
CASES = {
    "from": (
        "try: load()\n    except KeyError as error: raise RuntimeError('bad') from error",
        (DELIBERATE.format("bad"), ["main", "fit", "load"]),
    ),
    "raise in the handler": (
        "try: load()\n    except KeyError:\n        raise RuntimeError('bad')",
        (DELIBERATE.format("bad"), ["main", "fit", "load"]),
    ),
    "from an error in a library": (
        "try: shutil.copy('a', 'b')\n    except OSError as error: raise RuntimeError('bad') from error",
        ("RuntimeError: bad (caused by FileNotFoundError: [Errno 2] No such file or directory: 'a')", ["main", "fit"]),
    ),
    "an exit in Click's manner": ("try: load()\n    except KeyError: raise type('Exit', (Exception,), {})(1)", MASKED),
    "a helper that raises": (
        "try: load()\n    except KeyError: fail_politely()",
        (DELIBERATE.format("polite"), ["main", "fit", "fail_politely"]),
    ),
    "accident in except": ("try: load()\n    except KeyError: None.log()", MASKED),
    "clean-up that raises": ("try: load()\n    finally: close()", MASKED),
    "__exit__": ("with Session(): load()", MASKED),
    "masked twice": ("try:\n        with Session(): load()\n    finally: None.log()", MASKED),
    "a wrapper from its cause": (
        "try: load()\n    except KeyError as error: raise subprocess.CalledProcessError(1, 'x') from error",
        ("KeyError: 'x'", ["fit", "load"]),
    ),
    "the end of an iterator masks nothing": ("try: next(iter(()))\n    except StopIteration: load()", MASKED),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_the_lead(body, expected, error_path):
    printed = python(HEAD.replace(": raise", ":\n        raise") + f"    {body}\nmain()").stderr
    for root in (errorkit.explain(error_path).root_cause, explain_log(printed).root_cause):
        assert (root.summary, [name for name in functions(root) if name not in ("<module>", "wrapper")]) == expected


def test_a_lost_connection_in_the_jobs_own_words_is_still_fallout():
    printed = python(
        "try: raise BrokenPipeError\nexcept OSError as error: raise RuntimeError('sync') from error"
    ).stderr
    assert explain_log(printed).root_cause.role == "fallout"


@pytest.mark.parametrize(
    ("newer", "lead"),
    [("AttributeError: a", "OSError: old"), ("RuntimeError: a", "RuntimeError: a (caused by OSError: old)")],
)
def test_with_no_source_the_type_decides(newer, lead):
    part = 'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n{}\n'
    log = (
        part.format("OSError: old")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + part.format(newer)
    )
    assert explain_log(log).root_cause.summary == lead
