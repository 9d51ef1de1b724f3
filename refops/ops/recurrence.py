"""Recurrent layers that are simpler than an LSTM."""

from collections.abc import Callable

from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import expect
from refops.ops.activation import Activation, sigmoid
from refops.ops.core.fields import Positive
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.storage import TensorInfo

__all__ = ["SequenceGru", "SequenceRnn", "Svdf"]


def _inputs_first(op: Operator, xp: Maths, name: str, operand: Array) -> Array:
    return operand.mT if name in ("weights", "recurrent_weights") else operand


class _Stateful(Operator):
    activation: Activation | None = None
    asymmetric_inputs: bool = False

    def activate(self, xp: Maths, y: Array) -> Array:
        return self.activation.kernel(xp, y) if self.activation else y

    arrange = _inputs_first


def _expect_shapes(**pairs: tuple[TensorInfo | None, Shape]) -> None:
    for name, (operand, shape) in pairs.items():
        if operand is not None:
            expect(operand.shape == shape, f"the shape of {name}", operand.shape, shape)


class SequenceRnn(_Stateful):
    """state' = activation(bias + weights·x + recurrent_weights·state), for each step of x.

    x is (batch, time, inputs), or (time, batch, inputs) if `time_major`. The weights are (units, inputs) and
    (units, units). `asymmetric_inputs` is as FullyConnected's.
    """

    results = "state, output sequence"
    time_major: bool = False

    def infer_shape(
        self, x: TensorInfo, state: TensorInfo, weights: TensorInfo, recurrent_weights: TensorInfo, bias: TensorInfo
    ) -> list[Shape]:
        expect(x.ndim == 3 and all(x.shape), "the shape of x", x.shape, "batch, time and inputs, none empty")
        units = bias.size
        _expect_shapes(
            state=(state, (x.shape[self.time_major], units)),
            weights=(weights, (units, x.shape[2])),
            recurrent_weights=(recurrent_weights, (units, units)),
            bias=(bias, (units,)),
        )
        return [state.shape, (*x.shape[:2], units)]

    def batch(self, call: Call) -> Batch:
        return Batch(0 if self.time_major else 1, ("x", "state"))

    def kernel(
        self, xp: Maths, x: Array, state: Array, weights: Array, recurrent_weights: Array, bias: Array
    ) -> Arrays:
        return self.run(
            xp,
            x,
            state,
            lambda rows: xp.matmul(rows, weights, bias),
            lambda h, start: xp.matmul(h, recurrent_weights, start),
        )

    def run(
        self, xp: Maths, x: Array, state: Array, from_input: Callable[..., Array], add_state: Callable[..., Array]
    ) -> Arrays:
        """With the two products as functions: of rows of x, and of a state and the sums to add its own to."""

        def step(state: Arrays, sums: Array) -> tuple[Arrays, Arrays]:
            y = self.activate(xp, add_state(state[0], sums))
            return (y,), (y,)

        x = x if self.time_major else xp.moveaxis(x, 1, 0)
        sums = from_input(xp.reshape(x, (-1, x.shape[2])))
        (state,), (sequence,) = xp.scan(step, (state,), xp.reshape(sums, (*x.shape[:2], sums.shape[1])))
        return state, sequence if self.time_major else xp.moveaxis(sequence, 0, 1)


class Svdf(_Stateful):
    """One step of a filter over features and time that is factored to a low `rank`.

    Each of F filters puts weights·x at the end of its memory, and drops the oldest value. A unit is its bias plus
    Σ memory·time_weights over `rank` neighbouring filters, through the activation. x is (batch, inputs), the weights
    (F, inputs), time_weights (F, length) and the state (batch, F·length). `asymmetric_inputs` is as FullyConnected's.
    """

    results = "state, y"
    rank: Positive = 1

    def infer_shape(
        self,
        x: TensorInfo,
        state: TensorInfo,
        weights: TensorInfo,
        time_weights: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> list[Shape]:
        expect(x.ndim == 2, "the shape of x", x.shape, "(batch, inputs)")
        fits = time_weights.ndim == 2 and time_weights.size and time_weights.shape[0] % self.rank == 0
        expect(fits, "the shape of time_weights", time_weights.shape, f"(a multiple of {self.rank}, length)")
        filters = time_weights.shape[0]
        _expect_shapes(
            state=(state, (x.shape[0], time_weights.size)),
            weights=(weights, (filters, x.shape[1])),
            bias=(bias, (filters // self.rank,)),
        )
        return [state.shape, (x.shape[0], filters // self.rank)]

    def batch(self, call: Call) -> Batch:
        return Batch(1, ("x", "state"))

    def kernel(
        self, xp: Maths, x: Array, state: Array, weights: Array, time_weights: Array, bias: Array | None = None
    ) -> Arrays:
        state, y = self.advance(xp, xp.matmul(x, weights), state, time_weights, bias)
        return state, self.activate(xp, y)

    def advance(self, xp: Maths, features: Array, state: Array, time_weights: Array, bias: Array | None) -> Arrays:
        """The new state and the units' sums, in floats or in integers."""
        batch, filters = features.shape
        memory = xp.reshape(state, (batch, *time_weights.shape))
        memory = xp.concat([memory[..., 1:], features[..., None]], axis=2)
        responses = xp.dot(memory, time_weights[None, ...], 2)
        y = xp.total(xp.reshape(responses, (batch, filters // self.rank, self.rank)), [2])
        return xp.reshape(memory, state.shape), y if bias is None else y + bias


class SequenceGru(Operator):
    """state' = (1 − z)·n + z·state for each step of x, which is (time, batch, inputs).

    The weights are (3·units, inputs) and (3·units, units), and each has a bias. Their thirds give the sums of the
    update gate z and the reset gate r, which are sigmoids, and of n, which is a tanh. In n, r multiplies the state;
    or with `linear_before_reset` the state's sum, with its bias.
    """

    results = "state, output sequence"
    linear_before_reset: bool = False

    def infer_shape(
        self,
        x: TensorInfo,
        state: TensorInfo,
        weights: TensorInfo,
        recurrent_weights: TensorInfo,
        bias: TensorInfo,
        recurrent_bias: TensorInfo,
    ) -> list[Shape]:
        expect(x.ndim == 3 and all(x.shape), "the shape of x", x.shape, "time, batch and inputs, none empty")
        units = bias.size // 3
        _expect_shapes(
            state=(state, (x.shape[1], units)),
            weights=(weights, (3 * units, x.shape[2])),
            recurrent_weights=(recurrent_weights, (3 * units, units)),
            bias=(bias, (3 * units,)),
            recurrent_bias=(recurrent_bias, (3 * units,)),
        )
        return [state.shape, (*x.shape[:2], units)]

    arrange = _inputs_first

    def kernel(
        self,
        xp: Maths,
        x: Array,
        state: Array,
        weights: Array,
        recurrent_weights: Array,
        bias: Array,
        recurrent_bias: Array,
    ) -> Arrays:
        units = state.shape[1]
        gates, new = slice(2 * units), slice(2 * units, None)

        def from_state(h: Array, part: slice) -> Array:
            return xp.matmul(h, recurrent_weights[:, part], recurrent_bias[part])

        def step(carry: Arrays, from_input: Array) -> tuple[Arrays, Arrays]:
            (h,) = carry
            opened = sigmoid(xp, from_input[:, gates] + from_state(h, gates))
            update, reset = opened[:, :units], opened[:, units:]
            kept = xp.mul(reset, from_state(h, new)) if self.linear_before_reset else from_state(xp.mul(reset, h), new)
            h = xp.mul(1 - update, xp.tanh(from_input[:, new] + kept)) + xp.mul(update, h)
            return (h,), (h,)

        sums = xp.matmul(xp.reshape(x, (-1, x.shape[2])), weights, bias)
        (state,), (sequence,) = xp.scan(step, (state,), xp.reshape(sums, (*x.shape[:2], 3 * units)))
        return state, sequence
