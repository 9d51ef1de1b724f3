"""Control flow: operators whose fields are networks."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from refops.arithmetics import ARITHMETICS, faults
from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import RefopsError, expect, refusal
from refops.network import gradients
from refops.network.graph import Graph
from refops.network.nested import Nested, Run, earliest, no_fault, parameters_of
from refops.network.network import Network, opened
from refops.ops.core import rules
from refops.ops.core.fields import Natural, Positive
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call, Operator
from refops.ops.core.rules import Rule
from refops.storage import BOOL, Tensor, TensorInfo

MAX_ITERATIONS = 2**15


class ControlFlow(Operator):
    """Its networks' float and quantized constants are also its keyword operands, as "body/weights".

    A builder passes them, and so they are parameters of the network around it.
    """

    results = "those of its networks"
    own_kernel: ClassVar[Any] = Nested
    control: ClassVar[Any]
    """`control(xp, run, *operands)` gives the results and the first fault, where `run` is a `Run`."""

    loops: ClassVar[bool] = False
    """Whether its body's outputs are its next inputs."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def validate(self) -> None:
        for field, network in self.networks.items():
            advice = "none: make it an input and an output, as with_state_exposed() does"
            expect(not network.states, f"the state of {field}", [x.name for x in network.states], advice)
        vars(self)["keywords"] = tuple(self.parameters)

    @property
    def networks(self) -> dict[str, Network]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Network)}

    @property
    def parameters(self) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for field, network in self.networks.items():
            values = network.constants
            found |= {f"{field}/{x.name}": values[x.name] for x in gradients.trained(opened(network)[0])}
        return found

    @property
    def outputs(self) -> list[TensorInfo]:
        return [y.info for y in list(self.networks.values())[-1].outputs]

    @property
    def passes(self) -> int:
        """The most times that it is known to run any one layer."""
        inner = [layer.op for network in self.networks.values() for layer in network.layers]
        return max([1, *(op.passes for op in inner if isinstance(op, ControlFlow))])

    @property
    def is_uniform(self) -> bool:
        """Whether it runs `body` equally often, and nothing else, whatever the operands hold."""
        return False

    @property
    def rule(self) -> Rule:
        return Rule(rules.ANYTHING, rules.ANYTHING, default=lambda data: tuple(y.encoding for y in self.outputs))

    def own_faults(self) -> tuple[faults.Explain, ...]:
        return ()

    def knowing(self, constants: Mapping[int, Array]) -> Self:
        """This operator, or a simpler one that equals it where some operands, by position, have these values."""
        return self

    def bind(self, inputs: Sequence[TensorInfo], keywords: Sequence[str] = (), to: Any = None) -> Call:
        call = super().bind(inputs, keywords, to)
        _check_same("to", call.outputs, self.outputs)
        for field, network in self.networks.items():
            for name, x in parameters_of(field, call.operands).items():
                _check_same(f"{field}/{name}", [x], [network.tensors[name].info])
        return call

    def shapes_for(self, operands: Sequence[TensorInfo]) -> list[Shape]:
        for field, network in self.networks.items():
            _check_same(f"what {field} gets", operands, [x.info for x in network.inputs])
        return [y.shape for y in self.outputs]

    def kernel(self, xp: Maths, *operands: Array, **parameters: Array) -> Arrays:
        """On real values, for the gradient. Plain integers and bools come as they are stored."""

        def run(field: str, inputs: Sequence[Array]) -> tuple[Arrays, Array]:
            graph, constants = opened(self.networks[field])
            given = parameters_of(field, parameters)
            inputs = [backends.move(x, xp.adapter) for x in inputs]
            return gradients.apply(graph, constants, given, inputs, ARITHMETICS["native"], checks=False), no_fault(xp)

        return tuple(self.control(xp, run, *operands)[0])


class Composite(ControlFlow):
    """A network as one layer. `title` says what it stands for."""

    body: Network
    title: str = ""

    @property
    def variant(self) -> str | None:
        return self.title or None

    @property
    def is_uniform(self) -> bool:
        return True

    def infer_shape(self, *x: TensorInfo, **parameters: TensorInfo) -> list[Shape]:
        return self.shapes_for(x)

    def control(self, xp: Maths, run: Run, *x: Array) -> tuple[Arrays, Array]:
        return run("body", x)


class If(ControlFlow):
    """One of two networks of the other operands, as the one bool in `condition` says. Their outputs are alike."""

    then_branch: Network
    else_branch: Network

    def validate(self) -> None:
        super().validate()
        _check_same("what then_branch gives", [y.info for y in self.then_branch.outputs], self.outputs)

    def infer_shape(self, condition: TensorInfo, *x: TensorInfo, **parameters: TensorInfo) -> list[Shape]:
        expect(condition.size == 1, "the shape of condition", condition.shape, "one element")
        return self.shapes_for(x)

    def control(self, xp: Maths, run: Run, condition: Array, *x: Array) -> tuple[Arrays, Array]:
        branches = (functools.partial(run, field, x) for field in ("then_branch", "else_branch"))
        return xp.adapter.choose(xp.reshape(condition, ()), *branches)  # type: ignore[no-any-return]


class While(ControlFlow):
    """The operands go through `body`, whose outputs are like its inputs, for as long as `condition` of them is true.

    With `count` it runs that many times, and is differentiable. A builder works the count out where constants
    decide it. More than `max_iterations` are refused, those of the loops inside it counted too.
    """

    loops = True
    condition: Network
    body: Network
    count: Natural | None = None
    max_iterations: Positive = MAX_ITERATIONS

    def validate(self) -> None:
        super().validate()
        _check_same("what body gives", self.outputs, [x.info for x in self.body.inputs])
        flags = [y.info for y in self.condition.outputs]
        is_flag = len(flags) == 1 and flags[0].encoding == BOOL and flags[0].size == 1
        expect(is_flag, "what condition gives", ", ".join(map(str, flags)), "one bool")
        vars(self)["_inner_passes"] = super().passes
        if self.count is not None and self.count > self.limit:
            raise RefopsError(self._endless(self.limit))

    @property
    def passes(self) -> int:
        return int(vars(self)["_inner_passes"]) * (self.count or 1)

    @property
    def is_uniform(self) -> bool:
        return self.count is not None

    @property
    def limit(self) -> int:
        return self.max_iterations // int(vars(self)["_inner_passes"])

    def infer_shape(self, *x: TensorInfo, **parameters: TensorInfo) -> list[Shape]:
        return self.shapes_for(x)

    def own_faults(self) -> tuple[faults.Explain, ...]:
        return (self._endless,) if self.count is None else ()

    def _endless(self, count: int) -> str:
        return f"the loop has not ended after {count} iterations; raise max_iterations to allow more"

    def control(self, xp: Maths, run: Run, *x: Array) -> tuple[Arrays, Array]:
        return self._until_false(xp, run, x) if self.count is None else self._counted(xp, run, x, self.count)

    def kernel(self, xp: Maths, *operands: Array, **parameters: Array) -> Arrays:
        if self.count is None:
            message = "a loop has a gradient only with a count that constants decide"
            operands = tuple(xp.adapter.refuse_gradient(x, message) if xp.is_float(x) else x for x in operands)
            parameters = {name: xp.adapter.refuse_gradient(x, message) for name, x in parameters.items()}
        return super().kernel(xp, *operands, **parameters)

    def _counted(self, xp: Maths, run: Run, x: Arrays, count: int) -> tuple[Arrays, Array]:
        def step(carry: Arrays, _: Array) -> tuple[Arrays, Arrays]:
            earlier, *x = carry
            if xp.adapter.is_known(earlier) and earlier[0] != 0:  # the results are refused anyway
                return carry, ()
            results, fault = run("body", x)
            return (earliest(xp, earlier, fault), *results), ()

        fault, *results = xp.scan(step, (no_fault(xp), *x), xp.arange(count))[0] if count else (no_fault(xp), *x)
        return tuple(results), fault

    def _until_false(self, xp: Maths, run: Run, x: Arrays) -> tuple[Arrays, Array]:
        def tested(count: Array, earlier: Array, x: Arrays) -> Arrays:
            (flag,), fault = run("condition", x)
            return (count, xp.reshape(flag, ()), earliest(xp, earlier, fault), *x)

        def goes_on(carry: Arrays) -> Array:
            count, flag, fault, *_ = carry
            return flag & (fault[0] == 0) & (count < min(self.limit, 2**31 - 1))

        def step(carry: Arrays) -> Arrays:
            count, _, _, *x = carry
            results, fault = run("body", x)
            return tested(count + 1, fault, results)

        count, flag, fault, *results = xp.adapter.repeat(goes_on, step, tested(no_fault(xp)[0], no_fault(xp), x))
        endless = xp.stack([xp.astype(flag, count.dtype), count])
        return tuple(results), earliest(xp, fault, endless)

    def knowing(self, constants: Mapping[int, Array]) -> Self:
        if self.count is not None:
            return self
        counters = self._counters()
        if not all(slot in constants for slot in counters or [-1]):
            return self
        condition, body = opened(self.condition)[0], opened(self.body)[0]
        test = _on_host(self.condition, condition.outputs, counters)
        advance = _on_host(self.body, [body.outputs[slot] for slot in counters], counters)
        values, count = [constants[slot] for slot in counters], 0
        while count <= self.limit and test(values)[0].item():
            values, count = list(advance(values)), count + 1
        return type(self)(condition=self.condition, body=self.body, count=count, max_iterations=self.max_iterations)

    def _counters(self) -> list[int]:
        """The operands that decide the count. None do if any real value has a say, as that may be trained."""
        condition, body = opened(self.condition)[0], opened(self.body)[0]
        waiting, found = [(condition, condition.outputs[0])], set[int]()
        while waiting:
            graph, y = waiting.pop()
            part = graph.part([y], ())
            if any(gradients.is_real(x) for x in part.tensors.values()) or _has_control_flow(part):
                return []
            slots = {graph.inputs.index(x) for x in part.inputs} - found
            found |= slots
            waiting += [(body, body.outputs[slot]) for slot in slots]
        return sorted(found)


def _on_host(network: Network, outputs: Sequence[Any], slots: Sequence[int]) -> Callable[[Sequence[Array]], Arrays]:
    """Some outputs of a network as a function of some of its inputs, which are all that they need."""
    graph, constants = opened(network)
    part = dataclasses.replace(graph.part(outputs, ()), inputs=tuple(graph.inputs[slot] for slot in slots))
    return Network(part, constants).compile("numpy", "armnn").on_stored


def _has_control_flow(graph: Graph) -> bool:
    return any(isinstance(layer.op, ControlFlow) for layer in graph.layers)


def _check_same(name: str, given: Sequence[TensorInfo], expected: Sequence[TensorInfo]) -> None:
    if list(given) != list(expected):
        raise refusal(name, f"({', '.join(map(str, given))})", f"({', '.join(map(str, expected))})")
