"""JAX: compiling, loops that XLA cannot reorder, and fences against its rewrites of float arithmetic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from refops.adapter import Adapter, Array, Arrays, Function, index
from refops.errors import RefopsError, expect

_UNROLL = 16  # terms for each pass over a running sum

with jax.ensure_compile_time_eval():
    _NOT_TRACING = get_opaque_trace_state()


class JaxAdapter(Adapter):
    piece = 2**26  # XLA fuses its own loops, so pieces only bound the memory
    compiles = True

    def dtype(self, name: str) -> Any:
        return jax.dtypes.canonicalize_dtype(getattr(jnp, name))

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

    def register(self, container: Any) -> None:
        jax.tree_util.register_pytree_node(container, container.flatten, container.unflatten)

    def compile(self, function: Function, *, threaded: bool = True) -> Function:
        def traced(*arguments: Any) -> Any:
            with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
                return function(*arguments)

        options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
        if not threaded:
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        alone = jax.jit(traced, compiler_options=options)
        # Inside a user's function the options are theirs, and XLA must not fold their constants into ours.
        nested = jax.jit(lambda *arguments: traced(*jax.tree.map(lax.optimization_barrier, arguments)))

        def compiled(*arguments: Any) -> Any:
            return (nested if self.is_tracing() else alone)(*arguments)

        return cast(Function, compiled)

    def warm_up(self, compiled: Callable[..., Any], *arguments: Any) -> None:
        jax.block_until_ready(compiled(*arguments))

    def stop_gradient(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def with_gradient(self, value: Array, like: Array, where: Array) -> Array:
        return _with_gradient(value, like, where)

    def fence(self, x: Array, *, signed_zero: bool = True) -> Array:
        if signed_zero:
            x = x if isinstance(x, jax.core.Tracer) else lax.optimization_barrier(jnp.asarray(x, jnp.float32))
            return _hide(x)
        # A product and this zero fuse into one instruction that just rounds the product.
        return x + lax.optimization_barrier(np.float32(0))

    def divide(self, x: Array, y: Array) -> Array:
        # XLA takes the reciprocal of any divisor that is broadcast, so make it depend on the dividend.
        x = self.fence(x)
        return self.fence(x / jnp.where(x == x, y, 1))

    def fold(self, step: Callable[..., Array], carry: Array, xs: Arrays, axis: int) -> Array:
        length = xs[0].shape[axis]
        if length <= 2 * _UNROLL:
            return super().fold(step, carry, xs, axis)
        size = next((n for n in range(_UNROLL, 2 * _UNROLL) if length % n == 0), _UNROLL)

        def block(i: Array, carry: Array) -> Array:
            blocks = (
                lax.dynamic_slice_in_dim(x, i * size, size, axis % x.ndim, allow_negative_indices=False) for x in xs
            )
            return Adapter.fold(self, step, carry, tuple(blocks), axis)

        carry = lax.fori_loop(0, length // size, block, _varying_like(carry, xs))
        rest = tuple(index(x, axis, slice(length - length % size, length)) for x in xs)
        return super().fold(step, carry, rest, axis)

    def scan(
        self, step: Callable[[Arrays, Array], tuple[Arrays, Arrays]], carry: Arrays, xs: Array
    ) -> tuple[Arrays, Arrays]:
        return lax.scan(step, carry, xs)

    def scatter(self, x: Array, rows: Array, updates: Array, ufunc: str | None) -> Array:
        method = {None: "set", "maximum": "max", "minimum": "min"}.get(ufunc) or str(ufunc)
        return getattr(x.at[rows], method)(updates)

    def map_samples(self, function: Callable[..., Arrays], xs: Arrays) -> Arrays:
        return jax.vmap(function)(*xs)

    def clip(self, x: Array, low: float, high: float) -> Array:
        return jnp.where(x < low, low, jnp.where(x > high, high, x))  # XLA's own spends longer on NaN

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: complex) -> Array:
        return lax.pad(x, jnp.asarray(value, x.dtype), [(before, after, 0) for before, after in padding])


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


def _varying_like(carry: Any, others: Any) -> Any:
    """Under shard_map, a loop's carry must start out varying over the same mesh axes as it will end."""
    return carry


adapter = JaxAdapter("jax", jnp)
