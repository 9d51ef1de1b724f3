"""Writing files whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeAlias

from refops.errors import RefopsError

PathLike: TypeAlias = str | os.PathLike[str]

SCRATCH_PREFIX = ".refops-"


@contextlib.contextmanager
def refusing(path: PathLike) -> Iterator[None]:
    """Turn the system's errors into refusals."""
    try:
        yield
    except OSError as error:
        raise RefopsError(f"cannot write {path}: {error.strerror or error}") from error


def check(path: PathLike, *, folder: bool = False) -> Path:
    """Refuse, before any work is done, a path that cannot be written. Gives the path that its links lead to."""
    with refusing(path):
        target = Path(os.path.realpath(path))
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            target.parent.stat()
            changed = [target.parent]
        else:
            if not (stat.S_ISDIR(mode) if folder else stat.S_ISREG(mode)):
                raise OSError(f"it is not a {'folder' if folder else 'regular file'}") from None
            changed = [target] if folder else [target, target.parent]
        if not all(os.access(place, os.W_OK) for place in changed):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return target


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path, alone in a folder of its own, that takes the place of the file at `path` if all goes well."""
    target = check(path)
    with refusing(path), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as scratch:
        new = Path(scratch, "new")
        yield new
        _inherit(target, new)
        try:
            new.replace(target)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            shutil.copyfile(new, target)  # a file that is mounted into a container cannot be renamed


@contextlib.contextmanager
def filling(path: PathLike, old: Collection[str]) -> Iterator[Path]:
    """A scratch folder, whose files take the place of the `old` ones in the folder at `path` if all goes well.

    A folder that exists stays where it is: it may be a mount point, or a shell's working folder.
    """
    target = check(path, folder=True)
    exists = target.exists()
    beside = target if exists else target.parent
    with refusing(path), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=beside) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        if not exists:
            new.rename(target)
            return
        moves = [(target / name, Path(scratch, f"old{i}")) for i, name in enumerate(old)]
        for file in sorted(new.iterdir()):
            _inherit(target / file.name, file)
            moves.append((file, target / file.name))
        with contextlib.ExitStack() as undo:
            for source, destination in moves:
                undo.callback(_move_back, source, destination)
                source.rename(destination)
            undo.pop_all()


def _move_back(source: Path, destination: Path) -> None:
    if not os.path.lexists(source):
        destination.rename(source)


def _inherit(old: Path, new: Path) -> None:
    """Whoever could read the old file, and nobody else, can read the new one."""
    if old.exists():
        if hasattr(os, "chown"):
            for owner, group in (-1, old.stat().st_gid), (old.stat().st_uid, -1):
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.chown(new, owner, group)
        shutil.copymode(old, new)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
