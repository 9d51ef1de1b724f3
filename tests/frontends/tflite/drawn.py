"""One-layer models, drawn. Each function lists the types that each runtime has a kernel for."""

import numpy as np
from hypothesis import strategies as st

from refops import Encoding, QTensor
from tests.conftest import THOROUGH
from tests.support.tflite_files import Model, encoding_of, one_layer, stored

F, I32, I64, BOOL = "float32", "int32", "int64", "bool"
S8, U8, S16 = "qasymm_s8", "qasymm_u8", "qsymm_s16"
MOVABLE = (F, S8, U8, S16, I32, I64)
DRAWERS = []
"""For each: the builtin, the runtime, the types, and the function that makes a model from a Draw and the builtin."""


def draws(*kinds, litert=(), micro=(), xnnpack=()):
    """LiteRT's default engine has what its reference kernels have, which a thorough run checks, and `xnnpack`."""
    offered = {"litert": litert, "tflite-micro": micro, "xnnpack": xnnpack or (litert if THOROUGH else ())}

    def register(function):
        for kind in kinds:
            DRAWERS.extend((kind, *pair, function) for pair in offered.items() if pair[1])
        return function

    return register


def any_shape(draw, lowest=1, highest=4):
    return tuple(draw.size(1, 5) for _ in range(draw.size(lowest, highest)))


def part_of(draw, shape):
    """A shape that broadcasts to this one."""
    return tuple(draw.one_of(n, 1) for n in shape[draw.size(0, len(shape) - 1) :])


def any_axis(draw, shape):
    return draw.size(-len(shape), len(shape) - 1)


def integers(draw, low, high, *shape, dtype=I32):
    return np.asarray(draw.rng.integers(low, high, shape, endpoint=True), dtype)


def values(draw, *shape, like=None):
    """Floats include halves, whole numbers and zeros. An int64 stays within what JAX has by default."""
    if draw.type == BOOL:
        return np.asarray(draw.rng.random(shape) < draw.one_of(0.1, 0.9))
    x = draw.tensor(*shape, encoding=None if like is None else encoding_of(like), most=10**5 * (draw.type == I64))
    return np.asarray(np.round(x * 4) / 2) if draw.type == F and draw.one_of(False, True) else x


def mixed(kind, operands, to, **options):
    """Lists are constants, and the other operands inputs."""
    model = Model()
    model.add(kind, [x if isinstance(x, list) else model.input(x) for x in operands], to, **options)
    return model


# Elementwise


@draws("COS", "ROUND", litert=[F], micro=[F])
@draws("ZEROS_LIKE", litert=[F, I64], micro=[F, S8, I32])
@draws("SIGN", litert=[F, I32])
@draws("RELU_0_TO_1", "RELU_N1_TO_1", litert=[F, S8, U8])
def unary(draw, kind):
    return one_layer(kind, [values(draw, *any_shape(draw))], [], draw.encoding(2))


@draws("GELU", litert=[F, S8, U8, S16])
def gelu(draw, kind):
    return one_layer(kind, [values(draw, 50)], [], draw.encoding(), approximate=True)


@draws("FLOOR_MOD", litert=[F, I32, I64], micro=[F])
@draws("ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", litert=[F])
@draws("BITWISE_XOR", "RIGHT_SHIFT", litert=[I32])
def binary(draw, kind):
    shape = any_shape(draw)
    x, y = values(draw, *shape), values(draw, *(shape if "STABLE" in kind or kind == "ATAN2" else part_of(draw, shape)))
    if kind in ("FLOOR_MOD", "RIGHT_SHIFT"):
        y = y // 25 if draw.type != F else y
        y = np.where(y == 0, 3, y).astype(x.dtype)
    return one_layer(kind, [x, y], [], draw.type)


@draws("STABLEHLO_AND", xnnpack=[I32, BOOL])
@draws("STABLEHLO_SHIFT_LEFT", xnnpack=[I32])
def bitwise(draw, kind):
    x = values(draw, 9)
    return one_layer(kind, [x, integers(draw, 0, 20, 9) if "SHIFT" in kind else values(draw, 9)], [], draw.type)


@draws("FAKE_QUANT", litert=[F])
def fake_quant(draw, kind):
    return one_layer(kind, [values(draw, 99)], [], F, min=-draw.scale(1), max=draw.scale(1), numBits=draw.size(2, 16))


@draws("BITCAST", litert=[I32])
def bitcast(draw, kind):
    return one_layer(kind, [values(draw, 9)], [], "uint32")


@draws("BUCKETIZE", litert=[F, I32])
def bucketize(draw, kind):
    boundaries = np.sort(values(draw, draw.size(1, 6))).tolist()
    return one_layer(kind, [values(draw, *any_shape(draw))], [], I32, boundaries=boundaries)


@draws("SELECT", litert=[*MOVABLE, BOOL])
@draws("SELECT_V2", litert=[*MOVABLE, BOOL], micro=[F, S8, S16])
def select(draw, kind):
    shape = any_shape(draw)
    x = values(draw, *shape)
    if kind == "SELECT":
        chooses, y = draw.one_of(shape, shape[:1], ()), values(draw, *shape, like=x)
    else:
        chooses, y = part_of(draw, shape), values(draw, *part_of(draw, shape), like=x)
    return one_layer(kind, [integers(draw, 0, 1, *chooses, dtype=bool), x, y], [], encoding_of(x))


# Sums


@draws("ADD_N", litert=[F, I32], micro=[F, S8])
def add_n(draw, kind):
    x = values(draw, *any_shape(draw))
    return one_layer(
        kind, [x, *(values(draw, *x.shape, like=x) for _ in range(draw.size(1, 4)))], [], draw.encoding(16)
    )


@draws("CUMSUM", litert=[F, I32, I64], micro=[F, S8])
def cumsum(draw, kind):
    x, options = values(draw, *any_shape(draw)), {"exclusive": draw.size(0, 1), "reverse": draw.size(0, 1)}
    return one_layer(kind, [x], [np.array(any_axis(draw, x.shape), I32)], draw.encoding(16), **options)


@draws("REDUCE_ALL", litert=[BOOL], micro=[BOOL])
@draws("REDUCE_ANY", litert=[BOOL])
def reduce(draw, kind):
    x = values(draw, *any_shape(draw))
    axes = [any_axis(draw, x.shape) for _ in range(draw.size(1, 2))]
    return one_layer(kind, [x], [axes], BOOL, keepDims=draw.size(0, 1))


@draws(*(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), litert=[F, I32])
def segments(draw, kind):
    x = values(draw, *any_shape(draw))
    return mixed(kind, [x, integers(draw, -2, 3, *x.shape[: draw.size(1, len(x.shape))]), [5]], draw.type)


@draws("SEGMENT_SUM", litert=[F, I32])
def sorted_segments(draw, kind):
    x = values(draw, *any_shape(draw))
    return one_layer(kind, [x], [np.cumsum([0, *integers(draw, 0, 1, len(x) - 1)]).tolist()], draw.type)


@draws("CONV_3D_TRANSPOSE", litert=[F])
def transposed_3d(draw, kind):
    sizes, window = [draw.size(5, 8) for _ in "DHW"], [draw.size(1, 3) for _ in "DHW"]
    stride, dilation, valid = [draw.size(1, 3) for _ in "DHW"], [draw.size(1, 2) for _ in "DHW"], draw.size(0, 1)
    x = [-((valid * (k - 1) * d - n) // s) for n, k, s, d in zip(sizes, window, stride, dilation, strict=True)]
    options = {f"stride{axis}": n for axis, n in zip("DHW", stride, strict=True)}
    options |= {f"dilation{axis}Factor": n for axis, n in zip("DHW", dilation, strict=True)}
    model = Model()
    operands = [[2, *sizes, 3], values(draw, *window, 3, 2), model.input(values(draw, 2, *x, 2))]
    operands += [values(draw, 3)] if draw.one_of(True, False) else []
    model.add(kind, operands, F, padding=valid, fusedActivationFunction=draw.size(0, 3), **options)
    return model


@draws("COMPLEX_ABS", "REAL", "IMAG", "RFFT2D", litert=[F])
def spectrum(draw, kind):
    model, (height, width) = Model(), (draw.one_of(2, 4, 1), draw.one_of(4, 16))
    y = model.add("RFFT2D", [model.input(values(draw, 2, draw.size(1, 5), draw.size(2, 20))), [height, width]], F)
    flat = model.add("RESHAPE", [y, [2, -1]], F)
    model.graph.tensors[y].type = model.graph.tensors[flat].type = 8  # COMPLEX64
    model.add("REAL" if kind == "RFFT2D" else kind, [flat], F)
    return model


# Positions that are data


@draws("GATHER", litert=MOVABLE, micro=[F, S8])
def gather_in_batches(draw, kind):
    x = values(draw, *any_shape(draw, 2))
    axis = draw.size(1, len(x.shape) - 1)
    batched = draw.size(1, axis)
    indices = integers(draw, 0, x.shape[axis] - 1, *x.shape[:batched], *any_shape(draw, 0, 2))
    return one_layer(kind, [x, indices], [], encoding_of(x), axis=axis, batchDims=batched)


@draws("EMBEDDING_LOOKUP", litert=[F, S8, I32], micro=[F, S8])
def lookup(draw, kind):
    table = values(draw, *any_shape(draw, 2, 3))
    if draw.type == S8:
        table = QTensor(stored(table), Encoding(S8, table.encoding.scale))
    return one_layer(
        kind,
        [integers(draw, 0, table.shape[0] - 1, 7)],
        [table],
        draw.one_of(encoding_of(table), F) if draw.type == S8 else draw.type,
    )


@draws("SLICE", litert=MOVABLE, micro=[F, S8])
def slice_from_computed(draw, kind):
    x = values(draw, *any_shape(draw))
    size = [draw.size(1, n) for n in x.shape]
    begin = np.array([draw.size(0, n - length) for n, length in zip(x.shape, size, strict=True)], I32)
    declared = [-1 if start + length == n else length for n, start, length in zip(x.shape, begin, size, strict=True)]
    model = one_layer(kind, [x, begin], [draw.one_of(size, declared)], encoding_of(x))
    model.graph.tensors[-1].shape = size
    return model


@draws("STRIDED_SLICE", litert=[F, S8])
def index_from_computed(draw, kind):
    x, axis = values(draw, *any_shape(draw, 3)), draw.size(0, 2)
    begin = np.array([*[0] * axis, draw.size(-x.shape[axis], x.shape[axis] - 1)], I32)
    masks = {"beginMask": 2**axis - 1, "endMask": 2**axis - 1, "shrinkAxisMask": 2**axis}
    return one_layer(kind, [x, begin, begin + 1], [[1] * len(begin)], encoding_of(x), **masks)


@draws("DYNAMIC_UPDATE_SLICE", litert=[F, S8, S16, I32, I64, BOOL], micro=[F, S8, S16, I32])
def update(draw, kind):
    x = values(draw, *any_shape(draw))
    updates = values(draw, *(draw.size(1, n) for n in x.shape), like=x)
    return one_layer(kind, [x, updates, integers(draw, -2, 6, len(x.shape))], [], encoding_of(x))


@draws("PADV2", litert=[F, S8, I64], micro=[F, S8])
def pad_with_computed(draw, kind):
    x = values(draw, *any_shape(draw))
    return mixed(kind, [x, integers(draw, 0, 2, len(x.shape), 2).tolist(), values(draw, 1, like=x)], encoding_of(x))


@draws("TOPK_V2", litert=MOVABLE)
def top_k(draw, kind):
    x = values(draw, *any_shape(draw, 0, 2), 40)
    return one_layer(kind, [x], [np.array(draw.size(1, 40), I32)], [encoding_of(x), I32])


@draws("ONE_HOT", litert=[F, I32, I64, BOOL])
def one_hot(draw, kind):
    indices = integers(draw, -1, 5, *any_shape(draw, 0, 3), dtype=draw.one_of(I32, I64))
    constants = [np.array(draw.size(1, 5), I32), values(draw), values(draw)]
    return one_layer(kind, [indices], constants, draw.type, axis=draw.size(-1, indices.ndim))


@draws("REVERSE_SEQUENCE", litert=[F, I32, U8])
def reverse_sequence(draw, kind):
    x = values(draw, *any_shape(draw, 2))
    time, batch, *_ = draw.data.draw(st.permutations(range(len(x.shape))))
    lengths = integers(draw, 0, x.shape[time], x.shape[batch], dtype=draw.one_of(I32, I64))
    return one_layer(kind, [x, lengths], [], encoding_of(x), seqDim=time, batchDim=batch)


@draws("MATRIX_DIAG", "MATRIX_SET_DIAG", litert=[F, I32, S8])
def diagonal(draw, kind):
    x = values(draw, *any_shape(draw, 2, 3))
    operands = [x, values(draw, *x.shape[:-2], min(x.shape[-2:]), like=x)] if "SET" in kind else [x]
    return one_layer(kind, operands, [], encoding_of(x))


@draws("SPARSE_TO_DENSE", litert=[F, I32, I64])
def sparse_to_dense(draw, kind):
    shape = (*any_shape(draw, 0, 2), 6)
    indices = np.transpose(np.unravel_index(np.sort(draw.rng.choice(np.prod(shape), 4, replace=False)), shape))
    return mixed(
        kind,
        [np.array(indices, I32, order="C"), list(shape), values(draw, *draw.one_of((), (4,))), values(draw)],
        draw.type,
    )


@draws("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", litert=[F])
def suppress(draw, kind):
    count = draw.size(1, 30)
    numbers = [draw.one_of(0.3, 0.1, 1.0), draw.one_of(0.2, -1.0, 2.0)]
    numbers += [draw.one_of(0.0, 0.5)] if kind.endswith("5") else []
    constants = [np.array(draw.size(1, 12), I32), *(np.array(number, F) for number in numbers)]
    inputs = [draw.tensor(count, 4), draw.rng.random(count, np.float32)]  # LiteRT repeats a box with no area
    return one_layer(kind, inputs, constants, [I32, F, I32] if kind.endswith("5") else [I32, I32])


# Shapes


@draws("RANGE", litert=[F, I32, I64])
def arange(draw, kind):
    start, step = values(draw), np.array(draw.one_of(3, -2, 1) * (0.3 if draw.type == F else 1), draw.type)
    limit = np.array(start + step * draw.size(1, 20) + np.sign(step) * draw.size(0, 1), draw.type)
    model = Model()
    model.add("ADD", [model.add(kind, [start, limit, step], draw.type), model.input(values(draw, 1))], draw.type)
    return model


@draws("BROADCAST_ARGS", litert=[I32, I64], micro=[I32])
def broadcast_args(draw, kind):
    shape = any_shape(draw)
    return one_layer(kind, [np.array(part_of(draw, shape), draw.type) for _ in range(2)], [], draw.type)
