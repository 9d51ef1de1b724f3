"""Writing tensors as they are computed, so that they need not fit in memory."""

import json
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.files import reading
from refops.network import NamedTensor


def describe(x: NamedTensor) -> dict[str, Any]:
    fields = {name: np.asarray(getattr(x.encoding, name)).tolist() for name in ("dtype", "scale", "offset", "axis")}
    if x.encoding.block:
        fields["block"] = x.encoding.block
    encoding = fields if x.encoding.is_quantized else {"dtype": x.encoding.dtype}
    return {"name": x.name, "index": x.index, "shape": x.shape, "stored_as": x.encoding.storage, "encoding": encoding}


def check_distinct(targets: Sequence[Path | None], sources: Sequence[Path]) -> None:
    """Refuse to write over anything that the command reads, or one output over another."""
    taken = [path.resolve() for path in sources]
    for target in filter(None, targets):
        place = target.resolve()
        clash = any(path.is_relative_to(place) or (path.is_dir() and place == path) for path in taken)
        expect(not clash, f"the output {target}", "also an input, or another output", "a path of its own")
        taken.append(place)


def check_replaceable(folder: Path) -> None:
    """Only an earlier run's own files are ever replaced."""
    if folder.exists():
        known = reading.manifest(folder)
        ours = {*known, *[reading.MANIFEST] * bool(known)}
        if not folder.is_dir() or any(file.name not in ours for file in folder.iterdir()):
            raise RefopsError(f"cannot write {folder}: it exists, and holds more than an earlier run's files")


class RawFolder:
    """One file of stored values for each tensor, sample after sample."""

    def __init__(self, folder: Path, tensors: Sequence[NamedTensor]) -> None:
        folder.mkdir()
        self.folder, self.tensors = folder, {x.name: x for x in tensors}
        self.files = {name: f"{i:03}_{text.as_file_name(name)[-80:]}.bin" for i, name in enumerate(self.tensors)}

    def append(self, values: dict[str, Array]) -> None:
        for name, file in self.files.items():
            with (self.folder / file).open("ab") as stream:
                stream.write(np.ascontiguousarray(values[name], self.tensors[name].info.dtype).tobytes())

    def write_manifest(self, **facts: Any) -> None:
        tensors = [{"file": self.files[name]} | describe(x) for name, x in self.tensors.items()]
        content = {"format": "refops-raw-1", **facts, "tensors": tensors}
        (self.folder / reading.MANIFEST).write_text(json.dumps(content, indent=2), encoding="utf-8")

    def write_npz(self, path: Path, tensors: Sequence[NamedTensor], samples: tuple[int, ...]) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, x in {x.name: x for x in tensors}.items():
                # A zip entry's name is short, ends at a NUL, and is a path to whatever unpacks it.
                usable = (
                    len(name) < 10_000
                    and name.isprintable()
                    and not {"", ".."} & set(name.replace("\\", "/").split("/"))
                )
                key = name if usable else str(x.index) if x.index is not None else self.files[name]
                descr = np.lib.format.dtype_to_descr(x.info.dtype)
                header = {"descr": descr, "fortran_order": False, "shape": samples + x.shape}
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    with (self.folder / self.files[name]).open("rb") as stream:
                        shutil.copyfileobj(stream, member)
