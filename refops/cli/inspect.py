"""`refops inspect`."""

import dataclasses
import json
from typing import Any

from refops.cli import process
from refops.cli.options import Json, Model
from refops.files import manifest
from refops.network import Layer, NamedTensor


def inspect(model: Model, as_json: Json = False) -> None:
    """List a model's layers, shapes and encodings."""
    network = model.load()
    if as_json:
        layers = [_layer(number, layer) for number, layer in enumerate(network.layers)]
        process.show(json.dumps(_sides(network) | {"layers": layers}, indent=2, default=repr))
    else:
        process.show(network)


def _layer(number: int, layer: Layer) -> dict[str, Any]:
    head = {"layer": number, "name": layer.name, "operator": layer.op.name, "fields": _fields(layer.op)}
    return head | _sides(layer) | {"activation": layer.activation and _fields(layer.activation)}


def _sides(owner: Any) -> dict[str, Any]:
    return {side: [_tensor(x) for x in getattr(owner, side)] for side in ("inputs", "outputs")}


def _tensor(x: NamedTensor) -> dict[str, Any]:
    return manifest.describe(x) | {"dynamic_axes": x.dynamic_axes}


def _fields(op: Any) -> dict[str, Any]:
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
