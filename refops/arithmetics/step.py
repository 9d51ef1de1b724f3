"""One call in one arithmetic, ready to run. Direct calls, workloads and networks all come through here."""

import math
from collections.abc import Collection

from refops.arithmetics import faults
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Kernel, Operands
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.kernels.function import with_function
from refops.arithmetics.kernels.table import tabulated
from refops.arrays.adapter import Adapter, Array, Arrays, Shape
from refops.arrays.pieces import in_pieces
from refops.errors import RefopsError, expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call

MOST_ELEMENTS = 2**31 - 1  # positions in a tensor are int32


def kernel_for(call: Call, arithmetic: Arithmetic, skipped: int = 0) -> Kernel:
    """The first of the arithmetic's kernels that fits, after those `skipped`."""
    for position, kind in enumerate(arithmetic.kernels_for(call.op)[skipped:], skipped):
        if not (isinstance(kind, type) and issubclass(kind, Kernel)):
            return with_function(kind, call, arithmetic, lambda: kernel_for(call, arithmetic, position + 1))  # noqa: B023
        if kind.fits(call, arithmetic):
            return tabulated(kind(call, arithmetic))
    raise RefopsError(f"{arithmetic.name!r} arithmetic has no kernel for {call.op.label}")


class Step:
    """A kernel, with all that goes around it: checks, a following activation, samples and pieces.

    The operands named in `constants` go to `prepare`, and the others to `run`.
    """

    def __init__(self, call: Call, arithmetic: Arithmetic, constants: Collection[str] = ()) -> None:
        for y in call.outputs:
            expect(y.size <= MOST_ELEMENTS, "the output's shape", y.shape, "fewer than 2^31 elements")
        self.call = call
        self.kernel = kernel_for(call.as_computed(), arithmetic)
        self.then = tabulated(Formula(call.then, arithmetic)) if call.then and not self.kernel.fuses else None
        self.size = max(x.size for x in (*call.inputs, *call.outputs))
        """The elements of its largest tensor."""
        self.signature = call, arithmetic, frozenset(constants)
        """Steps with equal signatures compute the same."""
        self._empty = not any(y.size for y in call.outputs)
        self._maths: dict[tuple[Kernel, Adapter], Maths] = {}

        checks = call.op.checks(call)
        self._constant_checks = [check for check in checks if check.operand in constants]
        self._checks = [check for check in checks if check.operand not in constants]
        self.faults = (*self.kernel.faults, *(check.explain for check in self._checks))
        """What the reports that follow its results are about."""

        self._axes, self._batched = self._batch()
        self.is_elementwise = bool(self._batched) and self._axes == call.outputs[0].ndim and not self.faults
        self._rows = math.prod(call.outputs[0].shape[: self._axes])
        self._batched_size = max(x.size for x in (*call.outputs, *(call.operands[name] for name in self._batched)))

    def prepare(self, adapter: Adapter, constants: Operands, target: Adapter) -> Operands:
        """What `run` needs of the constants, to run on `target`. A fault in them is raised here, once."""
        xp = self.kernel.maths(adapter)
        xp.target = target
        for check in self._constant_checks:
            report = faults.report(xp, *check.find(xp, constants[check.operand]))
            faults.unless_at_fault(adapter, (), [check.explain], [report])
        return self.kernel.prepare(xp, constants)

    def run(self, adapter: Adapter, prepared: Operands, operands: Operands, mapped: Collection[str] = ()) -> Arrays:
        """The stored outputs, and then the reports.

        The operands named in `mapped` have one more leading axis, of samples, and then so have the results.
        """
        if not mapped and (self._batched_size <= adapter.piece or not self._batched):
            results = self.compute(adapter, prepared, operands)
        elif self._batched.issuperset(mapped):
            results = self._in_pieces(adapter, prepared, operands, mapped)
        elif together := self._together(adapter, prepared, operands, mapped):
            results = together
        else:

            def one_sample(*sample: Array) -> Arrays:
                return self.run(adapter, prepared, operands | dict(zip(mapped, sample, strict=True)))

            return adapter.map_samples(one_sample, tuple(operands[name] for name in mapped))

        for check in self._checks:
            xp, operand = self._xp(self.kernel, adapter), operands[check.operand]
            found = None if self._empty else faults.report(xp, *check.find(xp, operand), check.operand in mapped)
            results = (*results, found)
        return results

    def compute(self, adapter: Adapter, prepared: Operands, operands: Operands) -> Arrays:
        """The kernel and its activation alone, on operands of any size along the batch axes."""
        kernel, xp = self.kernel, self._xp(self.kernel, adapter)
        if self._empty:
            zeros = (xp.zeros(y.shape, dtype=adapter.dtype(y.encoding.storage)) for y in self.call.outputs)
            return (*zeros, *[None] * len(kernel.faults))
        results = kernel.run(xp, prepared | kernel.prepare(xp, operands))
        if self.then:
            after = self._xp(self.then, adapter)
            results = (self.then.run(after, self.then.prepare(after, {"x": results[0]}))[0], *results[1:])
        return results

    def _together(self, adapter: Adapter, prepared: Operands, operands: Operands, mapped: Collection[str]) -> Arrays:
        """The kernel's own way with samples, if it has one, where the library has none."""
        if adapter.compiles or self.then or self._empty:
            return ()
        return self.kernel.run_samples(self._xp(self.kernel, adapter), prepared | operands, mapped) or ()

    def _xp(self, kernel: Kernel, adapter: Adapter) -> Maths:
        xp = self._maths.get((kernel, adapter))
        if xp is None:
            xp = self._maths[kernel, adapter] = kernel.maths(adapter)
        return xp

    def _batch(self) -> tuple[int, frozenset[str]]:
        """The leading axes that can be merged and cut, and the operands that have them."""
        axes, names = self.kernel.batch()
        batched = frozenset(names) & set(self.call.names)
        for x in (*self.call.outputs, *(self.call.operands[name] for name in batched)):
            if x.encoding.axis is not None:
                axes = 0 if x.encoding.block else min(axes, x.encoding.axis % x.ndim)
        if not axes or self.kernel.faults or self._empty:
            return 0, frozenset()
        return axes, batched

    def _in_pieces(self, adapter: Adapter, prepared: Operands, operands: Operands, mapped: Collection[str]) -> Arrays:
        """Merge the samples and the batch axes into one, and cut that into pieces that suit the library."""
        xp = self._xp(self.kernel, adapter)
        samples = (operands[next(iter(mapped))].shape[0],) if mapped else ()
        rows = self._rows * math.prod(samples)

        def merged(name: str, x: Array) -> Array:
            return _merged(xp, x, samples, has_samples=name in mapped, front=(rows, *[1] * (self._axes - 1)))

        whole = {name: x for name, x in operands.items() if name not in self._batched}
        prepared = prepared | self.kernel.prepare(xp, whole) if whole else prepared
        constants = {name: merged(name, x) for name, x in prepared.items() if name in self._batched}
        others = {name: merged(name, x) for name, x in operands.items() if name in self._batched}

        def piece(part: slice) -> Arrays:
            cut_constants = {name: x[part, ...] for name, x in constants.items()}
            return self.compute(adapter, prepared | cut_constants, {name: x[part, ...] for name, x in others.items()})

        results = in_pieces(adapter, piece, rows, self._batched_size // self._rows)
        return tuple([xp.reshape(y, samples + to.shape) for y, to in zip(results, self.call.outputs, strict=True)])


def _merged(xp: Maths, x: Array, samples: Shape, *, has_samples: bool, front: Shape) -> Array:
    """`x`, for each sample, with `front` in place of the samples and as many more axes."""
    shape = tuple(x.shape[1:] if has_samples else x.shape)
    if samples and not has_samples:
        x = xp.broadcast_to(x, samples + shape)
    return xp.reshape(x, front + shape[len(front) :])
