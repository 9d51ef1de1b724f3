"""Finding the numbers in text: a list, C arrays, a $readmemh file or a serial log.

Every pattern here takes time in proportion to the text, and a run of lines of numbers is passed over in one match.
"""

import collections
import re
from collections.abc import Iterator
from typing import Literal

from refops import text
from refops.errors import expect, refusal
from refops.files.numbers import PUNCTUATION, Numbers, Record

_SEPARATOR = rf"[\s{re.escape(PUNCTUATION)}]"
_WORD = re.compile(rf"[^\s{re.escape(PUNCTUATION)}]+")
_NUMBER = re.compile(r"[-+]?+(0x[\da-f]++|(\d++\.?+\d*+|\.\d++)(e[-+]?\d++)?|nan|inf|infinity)", re.IGNORECASE)
_NUMERIC_RUN = re.compile(rf"(?:{_SEPARATOR}++|[-+]?+\.?+\d[\w.+-]*+)*+")
_BARE_HEX = re.compile(r"\s*+(?:[\da-f]{2}(?:\s++|$))++|\s*+\d[\da-f]*+\s*+", re.IGNORECASE)

_COLOUR = re.compile(r"\x1b\[[\d;]*+[A-Za-z]")
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d[.,:\d]*+Z?"
_TIMESTAMP = re.compile(rf"^(?:\[{_TIME}\]|\[ *+\d++\.\d++\](?= )|{_TIME}(?: ->)?|[EWIDV] \(\d++\))", re.MULTILINE)
_PREFIX = re.compile(r".*(?:: |[\]>] )|^\s*(?:\[\w+\]|(?:INFO|DEBUG) )")
_SHAPE = re.compile(r"\s?[(\[][^()\[\]]*+[)\]]$")
_LIST_START = re.compile(r"[:=][\s\[{]*+(?:-?\d[\w.]*+[,; ]++){2}-?\d")
_REMARK = re.compile(r"//.*|#(?![A-Z]++[!?/]).*")  # a spreadsheet's #N/A is no remark

_COMMENT = re.compile(r"//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_INITIALIZER = re.compile(r"=\s*+\{([^;=]*+)")
_DECLARATOR = re.compile(r"\b(\w++)\s*+\[")
_BYTE_TYPE = re.compile(r"\b(?:unsigned\s+char|uint8_t)\b")
_CAST = re.compile(r"\([A-Za-z_][\w ]*+\)")
_SUFFIX = re.compile(r"(?<=[\da-fA-F])[uUlL]++\b")
_FLOAT_SUFFIX = re.compile(r"(?<=[\d.])[fF]\b")


def read(content: str, *, hexadecimal: bool = False, raw_size: int | None = None) -> Numbers | dict[str, Numbers]:
    """The one list of numbers in a text, or its lists by name."""
    content = content.replace("\r\n", "\n").replace("\r", "\n").replace("\N{MINUS SIGN}", "-")
    if hexadecimal:
        return _memory(content)
    if arrays := _c_arrays(content):
        return arrays
    named: dict[str, list[Record]] = collections.defaultdict(list)
    unnamed: list[Record] = []
    for name, record in _records(content):
        (unnamed if name is None else named[name]).append(record)
    if not unnamed and (numbered := _numbered(named)):
        return Numbers(numbered, raw_size=raw_size)
    lists = {name: Numbers(tuple(records)) for name, records in named.items()}
    if unnamed and all(numbers.is_one_word for numbers in lists.values()):
        if len(unnamed) > 1:
            line = unnamed[0].line + unnamed[0].text.count("\n") + 1
            found = content.split("\n", line)[line - 1].strip()
            raise refusal(f"line {line}", repr(text.shortened(found, 30)), "numbers, as before and after it")
        return Numbers(tuple(unnamed), raw_size=raw_size)
    expect(lists, "the text", "without numbers", "a list of them, C arrays, or lines such as 'conv2: 1, -3'")
    return lists | {f"line {record.line}": Numbers((record,)) for record in unnamed}


def _numbered(named: dict[str, list[Record]]) -> tuple[Record, ...]:
    """The values of lines such as "0: 5" and "1: -3", whose numbers are places and not tensors' indices."""
    records = [record for found in named.values() for record in found]
    counts_up = list(named) == [str(i) for i in range(len(records))]
    return tuple(records) if counts_up and len(records) > 1 and Numbers(tuple(records)).is_one_word else ()


def _without_comments(content: str) -> str:
    return _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), content)


def _memory(content: str) -> Numbers:
    """Verilog's $readmemh. Its addresses must leave no gap."""
    content, line = _without_comments(content), 1
    expect(not content.lstrip().startswith(":"), "the format", "Intel HEX", "hexadecimal words, as for $readmemh")
    start = 0
    while (end := content.find("\n", start)) >= 0 and _is_title(content[start:end]):
        start, line = end + 1, line + 1
    pieces = re.split(r"@(\w*)", content[start:])
    address = None
    for before, mark in zip(pieces[::2], pieces[1::2], strict=False):
        expect(re.fullmatch(r"[\da-fA-F]+", mark), "an address", repr(f"@{mark}"), "a hexadecimal number")
        count = len(_WORD.findall(before))
        if address is None and not count:
            address = int(mark, 16)
        address = (address or 0) + count
        expect(int(mark, 16) == address, "an address", f"@{mark}", f"@{address:x}, which follows the words before it")
    return Numbers((Record(line, " ".join(pieces[::2])),), "hex")


def _is_title(line: str) -> bool:
    words = _WORD.findall(line[:200])[:8]
    return 2 * sum(bool(re.fullmatch(r"[-@]?[\da-fA-FxXzZ_]+", word)) for word in words) <= len(words)


def _c_arrays(content: str) -> dict[str, Numbers]:
    if not _INITIALIZER.search(content):
        return {}
    content, arrays = _without_comments(content), {}
    start, line = 0, 1
    for initializer in _INITIALIZER.finditer(content):
        before = content[start : initializer.start(1)]
        start, line = initializer.start(1), line + before.count("\n")
        declaration = re.sub(r"#.*", "", before.rpartition(";")[2])
        name = _DECLARATOR.search(declaration)
        if name and content.startswith(";", initializer.end()):
            expect(name[1] not in arrays, f"the number of arrays called {name[1]}", 2, 1)
            body = _SUFFIX.sub("", _CAST.sub(" ", initializer[1])).replace("INT64_MIN", str(-(2**63)))
            if "0x" not in body.lower():
                body = _FLOAT_SUFFIX.sub("", body)
            notation: Literal["plain", "bytes"] = "bytes" if _BYTE_TYPE.search(declaration) else "plain"
            arrays[name[1]] = Numbers((Record(line, body),), notation)
    return arrays


def _records(content: str) -> Iterator[tuple[str | None, Record]]:
    """Each list of numbers, with the name before it if it has one."""
    content = _TIMESTAMP.sub("", _COLOUR.sub("", content))
    name, first, pieces = None, 0, list[str]()
    start, line = 0, 1
    while start < len(content):
        end = _line_end(content, start)
        label, values = _split(content[start:end])
        if label is None and values is not None and pieces:
            pieces.append(values)
        else:
            yield from _record(name, first, pieces)
            name, first, pieces = label, line, []
            if values is not None and (label is None or _WORD.search(values) is None or _is_open(values)):
                pieces = [values]
            elif values is not None:
                yield label, Record(line, values)
        if pieces and (label is not None or _WORD.search(pieces[-1])):
            run = _NUMERIC_RUN.match(content, end)
            assert run
            last = run.end() if run.end() == len(content) else content.rfind("\n", end, run.end())
            if last > end:
                pieces.append(content[end + 1 : last])
                end = last
        elif len(pieces) == 1:
            pieces = []  # a blank line starts no list
        start, line = end + 1, line + content.count("\n", start, end) + 1
    yield from _record(name, first, pieces)


def _record(name: str | None, line: int, pieces: list[str]) -> Iterator[tuple[str | None, Record]]:
    joined = "\n".join(pieces)
    ending = joined.rstrip(f" \t\n{PUNCTUATION}")
    if ending.endswith(("...", "\N{HORIZONTAL ELLIPSIS}")):  # as after a tensor's first values
        joined = ending.rstrip(".\N{HORIZONTAL ELLIPSIS}")
    if _WORD.search(joined):
        yield name, Record(line, joined)


def _line_end(content: str, start: int) -> int:
    end = content.find("\n", start)
    return len(content) if end < 0 else end


def _is_open(values: str) -> bool:
    """Whether a named list may go on in the next line. A lone value, as in "samples: 1", is a list's title."""
    return values.rstrip().endswith((",", ";")) or len(_first_words(values)) > 1


def _first_words(line: str) -> list[str]:
    return [word for word in _WORD.findall(line[:400])[:8] if word not in ("...", "\N{HORIZONTAL ELLIPSIS}")]


def _split(line: str) -> tuple[str | None, str | None]:
    """A line's name and its numbers. Either may be missing, and chatter has neither."""
    plain = _REMARK.sub("", line)
    if _is_numeric(plain) and ":" not in plain and "=" not in plain:
        return None, plain
    line = line.partition(" //")[0]
    cut = max(line.rfind(":"), line.rfind("="))
    if line[cut + 1 :].strip() and not _LIST_START.match(line, max(cut, 0)) and (first := _LIST_START.search(line)):
        cut = first.start()  # chatter has broken into a list, which is then refused and not overlooked
    if cut < 0 or not _is_numeric(line[cut + 1 :]):
        return None, None
    label = _SHAPE.sub("", line[max(cut - 1000, 0) : cut].strip())
    label = _PREFIX.sub("", label, count=1).strip(" \t\"'\0\N{REPLACEMENT CHARACTER}")
    if not label or re.search(r"\b(shape|dims)$", label, re.IGNORECASE):
        return None, None
    return label, line[cut + 1 :]


def _is_numeric(line: str) -> bool:
    """Most of the words decide, so that a garbled value is refused later instead of hiding its line."""
    words = _first_words(line)
    numbers = sum(bool(_NUMBER.fullmatch(word.removesuffix("..."))) for word in words)
    return not words or 2 * numbers > len(words) or bool(_BARE_HEX.fullmatch(line))
