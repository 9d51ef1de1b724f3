"""A network as a differentiable function of its parameters and inputs.

Values come from the real layers, and gradients from the same kernels run in float beside them.
For a float32 layer in "native" arithmetic the two are one.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refops.arithmetics import Arithmetic, faults
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.formula import Formula
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame, expect
from refops.network.constants import Constants
from refops.network.graph import Graph, Layer, NamedTensor
from refops.network.program import Prepared, Program
from refops.network.stage import Stage, Values, run_stages
from refops.ops.core.maths import NativeMaths
from refops.ops.core.rules import CONTROLS
from refops.storage import FLOAT32, Encoding, QTensor, Tensor, TensorInfo, codec


def is_real(x: NamedTensor) -> bool:
    return x.encoding.is_float or x.encoding.is_quantized


def trained(graph: Graph) -> list[NamedTensor]:
    """The constants that are parameters."""
    states = {state.before.name for state in graph.states}
    return [x for x in graph.constants if is_real(x) and not x.is_fixed and x.name not in states]


def parameters(graph: Graph, constants: Mapping[str, Array]) -> dict[str, Array]:
    return {x.name: np.array(codec.decode(backends.HOST, constants[x.name], x.encoding)) for x in trained(graph)}


def stored_parameters(graph: Graph, constants: Mapping[str, Array], given: Mapping[str, Array]) -> dict[str, Array]:
    stored = {}
    for name, values in _checked(graph, given).items():
        with blame(f"parameter {name!r}"), np.errstate(all="ignore"):
            x, values = graph.tensors[name], backends.to_host(values)
            was_nan = np.isnan(codec.decode(backends.HOST, constants[name], x.encoding))
            expect(not (np.isnan(values) & ~was_nan).any(), "a value", "NaN", "a number")
            stored[name] = np.array(_store(backends.HOST, graph, x, values, constants[name]))
    return stored


def operand(x: NamedTensor, tensor: Tensor) -> Array:
    """An input's stored values, or float32 ones where the user gave those for a quantized input."""
    if (
        x.encoding.is_quantized
        and not isinstance(tensor, QTensor)
        and "float" in backends.owner(tensor).type_name(tensor)
    ):
        return TensorInfo(x.shape).stored(tensor)
    return x.info.stored(tensor)


def apply(
    graph: Graph,
    constants: Constants,
    given: Mapping[str, Array],
    inputs: Sequence[Array],
    arithmetic: Arithmetic,
    *,
    checks: bool = True,
) -> Arrays:
    given = _checked(graph, given)
    adapter = backends.common([*given.values(), *inputs])
    needed = (x.name for x in graph.constants if x.name not in given or _may_not_round_trip(graph, x))
    fixed = {name: constants.values[name] for name in needed}
    fixed |= dict(zip((x.name for x in graph.inputs), inputs, strict=True))
    moved = [{name: backends.move(x, adapter) for name, x in group.items()} for group in (given, fixed)]
    program, compiled = _differentiable(graph, adapter, arithmetic)
    results, reports = compiled(constants.prepared(program, adapter), *moved)
    if checks:
        results = faults.unless_at_fault(adapter, results, program.faults, reports)
    return adapter.detach(results, inputs)


def _checked(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    expect(isinstance(given, Mapping), "parameters", type(given), "a dict, as parameters() gives")
    known, checked = {x.name: x for x in trained(graph)}, {}
    for name, values in given.items():
        expect(name in known, "a parameter's name", repr(name), "one of those in parameters()")
        with blame(f"parameter {name!r}"):
            checked[name] = TensorInfo(known[name].shape).stored(values)
    return checked


def _allowed(graph: Graph, x: NamedTensor) -> Encoding:
    """The tensor's encoding, with the range that new values may have."""
    encoding = x.encoding
    if x.name not in graph.narrow:
        return encoding
    narrow = dataclasses.replace(encoding.format, low=-encoding.format.high)
    return Encoding.unchecked(narrow, encoding.scale, encoding.offset, encoding.tiling)


def _may_not_round_trip(graph: Graph, x: NamedTensor) -> bool:
    """A bias has more bits than its float32 value, and a file may hold a weight that its format does not allow."""
    return x.encoding.format.kind == "integer" or x.name in graph.narrow


def _store(adapter: Adapter, graph: Graph, x: NamedTensor, values: Array, original: Array) -> Array:
    """A value that has not moved keeps its code."""
    stored = codec.encode(adapter, values, _allowed(graph, x))
    if not _may_not_round_trip(graph, x):
        return stored
    return adapter.xp.where(values == codec.decode(adapter, original, x.encoding), original, stored)


class _Pair(NamedTuple):
    """A tensor's stored values, and its real ones, which carry the gradient."""

    stored: Array
    real: Array

    @classmethod
    def of(cls, adapter: Adapter, graph: Graph, x: NamedTensor, data: Array, like: Array = None) -> "_Pair":
        stored = adapter.stop_gradient(data)
        real = codec.decode(adapter, stored, x.encoding)
        if like is not None and is_real(x):
            real = codec.with_gradient(adapter, real, like, _allowed(graph, x))
        return cls(stored, real)


@functools.lru_cache(16)
def _differentiable(graph: Graph, adapter: Adapter, arithmetic: Arithmetic) -> tuple[Program, Callable[..., Any]]:
    # The parameters vary, as inputs do. Indices and the like stay constants.
    varying = (*graph.inputs, *filter(is_real, graph.constants))
    program = Program(dataclasses.replace(graph, inputs=varying), arithmetic, literal=True)
    for stage in program.stages:
        with blame(stage.layer):
            on_values = stage.layer.call.as_viewed() == stage.layer.call
            expect(
                on_values or not any(map(is_real, stage.layer.inputs)),
                "what it computes on",
                "codes",
                "real values, to have a gradient",
            )
    return program, adapter.compile(functools.partial(_forward, program, adapter))


def _forward(
    program: Program, adapter: Adapter, prepared: Prepared, given: Values, fixed: Values
) -> tuple[Arrays, list[faults.Report]]:
    values: dict[str, _Pair] = {}
    for name, data in (fixed | given).items():
        x, is_float = program.graph.tensors[name], "float" in adapter.type_name(data)
        if name in given or (x.encoding.is_quantized and is_float):
            stored = _store(adapter, program.graph, x, adapter.stop_gradient(data), fixed.get(name, data))
            values[name] = _Pair.of(adapter, program.graph, x, stored, data)
        else:
            values[name] = _Pair.of(
                adapter, program.graph, x, data, adapter.astype(data, "float32") if is_float else None
            )

    def run(stage: Stage, adapter: Adapter, constants: Operands, pairs: Operands, mapped: object) -> Arrays:
        layer, count = stage.layer, len(stage.targets)
        has_gradient = any(is_real(y) and y.info.size for y in layer.outputs)
        likes = _in_float(NativeMaths(adapter), layer, values) if has_gradient else (None,) * count
        if has_gradient and _is_its_own_gradient(stage):
            results = likes
        else:
            results = stage.step.run(adapter, constants, {name: pair.stored for name, pair in pairs.items()})
        outputs = (
            _Pair.of(adapter, program.graph, *output) for output in zip(layer.outputs, results, likes, strict=False)
        )
        return (*outputs, *results[count:])

    reports = program.check_inputs(adapter, {name: pair.stored for name, pair in values.items()})
    reports += run_stages(program.stages, adapter, prepared.stages, values, run=run)
    outputs, taint = program.graph.outputs, _nan_if_lost(adapter, program.graph, given)
    return tuple(values[y.name].real * taint if is_real(y) else values[y.name].stored for y in outputs), reports


def _nan_if_lost(adapter: Adapter, graph: Graph, given: Values) -> Array:
    """1, or NaN if a quantized parameter holds one. Codes cannot, so training that has diverged would not show."""
    xp = adapter.xp
    lost = [xp.any(xp.isnan(values)) for name, values in given.items() if graph.tensors[name].encoding.is_quantized]
    return xp.where(xp.any(xp.stack(lost)), xp.asarray(math.nan, dtype=xp.float32), 1.0) if lost else 1.0


def _is_its_own_gradient(stage: Stage) -> bool:
    """Whether the layer is its formula in float32, with the library's own sums."""
    kernel, layer = stage.step.kernel, stage.layer
    is_native = type(kernel) is Formula and kernel.arithmetic.sums == "native"
    return is_native and all(x.encoding == FLOAT32 for x in (*layer.inputs, *layer.outputs))


def _in_float(xp: NativeMaths, layer: Layer, values: Mapping[str, _Pair]) -> Arrays:
    operands = {}
    for name, x in zip(layer.call.names, layer.inputs, strict=True):
        stored, real = values[x.name]
        operands[name] = (
            stored if name in CONTROLS or (layer.op.own_kernel and not is_real(x)) else layer.op.arrange(xp, name, real)
        )
    results = layer.call.apply(layer.op.kernel, xp, operands)
    if layer.activation:
        return (layer.activation.kernel(xp, codec.straight_through(xp.adapter, results[0], layer.call.to)),)
    return results
