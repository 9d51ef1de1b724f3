"""Writing tensors as they are computed, so that they need not fit in memory."""

import contextlib
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refops import writing
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.files import dumps, manifest, naming, reading
from refops.files.manifest import Manifest
from refops.network import NamedTensor, Network


def check_targets(files: Sequence[Path | None], folder: Path | None, sources: Sequence[Path | None]) -> None:
    """Refuse what cannot be written, and to write over anything that the command reads, or one output over another."""
    targets = [(path, writing.check(path)) for path in files if path]
    if folder:
        targets.append((folder, writing.check(folder, folder=True)))
    if not targets:
        return
    read = [path for path in sources if path]
    read += [file for path in read if os.path.isdir(path) for file in dumps.files_in(path)]
    taken = [Path(os.path.realpath(path)) for path in read]
    for path, place in targets:
        clash = any(other.is_relative_to(place) or _is_same(other, place) for other in taken)
        expect(not clash, f"the output {path}", "also an input, or another output, or holds one", "a path of its own")
        taken.append(place)
    if folder:
        _earlier_files(folder)


def _is_same(one: Path, other: Path) -> bool:
    """Paths that differ may still be one file, as where case does not count."""
    try:
        return one.samefile(other)
    except OSError:
        return False


def _earlier_files(folder: Path) -> list[str]:
    """Only an earlier run's own files are ever replaced. A mount point has a lost+found, which stays."""
    if not folder.exists():
        return []
    earlier = Manifest.read(folder)
    ours = {manifest.NAME, *earlier.tensors, *earlier.other_files} if earlier else set()
    with writing.refusing(folder):
        files = [file for file in folder.iterdir() if not file.name.startswith(".") and file.name != "lost+found"]
    if any(file.name not in ours or file.is_dir() for file in files):
        raise RefopsError(f"cannot write {folder}: it exists, and holds more than an earlier run's files")
    return [file.name for file in files]


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder for files that take the place of an earlier run's."""
    with writing.filling(path, _earlier_files(path)) as scratch:
        yield scratch


class RawFolder:
    """One file of stored values for each tensor, sample after sample."""

    def __init__(self, folder: Path, network: Network, tensors: Sequence[NamedTensor]) -> None:
        self.folder, self.network, self.tensors = folder, network, {x.name: x for x in tensors}
        stems = naming.file_stems(network)
        self.files = {name: f"{stems[name]}.bin" for name in self.tensors}

    def append(self, values: dict[str, Array]) -> None:
        for name, file in self.files.items():
            with (self.folder / file).open("ab") as stream:
                stream.write(np.ascontiguousarray(values[name], self.tensors[name].info.dtype).tobytes())

    def write_manifest(self, head: dict[str, Any]) -> None:
        layers = naming.layer_numbers(self.network)
        tensors = [
            {"file": self.files[name], "layer": layers.get(name)} | manifest.describe(x)
            for name, x in self.tensors.items()
        ]
        manifest.write(self.folder, head | {"tensors": tensors})

    def write_npz(self, path: Path, leading: tuple[int, ...]) -> None:
        """The network's outputs, with `leading` axes before their own."""
        keys = naming.archive_keys(self.network)
        with zipfile.ZipFile(path, "w") as archive:
            archive.comment = reading.NPZ_FORMAT
            for name, y in {y.name: y for y in self.network.outputs}.items():
                descr = np.lib.format.dtype_to_descr(y.info.dtype)
                header = {"descr": descr, "fortran_order": False, "shape": leading + y.shape}
                with archive.open(f"{keys[name]}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    with (self.folder / self.files[name]).open("rb") as stream:
                        shutil.copyfileobj(stream, member)
