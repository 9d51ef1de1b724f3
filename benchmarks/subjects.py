"""What is timed, single layers and real models, with the outputs that they must give."""

import dataclasses
import functools

import numpy as np

import refops
from benchmarks.timing import seconds
from refops import TensorHandle, TensorInfo, ops
from tests.support import cases
from tests.support.armnn import Refused
from tests.support.real_models import RUNTIMES_OF, RealModel
from tests.support.runtimes import stacked
from tests.support.tensors import assert_promise, host
from tests.support.tflite_files import encoding_of

_NOT_TIMED_BY_ARMNN = ("BroadcastTo", "ScatterNd", "FakeQuantization")


@dataclasses.dataclass
class Layer:
    """Its last `constants` operands and the keyword ones are constants, as in Arm NN."""

    op: ops.Operator
    operands: list
    to: object
    constants: int = 0
    keywords: dict = dataclasses.field(default_factory=dict)

    def infer(self):
        keywords = {name: _info(x) for name, x in self.keywords.items()}
        return self.op.infer(*map(_info, self.operands), to=self.to, **keywords)

    def call(self):
        return self.op(*self.operands, to=[info.encoding for info in self.infer()], **self.keywords)

    def workload(self, backend):
        """A configured workload, and its output handles."""
        inputs = list(self.operands)
        for slot in range(len(inputs) - self.constants):
            inputs[slot] = TensorHandle(_info(self.operands[slot]))
            inputs[slot].write(self.operands[slot])
        outputs = [TensorHandle(info) for info in self.infer()]
        workload = refops.Workload(self.op, inputs, outputs, backend=backend, **self.keywords)
        workload.post_allocation_configure()
        return workload, outputs

    def times(self, armnn, repeat=3, budget=0.2):
        """Seconds on CpuRef, or None, and then through a Workload on NumPy and on JAX."""
        if armnn and self.op.name not in _NOT_TIMED_BY_ARMNN:
            cpuref, expected = armnn.time(self.op, *self.operands, to=self.to, repeat=repeat, **self.keywords)
        else:
            cpuref, expected = None, host(self.call())
        # CpuRef writes none of a sequence's states.
        checked = slice(2, 3) if self.op.name == "UnidirectionalSequenceLstm" else slice(None)
        times = [cpuref]
        for backend in "numpy", "jax":
            workload, outputs = self.workload(backend)
            times.append(seconds(workload.execute, budget=budget))
            assert_promise(self.op, host([y.read() for y in outputs])[checked], expected[checked])
        return times


def _info(x):
    return TensorInfo(x.shape, encoding_of(x))


SPEED_SET = {
    "anomaly": "ad01_int8",
    "keywords": "kws_ref_model",
    "ResNet": "pretrainedResnet_quant",
    "wake words": "vww_96_int8",
    "MobileNetV2": "mobilenet_v2_quantized_1x3x224x224",
}


def folder_of(options, name):
    """The first folder that has this model, or None."""
    for folder in options.models, *options.more_models, cases.FOLDER:
        if (folder / f"{name}.tflite").exists():
            return folder
    return None


class Model(RealModel):
    """A real model whose few samples repeat, so that the real runtimes need run only those."""

    def __init__(self, options, name):
        super().__init__(folder_of(options, name), name)
        self.armnn = options.armnn
        self._outputs = functools.cache(self._find_outputs)

    def repeated_inputs(self, count):
        return _repeated(self.inputs, count)

    def expected(self, arithmetic, count):
        return _repeated(self._outputs(arithmetic), count)

    def check(self, outputs, arithmetic):
        """`outputs` are for the first of the repeated inputs, along a leading axis."""
        outputs = host(outputs)
        # In dynamic range, a float that is off by its last bit may round to another code.
        share = 0.25 if self.name.endswith("__dynamic") and len(outputs[0]) > 1 else 1
        cases.assert_agree(outputs, self.expected(arithmetic, len(outputs[0])), share)

    def cpuref_seconds(self, repeat):
        """None without Arm NN, or where it cannot run the model."""
        if not self.armnn:
            return None
        try:
            return self.armnn.model(self.path, self.sample(), self.network.outputs, repeat)[0]
        except Refused:
            return None

    def _find_outputs(self, arithmetic):
        if arithmetic == "armnn" and not (self.armnn and "armnn" in RUNTIMES_OF[self.name]):
            return stacked([host(self.network(*self.sample(i))) for i in range(self.count)])
        return self.outputs(arithmetic, self.armnn)


def _repeated(arrays, count):
    return [np.resize(xs, (count, *xs.shape[1:])) for xs in arrays]
