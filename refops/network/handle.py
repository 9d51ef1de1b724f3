"""Tensor handles: the memory that workloads read and write."""

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect
from refops.storage import Tensor, TensorInfo
from refops.storage.tensor import wrap


class TensorHandle:
    """Host memory for one tensor. Given `memory`, a NumPy array of the stored type, it uses that, with no copy."""

    def __init__(self, info: TensorInfo, memory: Array = None) -> None:
        with blame("TensorHandle"):
            expect(isinstance(info, TensorInfo), "info", repr(info), "a TensorInfo")
            if memory is not None:
                fits = isinstance(memory, np.ndarray) and (memory.dtype, memory.shape) == (info.dtype, info.shape)
                expect(fits, "memory", f"a {type(memory).__name__} that does not fit", f"a NumPy array for {info}")
        self._info, self._data, self.borrowed = info, memory, memory is not None

    def __repr__(self) -> str:
        return f"TensorHandle({self.info})"

    @property
    def info(self) -> TensorInfo:
        return self._info

    @property
    def writable(self) -> bool:
        return not self.borrowed or bool(self._data.flags.writeable)

    def write(self, tensor: Tensor) -> None:
        """Copy a tensor in. A quantized handle takes a QTensor, or a plain array of its stored type."""
        with blame("TensorHandle.write"):
            expect(self.writable, "its memory", "read-only", "writable")
            data = backends.to_host(self.info.stored(tensor))
        if not self.borrowed:
            # Aligned, so that compiled backends need not copy it again.
            raw = np.empty(self.info.nbytes + 64, np.uint8)
            start = -raw.ctypes.data % 64
            copy = raw[start : start + self.info.nbytes].view(self.info.dtype).reshape(self.info.shape)
            copy[...], data = data, copy
        self.adopt(data)

    def read(self) -> Tensor:
        """A copy of the tensor, on NumPy."""
        return wrap(np.array(self.view(), self.info.dtype, order="C"), self.info.encoding)

    def view(self) -> Array:
        """The stored values themselves, which must not be changed."""
        if self._data is None:
            raise RefopsError(f"{self!r} holds nothing yet, expected a write() or an execute() first")
        return self._data

    def adopt(self, data: Array) -> None:
        """Take over stored values that nothing else will change."""
        if self.borrowed:
            self._data[...] = data
        else:
            self._data = data
