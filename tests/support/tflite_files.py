"""Writes small .tflite models."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from refops import Encoding, QTensor

# Where the name of an operator's options does not follow from its own.
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D", "MAX_POOL_2D": "Pool2D", "L2_POOL_2D": "Pool2D", "L2_NORMALIZATION": "L2Norm",
    "MEAN": "Reducer", "SUM": "Reducer", "REDUCE_MAX": "Reducer", "REDUCE_MIN": "Reducer", "REDUCE_PROD": "Reducer",
    "REDUCE_ANY": "Reducer", "REDUCE_ALL": "Reducer", "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "CONV_3D_TRANSPOSE": "Conv3D",
}  # fmt: skip


def encoding_of(tensor):
    return tensor.encoding if isinstance(tensor, QTensor) else Encoding(tensor.dtype.name)


def stored(tensor):
    return np.asarray(tensor.data if isinstance(tensor, QTensor) else tensor)


class Model:
    """Tensors are numbers. `file` and `graph` are the schema's own objects, for tests that want odd files."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.file = schema.ModelT()
        self.file.version, self.file.subgraphs, self.file.operatorCodes = 3, [self.graph], []
        self.file.buffers = [schema.BufferT()]
        self.values = []
        """A value for each input."""

    def subgraph(self):
        """A model whose graph is a further one of this file. Its `number` says which."""
        other = Model()
        other.file, other.number = self.file, len(self.file.subgraphs)
        self.file.subgraphs.append(other.graph)
        return other

    def tensor(self, encoding, shape=(), name=None, **fields):
        tensor = schema.TensorT()
        encoding = Encoding(encoding) if isinstance(encoding, str) else encoding
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, encoding.storage.upper())
        if encoding.is_quantized:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(encoding.scale).tolist()
            tensor.quantization.zeroPoint = [encoding.offset] * np.size(encoding.scale)
            tensor.quantization.quantizedDimension = encoding.axis or 0
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, value, **fields):
        self.values.append(stored(value))
        self.graph.inputs.append(self.tensor(encoding_of(value), value.shape, **fields))
        return self.graph.inputs[-1]

    def constant(self, value, **fields):
        value = np.array(value, np.int32) if isinstance(value, list | tuple | int) else value
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(stored(value).tobytes(), np.uint8)
        if (bits := encoding_of(value).format.bits) in (2, 4):
            each_bit = np.unpackbits(buffer.data[:, None], axis=1, count=bits, bitorder="little")
            buffer.data = np.packbits(each_bit, bitorder="little")
            fields = {"type": getattr(schema.TensorType, f"INT{bits}"), **fields}
        self.file.buffers.append(buffer)
        return self.tensor(encoding_of(value), value.shape, buffer=len(self.file.buffers) - 1, **fields)

    def add(self, kind, operands, to, intermediates=None, **options):
        """Operands are tensors' numbers, None, or the values of constants. `to` is an encoding or a list of them."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 1 + (kind == "BROADCAST_TO")
        wanted = f"{_OPTIONS.get(kind, kind.replace('_', ''))}Options".lower()
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, list(flexbuffers.Dumps(options))
        elif name := next((name for name in vars(schema.BuiltinOptions) if name.lower() == wanted), None):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = getattr(schema, f"{name}T")()
            assert options.keys() <= vars(operator.builtinOptions).keys()
            vars(operator.builtinOptions).update(options)
        elif name := next((name for name in vars(schema.BuiltinOptions2) if name.lower() == wanted), None):
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
            operator.builtinOptions2 = getattr(schema, f"{name}T")(**options)
        operator.inputs = [-1 if x is None else x if isinstance(x, int) else self.constant(x) for x in operands]
        operator.outputs = [self.tensor(encoding) for encoding in (to if isinstance(to, list) else [to])]
        operator.opcodeIndex, operator.intermediates = len(self.file.operatorCodes), intermediates
        self.file.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return operator.outputs if isinstance(to, list) else operator.outputs[0]

    def declare_shapes(self, network):
        """TFLite Micro infers none."""
        for tensor in network.tensors.values():
            if tensor.index is not None:
                self.graph.tensors[tensor.index].shape = list(tensor.shape)

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def one_layer(kind, inputs, constants, to, **options):
    model = Model()
    model.add(kind, [*map(model.input, inputs), *constants], to, **options)
    return model


def with_outputs(content, indices):
    """The file with these tensors as its outputs. Only so does XNNPACK show what lies inside it."""
    model = Model()
    model.file = schema.ModelT.InitFromPackedBuf(content)
    model.file.subgraphs[0].outputs, model.file.signatureDefs = indices, None
    return bytes(model)
