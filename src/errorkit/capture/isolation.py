"""Give the hook modules of its own, which the job can neither see nor patch.

A job's tests replace `time.monotonic`, `os.unlink` and `open`, and count the calls. gevent, freezegun and pyfakefs
rewrite whatever they find in sys.modules, and a script's folder may hold a `json.py`. So the hook runs with its
own built-ins, whose `__import__` hands out copies: made at start-up of what Python has loaded by then, and read
afresh from the standard library's folder for the rest.
"""

import _imp
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FunctionType, ModuleType
    from typing import Any
else:
    CodeType, FunctionType, ModuleType = type(sys._getframe().f_code), type(lambda: None), type(sys)

_PACKAGE = "_errorkit"
_PYTHON = ("genericpath", os.path.__name__, "os")
_COPIED = ("_signal", "_thread", "atexit", "faulthandler", "gc", "stat", "time", *_PYTHON)
_LIBRARY = os.path.dirname(os.__file__)
_importlib, _machinery = sys.modules["_frozen_importlib"], sys.modules["_frozen_importlib_external"]
_modules: "dict[str, ModuleType]" = {}


def load_hook(package_folder: str, own_code: CodeType) -> ModuleType:
    _modules["builtins"] = _new("builtins", {**vars(builtins), "__import__": _import})
    for name in _COPIED:
        _modules[name] = _new(name, {**vars(__import__(name)), "__builtins__": vars(_modules["builtins"])})
    for name in _PYTHON:
        _rebind(vars(_modules[name]))
    os_copy: Any = _modules["os"]
    os_copy.environ = object.__new__(type(os.environ))  # The same variables, without a patched `get`.
    vars(os_copy.environ).update(vars(os.environ))
    _modules["sys"] = _live_sys(modules=_modules)
    _modules[_PACKAGE] = _new(_PACKAGE, {"__path__": [package_folder]})  # Its __init__ never runs.
    _rename(own_code, f"{_PACKAGE}.capture.isolation")
    return _module(f"{_PACKAGE}.capture.hook")


def _new(name: str, contents: "dict[str, Any]") -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def _rebind(names: "dict[str, Any]") -> None:
    """Have the functions of a copied module use the other copies."""
    for name, value in names.items():
        if type(value) is ModuleType:
            names[name] = _modules.get(value.__name__, value)
        elif type(value) is FunctionType and value.__module__ in _PYTHON:
            home = vars(_modules[value.__module__])
            names[name] = FunctionType(value.__code__, home, name, value.__defaults__, value.__closure__)
            names[name].__kwdefaults__ = value.__kwdefaults__


def _live_sys(**replaced: object) -> ModuleType:
    """Return a `sys` whose functions are those of now, and whose data stays the interpreter's."""
    functions = {name: value for name, value in vars(sys).items() if type(value) is type(len)}
    return _new("sys", {**functions, "__getattr__": sys.__getattribute__, **replaced})


_hooks_sys = _live_sys()  # The hook looks at the job's modules. The standard library's copies see only each other.


def _import(name: str, importer: "Any" = None, _: object = None, wanted: "Any" = (), level: int = 0) -> ModuleType:
    if wanted is not None and not wanted:  # C code that the job called through a stand-in, such as sys.excepthook.
        return builtins.__import__(name)
    if name == "sys" and importer["__name__"].startswith(_PACKAGE):
        return _hooks_sys
    if level:
        name = f"{importer['__package__'].rsplit('.', level - 1)[0]}.{name}".rstrip(".")
    module = _module(name)
    for each in wanted or ():
        if hasattr(module, "__path__") and not hasattr(module, each):
            _module(f"{name}.{each}")
    return module if wanted else _modules[name.partition(".")[0]]


def _module(name: str) -> ModuleType:
    if name not in _modules:
        parent, _, child = name.rpartition(".")
        if name in sys.builtin_module_names:
            _modules[name] = sys.modules.get(name) or _create_builtin(name)
        elif not parent:
            _execute(name, _LIBRARY)
        else:
            folder = _module(parent).__path__[0]
            setattr(_modules[parent], child, _modules.get(name) or _execute(name, folder))
    return _modules[name]


def _create_builtin(name: str) -> ModuleType:
    module = _imp.create_builtin(_importlib.ModuleSpec(name, None))
    _imp.exec_builtin(module)
    return module


class _Loader(_machinery.SourceFileLoader):  # type: ignore[misc,name-defined]
    def get_data(self, path: str) -> bytes:
        # The default goes through the job's `__import__`.
        with open(path, "rb", buffering=0) as file:
            data: bytes = file.read()
        return data


def _rename(code: CodeType, name: str) -> None:
    """Coverage tools pass over a file name in angle brackets. errorkit's own tests do want the hook measured."""
    if not _modules["os"].environ.get("ERRORKIT_STRICT"):
        _imp._fix_co_filename(code, f"<{name[1:].replace('.', '/')}.py>")  # type: ignore[attr-defined]


def _execute(name: str, folder: str) -> ModuleType:
    paths = _modules["os"].path
    stem = paths.join(folder, name.rpartition(".")[2])
    module = _new(name, {"__builtins__": vars(_modules["builtins"]), "__package__": name.rpartition(".")[0]})
    if not paths.isfile(path := f"{stem}.py"):
        path, module.__package__, module.__path__ = paths.join(stem, "__init__.py"), name, [stem]
        if not paths.isfile(path):  # As for an extension, which the standard library can do without.
            raise ImportError(name)
    code = _Loader(name, path).get_code(name)
    if name.startswith(_PACKAGE):
        _rename(code, name)
    _modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        del _modules[name]
        raise
    return module
