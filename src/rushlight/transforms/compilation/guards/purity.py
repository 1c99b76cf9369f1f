"""What is known about code without reading it. Native code that is not listed here is impure."""

from __future__ import annotations

import os
from enum import Enum, auto
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, ModuleType, WrapperDescriptorType
from typing import Any


class Purity(Enum):
    # It depends only on what it is given. Its globals are constants and caches, and go unguarded.
    TRUSTED = auto()
    # Neither it nor anything that it calls bears on a result: it is output, or an import.
    IGNORED = auto()
    IMPURE = auto()
    # Python code is judged by what it is seen to do. So is all that is not listed.
    OBSERVED = auto()


# By dotted name. The longest match counts.
_NAMES = {
    Purity.TRUSTED: """
        rushlight rushlight.data.transforms numpy ml_dtypes einops array_api_compat array_api_extra
        builtins abc _abc array _bisect cmath _collections collections.OrderedDict collections.deque
        collections.defaultdict collections._tuplegetter _contextvars datetime enum _functools
        functools.partial functools._lru_cache_wrapper _hashlib _heapq itertools _json math
        operator _operator re _sre _string _struct types.SimpleNamespace types.GenericAlias
        types.UnionType typing _typing unicodedata _warnings _weakref weakref.ReferenceType zlib
        _thread.lock _thread.RLock _thread._local posix.fspath nt.fspath
        sys.getrecursionlimit sys.exc_info sys.intern sys.version_info sys.float_info sys.flags""",
    Purity.IGNORED: """
        importlib._bootstrap importlib._bootstrap_external _frozen_importlib llvmlite
        _frozen_importlib_external logging.Logger._log warnings _py_warnings rushlight.backends""",
    Purity.IMPURE: """
        numpy.random numpy.fromfile numpy.memmap numpy.datetime64 numpy.lib._npyio_impl
        numpy.lib._format_impl numpy.ndarray.tofile numpy.ndarray.dump
        builtins.input builtins.breakpoint builtins.cell
        builtins.frame builtins.coroutine datetime.date.today datetime.datetime.now
        datetime.datetime.utcnow queue concurrent threading.Condition threading.Thread
        builtins.globals builtins.__import__ importlib.import_module""",
    Purity.OBSERVED: "rushlight.io rushlight.data",
}
_PURITY = {name: purity for purity, names in _NAMES.items() for name in names.split()}
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_HEAP_TYPE = 1 << 9  # The flag that every class written in Python has.
_REMEMBERED = 8192  # More than the modules and functions behind any one model.


@lru_cache(_REMEMBERED)
def purity_of(name: str) -> Purity:
    while name and name not in _PURITY:
        name = name.rpartition(".")[0]
    return _PURITY.get(name, Purity.OBSERVED)


@lru_cache(_REMEMBERED)
def is_trusted_module(name: object) -> bool:
    if not isinstance(name, str) or name == "builtins":  # Which is where `exec` puts things.
        return False
    return purity_of(name) is Purity.TRUSTED or name.startswith("namedtuple_")


def is_standard(code: CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD) and "-packages" not in code.co_filename


def is_native(kind: type) -> bool:
    """Whether the class itself, whatever its bases, is not written in Python."""
    makers = (vars(kind).get("__new__"), vars(kind).get("__init__"))
    return not kind.__flags__ & _HEAP_TYPE or any(
        isinstance(x, BuiltinFunctionType | WrapperDescriptorType)
        and kind in (getattr(x, "__self__", None), getattr(x, "__objclass__", None))
        for x in makers
    )


def native_name(x: Any) -> str:
    """The dotted name of a native class, function or method. A method goes by its first owner."""
    owner = getattr(x, "__objclass__", None) or getattr(x, "__self__", None)
    if isinstance(x, type) or owner is None or isinstance(owner, ModuleType):
        return f"{x.__module__ or getattr(owner, '__name__', '')}.{x.__name__}"
    kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    kind = next((kind for kind in kinds if x.__name__ in vars(kind)), kinds[0])
    return f"{native_name(kind)}.{x.__name__}"


def is_pure(x: Any) -> bool:
    """Whether a native function, or what is not observed of a class, is known to hide no state."""
    if not isinstance(x, type):
        return purity_of(native_name(x)) is Purity.TRUSTED
    return issubclass(x, BaseException) or all(
        purity is Purity.TRUSTED if is_native(base) else purity is not Purity.IMPURE
        for base in x.__mro__
        for purity in [purity_of(native_name(base))]
    )
