"""A function of one 8-bit code, worked out once for all of them, and so the same on every array library."""

from typing import Any

import numpy as np

from refops.arithmetics.kernel import Kernel, Operands
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch


def tabulated(kernel: Kernel) -> Kernel:
    """The kernel as a table, where it asks for that and can be one."""
    if not kernel.tabulated or kernel.faults:
        return kernel
    x, to = kernel.call.inputs[0], kernel.call.to
    is_small = x.encoding.is_quantized and x.encoding.storage in ("int8", "uint8")
    return Table(kernel) if is_small and x.encoding.axis is None and to.axis is None else kernel


class Table(Kernel):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.call, kernel.arithmetic)
        self.kernel, self.fuses = kernel, kernel.fuses
        (self.name,), xp = self.call.names, kernel.maths(backends.HOST)
        codes = every_code(self.call.inputs[0].dtype)
        with np.errstate(all="ignore"):
            self.values: Array = kernel.run(xp, kernel.prepare(xp, {self.name: codes}))[0]

    def parameters(self) -> dict[str, Any]:
        first = int(np.iinfo(self.call.inputs[0].dtype).min)
        return self.kernel.parameters() | {"table": np.roll(self.values, -first), "table_first": first}

    def batch(self) -> Batch:
        return self.kernel.batch()

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return (look_up(xp.adapter, xp.adapter.from_host(self.values), operands[self.name]),)


def every_code(container: Any) -> Array:
    """In the order of their bits. All of them, as a faulty device may leave a narrow format's range."""
    return np.arange(256, dtype=np.uint8).view(container)


def look_up(adapter: Adapter, table: Array, codes: Array) -> Array:
    """In a table that was made from `every_code`."""
    return adapter.pick(table, adapter.astype(codes, "uint8"), 0)
