"""Test vectors as source text: C headers, and Verilog's $readmemh files."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from refops.arrays.adapter import Array

_AT_A_TIME = 2**16  # values


class Stored(NamedTuple):
    """An array in a file of its own."""

    name: str
    size: int
    bits: int


class Language:
    """Writes into one folder. Names are safe identifiers, and users' text reaches only comments."""

    array_suffix: ClassVar[str]
    header_suffix: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def array(self, name: str, data: Array, comment: str) -> Stored:
        self._write(name + self.array_suffix, comment, self._array(name, np.ravel(data)))
        return Stored(name, data.size, 8 * data.itemsize)

    def header(self, name: str, comment: str, scalars: Mapping[str, Any], arrays: Mapping[str, Stored]) -> None:
        """Constants, and for each of the arrays a name that says what it is here."""
        self._write(name + self.header_suffix, comment, self._header(name, scalars, arrays))

    def _write(self, file: str, comment: str, lines: Iterable[str]) -> None:
        with (self.folder / file).open("w", encoding="ascii", newline="\n") as stream:
            stream.write(f"// {comment}\n")
            stream.writelines(f"{line}\n" for line in lines)

    def _array(self, name: str, data: Array) -> Iterator[str]:
        raise NotImplementedError

    def _header(self, name: str, scalars: Mapping[str, Any], arrays: Mapping[str, Stored]) -> Iterator[str]:
        raise NotImplementedError


def quoted(text: str) -> str:
    """Text that cannot end a comment's line, or join it to the next."""
    return json.dumps(text).replace("??", "?\\u003f")  # C has trigraphs


class C(Language):
    array_suffix = header_suffix = ".h"

    def _array(self, name: str, data: Array) -> Iterator[str]:
        kind: str = "uint8_t" if data.dtype == bool else f"{data.dtype.name}_t"
        word: Callable[[Any], str] = _c_number
        if data.dtype == np.float32:
            kind, word = "float", lambda value: _c_number(np.float32(value))
        elif "float" in data.dtype.name:  # C has no such type, so these are its bits
            kind, word, data = "uint16_t", "{:#06x}".format, data.view(np.uint16)
        lines = [f"#include <{'math' if kind == 'float' else 'stdint'}.h>"]
        yield from _guarded(name, lines)
        yield f"static const {kind} {name}[{data.size}] = {{"
        for piece in _pieces(data):
            words = list(map(word, piece.tolist()))
            yield from ("    " + ", ".join(words[i : i + 16]) + "," for i in range(0, len(words), 16))
        yield "};\n#endif"

    def _header(self, name: str, scalars: Mapping[str, Any], arrays: Mapping[str, Stored]) -> Iterator[str]:
        yield from _guarded(name, ["#include <math.h>", "#include <stdint.h>"])
        yield from (f'#include "{array}.h"' for array in dict.fromkeys(array.name for array in arrays.values()))
        for key, value in scalars.items():
            word = _string(value) if isinstance(value, str) else _c_number(value)
            yield f"#define {name.upper()}_{key.upper()} {f'({word})' if word[0] == '-' else word}"
        for role, array in arrays.items():
            yield f"#define {name.upper()}_{role.upper()}_SIZE {array.size}"
            if array.name != f"{name}_{role}":
                yield f"#define {name}_{role} {array.name}"
        yield "#endif"


def _guarded(name: str, lines: list[str]) -> list[str]:
    return [f"#ifndef REFOPS_{name.upper()}_H", f"#define REFOPS_{name.upper()}_H", *lines]


def _c_number(value: Any) -> str:
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(int(value))  # C has no literal for it
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{value!s}f" if isinstance(value, np.float32) else repr(value)


class Verilog(Language):
    array_suffix, header_suffix = ".mem", ".vh"

    def _array(self, name: str, data: Array) -> Iterator[str]:
        for piece in _pieces(data.view(f"u{data.itemsize}")):
            yield piece.astype(f">u{data.itemsize}").tobytes().hex("\n", data.itemsize)

    def _header(self, name: str, scalars: Mapping[str, Any], arrays: Mapping[str, Stored]) -> Iterator[str]:
        constants = dict(scalars)
        for role, array in arrays.items():
            constants |= {
                f"{role}_file": f"{array.name}.mem",
                f"{role}_size": array.size,
                f"{role}_word_bits": array.bits,
            }
        for key, value in constants.items():
            yield f"localparam {name.upper()}_{key.upper()} = {_verilog_constant(value)};"


def _verilog_constant(value: Any) -> str:
    if isinstance(value, int):
        return str(int(value)) if abs(value) < 2**31 else f"64'sh{value % 2**64:x}"
    return repr(value) if isinstance(value, float) and math.isfinite(value) else _string(str(value))


def _string(text: str) -> str:
    """Both languages have octal escapes."""
    escaped = re.sub(rb"[^\w .-]", lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _pieces(data: Array) -> Iterator[Array]:
    return (data[start : start + _AT_A_TIME] for start in range(0, data.size, _AT_A_TIME))


LANGUAGES: dict[str, type[Language]] = {"c": C, "memh": Verilog}
