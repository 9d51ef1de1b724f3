from hypothesis import given
from hypothesis import strategies as st

from refops import Encoding, NetworkBuilder, TensorInfo, ops
from refops.comparison.pairing import Pairing
from refops.storage import FLOAT32
from tests.support.tensors import random


def branches(order, prefix, encoding):
    builder, ends = NetworkBuilder(), {}
    x = builder.input("x", TensorInfo((2, 6), encoding))
    for i in order:
        weights = random((6, 4), seed=i)
        weights = weights if encoding == FLOAT32 else Encoding("qsymm_s8", 0.03).encode(weights)
        y = builder.add(ops.FullyConnected(), x, weights, to=encoding, output_names=[f"{prefix}dense{i}"])
        ends[i] = builder.add(ops.Reshape(shape=(8,)), y, output_names=[f"{prefix}flat{i}"])
    return builder.build([ends[i] for i in sorted(ends)])


@given(st.permutations(range(3)))
def test_parallel_branches_pair_in_any_order(order):
    ours, theirs = branches(order, "our_", Encoding("qasymm_s8", 0.1)), branches(range(3), "", FLOAT32)
    wanted = {f"our_{kind}{i}": f"{kind}{i}" for kind in ("dense", "flat") for i in range(3)}
    assert Pairing(ours, theirs, "armnn").theirs == wanted | {"x": "x"}
