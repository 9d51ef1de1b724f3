"""Moving blocks of pixels between the spatial axes and the batch or the channels."""

import math

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core.fields import Pair, Positive
from refops.ops.core.layout import Layout2d, Spatial, channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Mover
from refops.ops.core.window import Padding
from refops.storage import TensorInfo

__all__ = ["BatchToSpaceNd", "DepthToSpace", "SpaceToBatchNd", "SpaceToDepth"]


class _BatchBlocks(Spatial, Mover):
    layout: Layout2d
    block_shape: tuple[Positive, ...] = (1, 1)

    def margins(self, name: str, pairs: Padding | None) -> Padding:
        count = len(self.block_shape)
        expect(count, "block_shape", "empty", "one size for each spatial axis")
        expect(pairs is None or len(pairs) == count, name, pairs, f"{count} pairs, as block_shape has {count} sizes")
        return pairs or ((0, 0),) * count

    def axes(self, x: TensorInfo) -> tuple[int, Shape, int]:
        rank = len(self.block_shape) + 2
        expect(x.ndim == rank, "the shape of x", x.shape, f"rank {rank}, for block_shape {self.block_shape}")
        return self.split(x, rank)

    def batch(self, call: Call) -> Batch:
        return Batch()


class SpaceToBatchNd(_BatchBlocks):
    """Pads with real zero, and makes each position within a block a batch of its own.

    With N items, y[(i·bw + j)·N + n, h, w] = padded[n, h·bh + i, w·bw + j].
    """

    padding: tuple[Pair, ...] | None = None

    def validate(self) -> None:
        self.margins("padding", self.padding)

    def infer_shape(self, x: TensorInfo) -> Shape:
        batch, sizes, channels = self.axes(x)
        padded = tuple(n + sum(pair) for n, pair in zip(sizes, self.margins("padding", self.padding), strict=True))
        counts, rests = zip(*map(divmod, padded, self.block_shape), strict=True)
        expect(not any(rests), "block_shape", self.block_shape, f"divisors of the padded sizes {padded}")
        return self.join(batch * math.prod(self.block_shape), counts, channels)

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        x = xp.pad(x, ((0, 0), *self.margins("padding", self.padding), (0, 0)), xp.stored(0.0))
        batch, *sizes, channels = x.shape
        counts = [n // b for n, b in zip(sizes, self.block_shape, strict=True)]
        x = xp.reshape(x, (batch, *_interleave(counts, self.block_shape), channels))
        x = xp.permute_dims(x, (*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim, 2)))
        return xp.reshape(x, (-1, *counts, channels))


class BatchToSpaceNd(_BatchBlocks):
    """The inverse of SpaceToBatchNd, and then the crops."""

    crops: tuple[Pair, ...] | None = None

    def validate(self) -> None:
        self.margins("crops", self.crops)

    def infer_shape(self, x: TensorInfo) -> Shape:
        batch, counts, channels = self.axes(x)
        blocks = math.prod(self.block_shape)
        expect(batch % blocks == 0, "block_shape", self.block_shape, f"a product that divides the batch, {batch}")
        whole = tuple(n * b for n, b in zip(counts, self.block_shape, strict=True))
        sizes = tuple(n - sum(pair) for n, pair in zip(whole, self.margins("crops", self.crops), strict=True))
        expect(min(sizes) >= 0, "crops", self.crops, f"at most the sizes {whole}")
        return self.join(batch // blocks, sizes, channels)

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        _, *counts, channels = x.shape
        rank = len(counts)
        x = xp.reshape(x, (*self.block_shape, -1, *counts, channels))
        x = xp.permute_dims(x, (rank, *_interleave(range(rank + 1, 2 * rank + 1), range(rank)), x.ndim - 1))
        sizes = [n * b for n, b in zip(counts, self.block_shape, strict=True)]
        kept = (slice(a, n - b) for n, (a, b) in zip(sizes, self.margins("crops", self.crops), strict=True))
        return xp.reshape(x, (-1, *sizes, channels))[(slice(None), *kept, slice(None))]


def _interleave(first: range | list[int], second: range | Shape) -> list[int]:
    return [n for pair in zip(first, second, strict=True) for n in pair]


class SpaceToDepth(Spatial, Mover):
    """Channel c at (h·b + i, w·b + j) becomes channel (i·b + j)·C + c at (h, w), in both layouts."""

    layout: Layout2d
    block_size: Positive

    def infer_shape(self, x: TensorInfo) -> Shape:
        (batch, (height, width), channels), b = self.split(x), self.block_size
        expect(
            height % b == width % b == 0, "block_size", b, f"a divisor of the height and width, {height} and {width}"
        )
        return self.join(batch, (height // b, width // b), channels * b * b)

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        (batch, height, width, channels), b = x.shape, self.block_size
        blocks = xp.reshape(x, (batch, height // b, b, width // b, b * channels))
        return xp.reshape(xp.permute_dims(blocks, (0, 1, 3, 2, 4)), (batch, height // b, width // b, b * b * channels))


class DepthToSpace(Spatial, Mover):
    """The inverse of SpaceToDepth. This is ONNX's DCR order, not PyTorch's pixel shuffle."""

    layout: Layout2d
    block_size: Positive

    def infer_shape(self, x: TensorInfo) -> Shape:
        (batch, (height, width), channels), b = self.split(x), self.block_size
        expect(channels % (b * b) == 0, "block_size", b, f"a square that divides the {channels} channels")
        return self.join(batch, (height * b, width * b), channels // (b * b))

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        (batch, height, width, channels), b = x.shape, self.block_size
        blocks = xp.reshape(x, (batch, height, width, b, channels // b))
        return xp.reshape(xp.permute_dims(blocks, (0, 1, 3, 2, 4)), (batch, height * b, width * b, channels // (b * b)))
