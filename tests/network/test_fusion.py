"""Tables and parts change no byte: expected values come from the layers, called one by one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, TensorInfo, ops
from refops.network.network import opened
from refops.network.program import Program
from tests.support import compiling
from tests.support.tensors import assert_same, random

S8, PROBABILITY = Encoding("qasymm_s8", 0.05, 3), Encoding("qasymm_s8", 2**-8, -128)
ADD, MUL = (ops.ElementwiseBinary(operation=name) for name in ("add", "mul"))
SIGMOID = ops.Activation(function="sigmoid")


def drawn(seed, count, call):
    """Two of the results of some elementwise layers. `call(op, *operands, to=...)` makes each."""
    rng = np.random.default_rng(seed)

    def layers(x, y):
        values = [x, y]
        for _ in range(count):
            a, b = (values[max(0, len(values) - rng.integers(1, 4))] for _ in range(2))
            to = Encoding("qasymm_s8", rng.uniform(0.03, 0.08), int(rng.integers(-9, 9)))
            match rng.integers(4):
                case 0:
                    values.append(call(SIGMOID, a, to=PROBABILITY))
                case 1:
                    values.append(call(MUL, a, b, to=to))
                case 2:
                    values.append(call(ADD, a, S8.encode(rng.uniform(-2, 2, rng.choice([1, 5]))), to=to))
                case 3:
                    values.append(call(ops.Quantize(), a, to=to))
        return values[-1], values[-count // 2]

    return layers


@pytest.mark.parametrize("arithmetic", ["armnn", "litert", "xnnpack"])
@given(seed=st.integers(0, 999), count=st.integers(2, 70))
def test_chains_give_their_layers_bytes(arithmetic, seed, count):
    x, y, builder = random((3, 5), S8, 1), random((3, 5), S8, 2), refops.NetworkBuilder()
    net = builder.build(drawn(seed, count, builder.add)(builder.input("x", x.info), builder.input("y", y.info)))
    values = {"x": x, "y": y} | net.constants
    for layer in net.layers:
        operands = [values[operand.name] for operand in layer.inputs]
        values[layer.name] = one_layer(layer, operands, arithmetic)
    assert_same(net(x, y, arithmetic=arithmetic), [values[output.name] for output in net.outputs])


def one_layer(layer, operands, arithmetic):
    builder = refops.NetworkBuilder()
    tensors = {x.name: builder.input(x.name, x.info) for x in dict.fromkeys(layer.inputs)}
    net = builder.build(builder.add(layer.op, *(tensors[x.name] for x in layer.inputs), to=layer.call.to))
    return net(*operands[: len(tensors)], arithmetic=arithmetic)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_table_follows_new_parameters(backend):
    builder, x = refops.NetworkBuilder(), random((4, 9), S8)
    source = builder.input("x", x.info)
    swish = builder.add(MUL, source, builder.add(SIGMOID, source, to=PROBABILITY), to=S8)
    net = builder.build(builder.add(ADD, swish, S8.encode([1.0]), to=S8, name="shift"))
    assert len(Program(opened(net)[0], net.arithmetic).stages) == 1
    for shift in 1.0, -2.0:
        wanted = ADD(MUL(x, SIGMOID(x, to=PROBABILITY), to=S8), S8.encode([shift]), to=S8)
        assert_same(net.with_parameters({"shift/y": np.float32([shift])}).compile(backend)(x), wanted)


def test_a_long_graph_compiles_its_equal_parts_once():
    builder, rng = refops.NetworkBuilder(), np.random.default_rng(0)
    xs, terms = rng.integers(-9, 9, (3, 4), np.int32), rng.integers(-9, 9, (300, 4), np.int32)
    first = y = builder.input("x", TensorInfo((4,), "int32"))
    for term in terms:
        y = builder.add(ADD, y, term)
    run = builder.build(builder.add(ops.Gather(), y, builder.add(MUL, first, np.int32(0))), y).compile("jax")
    totals = xs + terms.sum(0, np.int32)
    with compiling.compilations() as found:
        assert_same(run.map(xs), [totals[:, [0] * 4], totals])
    assert len(found) == 2
    assert_same(run(xs[1]), [totals[1, [0] * 4], totals[1]])
