"""LiteRT and TFLite Micro behind one interface."""

import importlib

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Runtime:
    """A subclass has `reset`, and `step`, which runs one sample from the state that the last one left."""

    def __call__(self, *inputs):
        self.reset()
        return self.step(*inputs)

    def map(self, *inputs):
        """Each input and each result has a leading axis of samples."""
        return stacked([self(*sample) for sample in zip(*inputs, strict=True)])

    def feed(self, *inputs):
        """As `map`, but the samples are frames, and state carries over."""
        return stacked([self.step(*frame) for frame in zip(*inputs, strict=True)])


def stacked(results):
    """From the outputs of each sample, to the samples of each output."""
    return [np.stack(ys) for ys in zip(*results, strict=True)]


class LiteRt(Runtime):
    """The reference kernels; or with `xnnpack`, the production engine."""

    def __init__(self, content, *, xnnpack=False, threads=None, keep_tensors=False):
        self.interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=keep_tensors,
            num_threads=threads,
        )
        self.interpreter.allocate_tensors()
        self.invoke = self.interpreter.invoke
        # Looking these up takes longer than a small model does, which would flatter refops in the benchmarks.
        self._inputs = [details["index"] for details in self.interpreter.get_input_details()]
        self._outputs = [details["index"] for details in self.interpreter.get_output_details()]

    def reset(self):
        self.interpreter.reset_all_variables()

    def step(self, *inputs):
        for index, x in zip(self._inputs, inputs, strict=True):
            self.interpreter.set_tensor(index, x)
        self.invoke()
        return [self.interpreter.get_tensor(index) for index in self._outputs]


class Micro(Runtime):
    def __init__(self, content, outputs=1):
        runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
        self.interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**24)
        self.invoke, self.outputs = self.interpreter.invoke, outputs

    def reset(self):
        self.interpreter.reset()

    def step(self, *inputs):
        for slot, x in enumerate(inputs):
            self.interpreter.set_input(x, slot)
        self.invoke()
        return [self.interpreter.get_output(slot) for slot in range(self.outputs)]


def start(runtime, content, outputs=1):
    if runtime == "tflite-micro":
        return Micro(content, outputs)
    return LiteRt(content, xnnpack=runtime == "xnnpack")


RUNTIMES = {"litert": LiteRt, "tflite-micro": Micro}
