"""Sparse constants, beside LiteRT's DENSIFY."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from refops import RefopsError, load_tflite
from refops.storage.tensor import wrap
from tests.support.runtimes import LiteRt
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import Model, encoding_of, stored


def sparse_constant(model, tensor, order, blocks, compressed):
    """It is stored by levels in `order`, of which the `compressed` leave out what is all zeros."""
    x = stored(tensor)
    split = [size for axis, n in enumerate(x.shape) for size in (n // blocks.get(axis, 1), blocks.get(axis, 1))]
    inner = [2 * axis + 1 for axis in blocks]
    single = [2 * axis + 1 for axis in range(x.ndim) if axis not in blocks]
    tree = x.reshape(split).transpose([*(2 * axis for axis in order), *inner, *single])
    nodes, sparsity = [tree], schema.SparsityParametersT()
    sparsity.traversalOrder = [*order, *range(x.ndim, x.ndim + len(blocks))]
    sparsity.blockMap, sparsity.dimMetadata = list(blocks), []
    for depth, size in enumerate(tree.shape[: len(sparsity.traversalOrder)]):
        kept = [[i for i in range(size) if depth not in compressed or node[i].any()] for node in nodes]
        nodes = [node[i] for node, indices in zip(nodes, kept, strict=True) for i in indices]
        level = schema.DimensionMetadataT()
        level.denseSize = size
        if depth in compressed:
            level.format, level.arraySegmentsType, level.arrayIndicesType = 1, 1, 3
            level.arraySegments, level.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
            level.arraySegments.values = np.cumsum([0, *map(len, kept)]).tolist()
            level.arrayIndices.values = [i for indices in kept for i in indices]
        sparsity.dimMetadata.append(level)
    index = model.constant(wrap(np.ravel(nodes).astype(x.dtype), encoding_of(tensor)), sparsity=sparsity)
    model.graph.tensors[index].shape = list(x.shape)
    return index


def densified(x, *layout):
    """x + 0, where x is sparse."""
    model = Model()
    model.add(
        "ADD",
        [model.add("DENSIFY", [sparse_constant(model, x, *layout)], "float32"), model.input(np.zeros_like(x))],
        "float32",
    )
    return model


X = random((4, 6, 8))
X = np.where(0.6 * X.max() < X, X, 0)


@given(
    st.permutations(range(3)),
    st.sampled_from([{}, {2: 4}, {0: 2, 1: 3}, {1: 2, 2: 2}]),
    st.sets(st.integers(0, 2)),
)
def test_any_layout(order, blocks, compressed):
    model = densified(X, order, blocks, compressed)
    assert_same(load_tflite(bytes(model))(*model.values), X)

    assert_same(LiteRt(bytes(model))(*model.values)[0], X)


def test_an_index_beyond_its_axis():
    model = densified(X, [0, 1, 2], {}, [2])
    model.graph.tensors[0].sparsity.dimMetadata[2].arrayIndices.values[0] = 8
    with pytest.raises(RefopsError, match="sparse level"):
        load_tflite(bytes(model))
