"""What files hold, and the rules by which it becomes a tensor's stored values."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from refops.arrays.adapter import Array
from refops.errors import refusal
from refops.storage import TensorInfo


class Raw(NamedTuple):
    """A file's bytes, whose type and shape only the model knows."""

    data: Array

    def view(self, info: TensorInfo) -> Array:
        return self.data != 0 if info.dtype == bool else self.data.view(info.dtype)


class Entries(Mapping[str, Any]):
    """Several tensors under names, each read when it is asked for."""

    def __init__(self, readers: Mapping[str, Callable[[], Any]], *, ours: bool = False, is_text: bool = False) -> None:
        self._readers, self.is_text = readers, is_text
        self.ours = ours
        """Whether `refops run` chose the names."""

    def __getitem__(self, key: str) -> Any:
        return self._readers[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def lists(self) -> list[str]:
        """The keys, but for those of a text's lone values, which are seldom tensors."""
        return [key for key in self if not (self.is_text and self[key].is_one_word)] or list(self)


def fitted(data: Array, info: TensorInfo) -> Array:
    """Values in a tensor's stored type. Floats are rounded to it, and integers must lie in its range."""
    encoding = info.encoding
    if data.dtype.kind == "V" and data.itemsize == info.dtype.itemsize and encoding.is_float:
        data = data.view(info.dtype)  # NumPy saves bfloat16 and the like without their type
    elif data.dtype.name == encoding.dtype and data.itemsize == 1:
        data = data.view(info.dtype)  # a small float's code is its bits
    elif data.dtype.name in ("int2", "uint2", "int4", "uint4"):
        data = data.astype(np.int8)
    if data.dtype == info.dtype and (encoding.is_float or info.dtype == bool):
        return data
    if data.dtype.kind not in ("f" if encoding.is_float else "iub"):
        raise refusal("its type", data.dtype, f"{info.dtype}: the stored values of {info}")
    if not encoding.is_float:
        low, high = (0, 1) if info.dtype == bool else encoding.code_range
        fills_its_type = data.dtype == info.dtype and high == np.iinfo(info.dtype).max
        if data.size and not fills_its_type:  # so a mapped file of the right type is not read
            for value in int(data.min()), int(data.max()):
                if not low <= value <= high:
                    raise refusal("a value", value, f"{low} to {high}: the stored values of {info}")
    with np.errstate(over="ignore"):
        return data.astype(info.dtype, copy=False)
