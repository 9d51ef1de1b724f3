"""Layouts. Spatial kernels are written for channels last, and this module does the rest."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.storage import TensorInfo

Layout2d = Literal["NHWC", "NCHW"]
Layout3d = Literal["NDHWC", "NCDHW"]
Item = TypeVar("Item")
SpatialKernel = TypeVar("SpatialKernel", bound=Callable[..., Array])


class Spatial(Operator):
    """An operator on a batch axis, spatial axes and a channel axis."""

    layout: Literal[Layout2d, Layout3d]

    @property
    def channels_first(self) -> bool:
        return self.layout[1] == "C"

    def split(self, x: TensorInfo, rank: int | None = None) -> tuple[int, Shape, int]:
        """The batch size, the spatial sizes and the number of channels."""
        rank = rank or len(self.layout)
        expect(x.ndim == rank, "the shape of x", x.shape, f"rank {rank}, for layout {self.layout}")
        if self.channels_first:
            return x.shape[0], x.shape[2:], x.shape[1]
        return x.shape[0], x.shape[1:-1], x.shape[-1]

    def join(self, batch: Item, sizes: tuple[Item, ...], channels: Item) -> tuple[Item, ...]:
        return (batch, channels, *sizes) if self.channels_first else (batch, *sizes, channels)

    def batch(self, call: Call) -> Batch:
        return Batch(1)


def channels_last(kernel: SpatialKernel) -> SpatialKernel:
    """Lets a kernel that takes and gives (N, ..., C) serve the operator's own layout."""

    @functools.wraps(kernel)
    def in_layout(op: Spatial, xp: Maths, x: Array, *others: Any) -> Array:
        if not op.channels_first:
            return kernel(op, xp, x, *others)
        y = kernel(op, xp, xp.permute_dims(x, (0, *range(2, x.ndim), 1)), *others)
        return xp.permute_dims(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))

    return cast(SpatialKernel, in_layout)
