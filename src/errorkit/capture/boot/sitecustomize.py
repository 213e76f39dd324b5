"""Python runs this at start-up in every descendant of `errorkit run`, which puts this folder on PYTHONPATH.

It must parse on Python 2.7, and leave an interpreter that it cannot serve as it found it.
"""

import os
import sys

_BOOT = os.path.join("errorkit", "capture", "boot")


def _is_main_interpreter():  # type: () -> bool
    """A subinterpreter runs this file too, and may not end with a thread of ours in it. It may not handle signals."""
    try:
        signal = __import__("_signal")
        signal.set_wakeup_fd(signal.set_wakeup_fd(-1))
    except ValueError:
        return False
    return True


def _install_hook():  # type: () -> None
    # errorkit may be missing from this environment, or be there in another version. So nothing is imported by name.
    capture = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    path = os.path.join(capture, "isolation.py")
    code = sys.modules["_frozen_importlib_external"].SourceFileLoader("isolation", path).get_code("isolation")
    isolation = type(sys)("isolation")
    vars(isolation)["__builtins__"] = dict(vars(sys.modules["builtins"]))
    exec(code, vars(isolation))
    isolation.load_hook(os.path.dirname(capture), code).install()


def _run_hidden_sitecustomize():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    # Python 2 empties a module that nothing refers to, even while it runs.
    sys.modules["_errorkit_sitecustomize"] = ours
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _main():  # type: () -> None
    sys.path[:] = [folder for folder in sys.path if not folder.endswith(_BOOT)]
    try:
        if sys.hexversion >= 0x03080000 and _is_main_interpreter():
            _install_hook()
    except Exception:
        if os.environ.get("ERRORKIT_STRICT"):
            raise
    _run_hidden_sitecustomize()


_main()
