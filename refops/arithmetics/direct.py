"""Calling an operator on tensors: `op(x)`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refops.arithmetics import faults
from refops.arithmetics.arithmetic import Arithmetic, ArithmeticLike
from refops.arithmetics.step import Step
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays, Shape
from refops.ops.core.operator import Operator, as_encodings
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.tensor import unwrap, wrap


def call_directly(
    op: Operator,
    operands: Sequence[Tensor],
    keywords: Mapping[str, Tensor],
    to: Any,
    arithmetic: ArithmeticLike,
    like: Array,
) -> Any:
    if operands and operands[-1] is None:
        operands = operands[:-1]
    named: tuple[str, ...] = ()
    if keywords:
        named = tuple(name for name, operand in keywords.items() if operand is not None)
        operands = [*operands, *(keywords[name] for name in named)]
    arrays, described = [], []
    for operand in operands:
        data, encoding = unwrap(operand)
        arrays.append(data)
        described.append((data.shape, encoding))
    adapter = backends.common(arrays if like is None else [*arrays, unwrap(like)[0]])
    if to is not None and type(to) is not Encoding:
        to = as_encodings(to) if isinstance(to, list | tuple) else as_encodings(to)[0]
    return _compiled(op, tuple(described), named, to, Arithmetic.named(arithmetic), adapter)(arrays)


@functools.lru_cache(1024)
def _compiled(
    op: Operator,
    described: tuple[tuple[Shape, Encoding], ...],
    keywords: tuple[str, ...],
    to: Any,
    arithmetic: Arithmetic,
    adapter: Adapter,
) -> Callable[[list[Array]], Any]:
    """A call, validated and compiled once for each set of shapes and encodings."""
    call = op.bind([TensorInfo(*pair) for pair in described], keywords, to)
    step, encodings = Step(call, arithmetic), [y.encoding for y in call.outputs]

    def compute(*operands: Array) -> Arrays:
        return step.run(adapter, {}, dict(zip(call.names, operands, strict=True)))

    compiled = adapter.compile(compute, threaded=step.size >= adapter.worth_threads)

    def run(operands: list[Array]) -> Any:
        if adapter is not backends.HOST:
            operands = [backends.move(x, adapter) for x in operands]
        results = compiled(*operands)
        if step.faults:
            results = faults.unless_at_fault(adapter, results[: len(encodings)], step.faults, results[len(encodings) :])
        results = adapter.detach(results, operands)
        return wrap(results[0], encodings[0]) if op.results == "y" else tuple(map(wrap, results, encodings))

    return run
