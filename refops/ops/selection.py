"""Operators that choose among values."""

import dataclasses
import math

from refops.arrays.adapter import Array, Arrays, Shape, index
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Natural, NonNegative, Number, axis_of, broadcast, resized
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.pointwise import Pointwise
from refops.ops.core.rules import Rule
from refops.ops.detection import overlap
from refops.storage import TensorInfo

__all__ = ["ArgSort", "NonMaxSuppression", "Select"]

_CHOOSES = dataclasses.replace(rules.JOINS, rearranges=False)
_KEEPS_BOXES = Rule(positions=(0, 2))


class Select(Pointwise):
    """x where `condition` holds, else y. The three broadcast.

    >>> import numpy as np
    >>> Select()(np.array([True, False]), np.float32([1, 2]), np.float32([9]))
    array([1., 9.], dtype=float32)
    """

    @property
    def rule(self) -> Rule:
        return _CHOOSES

    def infer_shape(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> Shape:
        return broadcast(condition=condition.shape, x=x.shape, y=y.shape)

    def kernel(self, xp: Maths, condition: Array, x: Array, y: Array) -> Array:
        return xp.where(condition, x, y)


class ArgSort(Operator):
    """The indices that sort x along `axis`, or the first `count` of them. The lower index comes first among equals.

    NaN comes last. They are int32 unless `to` is int64. With GatherElements it makes a top-k.

    >>> import numpy as np
    >>> ArgSort(descending=True, count=3)(np.float32([1, 7, 4, 7]))
    array([1, 3, 2], dtype=int32)
    """

    axis: int = -1
    descending: bool = False
    count: Natural | None = None

    @property
    def rule(self) -> Rule:
        return rules.LOCATES

    def infer_shape(self, x: TensorInfo) -> Shape:
        length = x.shape[axis_of(self.axis, x.shape)]
        expect((self.count or 0) <= length, "count", self.count, f"at most {length}, the size of axis {self.axis}")
        return resized(x.shape, self.axis, length if self.count is None else self.count)

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def kernel(self, xp: Maths, x: Array) -> Array:
        if self.descending:
            x = -x if xp.is_float(x) else ~x
        return index(xp.argsort(x, axis=self.axis, stable=True), self.axis, slice(self.count))


class NonMaxSuppression(Operator):
    """Keeps the best box whose score is above `score_threshold`, drops those that overlap it too much, and repeats.

    Takes boxes (N, 4), each two opposite corners, and scores (N). A box is dropped if its intersection over union u is
    `iou_threshold` or more. With `sigma`, the others' scores are multiplied by exp(−u² / (2·sigma)).
    The lower box comes first among equals, and rows from `count` on are zero.
    """

    results = "indices, scores, count"
    max_detections: Natural
    iou_threshold: Number
    score_threshold: Number = -math.inf
    sigma: NonNegative = 0.0

    @property
    def rule(self) -> Rule:
        return _KEEPS_BOXES

    def infer_shape(self, boxes: TensorInfo, scores: TensorInfo) -> list[Shape]:
        expect(boxes.shape[1:] == (4,), "the shape of boxes", boxes.shape, "(boxes, 4)")
        expect(scores.shape == boxes.shape[:1], "the shape of scores", scores.shape, boxes.shape[:1])
        return [(self.max_detections,), (self.max_detections,), ()]

    def kernel(self, xp: Maths, boxes: Array, scores: Array) -> Arrays:
        rounds = min(self.max_detections, scores.shape[0])
        kept, best = self._suppress(xp, boxes, scores, rounds) if rounds else (scores[:0], scores[:0])
        found, unused = best > -math.inf, [(0, self.max_detections - rounds)]
        return (
            xp.pad(xp.where(found, xp.cast(kept, "int32"), 0), unused, 0),
            xp.pad(xp.where(found, best, 0.0), unused, 0.0),
            xp.sum(xp.cast(found, "int32"), dtype=xp.int32),
        )

    def _suppress(self, xp: Maths, boxes: Array, scores: Array, rounds: int) -> Arrays:
        """Each round's box and its score, which is -inf once none is left."""
        ends = boxes[:, :2].mT, boxes[:, 2:].mT
        corners, positions = xp.concat([xp.minimum(*ends), xp.maximum(*ends)]), xp.arange(scores.shape[0])

        def keep_best(state: Arrays, _: Array) -> tuple[Arrays, Arrays]:
            scores = xp.where(state[0] > self.score_threshold, state[0], -math.inf)
            best = xp.argmax(scores, keepdims=True)
            shared = overlap(xp, xp.take(corners, best, axis=1), corners)
            shared = xp.where(xp.isnan(shared), 0.0, shared)  # of two boxes with no area
            gone = (shared >= self.iou_threshold) | (positions == best)
            left = xp.mul(scores, xp.exp(xp.mul(xp.mul(-0.5 / self.sigma, shared), shared))) if self.sigma else scores
            return (xp.where(gone, -math.inf, left),), (best[0], xp.max(scores))

        return xp.scan(keep_best, (scores,), xp.arange(rounds))[1]
