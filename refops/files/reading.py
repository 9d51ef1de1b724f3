"""Telling what kind a file is, and reading it. No pickle is ever loaded."""

import importlib
import re
import stat
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import webencodings

from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect, refusal
from refops.files import listings
from refops.files.contents import Entries, Raw
from refops.files.numbers import Numbers

NPZ_FORMAT = b"refops-npz-1"
"""The comment of an archive that `refops run` wrote."""

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_RAW = (".bin", ".raw")
_HEX = (".mem", ".memh", ".vmem", ".hex")
TEXT = (".txt", ".csv", ".tsv", ".log", ".json", ".h", ".hpp", ".c", ".cc", ".cpp", ".inc", *_HEX)
SUFFIXES = (".npy", ".pb", ".dat", ".out", ".dump", *_RAW, *TEXT)
"""Those that are no part of a tensor's name."""

_OTHER = (".wav", ".pkl", ".pt", ".pth", ".mat", ".h5", ".xls", ".xlsx", ".gz", ".tflite", ".onnx", *IMAGES)
_HEAD = 4096  # bytes that tell a file's kind
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f\x7f]")
_LIST = re.compile(r"\s*+(?:-?[\d.]++[\s,;]++){8,}+-?[\d.]*+")


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn what a missing or damaged file makes libraries raise into refusals."""
    damage = (EOFError, KeyError, RuntimeError, SyntaxError, TypeError, tokenize.TokenError, zipfile.BadZipFile)
    try:
        yield
    except RefopsError:
        raise
    except OSError as error:
        raise RefopsError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, MemoryError, OverflowError, zlib.error, *damage) as error:
        reason = "it holds Python objects, which are never loaded" if "object" in str(error).lower() else error
        raise RefopsError(f"cannot read {path}: {reason}") from error


def extra(module: str, name: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RefopsError(f"{purpose} needs refops's [{name}] extra: pip install 'refops[{name}]'") from error


def is_folder(path: Path) -> bool:
    with refusing(path):
        mode = path.stat().st_mode
    expect(stat.S_ISDIR(mode) or stat.S_ISREG(mode), str(path), "not a regular file", "a file or a folder")
    return stat.S_ISDIR(mode)


def read_text(path: Path) -> str:
    expect(not is_folder(path), str(path), "a folder", "a file")
    with refusing(path):
        return _decoded(path.read_bytes())


def _decoded(content: bytes) -> str:
    return str(webencodings.decode(content, "utf-8")[0])


def read(path: Path, *, mapped: bool = True) -> Array | Raw | Numbers | Entries:
    """One file. An .npy or raw one that is `mapped` may be larger than the memory, but holds a descriptor."""
    expect(not is_folder(path), str(path), "a folder", "a file")
    with refusing(path):
        with path.open("rb") as file:
            head = file.read(_HEAD)
        suffix = path.suffix.lower()
        if head.startswith(np.lib.format.MAGIC_PREFIX):
            return np.load(path, mmap_mode="r" if mapped else None, allow_pickle=False)
        expect(suffix != ".npy", str(path), "not in NumPy's format", "a file from numpy.save")
        expect(suffix not in _OTHER, str(path), f"a {suffix} file", "an .npy, .npz, .pb, text or raw binary one")
        if suffix == ".npz" or (head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path)):
            return _archive(path)
        if suffix == ".pb":
            return _tensor_proto(path)
        if suffix in TEXT:
            with blame(path):
                return _listing(path, hexadecimal=suffix in _HEX)
        if suffix in _RAW and _LIST.fullmatch(_decoded(head)):
            raise RefopsError(f"{path} holds numbers as text, though its name says raw binary: end it in .txt")
        if suffix not in _RAW and _is_text(_decoded(head)):
            with blame(f"{path}, taken for text as its name does not end in .bin"):
                return _listing(path, raw_size=path.stat().st_size)
        return raw(path, mapped=mapped)


def raw(path: Path, *, mapped: bool = True) -> Raw:
    with refusing(path):
        return Raw(np.memmap(path, np.uint8, "r") if mapped and path.stat().st_size else np.fromfile(path, np.uint8))


def _is_text(head: str) -> bool:
    """A title may be in a code page of Windows, and so be partly undecodable."""
    if _CONTROL.search(head) or 4 * head.count("\N{REPLACEMENT CHARACTER}") > len(head):
        return False
    return bool(re.search(r"[\s,;]", head) or re.fullmatch(r"-?[\d.]{1,20}", head))


def _listing(path: Path, **options: Any) -> Numbers | Entries:
    found = listings.read(read_text(path), **options)
    if isinstance(found, Numbers):
        return found
    return Entries({name: partial(found.get, name) for name in found}, is_text=True)


def _archive(path: Path) -> Entries:
    archive = zipfile.ZipFile(path)  # stays open for as long as its entries are held

    def member(name: str) -> Array:
        with refusing(path), archive.open(name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    readers = {}
    for name in archive.namelist():
        key = name.removesuffix(".npy")
        expect(key not in readers, f"the number of arrays called {key!r} in {path}", 2, 1)
        readers[key] = partial(member, name)
    return Entries(readers, ours=archive.comment == NPZ_FORMAT)


def _tensor_proto(path: Path) -> Array | Entries:
    onnx = extra("onnx", "onnx", "a .pb file")
    try:
        tensor = onnx.load_tensor_from_string(path.read_bytes())
    except importlib.import_module("google.protobuf.message").DecodeError:
        raise refusal(str(path), "not an ONNX TensorProto", "one tensor") from None
    expect(tensor.data_type, str(path), "not an ONNX TensorProto", "one tensor")
    expect(tensor.data_location != tensor.EXTERNAL, f"the data of {path}", "in another file", "within it")
    data = onnx.numpy_helper.to_array(tensor)
    return Entries({tensor.name: lambda: data}) if tensor.name else data
