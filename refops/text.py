"""Plain-text tables."""

import re
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Names come from users' files, so their control characters must not reach a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-aligned columns; right-aligned where the heading starts with '>'."""
    lines = [[heading.removeprefix(">") for heading in headings], *([printable(cell) for cell in row] for row in rows)]
    formats = [f"{'>' if h[0] == '>' else '<'}{max(len(line[i]) for line in lines)}" for i, h in enumerate(headings)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def as_file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def shortened(name: str, length: int = 48) -> str:
    """Converters write names of hundreds of characters, and both ends tell them apart."""
    return name if len(name) <= length else f"{name[: length // 2 - 2]}...{name[-(length // 2 - 1) :]}"
