"""The base class of kernels."""

from collections.abc import Collection
from typing import Any, TypeAlias

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.faults import Explain
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.ops.core.maths import Maths, NativeMaths
from refops.ops.core.operator import Batch, Call
from refops.storage import Encoding

Operands: TypeAlias = dict[str, Array]


class Kernel:
    """One way to compute a call, from its stored operands to its stored results.

    It is made once for a layer, and serves every array library and any values of the constants.
    """

    fuses = False
    """Whether `run` applies the call's activation. Otherwise that follows it."""
    faults: tuple[Explain, ...] = ()
    """What it may find wrong with the values. `run` then gives a report on each, after its results."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        """False leaves the call to the arithmetic's next kernel."""
        return True

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        self.call, self.arithmetic = call, arithmetic
        self.op: Any = call.op
        self.check()
        self.setup()

    def check(self) -> None:
        """Refuse a call that it fits, but that the arithmetic does not have."""

    def setup(self) -> None:
        """Work out all that depends on shapes and encodings alone."""

    def parameters(self) -> dict[str, Any]:
        """What `setup` worked out that a device's own kernel needs, as numbers, words and arrays by name."""
        return {}

    @property
    def tabulated(self) -> bool:
        """Whether it is a costly function of one element. For 8 bits it then runs on NumPy, once for each code."""
        return False

    @property
    def domain(self) -> Encoding:
        """The encoding that `xp.stored` gives values in."""
        return self.call.domain

    def batch(self) -> Batch:
        """Along which axes `run` may get a piece of the operands, or those of many samples."""
        batch: Batch = self.op.batch(self.call)
        return batch

    def maths(self, adapter: Adapter) -> Maths:
        """The `xp` that it gets."""
        kind = NativeMaths if self.arithmetic.sums == "native" else Maths
        return kind(adapter, self.domain, self.arithmetic.rounding)

    def prepare(self, xp: Maths, operands: Operands) -> Operands:
        """Some of the stored operands, in the form that `run` wants, under any names.

        It gets the constants together, once, and the others on each call.
        """
        return {name: self.read(xp, name, data) for name, data in operands.items()}

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        """One operand, prepared alone."""
        return data

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        """The stored results, from all that `prepare` gave."""
        raise NotImplementedError

    def run_samples(self, xp: Maths, operands: Operands, mapped: Collection[str]) -> Arrays | None:
        """`run`, where some stored operands have an axis of samples that `batch` cannot merge, if it has a way.

        Only libraries that would otherwise loop over the samples ask.
        """
        return None
