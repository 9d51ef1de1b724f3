"""Rescaling and accumulators, against their definitions in Python's own integers."""

import math
from fractions import Fraction

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refops
from refops import Accumulator, Arithmetic, Encoding, QTensor, RefopsError, Rescale, ops
from refops.arithmetics import wide
from refops.arrays import backends
from refops.ops.core.maths import Maths
from tests.conftest import THOROUGH
from tests.support.tensors import host

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "toward_zero": math.trunc,
    "half_up": lambda x: math.floor(x + HALF),
    "half_even": round,
    "half_away": lambda x: math.floor(x + HALF) if x >= 0 else math.ceil(x - HALF),
}
RESCALES = st.builds(Rescale, st.integers(1, 40), st.sampled_from(list(ROUNDINGS)))
RUNTIME_RESCALES = st.builds(
    Rescale, rounding=st.sampled_from(["twice", "twice_half_up", "reduced", "float32", "float64"])
)
ACCUMULATORS = st.builds(Accumulator, st.integers(2, 64), st.sampled_from(["wrap", "saturate"]))


def held(total, accumulator):
    half = 2 ** (accumulator.bits - 1)
    return (total + half) % (2 * half) - half if accumulator.overflow == "wrap" else min(max(total, -half), half - 1)


def rescaled(total, real, rescale):
    fraction, exponent = math.frexp(real)
    bits, up, away = rescale.multiplier_bits, ROUNDINGS["half_up"], ROUNDINGS["half_away"]
    multiplier = away(Fraction(fraction) * 2**bits)
    match rescale.rounding:
        case "float32":
            return round(float(np.float32(total) * np.float32(real)))
        case "float64":
            return away(Fraction(total * real))
        case "reduced":
            return up(total * min((multiplier + 2**15) >> 16, 2**15 - 1) * Fraction(2) ** (exponent - 15))
        case "twice" | "twice_half_up":
            high = up(Fraction(total * multiplier * 2 ** max(exponent, 0), 2**bits))
            return (away if rescale.rounding == "twice" else up)(Fraction(high, 2 ** max(-exponent, 0)))
    return ROUNDINGS[rescale.rounding](total * multiplier * Fraction(2) ** (exponent - bits))


def limbs(xp, totals, bits):
    if bits <= 32:
        return [xp.asarray(np.int32(totals))]
    return [xp.asarray(limb.astype(np.int32)) for limb in wide.of(np.int64(totals), wide.limbs_for(bits))]


@pytest.mark.parametrize("has_64_bits", [True, False])
@settings(max_examples=150)
@given(rescale=RESCALES | RUNTIME_RESCALES, bits=st.integers(8, 48), seed=st.integers(0, 2**32), ties=st.booleans())
def test_every_rounding_of_sums_of_any_width(has_64_bits, rescale, bits, seed, ties):
    rng, xp = np.random.default_rng(seed), Maths(backends.HOST)
    xp.wide = has_64_bits
    exponents = rng.integers(max(-28, -2 - bits), min(16 - bits, 3) + 1, 6, endpoint=True) if bits < 44 else [-28] * 6
    reals = np.ldexp(rng.choice([0.5, 0.75], 6) if ties else rng.uniform(0.5, 1, 6), exponents)
    totals = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (40, 6))
    if ties:
        spare = np.clip(-np.array(exponents) - 2, 0, bits - 2)
        totals = totals >> spare << spare
    totals[:3] = [[0], [-(2 ** (bits - 1))], [2 ** (bits - 1) - 1]]
    wanted = [[rescaled(*pair, rescale) for pair in zip(row, reals.tolist(), strict=True)] for row in totals.tolist()]
    assert rescale.by(reals)(xp, limbs(np, totals, bits)).tolist() == wanted
    sums = [totals] if has_64_bits and bits > 32 else limbs(np, totals, bits)
    for reach in (0, 255), (-200, 55), (-(2**15), 2**15):
        assert np.clip(rescale.by(reals, reach)(xp, sums), *reach).tolist() == np.clip(wanted, *reach).tolist()


@given(rescale=RESCALES, real=st.sampled_from([2.0**-200, 2.0**-70, 2.0**20, 2.0**40, 2.0**200]))
def test_extreme_multipliers_vanish_or_saturate(rescale, real):
    totals = [0, 1, -1, 2**47 - 1, -(2**47)]
    wanted = [min(max(rescaled(total, real, rescale), -(2**31)), 2**31 - 1) for total in totals]
    assert rescale.by(np.float64(real))(Maths(backends.HOST), limbs(np, totals, 48)).tolist() == wanted


def dense_layer(seed, dtype, terms):
    rng = np.random.default_rng(seed)
    source = Encoding(dtype, 0.02, int(rng.integers(0, 100)))
    scales, offsets = rng.uniform(0.001, 0.01, 5), rng.integers(-9, 9, 5)
    bias_type = "int64" if source.storage == "int16" else "int32"
    reach = min(source.code_range[1] * 128 * terms, 2**30 if bias_type == "int32" else 2**46)
    x = QTensor(rng.integers(*source.code_range, (3, terms), endpoint=True).astype(source.storage), source)
    weights = QTensor(rng.integers(-128, 128, (terms, 5), np.int8), Encoding("qasymm_s8", scales, offsets, axis=1))
    bias = QTensor(rng.integers(-reach, reach, 5).astype(bias_type), Encoding(bias_type, 0.02 * scales, axis=0))
    return x, weights, bias, Encoding("qasymm_s16", reach * 0.02 * 0.005 / 20000, -7)


def by_definition(x, weights, bias, to, rescale, accumulator):
    centred = [np.asarray(v.data.astype(np.int64) - v.encoding.offset, object) for v in (x, weights)]
    reals = (x.encoding.scale * weights.encoding.scale / to.scale).tolist()
    rows = (centred[0] @ centred[1] + bias.data.astype(object)).tolist()
    steps = [[rescaled(held(s, accumulator), r, rescale) for s, r in zip(row, reals, strict=True)] for row in rows]
    return np.clip(np.array(steps, object) + to.offset, *to.code_range).tolist()


@pytest.mark.parametrize("backend", ["numpy", "jax", "array_api_strict"])
@given(
    rescale=RESCALES,
    accumulator=ACCUMULATORS,
    dtype=st.sampled_from(["qasymm_s8", "qasymm_u8", "qasymm_s16"]),
    terms=st.sampled_from([1, 70, 700]),
    seed=st.integers(0, 99),
)
def test_a_dense_layer_in_a_custom_arithmetic(backend, rescale, accumulator, dtype, terms, seed):
    x, weights, bias, to = dense_layer(seed, dtype, terms)
    builder, xp = refops.NetworkBuilder(), {"numpy": np, "jax": jnp, "array_api_strict": array_api_strict}[backend]
    net = builder.build(builder.add(ops.FullyConnected(), builder.input("x", x.info), weights, bias, to=to))
    npu = Arithmetic.named("armnn").replace(name="npu", rescale=rescale, accumulator=accumulator)
    (y,) = host(net(xp.asarray(x.data), arithmetic=npu))
    assert y.tolist() == by_definition(x, weights, bias, to, rescale, accumulator)


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize("dtype", ["qasymm_s8", "qasymm_s16"])
@pytest.mark.parametrize("accumulator", [Accumulator(48), Accumulator(32), Accumulator(32, "saturate")], ids=str)
def test_sums_that_outgrow_32_bits(xp, dtype, accumulator):
    if xp is jnp and not THOROUGH:
        pytest.skip("it compiles for many seconds: set REFOPS_THOROUGH=1")
    source, terms = Encoding(dtype, 1.0, 127), 70_000
    x = QTensor(np.full((1, terms), source.code_range[0], source.storage), source)
    weights = QTensor(np.tile(np.int8([-128, 127]), (terms, 1)), Encoding("qsymm_s8", [1.0, 1.0], axis=1))
    bias, to, rescale = QTensor(np.int32([5, -5]), Encoding("int32", 1.0)), Encoding("qsymm_s16", 2.0**24), Rescale()
    npu = Arithmetic.named("armnn").replace(rescale=rescale, accumulator=accumulator)
    (y,) = host(ops.FullyConnected()(x, weights, bias, to=to, arithmetic=npu, like=xp.zeros(1)))
    assert y.tolist() == by_definition(x, weights, bias, to, rescale, accumulator)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rescale(multiplier_bits=0), "multiplier_bits is 0, expected from 1 to 53"),
        (lambda: Rescale(rounding="nearest"), "rounding is 'nearest', expected one of 'half_away'"),
        (lambda: Rescale(16, "float32"), "'float32' has its own"),
        (lambda: Accumulator(bits=65), "bits is 65"),
        (lambda: Accumulator(overflow="clip"), "overflow is 'clip'"),
    ],
)
def test_bad_fields_are_refused(make, message):
    with pytest.raises(RefopsError, match=message):
        make()
