"""What a device dumped, matched to a network's tensors."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refops import text
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.comparison.dump import Dump
from refops.errors import RefopsError, blame, expect, refusal
from refops.files import manifest, naming, reading
from refops.files.contents import Entries, Raw, fitted
from refops.files.manifest import Manifest
from refops.files.naming import Names
from refops.files.numbers import Numbers
from refops.network import NamedTensor, Network
from refops.storage import QTensor, TensorInfo
from refops.storage.tensor import stored_values, with_sample_axis
from refops.writing import PathLike

_MOST_MAPPED = 100  # files, as each holds a descriptor; they are the largest, and the rest are read into memory


class Entry(NamedTuple):
    key: str
    tensor: NamedTensor | None
    content: Callable[[], Any]


def manifest_of(actual: Mapping[Any, Any] | PathLike) -> Manifest | None:
    if isinstance(actual, Mapping) or not reading.is_folder(Path(actual)):
        return None
    return Manifest.read(Path(actual))


def read(
    network: Network,
    actual: Mapping[Any, Any] | PathLike,
    samples: int,
    *,
    strict: bool = False,
    by_layer: bool = False,
    names: Mapping[Any, Any] | PathLike | None = None,
) -> Dump:
    """A dump, from a dict of tensors, a file or a folder."""
    expect(isinstance(actual, Mapping | str | os.PathLike), "actual", type(actual), "a dict of tensors, or a path")
    expect(isinstance(names, Mapping | str | os.PathLike | None), "names", type(names), "a dict, or a table's path")
    table = names if names is None or isinstance(names, Mapping) else naming.read_table(Path(names))
    known = Names(network, table, by_layer=by_layer)
    if isinstance(actual, Mapping):
        entries = _named(actual, known)
    elif reading.is_folder(Path(actual)):
        entries = list(_in_folder(Path(actual), known))
    else:
        entries = _in_file(Path(actual), known, samples)

    dump = Dump(unmatched=tuple(entry.key for entry in entries if entry.tensor is None))
    keys: dict[str, str] = {}
    for key, x, content in entries:
        if x is not None and known.is_live(x):
            with blame(f"the dump's {text.shortened(key, 100)!r}"):
                expect(x.name not in keys, "its tensor", f"also that of {keys.get(x.name)!r}", "each tensor once")
                keys[x.name] = key
                data = _as_stored(content(), x.info, samples)
            is_whole = data.size == samples * x.info.size
            (dump.values if is_whole else dump.starts)[x.name] = data
    _check_enough(network, dump, entries)
    if strict:
        _check_strictly(network, dump, entries)
    return dump


def _named(tensors: Mapping[Any, Any], known: Names) -> list[Entry]:
    found: Mapping[Any, NamedTensor | None]
    if isinstance(tensors, Entries) and tensors.ours:
        written = {key: known.network.tensors[name] for name, key in naming.archive_keys(known.network).items()}
        found = {key: written.get(key) or known.find(key) for key in tensors}
    else:
        found = known.match(list(tensors))
    return [Entry(str(key), x, partial(tensors.__getitem__, key)) for key, x in found.items()]


def _contents(content: Entries, known: Names) -> list[Entry]:
    """A file's entries. A log's lone values, as in "heap: 51200", are none unless they fill a tensor."""

    def fills_a_tensor(key: str) -> bool:
        x = plainly.find(key)
        return x is not None and len(content[key].records) >= x.info.size

    lists = set(content.lists())
    plainly = Names(known.network, known.table) if known.by_layer else known
    keys = [key for key in content if key in lists or fills_a_tensor(key)]
    return _named(content if len(keys) == len(content) else {key: content[key] for key in keys}, known)


def _in_file(path: Path, known: Names, samples: int) -> list[Entry]:
    """A lone tensor goes by the name that it has inside the file, or by the file's, or else is the one output."""
    content = reading.read(path)
    if isinstance(content, Entries):
        entries = _contents(content, known)
        if len(entries) != 1 or entries[0].tensor:
            return entries
        key, _, reader = entries[0]
    else:
        key, reader = path.name, lambda: content
    x = known.find(naming.without_suffix(path.name))
    if x is None and len(known.network.outputs) == 1 and not known.by_layer:
        (output,) = known.network.outputs
        if not isinstance(content, Entries) or _is_whole(reader(), output.info, samples):
            return [Entry(f"{key}, taken for the output", output, reader)]
    return [Entry(key, x, reader)]


def _is_whole(tensor: Array | Numbers, info: TensorInfo, samples: int) -> bool:
    """The first values of a list under another name are more likely another tensor's."""
    if not isinstance(tensor, Numbers):
        return bool(tensor.size == samples * info.size)
    with contextlib.suppress(RefopsError):
        return sum(map(len, tensor.values(info, samples))) == samples * info.size
    return False


def files_in(folder: Path) -> list[Path]:
    """The files that count as a dump's: all but hidden ones and reports."""
    found = []
    with reading.refusing(folder):
        for place, folders, names in os.walk(folder, onerror=_fail):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [Path(place, name) for name in names if not name.startswith(".") and not name.endswith(".html")]
    return sorted(found)


def _fail(error: OSError) -> None:
    raise error


def _in_folder(folder: Path, known: Names) -> Iterator[Entry]:
    ours = Manifest.read(folder)
    skipped = {folder / name for name in (manifest.NAME, *(ours.other_files if ours else ()))}
    files = [file for file in files_in(folder) if file not in skipped]
    sizes = {}
    for file in files:
        with reading.refusing(file):
            sizes[file] = file.stat().st_size
    mapped = set(sorted(files, key=sizes.__getitem__)[-_MOST_MAPPED:])
    places = {file: file.relative_to(folder).as_posix() for file in files}
    listed = ours.tensors if ours else {}
    found = known.match([naming.without_suffix(place) for place in places.values() if place not in listed])
    for file, place in places.items():
        maps = file in mapped and sizes[file] > 2**20
        if place in listed:
            x = known.network.tensors.get(listed[place]["name"])
            yield Entry(place, x, partial(reading.raw if ours and ours.is_raw else _one_tensor, file, mapped=maps))
        elif x := found[naming.without_suffix(place)] or known.network.tensors.get(place):
            yield Entry(place, x, partial(_one_tensor, file, maps))
        else:
            yield from _named_inside(file, known) or [Entry(place, None, lambda: None)]


def _one_tensor(file: Path, mapped: bool) -> Any:
    content = reading.read(file, mapped=mapped)
    if not isinstance(content, Entries):
        return content
    keys = content.lists()
    expect(len(keys) == 1, "the number of tensors in it", len(keys), 1)
    return content[keys[0]]


def _named_inside(file: Path, known: Names) -> list[Entry]:
    """The entries of a log, a header or a .pb file whose own name is no tensor's, if any of them matches."""
    if file.suffix.lower() not in (".pb", *reading.TEXT):
        return []
    try:
        content = reading.read(file)
    except RefopsError:
        return []  # such as notes, which are listed as not compared
    entries = _contents(content, known) if isinstance(content, Entries) else []
    return entries if any(entry.tensor for entry in entries) else []


def _as_stored(tensor: Any, info: TensorInfo, samples: int) -> Array:
    """Any shape of the right size will do, as devices often drop or reorder axes."""
    whole = f"{info}, for {samples} samples" if samples > 1 else str(info)
    if isinstance(tensor, Numbers):
        return _from_text(tensor, info, samples, whole)
    if isinstance(tensor, Raw):
        size = samples * info.nbytes
        expect(len(tensor.data) == size, "its size", f"{len(tensor.data)} bytes", f"{size}: {whole}")
        return fitted(tensor.view(info), info).reshape(samples, *info.shape)
    if isinstance(tensor, QTensor):
        fits = tensor.encoding in (info.encoding, with_sample_axis(info.encoding))
        expect(fits, "its encoding", repr(tensor.encoding), repr(info.encoding))
    data = backends.to_host(stored_values(tensor))
    expect(data.size == samples * info.size, "its shape", data.shape, f"{samples * info.size} elements: {whole}")
    data = data.reshape(samples, *info.shape)
    if data.dtype.kind in "iu" and info.dtype.kind in "iu" and data.itemsize == info.dtype.itemsize == 1:
        data = data.view(info.dtype)
    data = fitted(data, info)
    return data.copy() if data.flags.writeable else data  # causes are looked for later


def _from_text(numbers: Numbers, info: TensorInfo, samples: int, whole: str) -> Array:
    """The whole tensor, or a row of its first values for each sample."""
    rows = numbers.values(info, samples)
    count = sum(map(len, rows))
    if count == samples * info.size:
        return np.concatenate(rows).reshape(samples, *info.shape)
    expect(0 < count < samples * info.size, "the number of values", count, f"{samples * info.size}: {whole}")
    if len(rows) != samples:
        expected = f"{samples * info.size} ({whole}), or one named list of first values for each sample"
        raise refusal("the number of values", f"{count}, in {text.counted(len(rows), 'list')}", expected)
    lengths = sorted({len(row) for row in rows})
    expect(len(lengths) == 1, "the number of values", f"{lengths[0]} to {lengths[-1]}", "the same for each sample")
    return np.stack(rows)


def _check_enough(network: Network, dump: Dump, entries: list[Entry]) -> None:
    compared, output = dump.values.keys() | dump.starts.keys(), network.outputs[0]
    such_as = repr(text.shortened(output.name, 100))
    if output.index is not None:
        such_as += f" or tensor_{output.index}"
    advice = "by_layer=True or names= matches other names"
    if compared <= {x.name for x in network.inputs}:
        keys = text.listed([entry.key for entry in entries])
        raise RefopsError(f"the dump matches no computed tensor: it has {keys}, expected such as {such_as}; {advice}")
    if dump.unmatched and not any(y.name in compared for y in network.outputs):
        raise RefopsError(
            f"the dump has no output of the model, and no tensor goes by {text.listed(dump.unmatched)}: "
            f"the output is {such_as}; {advice}"
        )


def _check_strictly(network: Network, dump: Dump, entries: list[Entry]) -> None:
    used = dump.values.keys() | dump.starts.keys()
    problems = {
        "entries that are not compared": [key for key, x, _ in entries if x is None or x.name not in used],
        "only the first values of": list(dump.starts),
        "no entry for the output": [y.name for y in network.outputs if y.name not in used],
    }
    found = [f"{problem} {text.listed(names)}" for problem, names in problems.items() if names]
    if found:
        raise RefopsError(f"with strict=True, the dump may not have {'; or '.join(found)}")
