"""From a subgraph's operators to layers."""

import contextlib
from collections.abc import Iterable

from refops import text
from refops.errors import RefopsError
from refops.frontends.assembly import Constant, Value
from refops.frontends.listing import Entry
from refops.frontends.tflite import tensors
from refops.frontends.tflite.availability import missing_from
from refops.frontends.tflite.calls import CALLERS
from refops.frontends.tflite.file import FileOperator
from refops.frontends.tflite.node import BUILTINS, Node
from refops.frontends.tflite.subgraph import Loading, Subgraph
from refops.network import NamedTensor
from refops.storage import TensorInfo

# Where the name of an operator's options does not follow from its own, without "Options".
_SHARED_OPTIONS = {
    "Pool2D": ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    "L2Norm": ("L2_NORMALIZATION",),
    "Reducer": ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
    "Conv3D": ("CONV_3D_TRANSPOSE",),
}
# The types that have no encoding, and the operators that take them nonetheless.
_TAKERS = {
    "COMPLEX64": ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    "RESOURCE": ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", *CALLERS),
}


def convert(subgraph: Subgraph, slots: Iterable[int]) -> list[Value] | None:
    """Adds the layers of a subgraph whose inputs have values, and gives some outputs; or None after a refusal."""
    graph, assembly, entries = subgraph.graph, subgraph.assembly, subgraph.loading.listing.entries
    earlier, within = len(entries), f" of subgraph {subgraph.number}" if subgraph.is_called else ""
    for number, operator in enumerate(graph.operators):
        name = subgraph.names[operator.outputs[0]] if operator.outputs else ""
        with assembly.converting(Entry(f"layer {number}{within}", name, operator.kind)) as entry:
            varies = not subgraph.list_slices.isdisjoint(operator.outputs)
            entry.missing_from = missing_from(operator, graph.tensors, varies=varies)
            entry.causes += _obstacles(subgraph, operator)
            if not entry.causes:
                BUILTINS[operator.kind if operator.custom_name is None else "CUSTOM"](Node(subgraph, operator))
        for i in operator.outputs:
            if not (i in subgraph.values or i in subgraph.handles or i in subgraph.list_slices):
                subgraph.values[i] = _stand_in(subgraph, i)

    outputs, wanted = [], [graph.outputs[slot] for slot in slots]
    for i in wanted:
        with assembly.converting(Entry(f"output{within}", subgraph.names[i])):
            subgraph.encoding(i)  # refuses a handle, or a complex tensor
            outputs.append(subgraph.value(i, scaled=True))
            assembly.tensor(outputs[-1])
    is_refused = subgraph.is_called and any(entry.causes for entry in entries[earlier:])
    return None if is_refused or len(outputs) < len(wanted) else outputs


def initialize(loading: Loading, number: int) -> None:
    """Runs a subgraph that is called once, for the values that it gives to variables."""
    subgraph = Subgraph(loading, number, is_called=True)
    subgraph.variables |= loading.initial
    if convert(subgraph, ()) is None:
        return
    for variable, value in subgraph.variables.items():
        if not isinstance(value, Constant):
            value = Constant(value.name, subgraph.assembly.build([value])())
        loading.initial[variable] = Constant(f"{variable}/value", value.value)


def _obstacles(subgraph: Subgraph, operator: FileOperator) -> list[str]:
    """What is known to be unsupported before an operator is converted."""
    causes = []
    if operator.custom_name is None and operator.kind not in BUILTINS:
        causes.append("the operator is not supported")
    elif _has_foreign_options(operator):
        causes.append(f"its options are {operator.options_type}, which are another operator's")
    for i in dict.fromkeys((*operator.inputs, *operator.outputs)):
        if i >= 0 and operator.kind not in _TAKERS.get(subgraph.graph.tensors[i].type, ()):
            name = text.shortened(subgraph.names[i])
            causes += [f"tensor {name!r} is {what}" for what in tensors.unsupported(subgraph.graph.tensors[i])]
    return causes


def _has_foreign_options(operator: FileOperator) -> bool:
    """The runtimes ignore them, which is harmless only if they are empty."""
    owner = operator.options_type.removesuffix("Options")
    own = owner.upper() == operator.kind.replace("_", "") or operator.kind in _SHARED_OPTIONS.get(owner, ())
    return bool(operator.options) and not own


def _stand_in(subgraph: Subgraph, i: int) -> NamedTensor | None:
    shape = subgraph.graph.tensors[i].shape
    if shape and not subgraph.resized:
        with contextlib.suppress(RefopsError):
            return subgraph.assembly.stand_in(subgraph.names[i], TensorInfo(shape, subgraph.encoding(i)))
    return None
