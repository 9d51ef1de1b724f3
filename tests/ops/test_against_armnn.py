"""Drawn shapes, fields and encodings beside real Arm NN. Sums are long enough for their order to show."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from refops import Encoding, ops
from tests.support.drawing import Draw
from tests.support.tensors import assert_promise, host, on, random

QUANTIZED = ("qasymm_u8", "qasymm_s8", "qsymm_s16")
FLOATS = ("float32", "float16")
GATES = ("input", "forget", "cell", "output")


class Layer(Draw):
    def __init__(self, data, armnn, types=("float32", *QUANTIZED, "float16")):
        super().__init__(data, types)
        self.armnn, self.layout = armnn, self.one_of("NHWC", "NCHW")

    def image(self, channels, *sizes):
        sizes = sizes or (self.size(5, 14), self.size(5, 14))
        return self.tensor(*self.shape(self.size(1, 2), sizes, channels))

    def shape(self, batch, sizes, channels):
        return (batch, *sizes, channels) if self.layout.endswith("C") else (batch, channels, *sizes)

    def each(self, rank, low, high):
        return tuple(self.size(low, high) for _ in range(rank))

    def padding(self, rank, most=2):
        return tuple(self.each(2, 0, most) for _ in range(rank))

    def weighted(self, op, x, shape, axis, per_axis=True):
        bias = self.tensor(shape[axis])
        weights, terms = self.tensor(*shape), math.prod(shape) // shape[axis]
        if self.type in QUANTIZED:
            if per_axis and self.type != "qsymm_s16" and self.one_of(False, True):
                scales = [self.scale(0.03) for _ in range(shape[axis])]
                weights = self.tensor(*shape, encoding=Encoding("qsymm_s8", scales, axis=axis))
            scale = np.float32(x.encoding.scale) * np.float32(weights.encoding.scale)
            bias = self.tensor(
                shape[axis], encoding=Encoding("int32", scale, axis=0 if scale.ndim else None), most=9999
            )
        self.check(op, x, weights, *[bias] * self.one_of(1, 0), to=self.encoding(20 * math.sqrt(terms)))

    def check(self, op, *operands, to=None, results=slice(None), **keywords):
        to = to or self.encoding()
        expected = self.armnn(op, *operands, to=to, **keywords)[results]
        assert_promise(op, host(op(*operands, to=to, **keywords))[results], expected)
        if self.size(0, 3) == 0:  # compiling takes far longer than the rest
            assert_promise(op, host(op(*(on(jnp, x) for x in operands), to=to, **keywords))[results], expected)


@given(data=st.data())
def test_instance_normalization(armnn, data):
    draw = Layer(data, armnn, FLOATS)
    op = ops.InstanceNormalization(
        gamma=draw.scale(1), beta=-draw.scale(1), eps=draw.one_of(1e-12, 0.1), layout=draw.layout
    )
    draw.check(op, draw.image(draw.size(1, 9), draw.size(1, 60), draw.size(2, 60)))


@given(data=st.data())
def test_l2_normalization(armnn, data):
    draw = Layer(data, armnn)
    op = ops.L2Normalization(eps=draw.one_of(1e-12, 50.0), layout=draw.layout)
    draw.check(op, draw.image(draw.size(1, 200), 3, 4), to=draw.encoding(0.3))


@given(data=st.data())
def test_reductions(armnn, data):
    draw = Layer(data, armnn)
    x = draw.tensor(*draw.each(draw.size(1, 4), 1, 17))
    fields = {"axis": sorted(data.draw(st.sets(st.integers(0, x.ndim - 1)))), "keep_dims": draw.one_of(False, True)}
    kind = draw.one_of(None, "sum", "mean", "max", "min")
    draw.check(ops.Reduce(operation=kind, **fields) if kind else ops.Mean(**fields), x)
    draw.check(ops.ArgMinMax(function=draw.one_of("min", "max"), axis=draw.size(0, x.ndim - 1)), x, to="int32")


@given(data=st.data())
def test_conversions(armnn, data):
    draw = Layer(data, armnn)
    x = draw.tensor(3, 700)
    draw.check(ops.Quantize(), x, to=draw.encoding(dtype=draw.one_of(*QUANTIZED)))
    draw.check(ops.Cast(), x, to=draw.encoding(dtype=draw.one_of(*QUANTIZED, *FLOATS, "int32")))


@given(data=st.data())
def test_blocks(armnn, data):
    draw = Layer(data, armnn)
    block, padding, b = draw.each(2, 1, 3), draw.padding(2), draw.size(1, 3)
    sizes = [n * draw.size(5, 7) - sum(pair) for n, pair in zip(block, padding, strict=True)]
    draw.check(ops.SpaceToBatchNd(block_shape=block, padding=padding, layout=draw.layout), draw.image(3, *sizes))
    x = draw.tensor(*draw.shape(2 * math.prod(block), (5, 6), 3))
    draw.check(ops.BatchToSpaceNd(block_shape=block, crops=padding, layout=draw.layout), x)
    draw.check(ops.SpaceToDepth(block_size=b, layout=draw.layout), draw.image(5, 2 * b, 3 * b))


@given(data=st.data())
def test_convolution(armnn, data):
    draw = Layer(data, armnn)
    channels, size = draw.one_of(1, 3, 37, 64), draw.one_of((1, 1), (3, 3), (2, 5), (8, 7), (14, 14))
    fields = {"stride": draw.each(2, 1, 3), "dilation": draw.each(2, 1, 2), "padding": draw.padding(2)}
    x, fields["layout"] = draw.image(channels, 27, 28), draw.layout
    draw.weighted(ops.Convolution2d(**fields), x, draw.shape(draw.size(1, 20), size, channels), 0)
    draw.weighted(ops.DepthwiseConvolution2d(**fields), x, (1, *size, channels * draw.size(1, 2)), 3)


@given(data=st.data())
def test_convolution_3d(armnn, data):
    draw = Layer(data, armnn)
    draw.layout, channels = draw.one_of("NDHWC", "NCDHW"), draw.size(1, 12)
    op = ops.Convolution3d(
        stride=draw.each(3, 1, 2), dilation=draw.each(3, 1, 2), padding=draw.padding(3), layout=draw.layout
    )
    draw.weighted(op, draw.image(channels, 5, 6, 7), (*draw.each(3, 1, 3), channels, 4), 4, per_axis=False)


@given(data=st.data())
def test_transposed_convolution(armnn, data):
    draw = Layer(data, armnn)
    channels = draw.one_of(1, 5, 40)
    op = ops.TransposeConvolution2d(stride=draw.each(2, 1, 3), padding=draw.padding(2), layout=draw.layout)
    draw.weighted(op, draw.image(channels), draw.shape(draw.size(1, 6), draw.each(2, 1, 5), channels), 0)


@given(data=st.data())
def test_matrix_products(armnn, data):
    draw = Layer(data, armnn)
    rows, inner, columns, flip = draw.size(1, 9), draw.one_of(1, 33, 701), draw.size(1, 30), draw.one_of(False, True)
    shape = (columns, inner) if flip else (inner, columns)
    draw.weighted(ops.FullyConnected(transpose_weights=flip), draw.tensor(rows, inner), shape, 1 - flip, per_axis=False)
    x, y = draw.tensor(2, 1, rows, inner), draw.tensor(draw.size(1, 2), 3, *shape)
    draw.check(ops.BatchMatMul(transpose_y=flip), x, y, to=draw.encoding(20 * math.sqrt(inner)))


@pytest.mark.parametrize("n", [3, 4, 5, 7])
@pytest.mark.parametrize("xp", [np, jnp])
def test_adjugate(armnn, n, xp):
    x, y, op = random((50, n, n)), random((50, n, 2)), ops.BatchMatMul(adjoint_x=True)
    x[25:] *= random((25, n, n), "bool")  # zeros swap rows, and make minors singular
    np.testing.assert_array_equal(op(xp.asarray(x), y), armnn(op, x, y)[0])


@pytest.mark.parametrize("rank", [2, 3])
@given(data=st.data())
def test_pooling(armnn, rank, data):
    draw = Layer(data, armnn)
    draw.layout = draw.layout if rank == 2 else draw.layout.replace("H", "DH")
    size = draw.each(rank, 3, 9)
    op = (ops.Pooling2d if rank == 2 else ops.Pooling3d)(
        pool_type=draw.one_of("average", "max", "l2"),
        size=size,
        stride=draw.each(rank, 1, 3),
        padding=draw.padding(rank),
        rounding=draw.one_of("floor", "ceiling"),
        padding_method=draw.one_of("exclude", "ignore_value"),
        layout=draw.layout,
    )
    draw.check(op, draw.image(3, *draw.each(rank, 9, 12)))


@given(data=st.data())
def test_resize(armnn, data):
    draw = Layer(data, armnn)
    fields = draw.one_of({}, {"align_corners": True}, {"half_pixel_centers": True})
    op = ops.Resize(size=draw.each(2, 1, 50), method=draw.one_of("bilinear", "nearest"), layout=draw.layout, **fields)
    draw.check(op, draw.image(3))


@given(data=st.data())
def test_elementwise(armnn, data):
    draw = Layer(data, armnn)
    x, y = draw.tensor(4, 1, 300), draw.tensor(draw.one_of(1, 4), 3, 300)
    operation = draw.one_of("add", "sub", "mul", "maximum", "minimum", "sq_diff")
    draw.check(ops.ElementwiseBinary(operation=operation), x, y)
    draw.check(ops.Prelu(), x, y)
    draw.check(ops.Comparison(operation=draw.one_of("equal", "greater", "less_or_equal")), x, y, to="bool")


@pytest.mark.parametrize("function", ["sigmoid", "tanh", "linear", "bounded_relu", "leaky_relu", "elu", "hard_swish"])
@given(data=st.data())
def test_activation(armnn, function, data):
    draw = Layer(data, armnn, ("float32", "qsymm_s16"))
    names = {"tanh": "ab", "linear": "ab", "bounded_relu": "ab", "leaky_relu": "a", "elu": "a"}.get(function, "")
    draw.check(ops.Activation(function=function, **{name: draw.scale(1) for name in names}), draw.tensor(4000))


@given(data=st.data())
def test_normalizations(armnn, data):
    draw = Layer(data, armnn, ("float32", "qasymm_s8", "qsymm_s16"))
    x, to = draw.image(20), draw.encoding()
    variance = to.encode(draw.rng.uniform(0.1, 1, 20) * (to.is_float or to.scale * (to.code_range[1] - to.offset)))
    draw.check(
        ops.BatchNormalization(layout=draw.layout), x, draw.tensor(20), variance, draw.tensor(20), draw.tensor(20)
    )
    op = ops.Normalization(size=draw.size(1, 9), alpha=0.1, beta=0.75, k=2.0, layout=draw.layout)
    draw.check(op, x, to=getattr(x, "encoding", None))
    draw.check(ops.Softmax(beta=draw.scale(1), axis=draw.size(-3, 3)), x, to=draw.encoding(1))


@given(data=st.data())
def test_moving(armnn, data):
    draw = Layer(data, armnn, ("float32", *QUANTIZED))
    x, axis = draw.tensor(*draw.each(4, 3, 6)), draw.size(0, 3)
    same = getattr(x, "encoding", None)
    draw.check(ops.Concat(axis=axis), x, draw.tensor(*x.shape))
    draw.check(ops.Stack(axis=axis), x, draw.tensor(*x.shape))
    draw.check(ops.Pad(padding=draw.padding(4), mode=draw.one_of("constant", "reflect", "symmetric")), x)
    draw.check(ops.Permute(mapping=data.draw(st.permutations(range(4)))), x, to=same)
    draw.check(ops.Gather(axis=axis), x, random((2, 3), "int32", draw.seed, 0, 2))
    op = ops.StridedSlice(
        begin=draw.each(4, 0, 1), end=draw.each(4, 2, 9), stride=draw.each(4, 1, 3), end_mask=draw.size(0, 15)
    )
    draw.check(op, x, to=same)


@given(data=st.data())
def test_detection(armnn, data):
    draw = Layer(data, armnn, ("float32",))
    boxes, classes = draw.size(20, 200), draw.size(1, 5)
    op = ops.DetectionPostProcess(
        max_detections=draw.size(1, 20), num_classes=classes, detections_per_class=draw.size(1, 9),
        nms_score_threshold=draw.one_of(0.0, 0.9), nms_iou_threshold=draw.one_of(0.1, 0.5),
        use_regular_nms=draw.one_of(False, True), scale_x=10, scale_y=10, scale_w=5, scale_h=5,
    )  # fmt: skip
    scores = draw.rng.permutation(boxes * (classes + 1)).reshape(1, boxes, -1) / (boxes * (classes + 1))
    draw.check(op, draw.tensor(1, boxes, 4), np.float32(scores), random((boxes, 4), "float32", draw.seed, 0.2, 0.8))


@given(data=st.data())
def test_lstm(armnn, data):
    draw = Layer(data, armnn, ("float32",))
    coupled, peephole, projection, norm = (draw.one_of(False, True) for _ in range(4))
    inputs, units = draw.one_of(3, 90), draw.one_of(8, 40)
    outputs, shapes = 5 if projection else units, {}
    for gate in GATES[coupled:]:
        shapes |= {
            f"input_to_{gate}": (units, inputs),
            f"recurrent_to_{gate}": (units, outputs),
            f"{gate}_bias": (units,),
        }
        shapes |= {f"cell_to_{gate}": (units,)} if peephole and gate != "cell" else {}
        shapes |= {f"{gate}_norm": (units,)} if norm else {}
    shapes |= {"projection": (outputs, units), "projection_bias": (outputs,)} if projection else {}
    weights = {name: draw.tensor(*shape) / 8 for name, shape in shapes.items()}
    fields, states = {"cell_clip": draw.one_of(0.0, 0.5)}, (draw.tensor(2, outputs), draw.tensor(2, units))
    draw.check(ops.Lstm(**fields), draw.tensor(2, inputs), *states, **weights)
    assume(not norm)  # normalizing magnifies the maths libraries' differences from step to step
    op = ops.UnidirectionalSequenceLstm(**fields)
    draw.check(op, draw.tensor(2, 4, inputs), *states, results=slice(2, 3), **weights)
