"""Running one validated call in one arithmetic. Direct calls, workloads and networks all come through here."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays, Shape
from refops.errors import RefopsError, expect
from refops.ops.core.call import Call, Check, Kernel, check_arithmetic
from refops.ops.core.maths import Maths, NativeMaths
from refops.storage import Encoding, TensorInfo

if TYPE_CHECKING:
    from refops.ops.core.operator import Operator

MOST_ELEMENTS = 2**31 - 1  # positions in a tensor are int32


class Step:
    """A call, ready to run on one array library. The operands in `prepared` come as `read` gave them."""

    def __init__(self, call: Call, arithmetic: str, adapter: Adapter, prepared: Sequence[int] = ()) -> None:
        check_arithmetic(arithmetic)
        for info in call.outputs:
            expect(info.size <= MOST_ELEMENTS, "the output's shape", info.shape, "fewer than 2^31 elements")
        self.then = None
        if call.activation:
            self.then = Step(call.activation.bind(call.outputs, to=call.to), "armnn", adapter)
        call = call.op.as_computed(call)
        self.call, self.adapter = call, adapter
        self.xp = (NativeMaths if arithmetic == "native" else Maths)(adapter, call.domain)
        self.kernel: Kernel = call.op if arithmetic in ("armnn", "native") else _integer_kernel(call, arithmetic)
        self.checks = call.op.checks(call)
        if self.kernel.tabulated and call.inputs[0].dtype.itemsize == 1:
            self.kernel = _Table.of(call, self.kernel)
        self.threaded = max(info.size for info in (*call.inputs, *call.outputs)) >= adapter.cache
        """Whether it is large enough to gain from threads."""
        self._empty = not any(info.size for info in call.outputs)
        self._axes, self._batched = self._batch()
        self._unread = [slot for slot in range(len(call.names)) if slot not in prepared]
        self._largest = max(info.size for info in (*call.outputs, *(call.inputs[i] for i in self._batched)))

    def read(self, slot: int, data: Array) -> Array:
        return self.kernel.read(self.xp, self.call, self.call.names[slot], data)

    def run(self, operands: Sequence[Array], mapped: tuple[int, ...] = ()) -> Arrays:
        """The stored outputs, and after them a report for each of the `checks`.

        The operands in `mapped` have one more leading axis, of samples, and then so have the results.
        """
        if self._empty and not mapped:
            zeros = [self.xp.zeros(i.shape, dtype=self.adapter.dtype(i.encoding.storage)) for i in self.call.outputs]
            return (*zeros, *(self.xp.zeros(2, dtype=self.xp.int32) for _ in self.checks))
        if self._batched and (set(mapped) <= set(self._batched) if mapped else self._largest > self.adapter.piece):
            return self._in_pieces(list(operands), mapped)
        if mapped:
            samples = tuple(operands[slot] for slot in mapped)
            return self.adapter.map_samples(lambda *xs: self.run(_replaced(operands, mapped, xs)), samples)
        return self._compute(list(operands), self._unread)

    def raise_faults(self, reports: Sequence[Array]) -> None:
        for check, report in zip(self.checks, reports, strict=True):
            if self.adapter.is_known(report):
                rows = backends.to_host(report).reshape(-1, 2)
                if rows[:, 0].any():
                    raise RefopsError(check.message.format(rows[rows[:, 0].argmax(), 1]))

    def _compute(self, operands: list[Array], unread: Sequence[int]) -> Arrays:
        for slot in unread:
            operands[slot] = self.read(slot, operands[slot])
        results = self.kernel.evaluate(self.xp, self.call, tuple(operands))
        if self.then:
            results = self.then._compute(list(results), [0])
        if not self.checks:
            return results
        # A traced function cannot raise, so a fault also spoils every element of the result.
        reports = [self._report(check, operands) for check in self.checks]
        spoiled = self.xp.any(self.xp.stack(reports)[:, 0] != 0)
        marked = (self.xp.where(spoiled, math.nan if self.xp.is_float(y) else self.xp.lowest(y), y) for y in results)
        return (*marked, *reports)

    def _report(self, check: Check, operands: list[Array]) -> Array:
        """Whether the check fails, and the first value at fault."""
        xp = self.xp
        bad, values = (xp.reshape(x, (-1,)) for x in check.find(xp, *operands))
        if bad.shape[0] == 0:
            return xp.zeros(2, dtype=xp.int32)
        first = xp.take(values, xp.argmax(xp.astype(bad, xp.int8), keepdims=True))
        return xp.concat([xp.astype(xp.any(bad, keepdims=True), values.dtype), first])

    def _batch(self) -> tuple[int, tuple[int, ...]]:
        axes, names = self.call.op.batch(self.call)
        slots = tuple(slot for slot, name in enumerate(self.call.names) if name in names)
        for info in (*self.call.outputs, *(self.call.inputs[slot] for slot in slots)):
            if info.encoding.axis is not None:
                axes = min(axes, info.encoding.axis % info.ndim)
        return (axes, slots) if axes and slots and not self.checks and not self._empty else (0, ())

    def _in_pieces(self, operands: list[Array], mapped: tuple[int, ...]) -> Arrays:
        """Merge the samples and the batch axes into one, and let the adapter cut that as it likes."""
        xp, axes, slots = self.xp, self._axes, self._batched
        samples = (operands[mapped[0]].shape[0],) if mapped else ()
        for slot in set(self._unread) - set(slots):
            operands[slot] = self.read(slot, operands[slot])
        unread = [slot for slot in self._unread if slot in slots]
        rows = math.prod(self.call.outputs[0].shape[:axes])
        front = (rows * math.prod(samples), *[1] * (axes - 1))
        shapes = [tuple(operands[slot].shape[slot in mapped :]) for slot in slots]
        whole = [
            x if x.ndim == len(samples + shape) else xp.broadcast_to(x, samples + shape)
            for x, shape in zip((operands[slot] for slot in slots), shapes, strict=True)
        ]
        merged = tuple(xp.reshape(x, front + shape[axes:]) for x, shape in zip(whole, shapes, strict=True))
        results = self.adapter.map_pieces(
            lambda *xs: self._compute(_replaced(operands, slots, xs), unread), merged, self._largest // rows
        )
        return tuple(xp.reshape(y, (*samples, *info.shape)) for y, info in zip(results, self.call.outputs, strict=True))


class _Table:
    """A function of one 8-bit code, worked out once for all 256, and so the same on every array library."""

    tabulated = False

    def __init__(self, values: Array, first: int) -> None:
        self.values, self.first = values, first

    @classmethod
    def of(cls, call: Call, kernel: Kernel) -> Kernel:
        x = call.inputs[0]
        if not x.encoding.is_quantized or x.encoding.axis is not None or call.to.axis is not None:
            return kernel
        low, high = x.encoding.code_range
        xp = Maths(backends.HOST, call.domain)
        with np.errstate(all="ignore"):
            codes = kernel.read(xp, call, call.names[0], np.arange(low, high + 1).astype(x.dtype))
            return cls(kernel.evaluate(xp, call, (codes,))[0], low)

    def read(self, xp: Maths, call: Call, name: str, data: Array) -> Array:
        return data

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays:
        return (xp.adapter.pick(xp.adapter.from_host(self.values), xp.cast(operands[0], "int64") - self.first, 0),)


def _integer_kernel(call: Call, runtime: str) -> Kernel:
    from refops.ops.integer import kernel_for  # it builds on the operators, which build on this module

    return kernel_for(call, runtime)


def _replaced(operands: Sequence[Array], slots: Sequence[int], values: Sequence[Array]) -> list[Array]:
    new = dict(zip(slots, values, strict=True))
    return [new.get(slot, operand) for slot, operand in enumerate(operands)]


@functools.lru_cache(1024)
def direct(
    op: "Operator",
    described: tuple[tuple[Shape, Encoding], ...],
    keywords: tuple[str, ...],
    to: Any,
    arithmetic: str,
    adapter: Adapter,
) -> tuple[list[Encoding], Callable[[list[Array]], Arrays]]:
    """A direct call, validated and compiled once for each set of shapes and encodings."""
    call = op.bind([TensorInfo(*pair) for pair in described], keywords, to)
    step = Step(call, arithmetic, adapter)
    compiled, count, foreign = (
        adapter.compile(step.run, threaded=step.threaded),
        len(call.outputs),
        adapter is not backends.HOST,
    )

    def run(operands: list[Array]) -> Arrays:
        if foreign:
            operands = [backends.move(x, adapter) for x in operands]
        results = compiled(operands)
        if step.checks:
            step.raise_faults(results[count:])
        return adapter.detach(results[:count], operands)

    return [y.encoding for y in call.outputs], run
