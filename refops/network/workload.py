"""Workloads: one operator, validated at once, bound to memory and a backend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refops.arithmetics import Arithmetic, ArithmeticLike
from refops.arrays import backends
from refops.errors import RefopsError, blame, expect, refusal
from refops.network.builder import NetworkBuilder
from refops.network.handle import TensorHandle
from refops.network.watching import DebugCallback
from refops.ops import Operator
from refops.storage import Tensor


@dataclass(frozen=True)
class ExecutionData:
    """The caller's own handles for one execution, in the order of the workload's."""

    inputs: Sequence[TensorHandle]
    outputs: Sequence[TensorHandle]


@dataclass(frozen=True)
class WorkloadData:
    """What a workload is bound to: Arm NN's queue descriptor."""

    op: Operator
    inputs: tuple[TensorHandle, ...]
    outputs: tuple[TensorHandle, ...]


class Workload:
    """One operator between tensor handles. The output handles give the results' encodings.

    An operand that is a tensor and not a handle is a constant. An LSTM's weights go by keyword.
    Input slots count the handles alone: the listed ones, and then those given by keyword.
    """

    supports_tensor_handle_replacement = True

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[TensorHandle | Tensor],
        outputs: Sequence[TensorHandle],
        *,
        backend: str = "numpy",
        name: str = "",
        arithmetic: ArithmeticLike = "armnn",
        **keywords: TensorHandle | Tensor,
    ) -> None:
        expect(isinstance(op, Operator), "op", repr(op), "an operator from refops.ops, with its fields given")
        expect(isinstance(name, str), "name", repr(name), "a string")
        self._name, self._place = name, f"layer {name or op.name!r}: {op.name}"
        with blame(self._place):
            expect(isinstance(inputs, list | tuple), "inputs", repr(inputs), "a list of handles")
            _check_handles("outputs", outputs)
        builder, handles = NetworkBuilder(), list[TensorHandle]()

        def operand(x: Any) -> Any:
            if not isinstance(x, TensorHandle):
                return x
            handles.append(x)
            return builder.input(f"{name}/input {len(handles) - 1}", x.info)

        operands, weights = [operand(x) for x in inputs], {key: operand(x) for key, x in keywords.items()}
        results = builder.add(op, *operands, to=[y.info.encoding for y in outputs], name=name or op.name, **weights)
        network = builder.build(results)
        self._infos = [x.info for x in network.inputs], [y.info for y in network.outputs]
        self._data = WorkloadData(op, tuple(handles), tuple(outputs))
        self._check(handles, outputs)
        self._guid = network.layers[0].guid
        # An arithmetic's other named layers are other workloads.
        self._runner = network.compile(backend, replace(Arithmetic.named(arithmetic).for_layer(name), layers={}))

    def __repr__(self) -> str:
        return f"Workload({self.data.op!r}, name={self.name!r}, backend={self._runner.backend!r})"

    @property
    def data(self) -> WorkloadData:
        return self._data

    @property
    def guid(self) -> int:
        """Unique in the process. It links debug callbacks and profiling events to this workload."""
        return self._guid

    @property
    def name(self) -> str:
        return self._name

    def memory_requirements(self) -> tuple[()]:
        """The scratch tensors that the caller must provide: none, as in CpuRef."""
        return ()

    def register_debug_callback(self, callback: DebugCallback | None) -> None:
        """Have `callback(guid, slot, tensor)` called with a copy of each output. None ends that."""
        self._runner.register_debug_callback(callback)

    def post_allocation_configure(self) -> None:
        """Compile now. Otherwise the first execution does."""
        self._runner.warm_up()

    def execute(self) -> None:
        """Read the bound inputs and write the bound outputs. On an error no output changes."""
        data = self._data
        self._execute(data.inputs, data.outputs)

    def execute_async(self, data: ExecutionData) -> None:
        """As `execute`, on the caller's handles. It blocks, and any number of threads may be in it at once."""
        expect(isinstance(data, ExecutionData), "data", repr(data), "an ExecutionData")
        self._check(data.inputs, data.outputs)
        self._execute(data.inputs, data.outputs)

    def replace_input_tensor_handle(self, handle: TensorHandle, slot: int) -> None:
        self._rebind(replace(self.data, inputs=self._with(self.data.inputs, handle, slot)))

    def replace_output_tensor_handle(self, handle: TensorHandle, slot: int) -> None:
        self._rebind(replace(self.data, outputs=self._with(self.data.outputs, handle, slot)))

    def _with(self, handles: tuple[TensorHandle, ...], handle: TensorHandle, slot: int) -> tuple[TensorHandle, ...]:
        with blame(self._place):
            expect(slot in range(len(handles)), "slot", slot, f"0 to {len(handles) - 1}")
        return tuple(handle if i == slot else old for i, old in enumerate(handles))

    def _rebind(self, data: WorkloadData) -> None:
        self._check(data.inputs, data.outputs)
        self._data = data

    def _check(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> None:
        with blame(self._place):
            for side, handles, infos in zip(("inputs", "outputs"), (inputs, outputs), self._infos, strict=True):
                _check_handles(side, handles)
                expect(len(handles) == len(infos), f"the number of {side}", len(handles), len(infos))
                for slot, (handle, info) in enumerate(zip(handles, infos, strict=True)):
                    if handle.info != info:
                        raise refusal(f"{side}[{slot}]", handle.info, info)
            expect(len(set(outputs)) == len(outputs), "outputs", "one handle twice", "one for each result")
            expect(all(handle.writable for handle in outputs), "an output's memory", "read-only", "writable")

    def _execute(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> None:
        try:
            operands = [handle.view() for handle in inputs]
        except RefopsError:
            with blame(self._place):
                raise
        results = [backends.to_host(y) for y in self._runner.on_stored(operands, alone=True)]
        for handle in inputs:
            if handle.borrowed:  # only such memory can change under a result that is a view of it
                results = [y.copy() if np.may_share_memory(handle.view(), y) else y for y in results]
        for handle, y in zip(outputs, results, strict=True):
            handle.adopt(y)


def _check_handles(name: str, handles: Any) -> None:
    if not isinstance(handles, list | tuple) or not all(isinstance(handle, TensorHandle) for handle in handles):
        raise refusal(name, repr(handles), "a list of TensorHandles")
