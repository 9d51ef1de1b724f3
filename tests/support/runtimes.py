"""LiteRT and TFLite Micro behind one interface."""

import importlib

from ai_edge_litert.interpreter import Interpreter, OpResolverType


class LiteRt:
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

    def __call__(self, *inputs):
        self.interpreter.reset_all_variables()
        for details, x in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(details["index"], x)
        self.invoke()
        return [self.interpreter.get_tensor(details["index"]) for details in self.interpreter.get_output_details()]


class Micro:
    def __init__(self, content, outputs=1):
        runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
        self.interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**24)
        self.invoke, self.outputs = self.interpreter.invoke, outputs

    def __call__(self, *inputs):
        self.interpreter.reset()
        for slot, x in enumerate(inputs):
            self.interpreter.set_input(x, slot)
        self.invoke()
        return [self.interpreter.get_output(slot) for slot in range(self.outputs)]


RUNTIMES = {"litert": LiteRt, "tflite-micro": Micro}
