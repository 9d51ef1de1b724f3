"""Where CpuRef is wrong or undefined, and where refops differs on purpose. The values come from the formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, QTensor, RefopsError, TensorInfo, ops
from tests.support.tensors import S8, S16, U8, host, on, random

NAN, INF, BIG = np.nan, np.inf, 2**24 + 1
f32, i32 = np.float32, np.int32


@pytest.fixture(params=[np, jnp], ids=["numpy", "jax"])
def run(request):
    """The stored values of a direct call: an array, or a list of them."""

    def call(op, *operands, to=None, **keywords):
        results = host(op(*(on(request.param, x) for x in operands), to=to, **keywords))
        return results[0] if len(results) == 1 else results

    return call


def equal(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert got.shape == np.shape(expected)


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_weights(units=3, inputs=2, outputs=3):
    shapes = {"input_to_{}": (units, inputs), "recurrent_to_{}": (units, outputs), "{}_bias": (units,)}
    gates = enumerate(("input", "forget", "cell", "output"))
    return {name.format(gate): random(shape, seed=i) for i, gate in gates for name, shape in shapes.items()}


def lstm_step(w, x, h, c, act=np.tanh):
    w = {name: np.float64(value) for name, value in w.items()}
    i, f, g, o = (
        x @ w[f"input_to_{gate}"].T + h @ w[f"recurrent_to_{gate}"].T + w[f"{gate}_bias"]
        for gate in ("input", "forget", "cell", "output")
    )
    c = sigmoid(f) * c + sigmoid(i) * act(g)
    h = sigmoid(o) * act(c)
    return (h @ w["projection"].T if "projection" in w else h), c


@pytest.mark.parametrize("pool_type", ["max", "average", "l2"])
def test_a_window_of_padding_alone_gives_zero(run, pool_type):
    op = ops.Pooling2d(pool_type=pool_type, size=(1, 1), stride=(1, 1), padding=((0, 0), (1, 3)), layout="NHWC")
    equal(run(op, f32([[[[2]]]])).ravel(), [0, 2, 0, 0])


def test_sequence_lstm_gives_its_final_states_and_decodes_its_input(run):
    w, x, h, c = lstm_weights(), random((2, 4, 2), S8), random((2, 3)), random((2, 3), seed=1)
    got = run(ops.UnidirectionalSequenceLstm(), x, h, c, **w)
    for t in range(4):
        h, c = lstm_step(w, x.decode()[:, t], h, c)
        close(got[2][:, t], h)
    close(got[:2], [h, c])


def detect(run, scores, **fields):
    anchors = f32([[10 * i, 0, 1, 1] for i in range(len(scores))])
    fields = {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "num_classes": len(scores[0]) - 1, **fields}
    op = ops.DetectionPostProcess(scale_x=1, scale_y=1, scale_w=1, scale_h=1, **fields)
    boxes, classes, scores, count = run(op, np.zeros((1, len(scores), 4), f32), f32([scores]), anchors)
    return ((boxes[0, :, 0] + 0.5) / 10).round().tolist(), classes[0].tolist(), scores[0].tolist(), count.item()


def test_detection_gives_each_kept_box_its_best_classes(run):
    scores = [[9, 1, 2, 3], [9, 6, 4, 5], [9, 0, 0, 0]]
    got = detect(run, scores, max_detections=2, max_classes_per_detection=2)
    assert got == ([1, 1, 0, 0], [0, 2, 2, 1], [6, 5, 3, 2], 2)


def test_detection_keeps_equal_scores_in_order(run):
    assert detect(run, [[0, 1]] * 40, max_detections=3)[0] == [0, 1, 2]


QLSTM = ops.QLstm(
    **{f"{g}_scale": 2**-12 for g in ("input", "forget", "cell", "output")}, hidden_scale=2**-7, hidden_offset=0
)


def test_qlstm_uses_its_biases_and_the_outputs_offset(run):
    w = lstm_weights(outputs=4) | {"projection": random((4, 3)) / 2}
    w = {
        k: Encoding("int32", 1e-4).encode(v) if v.ndim == 1 else Encoding("qsymm_s8", 0.02).encode(v)
        for k, v in w.items()
    }
    state, cell = Encoding("qasymm_s8", 2**-6, 30), Encoding("qsymm_s16", 2**-12)
    x, h, c = S8.encode(random((2, 2))), state.encode(random((2, 4)) / 2), cell.encode(random((2, 3)))
    wanted = lstm_step({k: v.decode() for k, v in w.items()}, x.decode(), h.decode(), c.decode())
    for got, encoding, y in zip(run(QLSTM, x, h, c, **w), (state, cell), wanted, strict=True):
        np.testing.assert_allclose(QTensor(got, encoding).decode(), y, atol=2 * state.scale)


@pytest.mark.parametrize("activation", ["none", "tanh"])
def test_lstm_without_activation_or_projection_bias_on_mixed_encodings(run, activation):
    w = lstm_weights(outputs=4) | {"projection": random((4, 3))}
    x, h, c = (
        random((2, 2), S16),
        random((2, 4), Encoding("qsymm_s16", 3e-5)),
        random((2, 3), Encoding("qsymm_s16", 5e-5)),
    )
    wanted = lstm_step(w, x.decode(), h.decode(), c.decode(), np.tanh if activation == "tanh" else lambda v: v)
    for got, y in zip(run(ops.Lstm(activation=activation), x, h, c, **w), wanted, strict=True):
        close(got, y)


def test_layer_normalization_of_a_constant_is_finite(run):
    w = {name: np.ones_like(v) for name, v in lstm_weights(7, 1, 7).items()}
    w |= {f"{gate}_norm": np.ones(7, f32) for gate in ("input", "forget", "cell", "output")}
    x, zeros = random((200, 1)) * 100, np.zeros((200, 7), f32)
    assert np.isfinite(run(ops.Lstm(), x, zeros, zeros, **w)).all()


def test_strided_slice_is_a_numpy_index(run):
    x = random((3, 4, 5))
    op = ops.StridedSlice(
        begin=(0, 0, -2), end=(0, 0, 9), stride=(1, 1, 1), ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4
    )
    equal(run(op, x), x[..., None, -2])
    equal(run(ops.StridedSlice(begin=(3,), end=(3,), stride=(1,)), x), x[3:3])
    equal(run(ops.StridedSlice(begin=(9, -1), end=(-9, 0), stride=(-1, -2)), x), x[9:-9:-1, -1:0:-2])


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        (ops.Reshape(shape=(-1,)), np.ravel),
        (ops.Transpose(permutation=(3, 2, 1, 0)), np.transpose),
        (ops.Permute(mapping=(3, 2, 1, 0)), np.transpose),
        (ops.Slice(begin=(0, 1, 0, 0), size=(1, 1, 3, 4)), lambda x: x[:, 1:]),
        (ops.DepthToSpace(block_size=1, layout="NHWC"), lambda x: x),
        (ops.Normalization(size=1, alpha=0, beta=1, k=1, layout="NHWC"), lambda x: x),
    ],
)
def test_moved_values_are_requantized(run, op, formula):
    x = QTensor(random((1, 2, 3, 4), U8).data, Encoding("qasymm_u8", 1.0, 128))
    equal(run(op, x, to=Encoding("qsymm_s16", 0.5)), 2 * (formula(x.data).astype(int) - 128))


def test_normalization_within_honours_the_layout(run):
    x = random((1, 4, 5, 3))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    op = ops.Normalization(size=3, alpha=0.5, beta=0.75, k=2, channel="within", layout="NHWC")
    close(run(op, x), x / (2 + 0.5 * (windows**2).sum((-1, -2))) ** 0.75)


def test_batch_blocks_at_rank_three(run):
    x = random((1, 3, 4))
    y = run(ops.SpaceToBatchNd(block_shape=(2,), layout="NCHW"), x)
    equal(y, np.concatenate([x[..., ::2], x[..., 1::2]]))
    equal(run(ops.BatchToSpaceNd(block_shape=(2,), layout="NCHW"), y), x)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 6])
def test_adjugate_of_an_operand_of_lower_rank(run, n):
    x, y = random((2, 3, n)), random((n, n))
    wanted = x @ (np.linalg.det(y.astype(float)) * np.linalg.inv(y.astype(float)))
    np.testing.assert_allclose(run(ops.BatchMatMul(adjoint_y=True), x, y), wanted, rtol=1e-4, atol=1e-5)


def test_integers_stay_exact(run):
    x = i32([BIG, BIG - 1, -BIG])
    equal(run(ops.Gather(), x, i32([0])), [BIG])
    equal(run(ops.Concat(axis=0), x, x), [*x, *x])
    equal(run(ops.Stack(), x, x), [x, x])
    equal(run(ops.Tile(multiples=(2,)), x), [*x, *x])
    equal(run(ops.Reduce(operation="sum"), x[:1]), BIG)
    equal(run(ops.Mean(), i32([2**31 - 1, 2**31 - 3])), 2**31 - 2)
    equal(run(ops.Cast(), x, to="int64"), x)
    equal(run(ops.Comparison(operation="equal"), x, x[1:2]), [False, True, False])
    equal(run(ops.ArgMinMax(function="min"), x[:2]), 1)


def test_pad_takes_a_real_value_at_any_rank(run):
    x, padding = random((1, 2, 1, 2, 3), U8), [(0, 1), (1, 0), (0, 0), (1, 1), (2, 0)]
    equal(run(ops.Pad(padding=padding), x), np.pad(x.data, padding, constant_values=U8.offset))
    equal(run(ops.Pad(padding=padding, value=1.0), x), np.pad(x.data, padding, constant_values=U8.offset + 50))


def test_gather_nd_checks_each_component(run):
    x = random((3, 4))
    equal(run(ops.GatherNd(), x, i32([[1, -1]])), [x[1, 3]])
    with pytest.raises(RefopsError, match="indices holds 4"):
        run(ops.GatherNd(), x, i32([[0, 4]]))


@pytest.mark.parametrize(
    ("function", "ufunc"),
    [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_scatter_accumulates_every_update(run, function, ufunc):
    x, indices, updates = random((3, 4)), random((20, 3, 1), "int32", 0, 0, 2), random((20, 3, 4))
    wanted = x.copy()
    ufunc.at(wanted, indices[..., 0], updates)
    equal(run(ops.ScatterNd(function=function), x, indices, updates), wanted)


@pytest.mark.parametrize("indices", [[[-1], [0]], [[3], [0]], [[1], [1]]])
def test_a_bad_index_raises(run, indices):
    operands = f32([1, 2, 3]), i32(indices), f32([7, 8])
    with pytest.raises(RefopsError, match="ScatterNd: indices"):
        run(ops.ScatterNd(), *operands)
    with pytest.raises(Exception, match=r"indices (holds|picks)"):
        jax.jit(ops.ScatterNd())(*operands).block_until_ready()


def test_exponentials_do_not_overflow(run):
    close(run(ops.Activation(function="soft_relu"), f32([100, -100, 0])), [100, 0, np.log(2)])
    close(run(ops.Softmax(beta=-1), f32([0, 200])), [1, 0])
    close(run(ops.LogSoftmax(beta=-1), f32([0, 200])), [0, -200])


def test_every_encoding_can_be_written(run):
    x = f32([[1, 2], [3, 4]])
    equal(run(ops.Quantize(), x, to=Encoding("qsymm_s8", [0.5, 0.25], axis=1)), [[2, 8], [6, 16]])
    equal(run(ops.Quantize(), x, to=Encoding("qasymm_u8", [0.5, 0.25], 3, axis=0)), [[5, 7], [15, 19]])
    equal(run(ops.Quantize(), x, to=Encoding("int32", 0.5)), 2 * x)
    equal(run(ops.ReverseV2(axis=0), Encoding("bfloat16").encode(x)).astype(f32), x[::-1])


def test_cast_truncates(run):
    equal(run(ops.Cast(), f32([-1.7, 1.7]), to="int32"), [-1, 1])


def test_integer_overflow_and_division_by_zero(run):
    x, y = i32([2**31 - 1, 7, -7, -(2**31)]), i32([1, 0, 2, -1])
    equal(run(ops.ElementwiseBinary(operation="add"), x, y), [-(2**31), 7, -5, 2**31 - 1])
    equal(run(ops.ElementwiseBinary(operation="div"), x, y), [2**31 - 1, 0, -3, -(2**31)])
    equal(run(ops.ElementwiseBinary(operation="floor_div"), x, y), [2**31 - 1, 0, -4, -(2**31)])


def test_nan_spreads_and_infinities_stay(run):
    x, y = f32([NAN, 1, -INF]), f32([1, NAN, -INF])
    equal(run(ops.Activation(function="relu"), x), [NAN, 1, 0])
    equal(run(ops.ElementwiseBinary(operation="maximum"), x, y), [NAN, NAN, -INF])
    equal(run(ops.Reduce(operation="max", axis=0), np.stack([x, y])), [NAN, NAN, -INF])
    pool = ops.Pooling2d(pool_type="max", size=(2, 1), stride=(1, 1), layout="NCHW")
    equal(run(pool, np.stack([x, y])[None, None]).ravel(), [NAN, NAN, -INF])


def test_a_result_may_lose_every_axis(run):
    equal(run(ops.Gather(), f32([[1, 2], [3, 4]]), i32(1)), [3, 4])
    equal(run(ops.Mean(), f32([1, 2])), 1.5)
    equal(run(ops.Rank(), f32([1, 2])), 1)


def test_long_sums_do_not_drift(run):
    assert run(ops.Mean(), np.ones(2**25, f32)) == 1
    x = random((2**18 + 1,), low=0, high=1)
    runs = np.cumsum(np.pad(x, (0, 1023)).reshape(-1, 1024), axis=1)[:, -1]
    assert run(ops.Reduce(operation="sum"), x) == np.cumsum(runs)[-1]
    assert run(ops.Reduce(operation="sum"), x[1:]) == np.cumsum(x[1:])[-1]


def test_global_pooling_and_any_rank_or_type(run):
    x = random((1, 2, 3, 4), "int32")
    equal(
        run(ops.Pooling2d(pool_type="max", size=(2, 3), stride=(0, 0), layout="NHWC"), x), x.max((1, 2), keepdims=True)
    )
    equal(run(ops.Transpose(permutation=range(6)[::-1]), x[None, None] > 0), (x[None, None] > 0).T)


IMAGE = (2, 4, 4, 6)


@pytest.mark.parametrize(
    ("make", "shapes", "field"),
    [
        (lambda: ops.Pooling2d(pool_type="max", size=(5, 1), stride=(1, 1), layout="NHWC"), [IMAGE], "window"),
        (lambda: ops.Pooling2d(pool_type="max", size=(2, 2), stride=(0, 0), layout="NHWC"), [IMAGE], "size"),
        (lambda: ops.Convolution2d(layout="NHWC"), [IMAGE, (3, 5, 1, 6)], "window"),
        (lambda: ops.Convolution2d(layout="NHWC"), [IMAGE, (3, 1, 1, 5)], "weights"),
        (lambda: ops.Convolution2d(layout="NHWC"), [IMAGE, (3, 1, 1, 6), (4,)], "bias"),
        (lambda: ops.DepthwiseConvolution2d(layout="NHWC"), [IMAGE, (1, 1, 1, 9)], "weights"),
        (lambda: ops.FullyConnected(), [(2, 3), (4, 3)], "weights"),
        (lambda: ops.BatchNormalization(layout="NHWC"), [IMAGE, (6,), (4,), (6,), (6,)], "variance"),
        (lambda: ops.BatchMatMul(), [(2, 3, 4), (3, 4, 5)], "broadcast"),
        (lambda: ops.Mean(axis=(1, -3)), [IMAGE], "no axis twice"),
        (lambda: ops.Reduce(operation="sum", axis=(4,)), [IMAGE], "axis is 4"),
        (lambda: ops.ChannelShuffle(groups=4, axis=3), [IMAGE], "groups"),
        (lambda: ops.BatchToSpaceNd(block_shape=(2, 2), layout="NHWC"), [IMAGE], "block_shape"),
        (lambda: ops.SpaceToBatchNd(block_shape=(3, 2), layout="NHWC"), [IMAGE], "block_shape"),
        (lambda: ops.FakeQuantization(min=1, max=1), [IMAGE], "min"),
        (lambda: ops.InstanceNormalization(layout="NHWC"), [(2, 3, 4)], "rank 4"),
        (lambda: ops.L2Normalization(layout="NCHW"), [(2, 3)], 'layout="NHWC"'),
        (lambda: ops.StridedSlice(begin=(2,), end=(3,), stride=(1,), shrink_axis_mask=1), [IMAGE], "begin"),
        (lambda: ops.L2Normalization(), [IMAGE], "layout is missing"),
        (lambda: ops.Mean(axes=(1,)), [IMAGE], "'axes', expected one of: axis"),
        (lambda: ops.Activation(function="relu", a=6), [IMAGE], "does not use it"),
        (lambda: ops.Quantize(), [IMAGE], "to is missing"),
        (
            lambda: ops.DetectionPostProcess(
                max_detections=1, num_classes=1, nms_score_threshold=0, nms_iou_threshold=1,
                scale_x=1, scale_y=1, scale_w=1, scale_h=1,
            ),
            [(2, 5, 4), (2, 5, 2), (5, 4)],
            "a batch of one",
        ),
    ],
)  # fmt: skip
def test_what_armnn_leaves_unchecked_is_refused(make, shapes, field):
    with pytest.raises(RefopsError, match=field):
        make().infer(*map(TensorInfo, shapes))
