"""One tensor's values as text: decimal or hexadecimal words, between separators."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect, refusal
from refops.files.contents import Raw, fitted
from refops.storage import Encoding, TensorInfo

PUNCTUATION = ",;|[]{}()\"'"
"""What may stand between numbers, besides white space."""

_TO_SPACES = str.maketrans(PUNCTUATION, " " * len(PUNCTUATION))
_SPACE = re.compile(r"\s")
_AT_A_TIME = 2**20  # characters, as a word takes far more memory than its number
_BYTES = TensorInfo((), Encoding("qasymm_u8", 1.0))
_EMPTY_CELL = re.compile(r"\d *+[,;] *+[,;][ ,;]*+[-+.\d]")
_IN_BRACKETS = re.compile(r"\([\d.]++\)")
_NOT_DECIMAL_COMMAS = re.compile(r"\.|,\d++,|,\D|[^\d],")


class Record(NamedTuple):
    """Consecutive lines of numbers."""

    line: int
    text: str


@dataclass(frozen=True)
class Numbers:
    """Text whose type and shape only the model knows."""

    records: tuple[Record, ...]
    """More than one where a log prints a tensor several times."""
    notation: Literal["plain", "hex", "bytes"] = "plain"
    """With "hex" the words need no `0x`. With "bytes" they are a C array of bytes, which may hold wider values."""
    raw_size: int | None = None
    """The file's size, if its name allows it to be raw binary too."""

    @property
    def is_one_word(self) -> bool:
        return all(len(record.text.translate(_TO_SPACES).split(maxsplit=1)) < 2 for record in self.records)

    def values(self, info: TensorInfo, samples: int) -> list[Array]:
        """Each record's stored values. They may be more or fewer than `samples` need."""
        wanted = info.size * samples
        if len(self.records) == 1:
            rows = [self._read(self.records[0], info, wanted)]
        else:  # at one go, as a log may have a million short lines
            ends = np.cumsum([_count(record) for record in self.records])
            rows = np.split(self._read(_joined(self.records), info, ends[-1]), ends[:-1])
        count = sum(map(len, rows))
        if self.raw_size == info.nbytes * samples and (count != wanted or count < 4):
            raise RefopsError("it could be text or raw binary: end its name in .txt or .bin")
        if count != wanted:
            for record, row in zip(self.records, rows, strict=True):
                _check_table(record, row)
        return rows

    def _read(self, record: Record, info: TensorInfo, wanted: int) -> Array:
        if self.notation == "bytes" and info.dtype.itemsize > 1:
            data = self._read(record, _BYTES, wanted)
            size = info.dtype.itemsize
            expect(len(data) % size == 0, "the number of bytes", len(data), f"a multiple of {size}, for {info}")
            return Raw(data).view(info)
        if bracketed := _IN_BRACKETS.search(record.text):  # as spreadsheets may show negative numbers
            raise refusal(f"a value on line {_line(record, bracketed)}", bracketed[0], "a minus sign, or no brackets")
        if self.notation == "hex":
            return _from_bits(_parsed(record, _hexadecimal, np.uint64), info)
        if "0x" in record.text or "0X" in record.text:
            return _from_bits(_parsed(record, _prefixed, np.uint64), info)
        if info.encoding.is_float:
            return fitted(_parsed(_with_points(record, wanted), float, np.float64), info)
        whole = _whole if any(mark in record.text for mark in ".eE") else int
        return fitted(_parsed(record, whole, np.int64), info)


def _hexadecimal(word: str) -> int:
    return int(word, 16) % 2**64 if word[0] == "-" else int(word, 16)


def _prefixed(word: str) -> int:
    value = int(word, 0)
    return value + 2**64 if value < 0 else value


def _whole(word: str) -> int:
    """Spreadsheets and numpy.savetxt write 5 as 5.0."""
    if word.lstrip("+-").isdigit():
        return int(word)
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


def _chunks(record: Record) -> Iterator[Record]:
    content, start, line = record.text.translate(_TO_SPACES), 0, record.line
    while start < len(content):
        space = _SPACE.search(content, start + _AT_A_TIME)
        chunk = content[start : space.end() if space else None]
        yield Record(line, chunk)
        start, line = start + len(chunk), line + chunk.count("\n")


def _line(record: Record, found: re.Match[str]) -> int:
    return record.line + record.text.count("\n", 0, found.start())


def _count(record: Record) -> int:
    return sum(len(chunk.text.split()) for chunk in _chunks(record))


def _joined(records: tuple[Record, ...]) -> Record:
    """With each word on the line where it was."""
    pieces, line = [], records[0].line
    for record in records:
        pieces += ["\n" * (record.line - line), record.text]
        line = record.line + record.text.count("\n")
    return Record(records[0].line, "".join(pieces))


def _parsed(record: Record, parse: Callable[[str], Any], dtype: Any) -> Array:
    pieces = [np.zeros(0, dtype)]
    for chunk in _chunks(record):
        try:
            pieces.append(np.fromiter(map(parse, chunk.text.split()), dtype))
        except (ValueError, OverflowError):
            raise _first_bad_word(chunk, parse, dtype) from None
    return np.concatenate(pieces)


def _first_bad_word(chunk: Record, parse: Callable[[str], Any], dtype: Any) -> RefopsError:
    for number, line in enumerate(chunk.text.split("\n"), chunk.line):
        for word in line.split():
            try:
                dtype(parse(word))
            except (ValueError, OverflowError):
                return refusal(f"a value on line {number}", repr(text.shortened(word, 24)), _advice(word, parse))
    raise AssertionError(chunk.line)


def _advice(word: str, parse: Callable[[str], Any]) -> str:
    if word == "...":
        return "a number: print the tensor without leaving out its middle"
    if parse in (_hexadecimal, _prefixed):
        return "a hexadecimal number of 64 bits or fewer, with no unknown digits"
    if re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d+)?|[-+]?\d+[eE][-+]\d+", word):
        return "a stored integer (real values of an input take --real)"
    if re.fullmatch(r"\d*[a-fA-F][\da-fA-F]*", word):
        return "a decimal number: hexadecimal takes 0x, or a file whose name ends in .hex or .mem"
    return "a number" if parse is float else "an integer"


def _from_bits(words: Array, info: TensorInfo) -> Array:
    """Two's complement, or a float's bits. printf extends a negative number's sign to 32 bits or more."""
    bits = 8 * info.dtype.itemsize
    if info.encoding.is_float and bits > 8 and 0 < words.max(initial=0) < 256:
        raise RefopsError(f"its words are single bytes, expected the {bits} bits of each {info.dtype}")
    data = words.astype(f"uint{bits}")
    fits = words == data
    if info.dtype.kind == "i":
        extended = data.view(info.dtype).astype(np.int64).view(np.uint64)
        for width in 16, 32, 64:
            fits |= (words == extended & np.uint64(2**width - 1)) & (width > bits)
    if not fits.all():
        raise refusal("a word", f"{words[~fits][0]:#x}", f"one {info.dtype} value, of {bits} bits")
    if info.dtype.kind == "i" and not info.encoding.is_float:
        width = info.encoding.code_range[1].bit_length() + 1
        if width < bits:  # codes narrower than their type, such as int4's f for -1
            signed = data.view(info.dtype).astype(np.int64)
            return fitted(np.where(signed >> (width - 1) == 1, signed - 2**width, signed), info)
    return fitted(data if info.dtype == bool else data.view(info.dtype), info)


def _with_points(record: Record, wanted: int) -> Record:
    """Much of the world's spreadsheets write 0,5. The separators or the count tell that from a 0 and a 5."""
    if "," not in record.text or _NOT_DECIMAL_COMMAS.search(cells := record.text.replace('","', '";"')):
        return record
    pointed = Record(record.line, cells.replace(",", "."))
    count = _count(pointed)
    if count + cells.count(",") == wanted:
        return record
    if count == wanted or any(separator in cells for separator in ';\t"'):
        return pointed
    raise RefopsError(f"the commas from line {record.line} on could be decimal marks or separators: write 0.5, or 0, 5")


def _check_table(record: Record, values: Array) -> None:
    """Where the count cannot vouch for a table, refuse the forms that would shift its values."""
    if gap := _EMPTY_CELL.search(record.text):
        raise RefopsError(f"line {_line(record, gap)} has an empty cell")
    columns = len(record.text.partition("\n")[0].translate(_TO_SPACES).split())
    if columns > 1 and len(values) % columns == 0 and len(values) >= 4 * columns:
        first = values[::columns].astype(np.float64)
        if first[0] in (0, 1) and np.all(np.diff(first) == 1):
            raise RefopsError("its first column counts the rows: save the values alone")
