"""Scalar loops that numba compiles on their first call, and caches on disk.

Marking a loop imports nothing, so a job that calls none never waits for numba.
"""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

# Compiles a function, given the options of `numba.njit` and whether only other loops call it.
Compiler = Callable[[Callable[..., Any], Mapping[str, Any], bool], Any]

_DEFAULTS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
_built: dict[tuple[Compiler, str], Any] = {}


def for_cpu(function: Callable[..., Any], options: Mapping[str, Any], inner: bool) -> Any:
    import numba

    compiled = numba.njit(function, **{**options, "no_cpython_wrapper": inner})
    # numba raises where neither the package's folder nor the user's cache can be written to.
    with suppress(RuntimeError):
        compiled._cache = _forgiving_cache()(function)
    return compiled


@cache
def _forgiving_cache() -> type:
    """numba's own cache raises on a damaged file, in every run from then on."""
    from numba.core.caching import FunctionCache

    class ForgivingCache(FunctionCache):
        def load_overload(self, *arguments: Any) -> Any:
            try:
                return super().load_overload(*arguments)
            # A damaged pickle can raise anything.
            except Exception:
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, *arguments: Any) -> None:
            with suppress(OSError):
                super().save_overload(*arguments)

    return ForgivingCache


class Loop:
    """A function to compile. It may call other loops by their global names, from any file."""

    def __init__(
        self, function: Any, options: Mapping[str, Any], constants: Mapping[str, Any]
    ) -> None:
        self._function, self._options, self._constants = function, options, constants

    def __call__(self, *arguments: Any) -> Any:
        return self._on_cpu(*arguments)

    def given(self, **constants: Any) -> "Loop":
        """The loop with other values for global constants, also in the loops that it calls.

        Branches on such a constant are decided while compiling.
        """
        return Loop(self._function, self._options, {**self._constants, **constants})

    def build(self, compiler: Compiler, *, inner: bool = False) -> Any:
        """The compiled function. Each compiler gets its own copy of the source's function.

        An `inner` one can be called only by other loops, and compiles faster for it.
        """
        name = f"{self._name}_inner" if inner else self._name
        if (compiler, name) not in _built:
            source = self._function
            scope = source.__globals__ | {
                key: value.build(compiler, inner=True) if isinstance(value, Loop) else value
                for key, value in self._inputs.items()
            }
            copy = FunctionType(source.__code__, scope, None, source.__defaults__)
            copy.__qualname__ = name
            _built[compiler, name] = compiler(copy, self._options, inner)
        return _built[compiler, name]

    @cached_property
    def _on_cpu(self) -> Any:
        return self.build(for_cpu)

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        """The loops and constants that get compiled into this one."""
        scope = self._function.__globals__ | self._constants
        used = {name: scope.get(name) for name in self._function.__code__.co_names}
        return {
            name: value.given(**self._constants) if isinstance(value, Loop) else value
            for name, value in used.items()
            if isinstance(value, Loop | int | float)
        }

    @cached_property
    def _name(self) -> str:
        """numba's cache goes by name, and misses changes to constants and to other files."""
        inputs = [x._name if isinstance(x, Loop) else x for x in self._inputs.values()]
        source = _checksum(self._function.__code__.co_filename)
        return f"{self._function.__name__}_{zlib.crc32(repr(inputs).encode(), source):08x}"


def loop(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Marks a `Loop`, as `@loop` or with options of `numba.njit`, as `@loop(inline="always")`."""
    if function is None:
        return partial(loop, **options)
    return Loop(function, _DEFAULTS | options, {})


@cache
def _checksum(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes())
