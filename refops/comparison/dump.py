"""Matching what a device dumped to a network's tensors."""

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from refops import text
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect, refusal
from refops.network import NamedTensor, Network
from refops.storage import QTensor, Tensor, TensorInfo
from refops.storage.tensor import stored_values, with_sample_axis


class Raw(NamedTuple):
    """A file's bytes, whose type and shape only the model knows."""

    data: Array

    def view(self, info: TensorInfo) -> Array:
        return self.data != 0 if info.dtype == bool else self.data.view(info.dtype)


def sample_arrays(network: Network, inputs: Sequence[Tensor]) -> tuple[list[Array], bool]:
    """The inputs with an axis of samples, and whether they came with one."""
    expect(isinstance(inputs, list | tuple), "inputs", f"a {type(inputs).__name__}", "a list: one for each input")
    arrays = network.each_input(lambda x, tensor: backends.to_host(stored_values(tensor)), inputs)
    if not any(data.ndim == len(x.shape) + 1 for x, data in zip(network.inputs, arrays, strict=True)):
        return [backends.to_host(x)[None] for x in network.stored_inputs(inputs)], False
    arrays = [backends.to_host(x) for x in network.compile().sample_arrays(inputs)]
    expect(len(arrays[0]), "the number of samples", 0, "1 or more")
    return arrays, True


@dataclass
class Dump:
    values: dict[str, Array]
    """By tensor name, as stored, with an axis of samples."""
    unmatched: tuple[str, ...]

    @classmethod
    def read(cls, network: Network, actual: Mapping[Any, Tensor], samples: int) -> Self:
        names, constants = _names(network), network.constants
        values, unmatched = {}, []
        for key in actual:
            number = re.fullmatch(r"(?:tensor_?)?(\d{1,9})", str(key))
            x = names.get(key) or (names.get(int(number[1])) if number else None)
            if x is None:
                unmatched.append(str(key))
            elif x.name not in constants:
                with blame(f"the dump's {key!r}"):
                    expect(x.name not in values, "its tensor", f"{x.name!r} again", "each tensor once")
                    values[x.name] = _as_stored(actual[key], x.info, samples)
        if values.keys() <= {x.name for x in network.inputs}:
            example = network.outputs[0]
            raise RefopsError(
                f"the dump matches no computed tensor: it has {[str(key) for key in actual][:5]}, "
                f"expected names such as {example.name!r}"
                + f" or indices such as {example.index}"
                * bool(example.index)
            )
        return cls(values, tuple(unmatched))


def _names(network: Network) -> dict[Any, NamedTensor]:
    """What a tensor may be called: its name, its index, or its name as a file's where that is its alone."""
    tensors = network.tensors.values()
    counts = collections.Counter(text.as_file_name(x.name) for x in tensors)
    in_files = {text.as_file_name(x.name): x for x in tensors if counts[text.as_file_name(x.name)] == 1}
    return {**in_files, **{x.index: x for x in tensors if x.index is not None}, **network.tensors}


def _as_stored(tensor: Tensor | Raw, info: TensorInfo, samples: int) -> Array:
    """Any shape of the right size will do, as devices often drop or reorder axes."""
    whole = f"{info}{f', for {samples} samples' * (samples > 1)}"
    if isinstance(tensor, Raw):
        size = samples * info.nbytes
        expect(len(tensor.data) == size, "its size", f"{len(tensor.data)} bytes", f"{size}: {whole}")
        return tensor.view(info).reshape(samples, *info.shape)
    if isinstance(tensor, QTensor):
        fits = tensor.encoding in (info.encoding, with_sample_axis(info.encoding))
        expect(fits, "its encoding", repr(tensor.encoding), repr(info.encoding))
    data = backends.to_host(stored_values(tensor))
    expect(data.size == samples * info.size, "its shape", data.shape, f"{samples * info.size} elements: {whole}")
    data = data.reshape(samples, *info.shape)
    if data.dtype == info.dtype:
        return data.copy() if data.flags.writeable else data  # causes are looked for later
    if data.dtype.kind in "iu" and info.dtype.kind in "iu" and data.itemsize == info.dtype.itemsize == 1:
        return np.array(data).view(info.dtype)
    if data.dtype.kind == "V" and data.itemsize == 2 and info.encoding.dtype == "bfloat16":  # as NumPy saves it
        return np.array(data).view(info.dtype)
    if data.dtype.kind in ("f" if info.encoding.is_float else "iub"):
        with np.errstate(over="ignore"):
            converted = data.astype(info.dtype)
        if info.encoding.is_float or np.array_equal(converted, data):
            return converted
    raise refusal("its type", data.dtype, f"{info.dtype}: the stored values of {info}")
