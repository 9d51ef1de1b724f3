"""A network as a differentiable function of its parameters and inputs.

Values come from the real layers, and gradients from the same kernels run in float beside them.
For a float32 layer in "native" arithmetic the two are one.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame, expect
from refops.network.graph import Graph, Layer, NamedTensor
from refops.ops.core.call import check_arithmetic
from refops.ops.core.maths import NativeMaths
from refops.ops.core.operator import INDICES
from refops.ops.core.step import Step
from refops.storage import FLOAT32, Encoding, QTensor, Tensor, TensorInfo, codec


def _is_real(x: NamedTensor) -> bool:
    return x.encoding.is_float or x.encoding.is_quantized


def parameters(graph: Graph, constants: Mapping[str, Array]) -> dict[str, Array]:
    return {
        x.name: np.array(codec.decode(backends.HOST, constants[x.name], x.encoding))
        for x in graph.constants
        if _is_real(x)
    }


def stored_parameters(graph: Graph, constants: Mapping[str, Array], given: Mapping[str, Array]) -> dict[str, Array]:
    stored = {}
    for name, values in _checked(graph, given).items():
        with blame(f"parameter {name!r}"), np.errstate(all="ignore"):
            x = graph.tensors[name]
            stored[name] = np.array(_store(backends.HOST, backends.to_host(values), x.encoding, constants[name]))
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
    outputs: tuple[NamedTensor, ...],
    constants: Mapping[str, Array],
    given: Mapping[str, Array],
    inputs: Sequence[Array],
    arithmetic: str,
) -> Arrays:
    check_arithmetic(arithmetic)
    given = _checked(graph, given)
    adapter = backends.common([*given.values(), *inputs])
    fixed = {
        name: data for name, data in constants.items() if name not in given or _is_bias(graph.tensors[name].encoding)
    }
    fixed |= dict(zip((x.name for x in graph.inputs), inputs, strict=True))
    moved = [{name: backends.move(x, adapter) for name, x in group.items()} for group in (given, fixed)]
    compiled, steps = _differentiable(graph, outputs, adapter, arithmetic)
    results, reports = compiled(*moved)
    for (layer, step), report in zip(steps, reports, strict=True):
        with blame(layer):
            step.raise_faults(report)
    return adapter.detach(results, inputs)


def _checked(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    expect(isinstance(given, Mapping), "parameters", type(given), "a dict, as parameters() gives")
    known, checked = {x.name: x for x in graph.constants if _is_real(x)}, {}
    for name, values in given.items():
        expect(name in known, "a parameter's name", repr(name), "one of those in parameters()")
        with blame(f"parameter {name!r}"):
            checked[name] = TensorInfo(known[name].shape).stored(values)
    return checked


def _is_bias(encoding: Encoding) -> bool:
    return encoding.dtype.startswith("int")


def _store(adapter: Adapter, values: Array, encoding: Encoding, original: Array) -> Array:
    stored = codec.encode(adapter, values, encoding)
    if not _is_bias(encoding):
        return stored
    # A bias has more bits than its float32 value, so one that has not moved keeps its code.
    return adapter.xp.where(values == codec.decode(adapter, original, encoding), original, stored)


@functools.lru_cache(16)
def _differentiable(
    graph: Graph, outputs: tuple[NamedTensor, ...], adapter: Adapter, arithmetic: str
) -> tuple[Callable[..., Any], list[tuple[Layer, Step]]]:
    steps = []
    for layer in graph.needed_for(outputs):
        with blame(layer):
            on_values = layer.op.as_computed(layer.call) == layer.call
            expect(on_values, "what it computes on", "codes", "real values, to have a gradient")
            steps.append((layer, Step(layer.call, arithmetic, adapter)))
    xp = NativeMaths(adapter)

    def forward(given: dict[str, Array], fixed: dict[str, Array]) -> tuple[Arrays, list[Arrays]]:
        stored, real, reports = {}, {}, []

        def put(x: NamedTensor, data: Array, like: Array = None) -> None:
            stored[x.name] = adapter.stop_gradient(data)
            real[x.name] = xp.decode(stored[x.name], x.encoding)
            if like is not None and _is_real(x):
                real[x.name] = codec.with_gradient(adapter, real[x.name], like, x.encoding)

        for name, data in (fixed | given).items():
            x = graph.tensors[name]
            if name in given or (x.encoding.is_quantized and xp.is_float(data)):
                put(x, _store(adapter, adapter.stop_gradient(data), x.encoding, fixed.get(name, data)), data)
            else:
                put(x, data, xp.cast(data, "float32") if x.encoding.is_float else None)
        for layer, step in steps:
            has_gradient = any(_is_real(y) and y.info.size for y in layer.outputs)
            likes = _in_float(xp, layer, stored, real) if has_gradient else None
            twice = arithmetic != "native" or any(x.encoding != FLOAT32 for x in (*layer.inputs, *layer.outputs))
            results = step.run([stored[x.name] for x in layer.inputs]) if twice or not likes else likes
            reports.append(results[len(layer.outputs) :])
            for slot, y in enumerate(layer.outputs):
                put(y, results[slot], likes and likes[slot])
        return tuple((real if _is_real(y) else stored)[y.name] for y in outputs), reports

    return adapter.compile(forward), steps


def _in_float(xp: NativeMaths, layer: Layer, stored: dict[str, Array], real: dict[str, Array]) -> Arrays:
    named = zip(layer.call.names, layer.inputs, strict=True)
    operands = (stored[x.name] if name == INDICES else layer.op.arrange(xp, name, real[x.name]) for name, x in named)
    results = layer.call.apply(layer.op.kernel, xp, tuple(operands))
    if layer.activation:
        return (layer.activation.kernel(xp, codec.straight_through(xp.adapter, results[0], layer.call.to)),)
    return results
