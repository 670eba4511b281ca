"""Keeps Numba's cache on disk fresh, and lets processes share one compilation.

Numba notices a change in a kernel's own file only. So the name under which a kernel is stored
holds a digest of all that it reaches: helpers, intrinsics and constants.

Numba has no public hook for the moment before it compiles, so `Dispatcher.compile` is wrapped.
A version that no longer calls it would compile in every process, and never load a stale kernel.

Before it loads a kernel, Numba also imports its whole compiler and SciPy's BLAS, which takes a
second. Machine code needs neither, so that is skipped. This and `preload` reach into Numba's cache,
and do nothing on a version that we do not know.
"""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

from pointcarlo.file_systems import can_lock

_LONGEST_WAIT = 120  # seconds; after that, the other process is taken to be stuck
_IS_KNOWN = (0, 61) <= numba.version_info.short <= (0, 68)

_not_preloaded: list[Any] = []


def cache_on_disk(dispatcher: Any) -> None:
    """Takes effect at the first call, when the helpers further down the file exist too."""
    function, compile_for = dispatcher.py_func, dispatcher.compile

    @global_compiler_lock
    def load_or_compile(signature: Any) -> Any:
        with ExitStack() as held:
            # Where no folder is writable or locks do not work, the kernel still compiles.
            with suppress(RuntimeError, OSError):
                name = f"{function.__module__}.{function.__name__}.lock"
                # Without locks, FileLock would wait for any file of that name to go away.
                if can_lock(path := _cache_folder(dispatcher) / name):
                    held.enter_context(FileLock(path, _LONGEST_WAIT))
            return compile_for(signature)

    dispatcher.compile = load_or_compile
    _not_preloaded.append(dispatcher)


def preload(package: str) -> None:
    """Loads those of the package's imported kernels that are on disk, ahead of their first call."""
    with global_compiler_lock:
        chosen = [each for each in _not_preloaded if each.__module__.startswith(package)]
        for dispatcher in chosen:
            _not_preloaded.remove(dispatcher)
    for dispatcher in chosen if _IS_KNOWN else ():
        with global_compiler_lock, suppress(RuntimeError, OSError):
            _cache_folder(dispatcher)
            cache, codegen = dispatcher._cache, dispatcher.targetctx.codegen()
            for key in cache._cache_file._load_index():
                if key == cache._index_key(key[0], codegen):  # others are for other processors
                    dispatcher.compile(key[0])


def _cache_folder(dispatcher: Any) -> Path:
    if dispatcher.stats.cache_path is None:
        dispatcher.py_func.__qualname__ += f"_{digest(dispatcher)}"
        dispatcher.enable_caching()
        if _IS_KNOWN:
            _load_without_compiler(dispatcher._cache)
    return Path(dispatcher.stats.cache_path)


def _load_without_compiler(cache: Any) -> None:
    def load_overload(signature: Any, context: Any) -> Any:
        # These two register every symbol that the compiler's modules would.
        import_module("numba.cpython.hashing")
        import_module("numba.core.runtime").rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    cache.load_overload = load_overload


def digest(dispatcher: Any) -> str:
    packages = {name.partition(".")[0] for name in (dispatcher.__module__, __name__)}
    parts = _describe(dispatcher, packages, set())
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _describe(value: Any, packages: set[str], seen: set[Any]) -> Iterator[str]:
    """Texts that change with the code and the values that a kernel would compile in."""
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype | None):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe(item, packages, seen)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_names, value.co_consts), packages, seen)
    elif callable(value):
        function = inspect.unwrap(value)
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if not isinstance(function, FunctionType) or package not in packages:
            yield f"{package} {getattr(function, '__name__', '')}"
        elif function not in seen:
            if is_jitted(value):
                yield repr(sorted(value.targetoptions.items()))
            else:  # an intrinsic or overload, whose file also registers types and operators
                yield inspect.getsource(inspect.getmodule(function) or function)
            seen.add(function)
            yield from _describe((function.__code__, *_named_by(function)), packages, seen)


def _named_by(function: FunctionType) -> Iterator[Any]:
    """Its defaults, its closure, and the globals and their attributes that its code names."""
    yield function.__defaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = list(_names(function.__code__))
    for value in map(function.__globals__.get, names):
        yield tuple(map(vars(value).get, names)) if isinstance(value, ModuleType) else value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
