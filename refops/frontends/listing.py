"""What became of each of a file's operators, and the one error for all that were refused."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from refops import text
from refops.errors import RefopsError
from refops.network import Network, Signature

_MOST_CAUSES = 20
_LONGEST_CAUSE = 400  # characters
_PARTICULARS = re.compile(r"(?<!\w)(?:'[^']*'|\([-\d, ]*\)|\[[-\d, ]*\]|-?\d[\d.e+-]*)")  # names, shapes, numbers


class AfterProblem(Exception):
    """An operator cannot be judged, because an earlier one was refused."""


@dataclass
class Entry:
    """One of a file's operators. An input or an output has an entry only if it is refused."""

    place: str
    """Such as "layer 3", or "input"."""
    name: str = ""
    kind: str = ""
    """The file's name for the operator."""
    causes: list[str] = field(default_factory=list)
    """Why it was refused."""
    layers: list[str] = field(default_factory=list)
    """The names of the layers that it became. It has none if it was folded, or could not be judged."""
    missing_from: dict[str, str] = field(default_factory=dict)
    """For each arithmetic whose real runtime cannot run it, the operator or the type that it lacks."""

    def __str__(self) -> str:
        label = f"{self.place} {text.shortened(self.name)!r}" if self.name else self.place
        return f"{label} ({self.kind})" if self.kind else label


@dataclass
class Listing:
    """A model as far as it loads."""

    model: str
    """What to call it in a refusal."""
    entries: list[Entry] = field(default_factory=list)
    signatures: tuple[Signature, ...] = ()
    external_files: tuple[Path, ...] = ()
    """Those that hold its weights, besides its own."""
    network: Network | None = None
    """The layers that loaded. The outputs of refused operators are further inputs of it."""

    @contextlib.contextmanager
    def judging(self, entry: Entry) -> Iterator[Entry]:
        """A refusal inside becomes one of the entry's causes, and loading goes on."""
        position = len(self.entries)  # before those of its subgraphs
        try:
            yield entry
        except AfterProblem:
            pass
        except RefopsError as error:
            entry.causes.append(str(error))
        if entry.kind or entry.causes:
            self.entries.insert(position, entry)

    def whole(self) -> Network:
        """The network, or one error with a line for each cause."""
        groups: dict[tuple[str, str], list[tuple[Entry, str]]] = {}
        for entry in self.entries:
            alike = {_PARTICULARS.sub("", cause): cause for cause in reversed(entry.causes)}
            for gist, cause in reversed(alike.items()):
                groups.setdefault((entry.kind, gist), []).append((entry, cause))
        if not groups and self.network:
            return self.network

        lines = [_line(*group[0], others=len(group) - 1) for group in groups.values()]
        if len(lines) == 1:
            raise RefopsError(f"{self.model}: {lines[0]}")
        if len(lines) > _MOST_CAUSES:
            lines[_MOST_CAUSES:] = [f"and {len(lines) - _MOST_CAUSES} more, which `refops inspect` lists"]
        raise RefopsError("\n  ".join([f"{self.model}: refused for {len(groups)} causes:", *lines]))


def _line(entry: Entry, cause: str, others: int) -> str:
    where = f"{entry} and {others} more" if others else str(entry)
    return f"{where}: {text.shortened(cause, _LONGEST_CAUSE)}"
