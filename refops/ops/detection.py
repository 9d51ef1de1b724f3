"""Decoding an SSD's boxes, and non-maximum suppression, in arrays of fixed shape."""

import math
from typing import Annotated

from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import expect
from refops.ops.core.fields import Condition, Number, Positive, Scale
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Operator
from refops.ops.core.rules import Rule
from refops.storage import FLOAT32, TensorInfo

__all__ = ["DetectionPostProcess"]


class DetectionPostProcess(Operator):
    """Decodes boxes against their anchors, and keeps the best of those that do not overlap too much.

    Takes box_encodings (1, A, 4), scores (1, A, num_classes + 1) with the background first, and anchors (A, 4).
    Gives rows in descending order of score, the lower box first among equals, and zeros in unused rows.
    """

    results = "boxes, classes, scores, count"
    max_detections: Positive
    num_classes: Positive
    nms_score_threshold: Number
    nms_iou_threshold: Annotated[float, Condition("above 0, and at most 1", lambda v: 0 < v <= 1)]
    scale_x: Scale
    scale_y: Scale
    scale_w: Scale
    scale_h: Scale
    max_classes_per_detection: Positive = 1
    detections_per_class: Positive = 1
    use_regular_nms: bool = False

    @property
    def rule(self) -> Rule:
        return Rule(default=lambda data: FLOAT32)

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    def infer_shape(self, box_encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> list[Shape]:
        expect(anchors.shape[1:] == (4,) and anchors.size, "the shape of anchors", anchors.shape, "(boxes, 4)")
        for name, x, last in ("box_encodings", box_encodings, 4), ("scores", scores, self.num_classes + 1):
            expected = (1, anchors.shape[0], last)
            expect(x.shape == expected, f"the shape of {name}", x.shape, f"{expected}, a batch of one")
        return [(1, self.rows, 4), (1, self.rows), (1, self.rows), (1,)]

    def kernel(self, xp: Maths, box_encodings: Array, scores: Array, anchors: Array) -> Arrays:
        corners = self._corners(xp, *(xp.stack(xp.unstack(x, axis=1)) for x in (box_encodings[0, ...], anchors)))
        select = self._by_class if self.use_regular_nms else self._by_best_class
        chosen, classes, scores, used, count = select(xp, corners, scores[0, :, 1:])

        def table(x: Array) -> Array:
            x = xp.where(used[:, None], xp.reshape(xp.cast(x, "float32"), (used.shape[0], -1)), 0.0)
            return xp.pad(x, [(0, self.rows - used.shape[0]), (0, 0)], 0.0)[None, ...]

        boxes = xp.take(corners.mT, chosen, axis=0)
        return (
            table(boxes),
            table(classes)[..., 0],
            table(scores)[..., 0],
            xp.sum(xp.cast(count, "float32"), keepdims=True),
        )

    def _corners(self, xp: Maths, codes: Array, anchors: Array) -> Array:
        """(4, A): top, left, bottom, right."""
        codes = xp.div(codes, xp.constant([[self.scale_y], [self.scale_x], [self.scale_h], [self.scale_w]]))
        centres = xp.mul(codes[:2, :], anchors[2:, :]) + anchors[:2, :]
        halves = xp.mul(xp.mul(0.5, xp.exp(codes[2:, :])), anchors[2:, :])
        return xp.concat([centres - halves, centres + halves])

    def _by_best_class(self, xp: Maths, corners: Array, scores: Array) -> Arrays:
        """One suppression on each box's best score; then a row for each of a kept box's best classes."""
        kept, best = self._suppress(xp, corners, xp.max(scores, axis=1)[None, :], self.max_detections)
        kept, found, each = kept[0, :], best[0, :] > -math.inf, self.max_classes_per_detection
        scores = xp.pad(xp.take(scores, kept, axis=0), [(0, 0), (0, max(0, each - self.num_classes))], -math.inf)
        classes = xp.argsort(-scores, axis=1, stable=True)[:, :each]
        used = xp.reshape(found[:, None] & (classes < self.num_classes), (-1,))
        return xp.repeat(kept, each), classes, xp.take_along_axis(scores, classes, axis=1), used, found

    def _by_class(self, xp: Maths, corners: Array, scores: Array) -> Arrays:
        """One suppression for each class; then the best of all that are left."""
        kept, best = self._suppress(xp, corners, scores.mT, min(self.detections_per_class, self.max_detections))
        order = xp.argsort(xp.reshape(-best, (-1,)), stable=True)[: min(self.max_detections, math.prod(best.shape))]
        chosen, scores = (xp.take(xp.reshape(x, (-1,)), order) for x in (kept, best))
        return chosen, order // best.shape[1], scores, scores > -math.inf, scores > -math.inf

    def _suppress(self, xp: Maths, corners: Array, scores: Array, limit: int) -> Arrays:
        """For each row of scores, the boxes that are kept and their scores, which are -inf once none is left."""
        positions = xp.arange(scores.shape[1])

        def keep_best(state: Arrays, _: Array) -> tuple[Arrays, Arrays]:
            (scores,) = state
            best = xp.argmax(scores, axis=1)
            shared = overlap(xp, xp.take(corners, best, axis=1)[..., None], corners[:, None, :])
            gone = (shared > self.nms_iou_threshold) | (positions == best[:, None])
            return (xp.where(gone, -math.inf, scores),), (best, xp.max(scores, axis=1))

        candidates = xp.where(scores >= self.nms_score_threshold, scores, -math.inf)
        _, (kept, best) = xp.scan(keep_best, (candidates,), xp.arange(min(limit, scores.shape[1])))
        return kept.mT, best.mT


def overlap(xp: Maths, a: Array, b: Array) -> Array:
    """Intersection over union, of boxes whose first axis holds their corners."""

    def area(sides: Array) -> Array:
        return xp.mul(sides[0, ...], sides[1, ...])

    shared = area(xp.clip(xp.minimum(a[2:, ...], b[2:, ...]) - xp.maximum(a[:2, ...], b[:2, ...]), 0.0, math.inf))
    return xp.div(shared, area(a[2:, ...] - a[:2, ...]) + area(b[2:, ...] - b[:2, ...]) - shared)
