"""What refops needs beyond the array API, with defaults that work on any library that follows it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import array_api_extra as xpx
import numpy as np

from refops.arrays.windows import Windows
from refops.errors import RefopsError

Array: TypeAlias = Any  # the array API has no common base class
Arrays: TypeAlias = tuple[Array, ...]
Shape: TypeAlias = tuple[int, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

_TYPE_NAMES = "float32 int8 uint8 int32 int16 bool float64 int64 uint16 uint32 float16 bfloat16".split()  # noqa: SIM905


def index(x: Array, axis: int, key: int | slice) -> Array:
    """`x[key]`, along `axis`."""
    return x[(slice(None),) * (axis % x.ndim) + (key, ...)]


class Namespace:
    """An array API namespace, with quicker ways for some of its functions."""

    def __init__(self, xp: Any, **quicker: Callable[..., Array]) -> None:
        vars(self).update(quicker, _xp=xp)

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = getattr(vars(self)["_xp"], name)
        return vars(self)[name]


class Adapter:
    """One array library. Subclass it to replace a default with something that the library does better."""

    piece = 2**22
    """The number of elements of one layer that is best worked on at a time."""
    cache = 2**17
    """Samples go through a network together while its largest tensor then has at most this many elements."""
    worth_threads = 2**17
    """A compiled layer with a tensor of this many elements gains from the library's own threads."""
    compiles = False
    """Whether each new shape costs a compilation."""
    wide = True
    """Whether it has 64-bit integers and floats."""
    views = False
    """Whether its arrays have `view`, as NumPy's do."""
    byte_product: Any = None
    """A method for the exact int32 product of two int8 matrices, where that is quicker than one of float32."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name, self.xp = name, xp
        self.windows = Windows(self)
        self._type_names: dict[Any, str] = {}

    # Types and memory

    def with_int64(self) -> "Adapter":
        """This library with an int64 of 64 bits, if that is not what it has by default."""
        return self

    def dtype(self, name: str) -> Any:
        if not hasattr(self.xp, name):
            raise RefopsError(f"{self.name} arrays cannot hold {name}")
        return getattr(self.xp, name)

    def type_name(self, x: Array) -> str:
        if x.dtype not in self._type_names:
            matches = (name for name in _TYPE_NAMES if hasattr(self.xp, name) and self.dtype(name) == x.dtype)
            self._type_names[x.dtype] = next(matches, str(x.dtype))
        return self._type_names[x.dtype]

    def astype(self, x: Array, name: str) -> Array:
        return self.xp.astype(x, self.dtype(name), copy=False)

    def from_host(self, x: Array) -> Array:
        """A NumPy array in a form that this library's functions take."""
        return self.xp.asarray(np.array(x, order="C"), dtype=self.dtype(x.dtype.name))

    def keep(self, x: Array) -> Array:
        """A NumPy array as one of this library's own, to be used again and again."""
        return self.from_host(x)

    def to_host(self, x: Array) -> Array:
        try:
            return np.from_dlpack(x)
        except (BufferError, RuntimeError) as error:
            raise RefopsError(f"cannot read the values of this {self.name} array: {error}") from error

    def detach(self, results: Arrays, operands: Sequence[Array]) -> Arrays:
        """The results as arrays that the user can change without changing any of the operands."""
        return tuple(y * 1 if y.dtype != self.xp.bool else y | y for y in results)

    def is_known(self, x: Array) -> bool:
        """False for an array that only stands for values while a function is traced."""
        return True

    def is_tracing(self) -> bool:
        """Whether the caller is inside a function that is being traced."""
        return False

    # Compiling

    def compile(self, function: Function, *, threaded: bool = True) -> Function:
        """`function`, of arrays and tuples of them, made ready for repeated calls.

        `threaded` is false when the caller runs it on several threads itself.
        """
        # For libraries that are built on NumPy too: NaN and overflow have defined results here.
        return np.errstate(all="ignore")(function)

    def guard(self, results: Arrays, reports: Sequence[Array], check: Callable[..., None]) -> Arrays:
        """`results`, once `check(*reports)` has run on the host without raising.

        It need not run where the first number along each report's last axis is 0.
        """
        check(*map(self.to_host, reports))
        return results

    def materialize(self, x: Array) -> Array:
        """`x`, worked out once and held in memory, as it is about to be read many times.

        A Python number then stays out of compiled code, so that layers which differ only in such numbers share it.
        """
        return x

    def stop_gradient(self, x: Array) -> Array:
        return x

    def refuse_gradient(self, x: Array, message: str) -> Array:
        """`x`. Differentiating through it raises `message`."""
        return x

    def with_gradient(self, value: Array, like: Array, where: Array) -> Array:
        """`value`, with the gradient of `like` where `where` holds, and none elsewhere."""
        return value

    # Rounding

    def fence(self, x: Array, *, signed_zero: bool = True) -> Array:
        """`x`, rounded here: nothing may be fused or regrouped across it. Else -0 may also become +0."""
        return x

    def divide(self, x: Array, y: Array) -> Array:
        """A true division, never a product with the reciprocal."""
        x, y = (self.xp.asarray(v, dtype=self.xp.float32) if isinstance(v, int | float) else v for v in (x, y))
        return x / y

    def sqrt(self, x: Array) -> Array:
        """A correctly rounded root, which PyTorch's own float32 one is not. It merges with no division."""
        return self.astype(self.xp.sqrt(self.astype(x, "float64")), "float32")

    # Ordered loops

    def fold(self, step: Callable[..., Array], carry: Array, xs: Arrays, axis: int) -> Array:
        """`carry = step(carry, *items)` for each index of `axis` of the arrays `xs`, in order."""
        for i in range(xs[0].shape[axis]):
            carry = step(carry, *(index(x, axis, i) for x in xs))
        return carry

    def scan(
        self, step: Callable[[Arrays, Any], tuple[Arrays, Arrays]], carry: Arrays, xs: Any
    ) -> tuple[Arrays, Arrays]:
        """`carry, ys = step(carry, x)` along the first axis of an array, or of a tuple of them. The `ys` come stacked.

        That axis is not empty.
        """
        results, several = [], isinstance(xs, tuple)
        for i in range((xs[0] if several else xs).shape[0]):
            carry, ys = step(carry, tuple([x[i, ...] for x in xs]) if several else xs[i, ...])
            results.append(ys)
        return carry, _stacked(self.xp, results)

    def repeat(self, goes_on: Callable[[Arrays], Array], step: Callable[[Arrays], Arrays], carry: Arrays) -> Arrays:
        """`carry = step(carry)` for as long as `goes_on(carry)`."""
        while goes_on(carry):
            carry = step(carry)
        return carry

    def choose(self, flag: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return if_true() if flag else if_false()

    def ordered_sum(self, x: Array, axis: int) -> Array:
        """0 + x[0] + x[1] + ... along `axis`."""
        first = self.fence(self.xp.zeros_like(index(x, axis, 0)))
        return self.fold(lambda total, term: total + term, first, (x,), axis)

    def running_sum(self, x: Array, axis: int) -> Array:
        """x[0], x[0] + x[1], ... along `axis`, each from the one before."""

        def step(total: Arrays, term: Array) -> tuple[Arrays, Arrays]:
            return (total[0] + term,), (total[0] + term,)

        terms = self.xp.moveaxis(x, axis, 0)
        _, (sums,) = self.scan(step, (self.xp.zeros_like(terms[0, ...]),), terms)
        return self.xp.moveaxis(sums, 0, axis)

    def ordered_product(self, x: Array, axis: int) -> Array:
        """x[0]·x[1]·... along `axis`."""
        return self.fold(lambda a, b: self.fence(a * b), self.xp.ones_like(index(x, axis, 0)), (x,), axis)

    def ordered_dot(self, x: Array, y: Array, axis: int, start: Array | None = None) -> Array:
        """start + x[0]·y[0] + x[1]·y[1] + ... along `axis`, each product rounded. Other axes broadcast."""
        if start is None:
            start = self.xp.zeros_like(index(x, axis, 0) * index(y, axis, 0))
        return self.fold(lambda total, a, b: total + self.fence(a * b, signed_zero=False), start, (x, y), axis)

    def scatter(self, x: Array, rows: Array, updates: Array, ufunc: str | None) -> Array:
        """A copy of the matrix `x` with each `x[row] = ufunc(x[row], update)`, in order; or `= update`."""
        xp = self.xp
        positions = xp.arange(x.shape[0], dtype=rows.dtype)[:, None]

        def step(x: Array, row: Array, update: Array) -> Array:
            return xp.where(positions == row, getattr(xp, ufunc)(x, update) if ufunc else update, x)

        return self.fold(step, x, (rows, updates), 0)

    # Mapping

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function` of each of some independent items."""
        return [function(item) for item in items]

    def map_samples(self, function: Callable[..., Arrays], xs: Arrays) -> Arrays:
        """`function` of each index of the first axis, stacked."""
        results = [function(*(x[i, ...] for x in xs)) for i in range(xs[0].shape[0])]
        return _stacked(self.xp, results)

    # Beyond the standard

    def pick(self, x: Array, positions: Array, axis: int) -> Array:
        """`take`, at positions of any shape that are known to be in range."""
        picked = self.xp.take(x, self.astype(self.xp.reshape(positions, (-1,)), "int64"), axis=axis)
        return self.xp.reshape(picked, (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: complex) -> Array:
        return xpx.pad(x, list(padding), constant_values=value, xp=self.xp)


def _stacked(xp: Any, results: Sequence[Arrays]) -> Arrays:
    return tuple(None if column[0] is None else xp.stack(column) for column in zip(*results, strict=True))
