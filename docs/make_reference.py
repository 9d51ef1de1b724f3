"""Writes docs/operators.md and docs/kernels.md from the definitions: python docs/make_reference.py"""

import dataclasses
import inspect
import itertools
import typing
from pathlib import Path

from refops import Encoding, RefopsError, TensorInfo, ops
from refops.arithmetics import ARITHMETICS
from refops.arithmetics.step import Step
from refops.ops.core.operator import operands_of

HEAD = """# Operators

`python docs/make_reference.py` makes this page from the definitions.

An operator is built from keyword fields, and called on its operands: `ops.Mean(axis=(1, 2))(x, to=encoding)`.
A field with no `=` is required, and an operand in brackets is optional.
Axes may be negative. Spatial tuples run outermost first, and `padding` is one (before, after) pair for each.
[Tensors and workloads](workloads.md) says what `to` defaults to.
"""


def operators():
    kinds = (kind for kind in vars(ops).values() if inspect.isclass(kind) and issubclass(kind, ops.Operator))
    return sorted((kind for kind in kinds if kind not in (ops.Operator, ops.Mover)), key=lambda kind: kind.__name__)


def field_text(field, hint):
    text = f"`{field.name}`" if field.default is dataclasses.MISSING else f"`{field.name}={field.default!r}`"
    return f"{text} ({', '.join(typing.get_args(hint))})" if typing.get_origin(hint) is typing.Literal else text


def operand_text(kind, operand):
    if operand.kind is operand.VAR_KEYWORD:
        return f"and by keyword {', '.join(kind.keywords)}"
    if operand.kind is operand.VAR_POSITIONAL:
        return f"{operand.name}, ..."
    return operand.name if operand.default is operand.empty else f"[{operand.name}]"


def section(kind):
    hints, summary = typing.get_type_hints(kind), inspect.getdoc(kind).partition("\n\n>>>")[0]
    facts = {
        "Fields": ", ".join(field_text(field, hints[field.name]) for field in dataclasses.fields(kind)),
        "Operands": ", ".join(operand_text(kind, operand) for operand in operands_of(kind)),
        "Results": kind.results if kind.results != "y" else "",
        "Arm NN workloads": kind.armnn,
    }
    lines = "".join(f"- {label}: {text}\n" for label, text in facts.items() if text)
    return f"## {kind.__name__}\n\n{summary}\n\n{lines}"


def page():
    contents = ", ".join(f"[{kind.__name__}](#{kind.__name__.lower()})" for kind in operators())
    return "\n".join([HEAD, f"{contents}\n", *map(section, operators())])


KERNELS_HEAD = """# Kernels by operator, type and arithmetic

`python docs/make_reference.py` makes this page, by asking each [arithmetic](arithmetics.md) for a kernel.

A cell lists the quantized types that the operator takes there. *dyn* is dynamic range: int8 weights under float32.
With int16, weights are int8. Every arithmetic computes float32 and plain integers, and moves codes of any type, so
operators that only move values are left out. `"armnn"` and `"native"` decode, and so take every type.
This is what refops computes; `refops inspect --arithmetic NAME` also marks what the real runtime lacks.
"""
IMAGE, MATRIX, VECTOR = (1, 2, 2, 2), (2, 2), (2,)
# An example of each operator that needs more than an image for each operand: its fields, and its operands' shapes.
FIELDS = {
    "DetectionPostProcess": {"max_detections": 1, "num_classes": 1, "nms_score_threshold": 0, "nms_iou_threshold": 1}
    | {f"scale_{axis}": 1 for axis in "xywh"},
    "NonMaxSuppression": {"max_detections": 1, "iou_threshold": 0.5},
    "Normalization": {"size": 1, "alpha": 1, "beta": 1, "k": 1},
    "Pooling2d": {"size": (2, 2), "stride": (1, 1)},
    "Pooling3d": {"size": (2, 2, 2), "stride": (1, 1, 1)},
    "QLstm": {f"{name}_scale": 1 for name in ("input", "forget", "cell", "output", "hidden")} | {"hidden_offset": 0},
    "Resize": {"size": (4, 4), "method": "bilinear"},
    "TransposeConvolution2d": {"stride": (1, 1)},
}
GATE_SHAPES = {"input_to_{}": MATRIX, "recurrent_to_{}": MATRIX, "{}_bias": VECTOR}
LSTM = {"x": MATRIX, "output_state": MATRIX, "cell_state": MATRIX}
LSTM |= {name.format(gate): shape for name, shape in GATE_SHAPES.items() for gate in ops.lstm.GATES}
SHAPES = {
    "AddN": {"x0": IMAGE, "x1": IMAGE},
    "BatchNormalization": {"x": IMAGE} | dict.fromkeys(("mean", "variance", "beta", "gamma"), VECTOR),
    "Convolution3d": {"x": (*IMAGE, 2), "weights": (*IMAGE, 2)},
    "DetectionPostProcess": {"box_encodings": (1, 2, 4), "scores": (1, 2, 2), "anchors": (2, 4)},
    "FullyConnected": {"x": MATRIX, "weights": MATRIX},
    "Lstm": LSTM,
    "NonMaxSuppression": {"boxes": (2, 4), "scores": VECTOR},
    "Pooling3d": {"x": (*IMAGE, 2)},
    "QLstm": LSTM,
    "ScatterNd": {"x": MATRIX, "indices": (2, 1), "updates": MATRIX},
    "SequenceRnn": {"x": (2, 2, 2), "state": MATRIX, "weights": MATRIX, "recurrent_weights": MATRIX, "bias": VECTOR},
    "Svdf": {"x": MATRIX, "state": (2, 4), "weights": MATRIX, "time_weights": MATRIX},
    "UnidirectionalSequenceLstm": LSTM | {"x": (2, 2, 2)},
}
INT8 = Encoding("qasymm_s8", 2**-7)
# For each type: the operands' encoding, and others that a kernel may demand of its output.
TYPES = {
    "int8": [INT8, Encoding("qasymm_s8", 2**-8, -128), Encoding("qasymm_s8", 2**-4, 127)],
    "uint8": [Encoding("qasymm_u8", 2**-7, 128), Encoding("qasymm_u8", 2**-8), Encoding("qasymm_u8", 2**-4, 255)],
    "int16": [Encoding("qsymm_s16", 2**-15)],
    "dyn": [Encoding("float32")],
}


def variants(kind):
    """An operator for each of its functions."""
    hints, fields = typing.get_type_hints(kind), dict(FIELDS.get(kind.__name__, {}))
    if "layout" in hints:
        fields["layout"] = typing.get_args(hints["layout"])[0]
    key = next((key for key in ("operation", "function", "pool_type") if key in hints), None)
    if key is None:
        return [kind(**fields)]
    needs_a = {"bounded_relu": {"a": 6}, "leaky_relu": {"a": 0.1}, "elu": {"a": 1}}
    return [kind(**fields, **{key: name}, **needs_a.get(name, {})) for name in typing.get_args(hints[key])]


def encoding_of(op, operand, x):
    """As converters store the operand, beside an input of the encoding `x`."""
    if operand in ("indices", "condition"):
        return Encoding("int32" if operand == "indices" else "bool")
    if operand.endswith("bias"):
        return x if x.is_float else Encoding("int64" if x.storage == "int16" else "int32", 2**-14)
    if operand == "cell_state":
        return x if x.is_float else Encoding("qsymm_s16", 2**-11)
    is_weights = (
        "weights" in operand or "_to_" in operand or (x.is_float and (op.name, operand) == ("BatchMatMul", "y"))
    )
    return INT8 if is_weights and x.storage != "uint8" else x


def example_calls(op, encodings):
    """The operator on one type, with each output encoding that is valid."""
    required = [operand.name for operand in operands_of(type(op)) if operand.default is operand.empty]
    shapes = SHAPES.get(op.name) or dict.fromkeys(required, IMAGE)
    operands = {name: TensorInfo(shape, encoding_of(op, name, encodings[0])) for name, shape in shapes.items()}
    if not any(x.encoding.is_quantized for x in operands.values()):
        return
    outputs = [*encodings, None]
    if "cell_state" in operands:
        outputs = [[encodings[0], operands["cell_state"].encoding, encodings[0]][: len(op.results.split(","))]]
    for to in outputs:
        try:
            yield op.bind(list(operands.values()), [name for name in operands if name in op.keywords], to)
        except RefopsError:
            continue


def computes(arithmetic, call):
    try:
        Step(call, arithmetic)
    except RefopsError:
        return False
    return True


def kernel_cells(op, arithmetics):
    calls = {name: list(example_calls(op, encodings)) for name, encodings in TYPES.items()}
    if not any(calls.values()):
        return None
    return tuple(
        ", ".join(name for name in TYPES if any(computes(arithmetic, call) for call in calls[name])) or "-"
        for arithmetic in arithmetics
    )


def kernel_rows():
    """The names of the arithmetics, and each operator's cells by its name and function."""
    arithmetics = [arithmetic for arithmetic in ARITHMETICS.values() if arithmetic.rescale]
    computing = (op for kind in operators() if not issubclass(kind, ops.Mover) for op in variants(kind))
    rows = {(op.name, op.variant): kernel_cells(op, arithmetics) for op in computing}
    return list(map(str, arithmetics)), {key: cells for key, cells in rows.items() if cells}


def kernels_page():
    names, rows = kernel_rows()
    sharing = {}  # arithmetics with the same cells share a column
    for name, column in zip(names, zip(*rows.values(), strict=True), strict=True):
        sharing.setdefault(column, []).append(f'`"{name}"`')
    rows = dict(zip(rows, zip(*sharing, strict=True), strict=True))
    lines = [["operator", *map(", ".join, sharing.values())], ["---"] * (len(sharing) + 1)]
    for name, keys in itertools.groupby(rows, lambda key: key[0]):
        alike = {}
        for key in keys:
            alike.setdefault(rows[key], []).append(key[1])
        lines += [[f"{name}: {', '.join(some)}" if some[0] else name, *cells] for cells, some in alike.items()]
    return KERNELS_HEAD + "\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    Path(__file__).with_name("operators.md").write_text(page(), encoding="utf-8")
    Path(__file__).with_name("kernels.md").write_text(kernels_page(), encoding="utf-8")
