"""One-layer models of the StableHLO operators, drawn."""

import numpy as np
from hypothesis import strategies as st

from tests.frontends.tflite.drawn import I32, F, any_shape, draws, integers, values
from tests.support.tflite_files import Model, one_layer

COMBINERS = ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")


def combining(model, kind, dtype):
    """The number of a new subgraph that combines two scalars; or without a `kind`, gives the second."""
    body = model.subgraph()
    x, y = (body.input(np.zeros((), dtype)) for _ in range(2))
    body.graph.outputs = [body.add(kind, [x, y], dtype) if kind else y]
    return body.number


def subset(draw, count, lowest=0):
    return draw.data.draw(st.lists(st.integers(0, count - 1), min_size=lowest, unique=True))


@draws("STABLEHLO_PAD", litert=[F, I32])
def pad(draw, kind):
    x = values(draw, *(n + 2 for n in any_shape(draw, 1, 3)))
    low, high, between = (integers(draw, lowest, 2, x.ndim).tolist() for lowest in (-1, -1, 0))
    return one_layer(
        kind, [x], [values(draw)], draw.type, edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=between
    )


@draws("DILATE", litert=[F, I32])
def dilate(draw, kind):
    x = values(draw, *any_shape(draw))
    return one_layer(kind, [x], [integers(draw, 1, 3, x.ndim), values(draw)], draw.type)


@draws("STABLEHLO_REDUCE_WINDOW", "REDUCE_WINDOW", litert=[F, I32])
def reduce_window(draw, kind):
    x, model = values(draw, *(n + 4 for n in any_shape(draw, 1, 3))), Model()
    size, stride, dilation = (integers(draw, 1, most, x.ndim, dtype="int64") for most in (3, 3, 2))
    operands = [model.input(x), values(draw)]
    if kind == "REDUCE_WINDOW":
        model.add(kind, [*operands, size, stride, dilation], draw.type, reduceFunction=draw.size(1, 4))
        return model
    options = {"windowDimensions": size, "windowStrides": stride, "windowDilations": dilation}
    options |= {
        "baseDilations": integers(draw, 1, 2, x.ndim).tolist(),
        "padding": integers(draw, 0, 2, 2 * x.ndim).tolist(),
    }
    model.add(
        kind, operands, draw.type, bodySubgraphIndex=combining(model, draw.one_of(*COMBINERS), draw.type), **options
    )
    return model


def windows(draw, shape, lowest):
    """A window's sizes, its axes that are left out, the indexed axes, the indices, and the windows' own shape."""
    window, axes = [draw.size(1, n) for n in shape], subset(draw, len(shape), 1)
    dropped = sorted(axis for axis in subset(draw, len(shape)) if window[axis] == 1)
    batch = any_shape(draw, 1, 2)
    kept = [size for axis, size in enumerate(window) if axis not in dropped]
    places = sorted(draw.data.draw(st.permutations(range(len(batch) + len(kept))))[: len(kept)])
    sizes, counts = iter(kept), iter(batch)
    whole = [next(sizes if axis in places else counts) for axis in range(len(batch) + len(kept))]
    return window, dropped, axes, integers(draw, lowest, 5, *batch, len(axes)), places, whole


@draws("STABLEHLO_GATHER", litert=[F, I32])
def gather(draw, kind):
    x = values(draw, *any_shape(draw, 1, 3))
    window, dropped, axes, indices, places, _ = windows(draw, x.shape, 0)
    options = {"offsetDims": places, "collapsedSliceDims": dropped, "startIndexMap": axes, "sliceSizes": window}
    return one_layer(kind, [x, indices], [], draw.type, indexVectorDim=indices.ndim - 1, **options)


@draws("STABLEHLO_SCATTER", litert=[F, I32])
def scatter(draw, kind):
    x, model = values(draw, *any_shape(draw, 1, 3)), Model()
    _, dropped, axes, indices, places, whole = windows(draw, x.shape, 0)
    combiner = draw.one_of(*COMBINERS, *[None] * (indices.size == len(axes)))
    options = {"updateWindowDims": places, "insertedWindowDims": dropped, "scatterDimsToOperandDims": axes}
    options["updateComputationSubgraphIndex"] = combining(model, combiner, draw.type)
    operands = map(model.input, [x, indices, values(draw, *whole)])
    model.add(kind, list(operands), draw.type, indexVectorDim=indices.ndim - 1, **options)
    return model
