"""Plain text: tables, lists and names."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import Literal

_NEVER_WRAPS = 10**9  # columns


def printable(text: object) -> str:
    """Names come from users' files, so their control characters must not reach a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-aligned columns; right-aligned where the heading starts with '>'."""
    from rich.console import Console  # here, as most programs print no table, and rich is slow to import
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        side: Literal["left", "right"] = "right" if heading.startswith(">") else "left"
        grid.add_column(Text(heading.removeprefix(">")), justify=side, no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    drawn = io.StringIO()
    Console(file=drawn, width=_NEVER_WRAPS, color_system=None, force_terminal=False, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())


def as_file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def shortened(name: str, length: int = 48) -> str:
    """Converters write names of hundreds of characters, and both ends tell them apart."""
    return name if len(name) <= length else f"{name[: length // 2 - 2]}...{name[-(length // 2 - 1) :]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    """A few names, for a message that must stay short."""
    shown = ", ".join(repr(shortened(name)) for name in names[:most]) or "nothing"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
