"""The numbers that a device's kernel for a layer needs."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from refops import ops, text
from refops.arithmetics import Arithmetic, ArithmeticLike, Kernel
from refops.arithmetics.step import kernel_for
from refops.errors import blame, expect
from refops.network import Layer, NamedTensor, Network
from refops.ops.core.operator import Call
from refops.storage import Encoding, codec

_WINDOWS = (ops.Convolution2d, ops.DepthwiseConvolution2d, ops.TransposeConvolution2d, ops.Pooling2d)


def layer_parameters(network: Network, arithmetic: ArithmeticLike | None = None) -> list[dict[str, Any]]:
    """For each layer: its geometry, zero points and scales, and its multipliers, shifts and clamp in the arithmetic.

    Values are numbers, strings and lists, as `refops export` writes them.
    """
    expect(isinstance(network, Network), "network", type(network), "a Network")
    chosen = network.compile("numpy", arithmetic).arithmetic
    return [as_lists(parameters_of(layer, kernel_of(layer, chosen))) for layer in network.layers]


def kernel_of(layer: Layer, arithmetic: Arithmetic) -> Kernel:
    with blame(layer):
        return kernel_for(layer.call.as_computed(), arithmetic.for_layer(layer.name))


def roles(layer: Layer) -> dict[str, NamedTensor]:
    """A layer's tensors, as "input", "weights", "bias", "output" and so on."""
    names = [re.sub(r"^x(?=\d*$)", "input", text.as_file_name(name)) for name in layer.call.names]
    names = ["input2" if name == "y" else name for name in names]
    outputs = [f"output{slot}" for slot in range(len(layer.outputs))] if len(layer.outputs) > 1 else ["output"]
    return dict(zip([*names, *outputs], (*layer.inputs, *layer.outputs), strict=True))


def parameters_of(layer: Layer, kernel: Kernel) -> dict[str, Any]:
    """Numbers and words; tuples, for shapes and the like; and arrays, for what each channel or code has."""
    found = dict(_geometry(layer.call))
    for role, x in roles(layer).items():
        found[f"{role}_shape"] = x.shape
        if x.encoding.is_quantized:
            found |= {f"{role}_scale": x.encoding.scale, f"{role}_zero_point": x.encoding.offset}
    if layer.activation:
        activation: Any = layer.activation
        found["activation"] = activation.function
        if activation.bounds:
            found["clamp_min"], found["clamp_max"] = _clamp(activation.bounds, layer.call.to, kernel.arithmetic)
    return found | kernel.parameters()


def _clamp(bounds: tuple[float, float], to: Encoding, arithmetic: Arithmetic) -> list[Any]:
    if to.is_quantized and to.axis is None:
        return [codec.code(bound, to, arithmetic.rounding) for bound in bounds]
    largest = float(np.finfo(np.float32).max)  # JSON has no infinity
    return [min(max(float(bound), -largest), largest) for bound in bounds]


def as_lists(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in parameters.items()}


def _geometry(call: Call) -> Iterator[tuple[str, Any]]:
    """The operator's fields. Those of a window have a name for each number."""
    op: Any = call.op
    fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    if isinstance(op, _WINDOWS):
        for role, x in ("input", call.inputs[0]), ("output", call.outputs[0]):
            batch, (height, width), channels = op.split(x)
            sizes = {"height": height, "width": width, "channels": channels}
            yield from ((f"{role}_{name}", size) for name, size in sizes.items())
        yield "batch", batch
        pairs = {name: fields.pop(name, (1, 1)) for name in ("stride", "dilation")}
        pairs["kernel"] = fields.pop("size", None) or _kernel_size(call)
        for name, (height, width) in pairs.items():
            yield from ((f"{name}_height", height), (f"{name}_width", width))
        padding = np.ravel(fields.pop("padding") or (0, 0, 0, 0))
        yield from zip(("padding_top", "padding_bottom", "padding_left", "padding_right"), padding, strict=True)
    elif isinstance(op, ops.FullyConnected):
        batch, *rest = call.inputs[0].shape
        yield from (("batch", batch), ("input_channels", math.prod(rest)))
        yield "output_channels", call.outputs[0].shape[-1]
    yield from ((text.as_file_name(name), value) for name, value in fields.items() if _is_plain(value))


def _kernel_size(call: Call) -> tuple[int, ...]:
    weights = call.inputs[1].shape
    is_first = vars(call.op)["layout"] == "NCHW" and not isinstance(call.op, ops.DepthwiseConvolution2d)
    return weights[2:] if is_first else weights[1:3]


def _is_plain(value: Any) -> bool:
    """A word, a number or a table of numbers; not a graph, say."""
    if isinstance(value, tuple):
        rows = [row if isinstance(row, tuple) else (row,) for row in value]
        are_numbers = all(isinstance(item, int | float) for row in rows for item in row)
        return are_numbers and len({np.shape(row) for row in value}) <= 1
    return isinstance(value, str | int | float)
