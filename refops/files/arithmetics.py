"""An arithmetic as a TOML file: a named one, and what differs from it."""

import dataclasses
import importlib.metadata
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from refops import writing
from refops.arithmetics import ARITHMETICS, Accumulator, Arithmetic, Rescale, Tolerance
from refops.errors import RefopsError, blame, expect
from refops.files import reading

VERSION = 1

_TABLES = {"rescale": Rescale, "accumulator": Accumulator, "tolerance": Tolerance}
_WORDS = ("rounding", "sums")
_KEYS = ("version", "name", "base", *_WORDS, "types", *_TABLES, "layers")


def is_name(given: str) -> bool:
    return given in ARITHMETICS or given in _from_packages()


def is_file(given: str) -> bool:
    return given.lower().endswith(".toml") or (os.path.isfile(given) and not is_name(given))


def _from_packages() -> list[str]:
    return sorted(importlib.metadata.entry_points(group="refops.arithmetics").names)


def find(given: str) -> Arithmetic:
    """By its name, an entry point's, or its file's."""
    return read_arithmetic(given) if is_file(given) else Arithmetic.named(given)


def read_arithmetic(path: writing.PathLike) -> Arithmetic:
    """The arithmetic that a TOML file describes. Without a `name`, it has the file's."""
    path = Path(path)
    content = reading.read_text(path)
    with reading.refusing(path):
        table = tomllib.loads(content)
        with blame(path):
            expect(table, "the file", "empty", 'keys such as base = "tflite-micro"')
            return from_table({"name": path.stem} | table)


def write_arithmetic(arithmetic: Arithmetic, path: writing.PathLike) -> None:
    """Save an arithmetic as TOML. It must have a named one's kernels."""
    expect(isinstance(arithmetic, Arithmetic), "arithmetic", repr(arithmetic), "an Arithmetic")
    writing.write_text(path, tomli_w.dumps({"version": VERSION} | as_table(arithmetic)))


def from_table(table: Any) -> Arithmetic:
    _check_keys(table, _KEYS)
    version = table.get("version", VERSION)
    expect(type(version) is int and version == VERSION, "version", repr(version), f"{VERSION}: upgrade refops")
    changes = {key: table[key] for key in ("name", *_WORDS) if key in table}
    if "types" in table:
        are_names = isinstance(table["types"], list) and all(isinstance(name, str) for name in table["types"])
        expect(are_names, "types", repr(table["types"]), 'a list such as ["int8"]')
        changes["types"] = tuple(table["types"])
    for key, kind in _TABLES.items():
        if key in table:
            with blame(key):
                _check_keys(table[key], _fields(kind))
            changes[key] = kind(**table[key])
    layers = table.get("layers", {})
    expect(isinstance(layers, dict), "layers", repr(layers), "a table, by the layer's name")
    changes["layers"] = {name: from_table(own) if isinstance(own, dict) else own for name, own in layers.items()}
    return Arithmetic.named(table.get("base", "armnn")).replace(**changes)


def as_table(arithmetic: Arithmetic) -> dict[str, Any]:
    tables = (_difference(arithmetic, name, base) for name, base in _bases(arithmetic))
    fitting = [table for table in tables if from_table(table) == arithmetic]
    if not fitting:
        raise RefopsError(f"the arithmetic {arithmetic.name!r} has functions of its own, which a file cannot hold")
    return min(fitting, key=len)


def _bases(arithmetic: Arithmetic) -> Iterator[tuple[str, Arithmetic]]:
    """The named arithmetics with the same kernels. Packages are asked only if no built-in one has them."""
    for names in ARITHMETICS, _from_packages():
        bases = [(name, Arithmetic.named(name)) for name in names]
        if alike := [(name, base) for name, base in bases if base.kernels == arithmetic.kernels]:
            yield from alike
            return


def _difference(arithmetic: Arithmetic, name: str, base: Arithmetic) -> dict[str, Any]:
    table: dict[str, Any] = {"name": arithmetic.name, "base": name}
    table |= {key: getattr(arithmetic, key) for key in _WORDS if getattr(arithmetic, key) != getattr(base, key)}
    if arithmetic.types != base.types:
        table["types"] = list(arithmetic.types)
    for key, kind in _TABLES.items():
        if getattr(arithmetic, key) not in (None, getattr(base, key)):
            table[key] = {field: getattr(getattr(arithmetic, key), field) for field in _fields(kind)}
    if arithmetic.layers != base.layers:
        layers = arithmetic.layers.items()
        table["layers"] = {layer: own.name if is_named(own) else as_table(own) for layer, own in layers}
    return table


def is_named(arithmetic: Arithmetic) -> bool:
    """Whether its name alone finds it again."""
    try:
        return Arithmetic.named(arithmetic.name) == arithmetic
    except RefopsError:
        return False


def _fields(kind: Any) -> tuple[str, ...]:
    """But for those that hold functions."""
    return tuple(field.name for field in dataclasses.fields(kind) if field.repr)


def _check_keys(table: Any, keys: tuple[str, ...]) -> None:
    expect(isinstance(table, dict), "the value", repr(table), f"a table of {', '.join(keys)}")
    for key in table:
        expect(key in keys, "a key", repr(key), f"one of {', '.join(keys)}")
