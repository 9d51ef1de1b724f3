"""Writing files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from refops.errors import RefopsError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, *, folder: bool = False) -> Iterator[Path]:
    """A scratch path, alone in a folder of its own, that takes the place of `path` if all goes well.

    With `folder`, a folder at `path` is replaced with all that it holds.
    """
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise RefopsError(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(prefix=".refops-", dir=target.parent) as scratch:
            yield Path(scratch, "new")
            if folder and target.is_dir():
                target.replace(Path(scratch, "old"))
            Path(scratch, "new").replace(target)
    except OSError as error:
        raise RefopsError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
