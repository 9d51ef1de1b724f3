"""A model's inputs, from the files on the command line."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refops import text, writing
from refops.arrays.adapter import Array
from refops.arrays.pieces import release
from refops.errors import RefopsError, blame, expect, refusal
from refops.files import images, naming, reading
from refops.files.contents import Entries, Raw, fitted
from refops.files.manifest import Manifest
from refops.files.numbers import Numbers
from refops.network import NamedTensor, Network
from refops.network import inputs as checked
from refops.storage import TensorInfo

_AT_A_TIME = 2**21  # elements that are converted at once


@dataclass(frozen=True)
class Options:
    samples: int | None = None
    """How many there must be."""
    real: bool = False
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    dumped: int | None = None
    """How many the manifest of a dump says that there are."""


@dataclass
class Samples:
    arrays: list[Array] = field(default_factory=list)
    """One for each input, with an axis of samples."""
    has_axis: bool = False
    """Whether the files hold such an axis."""
    images: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was read, and what was done to it."""

    @property
    def count(self) -> int:
        return len(self.arrays[0])

    @property
    def as_given(self) -> list[Array]:
        return self.arrays if self.has_axis else [x[0, ...] for x in self.arrays]


def read(network: Network, paths: Sequence[Path], options: Options) -> Samples:
    found = Samples()
    for slot, (x, (path, content)) in enumerate(zip(network.inputs, _contents(network, paths), strict=True)):
        with blame(f"{path}, for input {text.shortened(x.name)!r}"):
            if isinstance(content, Entries):
                content = _entry(content, network, slot, alone=len(set(paths)) == len(network.inputs))
            if isinstance(content, list):
                data, has_axis = _from_images(content, x, options, found), len(content) > 1 or path.is_dir()
            else:
                data, has_axis = _from_file(content, x, path, options, found.notes)
            expect(len(data), "the number of samples", 0, "1 or more")
            expect(options.samples in (None, len(data)), "the number of samples", len(data), options.samples)
        found.arrays.append(data)
        found.has_axis |= has_axis
    scaled = options.mean is not None or options.std is not None
    expect(found.images or not scaled, "the input", "no image", "one, as --mean and --std apply only to images")
    found.arrays = checked.sample_arrays(network.inputs, found.arrays)
    found.notes.insert(0, f"read {text.counted(found.count, 'sample')}")
    return found


def _contents(network: Network, paths: Sequence[Path]) -> list[tuple[Path, Any]]:
    """For each input, a path and what it holds. Images are a list of their paths."""
    count = len(network.inputs)
    if count == 1 and all(map(images.is_image, paths)):
        return [(paths[0], list(paths))]
    contents = [(path, _content(path)) for path in paths]
    if len(paths) == 1 and isinstance(contents[0][1], Entries):
        contents *= count
    expected = f"one for each of {text.listed([x.name for x in network.inputs])}, or one that names them all"
    expect(len(contents) == count > 0, "the number of input files", len(paths), expected)
    return contents


def _content(path: Path) -> Any:
    if reading.is_folder(path):
        files = images.in_folder(path)
        expect(files, str(path), "a folder without images", "a file, or a folder of images")
        return files
    return [path] if images.is_image(path) else reading.read(path)


def _entry(entries: Entries, network: Network, slot: int, *, alone: bool) -> Any:
    x = network.inputs[slot]
    keys = [x.name, text.as_file_name(x.name), naming.file_stems(network)[x.name], f"in{slot}", f"arr_{slot}"]
    if network.signature:
        keys[1:1] = [alias for alias, name in network.signature.inputs.items() if name == x.name]
    if x.index is not None:
        keys.append(f"tensor_{x.index}")
    if len(network.inputs) == 1:
        keys.append("input")
    if alone and len(entries.lists()) == 1:
        keys += entries.lists()
    for key in keys:
        if key in entries:
            return entries[key]
    raise RefopsError(f"it has {text.listed(list(entries))}, expected {x.name!r} or 'in{slot}'")


def _from_images(paths: list[Path], x: NamedTensor, options: Options, found: Samples) -> Array:
    prepare = images.Preparation.of(x.info, options.mean, options.std)
    if options.real and not prepare.scaling:
        raise RefopsError("--real does not say what an image's pixels stand for: give --mean and --std")
    found.images = paths
    found.notes.append(f"{text.counted(len(paths), 'image')} {prepare}")
    return _gathered(map(prepare, paths), len(paths), x.info)


def _from_file(content: Any, x: NamedTensor, path: Path, options: Options, notes: list[str]) -> tuple[Array, bool]:
    encodes = options.real and x.encoding.is_quantized
    info = TensorInfo(x.shape, "float32") if encodes else x.info
    if isinstance(content, Raw):
        data = _from_raw(content, x, info, options.samples or _listed_samples(path, info) or options.dumped)
        has_axis = len(data) > 1
    elif isinstance(content, Numbers):
        data = _from_text(content, x, info, options.samples)
        has_axis = len(data) > 1
    else:
        data, has_axis = _from_array(content, x)
    return _encoded(data, x.info, notes) if encodes else _stored(data, x.info), has_axis


def _listed_samples(path: Path, info: TensorInfo) -> int | None:
    """How many samples a file holds, if refops wrote it for such an input."""
    try:
        manifest = Manifest.read(path.parent)
    except RefopsError:
        return None  # an input may lie beside anything
    if manifest is None or path.name not in manifest.tensors:
        return None
    written = manifest.tensors[path.name]
    expect(written.get("stored_as") == info.encoding.storage, "its type", written.get("stored_as"), info.dtype)
    return manifest.samples


def _from_raw(raw: Raw, x: NamedTensor, info: TensorInfo, samples: int | None) -> Array:
    size, count = len(raw.data), samples or 1
    if size != count * info.nbytes:
        expected = f"{count * info.nbytes}, for {text.counted(count, 'sample')} of {info}"
        if samples is None and size % (info.nbytes or 1):
            expected += f", or a multiple of {info.nbytes} with --samples"
        raise refusal("its size", f"{size} bytes", expected + _readings(size, x, info))
    return raw.view(info).reshape(count, *x.shape)


def _readings(size: int, x: NamedTensor, info: TensorInfo) -> str:
    """What else a raw file's bytes may be, and the option that says so."""
    count, rest = divmod(size, info.nbytes or 1)
    readings = []
    if count and not rest:
        readings.append(f"--samples {count} if it holds {text.counted(count, 'sample')}")
    if size and info.encoding.is_quantized and size % (4 * info.size or 1) == 0:
        readings.append("--real if it holds float32 values")
    if size % info.dtype.itemsize == 0:
        readings += _longer(size // info.dtype.itemsize, x)
    return f": give {'; or '.join(readings)}" if readings else ""


def _longer(size: int, x: NamedTensor) -> list[str]:
    """The option that makes `size` elements one sample, where the model leaves a length open."""
    axes = [axis for axis in x.dynamic_axes if axis]
    if not axes or not x.info.size:
        return []
    length, rest = divmod(size * x.shape[axes[0]], x.info.size)
    shape = ",".join(str(length if axis == axes[0] else n) for axis, n in enumerate(x.shape))
    if rest or len(axes) > 1:
        shape = ",".join("N" if axis in axes else str(n) for axis, n in enumerate(x.shape))
    return [f"--input-shape {x.name}={shape} if it is one longer sample"]


def _from_text(numbers: Numbers, x: NamedTensor, info: TensorInfo, samples: int | None) -> Array:
    rows = numbers.values(info, samples or 1)
    data = np.concatenate(rows)
    count, rest = divmod(len(data), info.size or 1)
    longer = [] if samples or len(data) == info.size else _longer(len(data), x)
    if rest or not count:
        expected = f"{info.size} for each sample of {info}"
        raise refusal("the number of values", len(data), ": give ".join([expected, *longer]))
    if longer:
        raise RefopsError(f"its {len(data)} values are ambiguous: give --samples {count}; or {longer[0]}")
    if len(rows) > 1 and count > 1:
        lengths = {len(row) for row in rows}
        expect(max(lengths) <= info.size, "the length of a list", max(lengths), f"{info.size}, for {info}")
    return data.reshape(count, *x.shape)


def _from_array(data: Array, x: NamedTensor) -> tuple[Array, bool]:
    """A batch axis of 1 may be left out."""
    shapes = [x.shape, x.shape[1:]] if x.shape[:1] == (1,) else [x.shape]
    several = data.shape not in shapes
    if several and not (data.ndim and data.shape[1:] in shapes):
        raise refusal("the shape", data.shape, ": give ".join([f"{x.shape}, or many of that", *_longer(data.size, x)]))
    data = data if several else data[None]
    return data if data.shape[1:] == x.shape else data[:, None], several


def _stored(data: Array, info: TensorInfo) -> Array:
    if data.dtype == info.dtype:
        return fitted(data, info)
    if data.dtype.kind == "f" and data.itemsize > 1 and info.encoding.is_quantized:
        raise refusal("the type", data.dtype, f"{info.dtype} codes: give --real to encode real values")
    if data.dtype.kind in "iu" and info.dtype.kind in "iu" and data.itemsize == info.dtype.itemsize == 1:
        advice = "they could be its bytes (save them raw) or its codes shifted by 128 (shift them back)"
        raise refusal("the type", data.dtype, f"{info.dtype}: {advice}")
    return _gathered((fitted(piece, info) for piece in _pieces(data)), len(data), info)


def _encoded(data: Array, info: TensorInfo, notes: list[str]) -> Array:
    expect(data.dtype != info.dtype, "the type", f"{data.dtype}, that of the codes", "real values, with --real")
    expect(data.dtype.kind in "fiu", "the type", data.dtype, "real values, with --real")
    encoding, beyond = info.encoding, 0

    def encode(sample: Array) -> Array:
        nonlocal beyond
        real = sample.astype(np.float64)
        expect(not np.isnan(real).any(), "a value", "NaN", "a real number")
        codes = encoding.encode(real)
        beyond += int(np.count_nonzero(abs(codes.decode() - real) > np.max(encoding.scale)))
        return codes.data

    # Scales along an axis fit only one sample at a time.
    pieces = _pieces(data) if encoding.axis is None else (data[i, ...] for i in range(len(data)))
    codes = _gathered(map(encode, pieces), len(data), info)
    notes.append(f"real values encoded as {encoding}; {beyond} of {data.size} lay beyond its range")
    return codes


def _pieces(data: Array) -> Iterator[Array]:
    step = max(1, _AT_A_TIME // max(1, data[:1].size))
    for start in range(0, len(data), step):
        yield np.asarray(data[start : start + step])
        release(data)


def _gathered(pieces: Iterable[Array], count: int, info: TensorInfo) -> Array:
    """Converted samples go through a file without a name, so they too may be more than the memory holds."""
    shape = (count, *info.shape)
    if count * info.size <= _AT_A_TIME:
        return np.concatenate([np.zeros(0, info.dtype), *(np.ravel(piece) for piece in pieces)]).reshape(shape)
    with writing.refusing("a temporary file"), tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(piece.tobytes())
        file.flush()
        return np.memmap(file, info.dtype, "r", shape=shape)
