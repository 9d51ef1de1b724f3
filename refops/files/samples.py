"""A model's inputs, from the files on the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refops.arrays.adapter import Array
from refops.comparison.dump import Raw
from refops.errors import blame, expect, refusal
from refops.files import reading
from refops.files.reading import Entries
from refops.network import NamedTensor, Network


def read(network: Network, paths: Sequence[Path]) -> tuple[list[Array], bool]:
    """An array for each input, with an axis of samples; and whether the files hold such an axis."""
    contents, count = [reading.read(path) for path in paths], len(network.inputs)
    if len(paths) == 1 and isinstance(contents[0], Entries):
        paths, contents = [*paths] * count, contents * count
    expected = f"one for each of {[x.name for x in network.inputs]}, or one .npz"
    expect(len(paths) == count > 0, "the number of input files", len(paths), expected)
    arrays, several = [], False
    for slot, (x, path, content) in enumerate(zip(network.inputs, paths, contents, strict=True)):
        with blame(f"{path}, for input {x.name!r}"):
            if isinstance(content, Entries):
                content = _entry(content, x, slot, alone=paths.count(path) == 1)
            data, has_axis = _from_raw(content, x) if isinstance(content, Raw) else _from_array(content, x)
            expect(len(data), "the number of samples", 0, "1 or more")
        arrays.append(data)
        several |= has_axis
    return network.compile().sample_arrays(arrays), several


def _entry(entries: Entries, x: NamedTensor, slot: int, *, alone: bool) -> Any:
    keys = [x.name, f"in{slot}", f"arr_{slot}"]
    if alone and len(entries) == 1:
        keys = list(entries)
    for key in keys:
        if key in entries:
            return entries[key]
    raise refusal("the list of its arrays", list(entries)[:8], f"one of {keys} in it")


def _from_raw(raw: Raw, x: NamedTensor) -> tuple[Array, bool]:
    count, rest = divmod(len(raw.data), x.info.nbytes or 1)
    expect(count and not rest, "its size", f"{len(raw.data)} bytes", f"a multiple of {x.info.nbytes}, for {x.info}")
    return raw.view(x.info).reshape(count, *x.shape), count > 1


def _from_array(data: Array, x: NamedTensor) -> tuple[Array, bool]:
    """A batch axis of 1 may be left out."""
    shapes = [x.shape, x.shape[1:]] if x.shape[:1] == (1,) else [x.shape]
    several = data.shape not in shapes
    expect(
        not several or (data.ndim and data.shape[1:] in shapes), "the shape", data.shape, f"{x.shape}, or many of that"
    )
    data = data if several else data[None]
    data = data if data.shape[1:] == x.shape else data[:, None]
    x.info.stored(data[:0], samples=True)
    return data, several
