"""Finding the adapter for a backend's name, or for some arrays."""

import contextlib
import functools
import importlib
import importlib.metadata
from collections.abc import Iterable
from typing import cast

import array_api_compat
import numpy as np
import wrapt

from refops.arrays.adapter import Adapter, Array
from refops.errors import RefopsError, expect, refusal

_BUILT_IN = ("numpy", "jax")
_by_type: dict[type, Adapter] = {}


def _plugins() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group="refops.adapters")


def named(backend: str) -> Adapter:
    expect(isinstance(backend, str), "backend", repr(backend), "a name, such as 'numpy' or 'jax'")
    return _load(backend)


@functools.cache
def _load(backend: str) -> Adapter:
    if backend in _BUILT_IN:
        try:
            adapter = importlib.import_module(f"refops.adapters.{backend}").adapter
        except ImportError as error:
            advice = f"install refops with its [{backend}] extra, or run: pip install {backend}"
            raise RefopsError(f"the backend {backend!r} is not installed ({error}): {advice}") from error
    elif backend in _plugins().names:
        adapter = _plugins()[backend].load()
    else:
        raise refusal("backend", repr(backend), f"one of {', '.join([*_BUILT_IN, *_plugins().names])}")
    return cast(Adapter, adapter)


HOST = _load("numpy")


def load_with(library: str) -> None:
    """Import a library's adapter as soon as the user has imported the library, be that before or after now."""

    def load(module: object) -> None:
        with contextlib.suppress(ImportError):  # a version that does not fit is refused when it is first used
            importlib.import_module(f"refops.adapters.{library}")

    wrapt.register_post_import_hook(load, library)


def owner(x: Array) -> Adapter:
    """The adapter for the library that `x` belongs to."""
    kind = type(x)
    if kind not in _by_type:
        _by_type[kind] = _find(x)
    return _by_type[kind]


def _find(x: Array) -> Adapter:
    if isinstance(x, np.ma.MaskedArray):
        raise RefopsError("got a masked array, expected a plain one: choose values with .filled()")
    if isinstance(x, np.ndarray | np.generic):
        return HOST
    if array_api_compat.is_jax_array(x):  # asking for its namespace would compile a program
        return _load("jax")
    if not array_api_compat.is_array_api_obj(x):
        raise RefopsError(f"got a {type(x).__name__}, expected an array: convert it with numpy.asarray")
    return _for_namespace(array_api_compat.array_namespace(x))


@functools.cache
def _for_namespace(xp: Array) -> Adapter:
    library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
    return _load(library) if library in _BUILT_IN or library in _plugins().names else Adapter(library, xp)


def common(arrays: Iterable[Array]) -> Adapter:
    """The library to compute on. NumPy arrays mix with any one other library."""
    found = numpy = HOST
    for x in arrays:
        adapter = owner(x)
        if adapter is not numpy and adapter is not found:
            if found is not numpy:
                raise RefopsError(f"got {found.name} and {adapter.name} arrays, expected one library (and NumPy)")
            found = adapter
    return found


def to_host(x: Array) -> Array:
    return owner(x).to_host(x)


def move(x: Array, adapter: Adapter) -> Array:
    source = owner(x)
    return x if source is adapter else adapter.from_host(source.to_host(x))
