"""A network's layers as a table."""

from collections.abc import Mapping, Sequence

from refops import text
from refops.network.graph import Graph, NamedTensor


def table(graph: Graph, notes: Mapping[str, str] | None = None) -> str:
    """A row for each tensor, with its layer's number and its own index. `notes` are by the layer's name."""
    numbers = {x.name: f"in{i}" for i, x in enumerate(graph.inputs)}
    rows: list[Sequence[object]] = [(numbers[x.name], "input", "", *_cells(x), "") for x in graph.inputs]
    for i, layer in enumerate(graph.layers):
        sources = ", ".join(numbers[x.name] for x in layer.inputs if x.name in numbers)
        for slot, y in enumerate(layer.outputs):
            numbers[y.name] = f"{i}:{slot}" if len(layer.outputs) > 1 else str(i)
            rows.append((numbers[y.name], layer.label, sources, *_cells(y), (notes or {}).get(layer.name, "")))
    rows += [(f"out{i}", "output", numbers.get(y.name, ""), *_cells(y), "") for i, y in enumerate(graph.outputs)]
    return text.table((">#", "operator", "from", "shape", "encoding", ">index", "tensor", ""), rows)


def _cells(x: NamedTensor) -> tuple[object, ...]:
    sizes = (f"{size}(any)" if axis in x.dynamic_axes else str(size) for axis, size in enumerate(x.shape))
    return "x".join(sizes) or "scalar", x.encoding, "" if x.index is None else x.index, text.shortened(x.name)
