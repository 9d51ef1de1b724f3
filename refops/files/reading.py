"""Reading tensors from .npy, .npz and raw files. No pickle is ever loaded."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refops.arrays.adapter import Array
from refops.comparison.dump import Raw
from refops.errors import RefopsError, expect

MANIFEST = "manifest.json"
_SUFFIXES = (".npy", ".bin", ".raw", ".dat")
_NOT_RAW = (".csv", ".txt", ".json", ".hex", ".png", ".jpg", ".jpeg", ".bmp", ".wav", ".pkl", ".pt", ".tflite")


class Entries(Mapping[str, Any]):
    """Tensors that are read when they are asked for."""

    def __init__(self, readers: dict[str, Callable[[], Any]]) -> None:
        self._readers = readers

    def __getitem__(self, key: str) -> Any:
        return self._readers[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    damage = (
        EOFError,
        KeyError,
        RuntimeError,
        SyntaxError,
        TypeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    )
    try:
        yield
    except RefopsError:
        raise
    except OSError as error:
        raise RefopsError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, MemoryError, OverflowError, *damage) as error:
        reason = "it holds Python objects, which are never loaded" if "object" in str(error).lower() else error
        raise RefopsError(f"cannot read {path}: {reason}") from error


def read(path: Path) -> Array | Raw | Entries:
    """One file. An .npy or raw one is mapped, so it may be larger than the memory."""
    with _reading(path):
        expect(path.is_file() or not path.exists(), str(path), "not a regular file", "an .npy, .npz or raw file")
        with path.open("rb") as file:
            start = file.read(6)
        if start == np.lib.format.MAGIC_PREFIX or path.suffix.lower() == ".npy":
            expect(start == np.lib.format.MAGIC_PREFIX, str(path), "not in NumPy's format", "a file from numpy.save")
            return np.load(path, mmap_mode="r", allow_pickle=False)
        if path.suffix.lower() == ".npz" or (start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path)):
            with zipfile.ZipFile(path) as archive:
                return Entries({name.removesuffix(".npy"): partial(_member, path, name) for name in archive.namelist()})
        expect(
            path.suffix.lower() not in _NOT_RAW, str(path), f"a {path.suffix} file", "an .npy, .npz or raw binary one"
        )
        return Raw(np.memmap(path, np.uint8, "r") if start else np.zeros(0, np.uint8))


def _member(path: Path, name: str) -> Array:
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def read_dump(path: Path) -> Entries:
    """An .npz, or a folder's files by their paths within it, or by the names that its manifest gives them."""
    if not path.is_dir():
        entries = read(path)
        if isinstance(entries, Entries):
            return entries
        return Entries({path.stem: lambda: entries})
    with _reading(path):
        names = manifest(path)
        readers: dict[str, Callable[[], Any]] = {}
        for file in sorted(path.rglob("*")):
            place = file.relative_to(path).as_posix()
            if file.is_file() and place != MANIFEST and not file.name.startswith("."):
                key = names.get(place, place.removesuffix(file.suffix) if file.suffix.lower() in _SUFFIXES else place)
                expect(key not in readers, f"the number of files for {key!r} in {path}", 2, 1)
                readers[key] = partial(read, file)
        return Entries(readers)


def manifest(folder: Path) -> dict[str, str]:
    """The tensor for each file, if `refops run --raw` wrote the folder."""
    if not (folder / MANIFEST).is_file():
        return {}
    with _reading(folder / MANIFEST):
        content = json.loads((folder / MANIFEST).read_bytes())
        ours = isinstance(content, dict) and content.get("format") == "refops-raw-1"
        return {str(entry["file"]): str(entry["name"]) for entry in content["tensors"]} if ours else {}
