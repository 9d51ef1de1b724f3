"""JAX: compiling, loops that XLA cannot reorder, and fences against its rewrites of float arithmetic."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from refops.arrays.adapter import Adapter, Array, Arrays, Function, Namespace, Shape, index
from refops.arrays.windows import MOST_VIEWS, Grid, Windows
from refops.errors import RefopsError, expect
from refops.storage import QTensor

_FEWEST_TERMS, _MOST_TERMS = 8, 32  # for each pass over a running sum
_PASS = 2**14  # terms, over all elements
_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # else all layers' sums are allocated at once
}
# Without its expander a barrier lasts long enough to end a fusion. Loops that are made one kernel cannot hold one.
_SKIPPED_PASSES = ("cse_barrier_expander", "small-while-loop-hoisting")

with jax.core.eval_context():  # this module may be imported inside a user's jit
    _NOT_TRACING = get_opaque_trace_state()


class JaxWindows(Windows):
    def patches(self, x: Array, grid: Grid) -> Array:
        if grid.taps == 1 or grid.size == x.shape[1:-1] or not 0 < x.size < 2**31:
            return super().patches(x, grid)
        # Taps that lie side by side are copied as one run, with an index for each run and not for each element.
        together, channels = grid.size[-1] if grid.dilation[-1] == 1 else 1, x.shape[-1]
        starts, offsets = grid.positions(x.shape[1:-1])
        runs = jnp.asarray(np.int32(starts * channels))[..., None] + np.int32(offsets[::together] * channels)
        items = jnp.arange(0, x.size, x.size // x.shape[0], jnp.int32)
        places = self.adapter.materialize((items[:, None] + runs.ravel()).reshape(-1, 1))
        numbers = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
        copied = lax.gather(jnp.ravel(x), places, numbers, (together * channels,), mode="promise_in_bounds")
        return self.adapter.materialize(copied).reshape(x.shape[0], *grid.outputs, grid.taps, channels)

    def dot_by_channel(self, x: Array, views: Sequence[Any], y: Array) -> Array:
        # Reads the views where they lie, with no copy.
        def channel(total: Array, at: Callable[[Array, int], Array]) -> Array:
            for t, view in enumerate(views):
                total = total + self.adapter.fence(at(x[view], -1)[..., None] * at(y[t], 0), signed_zero=False)
            return total

        x, y = jnp.asarray(x), jnp.asarray(y)
        return _loop(channel, jnp.zeros((*x[views[0]].shape[:-1], y.shape[-1]), x.dtype), x.shape[-1], len(views))


class JaxAdapter(Adapter):
    piece = 2**26  # XLA fuses its own loops, so pieces only bound the memory
    cache = 2**20  # each kernel of a compiled call has a cost of its own, which larger groups share
    compiles = True
    wide = False
    views = True

    def __init__(self, name: str, xp: Any) -> None:
        super().__init__(name, Namespace(xp, permute_dims=_permute_dims, clip=_clip))
        self.windows = JaxWindows(self)

    def dtype(self, name: str) -> Any:
        return jax.dtypes.canonicalize_dtype(getattr(jnp, name))

    def with_int64(self) -> "JaxAdapter":
        return _int64_adapter

    def type_name(self, x: Array) -> str:
        return _name(x.dtype)

    def from_host(self, x: Array) -> Array:
        if x.dtype == np.int64 and x.size and self.dtype("int64") != np.int64:
            worst = x.min() if x.min() < -(2**31) else x.max()
            expect(-(2**31) <= worst < 2**31, "an int64 value", worst, "one of 32 bits without JAX's 64-bit mode")
        return x  # a compiled call takes NumPy arrays faster than device_put does

    def keep(self, x: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return jax.device_put(self.from_host(x))

    def to_host(self, x: Array) -> Array:
        if not self.is_known(x):
            raise RefopsError("got a traced array, expected one whose values are known")
        return np.asarray(x)

    def detach(self, results: Arrays, operands: Sequence[Array]) -> Arrays:
        return results

    def is_known(self, x: Array) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def is_tracing(self) -> bool:
        return bool(get_opaque_trace_state() != _NOT_TRACING)

    def compile(self, function: Function, *, threaded: bool = True) -> Function:
        def traced(*arguments: Any) -> Any:
            with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
                return _with_automatic_sharding(function, arguments)

        skipped = [*_SKIPPED_PASSES, *["cpu-parallel-task-assigner"] * (not threaded)]
        options = _OPTIONS | {"xla_disable_hlo_passes": ",".join(skipped)}
        alone = jax.jit(traced, compiler_options=options)
        # Inside a user's function the options are theirs, and XLA must not fold their constants into ours.
        nested = jax.jit(lambda *arguments: traced(*jax.tree.map(lax.optimization_barrier, arguments)))

        first_call, has_run = threading.Lock(), threading.Event()

        def compiled(*arguments: Any) -> Any:
            if self.is_tracing():
                return nested(*arguments)
            if has_run.is_set():
                return alone(*arguments)
            with first_call:  # or threads that start together would each compile it
                results = alone(*arguments)
                has_run.set()
            return results

        return cast(Function, compiled)

    def guard(self, results: Arrays, reports: Sequence[Array], check: Callable[..., None]) -> Arrays:
        if all(map(self.is_known, reports)):
            return super().guard(results, reports, check)

        def on_host(*reports: Array) -> Array:
            check(*reports)
            return np.zeros(np.shape(reports[0])[: np.ndim(reports[0]) - rank], bool)  # one for each index of a vmap

        def ask(*reports: Array) -> Array:
            answer = jax.ShapeDtypeStruct((), bool)
            return at_fault & jax.pure_callback(on_host, answer, *reports, vmap_method="broadcast_all")

        rank = reports[0].ndim
        at_fault = functools.reduce(jnp.logical_or, [jnp.any(report[..., 0] != 0) for report in reports])
        never = lax.cond(at_fault, ask, lambda *reports: at_fault, *reports)
        # The results wait for the answer, or the compiler would drop the question.
        return tuple(jnp.where(never, jnp.zeros_like(y), y) for y in results)

    def materialize(self, x: Array) -> Array:
        return lax.optimization_barrier(x)

    def stop_gradient(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def refuse_gradient(self, x: Array, message: str) -> Array:
        return _refuse_gradient(x, message)

    def with_gradient(self, value: Array, like: Array, where: Array) -> Array:
        return _with_gradient(value, like, where)

    def fence(self, x: Array, *, signed_zero: bool = True) -> Array:
        if not isinstance(x, int | float) and x.dtype.kind in "iu":
            return x
        if signed_zero:
            x = x if isinstance(x, jax.core.Tracer) else lax.optimization_barrier(jnp.asarray(x, jnp.float32))
            return _hide(x)
        # A product and this zero fuse into one instruction that just rounds the product.
        return x + lax.optimization_barrier(np.float32(0))

    def sqrt(self, x: Array) -> Array:
        return self.fence(jnp.sqrt(x))

    def divide(self, x: Array, y: Array) -> Array:
        # XLA takes the reciprocal of any divisor that is broadcast, so make it depend on the dividend.
        x = self.fence(x)
        # It also writes out a quotient that has several readers, so give that just one.
        return self.fence(x / jnp.where(x == x, y, 1) * lax.optimization_barrier(np.float32(1)))

    def fold(self, step: Callable[..., Array], carry: Array, xs: Arrays, axis: int) -> Array:
        if axis == 0 and xs[0].shape[0] <= MOST_VIEWS:  # a window's taps: a loop would have to copy them out
            return super().fold(step, carry, xs, axis)
        return _loop(lambda carry, at: step(carry, *(at(x, axis) for x in xs)), carry, xs[0].shape[axis], 1)

    def scan(
        self, step: Callable[[Arrays, Any], tuple[Arrays, Arrays]], carry: Arrays, xs: Any
    ) -> tuple[Arrays, Arrays]:
        step = jax.jit(step, inline=True)  # traced once, though called twice
        first = jax.tree.map(lambda x: x[0], xs)
        return lax.scan(step, tuple(map(_typed_like, step(carry, first)[0], carry)), xs)

    def repeat(self, goes_on: Callable[[Arrays], Array], step: Callable[[Arrays], Arrays], carry: Arrays) -> Arrays:
        step = jax.jit(step, inline=True)
        return tuple(lax.while_loop(goes_on, step, tuple(map(_typed_like, step(carry), carry))))

    def choose(self, flag: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return lax.cond(flag, if_true, if_false)

    def scatter(self, x: Array, rows: Array, updates: Array, ufunc: str | None) -> Array:
        method = {None: "set", "maximum": "max", "minimum": "min"}.get(ufunc) or str(ufunc)
        return getattr(x.at[rows], method)(updates)

    def byte_product(self, x: Array, y: Array) -> Array:
        rows, columns = x.shape[0], y.shape[1]
        # XLA would widen a whole matrix to multiply it by a vector.
        x, y = jnp.concatenate([x, x]) if rows == 1 else x, jnp.concatenate([y, y], 1) if columns == 1 else y
        return jnp.matmul(x, y, preferred_element_type=jnp.int32)[:rows, :columns]

    def map_samples(self, function: Callable[..., Arrays], xs: Arrays) -> Arrays:
        return jax.vmap(function)(*xs)

    def pick(self, x: Array, positions: Array, axis: int) -> Array:
        chosen = jnp.asarray(x).at[(slice(None),) * axis + (jnp.asarray(positions, jnp.int32),)]
        return chosen.get(mode="promise_in_bounds", wrap_negative_indices=False)

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: complex) -> Array:
        x = self.materialize(x)  # what is fused into a pad is not vectorized
        return lax.pad(x, jnp.asarray(value, x.dtype), [(before, after, 0) for before, after in padding])


def _permute_dims(x: Array, axes: Shape) -> Array:
    y = jnp.transpose(x, axes)
    if y.dtype.kind in "iu" and axes and axes[-1] == y.ndim - 1:
        # Alone it would go to a routine that moves single elements. In a fusion, whole rows move.
        return y ^ lax.optimization_barrier(np.zeros((), y.dtype))
    return y


def _clip(x: Array, low: float, high: float) -> Array:
    if x.dtype == jnp.uint32:  # a Python integer would have to fit int32
        return jnp.clip(x, jnp.asarray(low, x.dtype), jnp.asarray(high, x.dtype))
    return jnp.where(x < low, low, jnp.where(x > high, high, x))  # XLA's own spends longer on NaN


def _with_automatic_sharding(function: Callable[..., Any], arguments: Any) -> Any:
    """Explicit sharding would ask each reshape of a kernel how to shard its result. Leave that to the compiler."""
    for x in jax.tree.leaves(arguments):
        mesh = jax.typeof(x).sharding.mesh
        if mesh.explicit_axes:
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(*arguments)
    return function(*arguments)


def _loop(
    step: Callable[[Array, Callable[[Array, int], Array]], Array], carry: Array, length: int, terms: int
) -> Array:
    """`carry = step(carry, at)` for each i below `length`, where `at(x, axis)` is x at i. A step adds `terms` terms."""
    # Short chains of additions overlap best, but each pass must also be worth its start.
    size = max(1, min(max(_FEWEST_TERMS, _PASS // max(carry.size, 1)), _MOST_TERMS) // terms)
    size = next((n for n in range(size, size // 2, -1) if length % n == 0), size)
    looped = length - length % size if length * terms > _MOST_TERMS and length > 1 else 0

    def one_pass(i: Array, carry: Array) -> Array:
        # A slice of its own for each term: XLA does not vectorize a loop whose terms share one.
        def at(j: int, x: Array, axis: int) -> Array:
            column = lax.slice_in_dim(x, j, looped, size, axis)
            return lax.dynamic_index_in_dim(column, i, axis % x.ndim, keepdims=False, allow_negative_indices=False)

        for j in range(size):
            carry = step(carry, functools.partial(at, j))
        return carry

    if looped:
        carry = _typed_like(step(carry, functools.partial(index, key=0)), carry)
        carry = lax.fori_loop(0, looped // size, one_pass, carry)
    for i in range(looped, length):
        carry = step(carry, functools.partial(index, key=i))
    return carry


def _typed_like(later: Array, first: Array) -> Array:
    """A loop's carry must start out sharded as it will end. The compiler drops what `later` would cost."""
    return jnp.where(True, first, lax.stop_gradient(later))


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype.name)


@jax.custom_jvp
def _hide(x: Array) -> Array:
    return jnp.where(x == x, x, jnp.nan)


_hide.defjvp(lambda primals, tangents: (_hide(*primals), tangents[0]))


@jax.custom_jvp
def _with_gradient(value: Array, like: Array, where: Array) -> Array:
    return value


_with_gradient.defjvp(lambda primals, tangents: (_with_gradient(*primals), jnp.where(primals[2], tangents[1], 0)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refuse_gradient(x: Array, message: str) -> Array:
    return x


@_refuse_gradient.defjvp
def _refuse(message: str, primals: Arrays, tangents: Arrays) -> Arrays:
    raise RefopsError(message)


class _Int64Adapter(JaxAdapter):
    """Turns JAX's 64-bit mode on for its own arrays and functions alone."""

    def dtype(self, name: str) -> Any:
        return jnp.dtype(name)

    def keep(self, x: Array) -> Array:
        with jax.enable_x64():
            return super().keep(x)

    def compile(self, function: Function, *, threaded: bool = True) -> Function:
        compiled = super().compile(function, threaded=threaded)

        def in_mode(*arguments: Any) -> Any:
            with jax.enable_x64():
                return compiled(*arguments)

        return cast(Function, in_mode)


jax.tree_util.register_pytree_node(QTensor, QTensor.flatten, QTensor.unflatten)
adapter = JaxAdapter("jax", jnp)
_int64_adapter = _Int64Adapter("jax", jnp)
