"""Every operator takes every format: its result is that of its float formula on the decoded operands, encoded."""

import itertools

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import Encoding, QTensor, RefopsError, TensorHandle, ops
from refops.storage.tensor import unwrap
from tests.conftest import THOROUGH
from tests.support.corpus import OPERATORS, cases
from tests.support.tensors import assert_same, host, on, random, uses_libm

FORMATS = {
    "three bits": lambda x: Encoding.from_data("qsymm_s3", x),
    "twelve bits": lambda x: Encoding.from_data("qasymm_u12", x),
    "fp8": lambda x: Encoding("float8_e5m2"),
    "scaled fp6": lambda x: Encoding.from_data("float6_e2m3fn", x),
    "offsets": lambda x: Encoding.from_data("qasymm_u4", x, axis=-1),
    "blocks": lambda x: Encoding.from_data("qasymm_s4", x, axis=0, block=2),
    "fp4 blocks": lambda x: Encoding.from_data("float4_e2m1fn", x, axis=-1, block=3, power_of_two=True),
}
PLAIN = ["int8", "uint8", "int16", "uint16", "uint32"]


def float_cases(operator):
    """One recorded case for each of its functions, with the data as float32."""
    found = {case.op.variant: case for case in reversed(cases(operator)) if all(map(np.size, case.expected))}
    return list(found.values())


def is_data(x):
    return isinstance(x, QTensor) or x.dtype.kind not in "ib"


def real(x):
    return Encoding("float32").encode(x) if is_data(x) else x


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def in_format(case, choose):
    """The operands in the format, a `to` in it, and what is expected."""

    def store(x):
        return choose(real(x)).encode(x) if is_data(x) else x

    operands, keywords = [store(x) for x in case.operands], {name: store(x) for name, x in case.keywords.items()}
    plain = ["bool" if to.dtype == "bool" else "int32" if to.is_integer else "float32" for to in case.to]
    results = as_tuple(case.op(*map(real, operands), to=plain, **{name: real(x) for name, x in keywords.items()}))
    to = [choose(np.nan_to_num(y)) if is_data(y) and y.ndim else unwrap(y)[1] for y in results]
    return operands, keywords, to, tuple(encoding.encode(y) for encoding, y in zip(to, results, strict=True))


# These are about the encodings themselves.
@pytest.mark.parametrize("operator", sorted(set(OPERATORS) - {"Cast", "Dequantize", "QLstm", "Quantize"}))
def test_every_operator_takes_every_format(operator):
    turn = OPERATORS.index(operator)
    for case in float_cases(operator):
        for number, choose in enumerate(FORMATS.values()):
            operands, keywords, to, expected = in_format(case, choose)
            assert_same(case.op(*operands, to=to, **keywords), expected, either_zero=True)
            is_first = case is float_cases(operator)[0]
            if (number == turn % len(FORMATS) and is_first) or (THOROUGH and is_first):
                assert_every_way_agrees(case.op, operands, keywords, to)


def assert_every_way_agrees(op, operands, keywords, to):
    expected = host(op(*operands, to=to, **keywords))
    for xp in [array_api_strict, *([] if uses_libm(op) else [jnp])]:
        assert_same(host(op(*(on(xp, x) for x in operands), to=to, like=xp.zeros(1), **keywords)), expected)
    if not operands:
        return
    info = refops.TensorInfo(operands[0].shape, unwrap(operands[0])[1])
    builder = refops.NetworkBuilder()
    outputs = builder.add(op, builder.input("x", info), *operands[1:], to=to, **keywords)
    network, data = builder.build(as_tuple(outputs)), host(operands[0])[0]
    mapped = as_tuple(network.compile().map(np.stack([np.zeros_like(data), data])))
    assert_same([y[1, ...] for y in host(mapped)], expected)
    assert_same([y[1, ...] for y in host(tuple(map(real, mapped)))], host(tuple(map(real, as_tuple(network(data))))))

    source, targets = TensorHandle(info), [TensorHandle(y.info) for y in network.outputs]
    source.write(operands[0])
    refops.Workload(op, [source, *operands[1:]], targets, **keywords).execute()
    assert_same(host(tuple(target.read() for target in targets)), expected)


@pytest.mark.parametrize("choose", FORMATS.values(), ids=FORMATS)
def test_conversions_take_every_format(choose):
    x = random((5, 7))
    encoding, other = choose(x), Encoding("qasymm_s8", 0.02, 3)
    codes = ops.Quantize()(x, to=encoding)
    assert_same(codes, encoding.encode(x))
    assert_same(ops.Dequantize()(codes), codes.decode())
    assert_same(ops.Quantize()(codes, to=other), other.encode(codes.decode()))
    assert_same(ops.Cast()(codes, to="float32"), QTensor(codes.data, Encoding(encoding.dtype, 1)).decode())


@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro"])
def test_an_integer_runtime_refuses_what_it_has_no_kernel_for(arithmetic):
    for operator, name in itertools.product(OPERATORS, ["fp8", "offsets", "blocks"]):
        for case in float_cases(operator) if operator not in ("Cast", "Dequantize", "QLstm", "Quantize") else []:
            operands, keywords, to, expected = in_format(case, FORMATS[name])
            try:
                got = case.op(*operands, to=to, arithmetic=arithmetic, **keywords)
            except RefopsError:
                continue
            assert_same(got, expected, either_zero=True)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn"])
def test_small_floats_are_ordered_by_value_and_not_by_code(name):
    x = Encoding(name).encode(np.float32([[-3, -1, 0.5, 2], [-6, -4, -0.5, -2]]))
    assert ops.Reduce(operation="max", axis=(1,))(x).decode().tolist() == [2, -0.5]
    assert ops.ArgMinMax(function="min")(x).tolist() == [0, 0]
    assert ops.Activation(function="relu")(x, to=x.encoding).decode().tolist() == [[0, 0, 0.5, 2], [0] * 4]


def blocked(shape, axis=1, seed=0):
    x = random(shape, seed=seed)
    return Encoding.from_data("qasymm_u4", x, axis=axis, block=4).encode(x)


@pytest.mark.parametrize(
    ("op", "axis"),
    [
        (ops.Transpose(permutation=(1, 0)), 0),
        (ops.Reshape(shape=(3, 2, 4, 2)), 3),
        (ops.Reshape(shape=(3, 4, 4)), 2),
        (ops.Reshape(shape=(1, 48)), 1),
        (ops.Reshape(shape=(8, 6)), None),
        (ops.Slice(begin=(1, 4), size=(2, 7)), 1),
        (ops.Slice(begin=(0, 5), size=(3, 1)), 1),
        (ops.Slice(begin=(1, 2), size=(1, 8)), None),
        (ops.ReverseV2(axis=(0, 1)), 1),
        (ops.Tile(multiples=(2, 2)), 1),
        (ops.BroadcastTo(shape=(5, 3, 16)), 2),
        (ops.Pad(padding=((1, 1), (0, 0)), mode="reflect"), 1),
        (ops.Pad(padding=((0, 0), (4, 0)), value=1.0), None),
    ],
    ids=repr,
)
def test_blocks_that_survive_a_move_keep_their_scales(op, axis):
    x = blocked((3, 16))
    y = op(x)
    assert_same(real(y), op(x.decode()))
    if axis is None:
        assert y.dtype == np.float32
    else:
        assert (y.encoding.axis, y.encoding.block) == (axis, 4)
        assert_same(op(x, arithmetic="litert"), y)


def test_blocks_are_joined_and_split():
    first, second = blocked((2, 8)), blocked((2, 6), seed=1)
    joined = ops.Concat(axis=1)(first, second)
    assert [part.encoding for part in ops.Splitter(sizes=(8, 6), axis=1)(joined)] == [first.encoding, second.encoding]
    assert_same(ops.Concat(axis=1)(second, first), np.concatenate([second.decode(), first.decode()], 1))
    assert ops.Stack()(first, first).encoding.axis == 2


def test_offsets_move_with_their_scales_and_wide_codes_stay_exact():
    x = QTensor(np.uint8([[1, 2, 3]]), Encoding("qasymm_u8", [1, 2, 4], [5, 6, 7], axis=1))
    assert ops.ReverseV2(axis=(1,))(x).encoding == Encoding("qasymm_u8", [4, 2, 1], [7, 6, 5], axis=1)
    bias = QTensor(np.int32([2**24 + 1, 3]), Encoding("int32", [0.1, 0.3], axis=0))
    assert ops.Reshape(shape=(1, 2))(bias).data.tolist() == [[2**24 + 1, 3]]


def truncated(x, y):
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


WRAPPING = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": truncated,
    "maximum": max,
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_integers_wrap(name):
    encoding, (low, high) = Encoding(name), Encoding(name).code_range
    ends = [low, high, high - 1, 0, 3, max(low, -1), high // 2 + 1]
    x, y = (encoding.encode(np.int64(side)) for side in zip(*itertools.product(ends, ends), strict=True))

    def check(op, operands, numbers):
        expected = [np.array([(n - low) % (high - low + 1) + low for n in numbers], name)]
        for xp in [np, array_api_strict, *([jnp] if name in ("int8", "uint32") else [])]:
            assert_same(host(op(*(on(xp, operand) for operand in operands))), expected)

    for operation, formula in WRAPPING.items():
        check(
            ops.ElementwiseBinary(operation=operation),
            (x, y),
            itertools.starmap(formula, itertools.product(ends, ends)),
        )
    row = encoding.encode(np.int64([ends]))
    check(ops.Reduce(operation="sum", axis=(1,)), [row], [sum(ends)])
    check(ops.Mean(axis=(1,)), [row], [truncated(sum(ends), len(ends))])
    check(ops.ElementwiseUnary(operation="neg"), [encoding.encode(np.int64(ends))], [-n for n in ends])
    check(ops.Activation(function="relu"), [encoding.encode(np.int64(ends))], [max(n, 0) for n in ends])
    assert_same(host(ops.Cast()(np.int32([-129, 70000]), to=name)), [np.int32([-129, 70000]).astype(name)])


@pytest.mark.parametrize("name", PLAIN)
def test_plain_integers_are_taken_wherever_int32_is(name):
    for operator in sorted(set(OPERATORS) - {"Cast", "Dequantize", "QLstm", "Quantize", "Fill", "LogicalBinary"}):
        for case in float_cases(operator):

            def run(encoding, case=case):
                def store(x):
                    return encoding.encode(abs(np.nan_to_num(real(x))) % 4) if is_data(x) else x

                keywords = {key: store(x) for key, x in case.keywords.items()}
                return host(case.op(*map(store, case.operands), **keywords))

            if case.op.rule.domain({"x": Encoding("int32")}, Encoding("int32")).is_integer:
                for got, wide in zip(run(Encoding(name)), run(Encoding("int32")), strict=True):
                    np.testing.assert_array_equal(got, wide.astype(got.dtype), err_msg=case.name)


@pytest.mark.parametrize("xp", [np, jnp])
def test_indices_may_be_of_any_integer_type(xp):
    x = xp.arange(300.0)
    assert ops.Gather()(x, on(xp, Encoding("int8").encode([-1, 100]))).tolist() == [299, 100]
    assert ops.DynamicSlice(size=(2,))(x, on(xp, Encoding("int8").encode([100]))).tolist() == [100, 101]
    with pytest.raises(RefopsError, match="indices holds"):
        ops.Gather()(x, xp.asarray(np.uint32([2**32 - 1])))


def test_uint32_is_refused_where_jax_would_need_64_bits():
    with pytest.raises(RefopsError, match="64-bit mode"):
        ops.Cast()(jnp.asarray(np.uint32([2**31])), to="int64")
    assert ops.Cast()(jnp.asarray(np.uint32([2**31 - 1])), to="int64").tolist() == [2**31 - 1]
