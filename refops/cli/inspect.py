"""`refops inspect`."""

import dataclasses
import json
from typing import Any

import refops
from refops import text
from refops.arithmetics.step import Step
from refops.cli import process
from refops.cli.options import Arithmetic, Json, Model
from refops.errors import RefopsError
from refops.files import manifest, parameters
from refops.frontends.listing import Entry, Listing
from refops.network import Layer, NamedTensor, Network
from refops.network.network import opened
from refops.network.table import table


def inspect(model: Model, arithmetic: Arithmetic, as_json: Json = False) -> None:
    """List a model's layers, shapes and encodings. With an arithmetic, mark the layers that it cannot run."""
    chosen, listing = arithmetic.find(), model.listing()
    is_unchosen = model.signature is None and len(listing.signatures) > 1
    findings = _Findings(listing, chosen)
    if is_unchosen:
        shown = json.dumps(_signatures(listing), indent=2) if as_json else _signature_table(listing)
    else:
        shown = json.dumps(findings.as_dict(), indent=2, default=repr) if as_json else str(findings)
    if listing.entries or listing.network:
        process.show(shown)
    if is_unchosen:
        process.tell("choose one with --signature")
    elif chosen is None or not any(entry.kind for entry in listing.entries):
        listing.whole()


class _Findings:
    """What stands in the way of each layer, and of each operator of the file that became none."""

    def __init__(self, listing: Listing, arithmetic: refops.Arithmetic | None) -> None:
        self.listing, self.arithmetic = listing, arithmetic
        self.layers = listing.network.layers if listing.network else ()
        self.loads = bool(listing.network) and not any(entry.causes for entry in listing.entries)
        self.refusals = {layer.name: cause for layer in self.layers if (cause := self._refusal(layer))}
        self.lacking = [entry for entry in listing.entries if arithmetic and arithmetic.name in entry.missing_from]
        self.lacks = {name: entry.missing_from[str(arithmetic)] for entry in self.lacking for name in entry.layers}
        if self.loads and arithmetic and not self.refusals:
            listing.whole().compile("numpy", arithmetic)  # it may name layers that the model does not have

    def _refusal(self, layer: Layer) -> str | None:
        try:
            if self.arithmetic:
                Step(layer.call, self.arithmetic.for_layer(layer.name))
        except RefopsError as error:
            return str(error)
        return None

    def _causes(self, entry: Entry) -> list[str]:
        return [*entry.causes, *(self.refusals[name] for name in entry.layers if name in self.refusals)]

    def _note(self, causes: list[str], lacked: str | None) -> str:
        notes = [f"REFUSED: {text.shortened(process.in_flags(cause), 400)}" for cause in causes]
        if lacked:
            notes.append(f"MISSING: the real {self.arithmetic} has no {lacked}")
        return "; ".join(notes)

    def __str__(self) -> str:
        parts = [self._layer_table() if self.loads else self._operator_table()]
        if self.listing.signatures:
            parts.append(_signature_table(self.listing))
        if self.arithmetic:
            refused = sum(bool(self._causes(entry)) for entry in self.listing.entries)
            summary = f"In {self.arithmetic.name!r} arithmetic refops refuses {text.counted(refused, 'operator')}."
            if self.lacking:
                kinds = ", ".join(dict.fromkeys(entry.missing_from[str(self.arithmetic)] for entry in self.lacking))
                summary += f" The real runtime lacks {kinds}."
            parts.append(text.printable(summary))
        return "\n\n".join(parts)

    def _layer_table(self) -> str:
        notes = {}
        for layer in self.layers:
            causes = [self.refusals[layer.name]] if layer.name in self.refusals else []
            notes[layer.name] = self._note(causes, self.lacks.get(layer.name))
        return table(opened(self.listing.whole())[0], notes)

    def _operator_table(self) -> str:
        """The file's own operators, as some have no layers."""
        rows = []
        for entry in self.listing.entries:
            note = self._note(self._causes(entry), entry.missing_from.get(str(self.arithmetic)))
            rows.append((entry.place, entry.kind, text.shortened(entry.name), note))
        return text.table(("place", "operator", "tensor", ""), rows)

    def as_dict(self) -> dict[str, Any]:
        found = _signatures(self.listing)
        if self.loads:
            layers = [self._layer(number, layer) for number, layer in enumerate(self.layers)]
            found |= _sides(self.listing.whole()) | {"layers": layers}
        if self.arithmetic:
            found["arithmetic"] = self.arithmetic.name
        if self.arithmetic or not self.loads:
            lacking = set(map(id, self.lacking))
            found["operators"] = [
                {"place": entry.place, "kind": entry.kind, "name": entry.name, "layers": entry.layers}
                | {"refused": self._causes(entry), "missing_from_runtime": id(entry) in lacking}
                for entry in self.listing.entries
            ]
        return found

    def _layer(self, number: int, layer: Layer) -> dict[str, Any]:
        found = {"layer": number, "name": layer.name, "operator": layer.op.name, "fields": _fields(layer.op)}
        found |= _sides(layer) | {"activation": layer.activation and _fields(layer.activation)}
        if self.arithmetic:
            found |= {"refused": self.refusals.get(layer.name), "missing_from_runtime": layer.name in self.lacks}
            if layer.name not in self.refusals:
                kernel = parameters.kernel_of(layer, self.arithmetic)
                found["parameters"] = parameters.as_lists(parameters.parameters_of(layer, kernel))
        return found


def _signatures(listing: Listing) -> dict[str, Any]:
    described = [{"name": s.name, "inputs": dict(s.inputs), "outputs": dict(s.outputs)} for s in listing.signatures]
    return {"signatures": described}


def _signature_table(listing: Listing) -> str:
    rows = [
        (signature.name, side, alias, text.shortened(name))
        for signature in listing.signatures
        for side, names in (("input", signature.inputs), ("output", signature.outputs))
        for alias, name in names.items()
    ]
    return text.table(("signature", "side", "name", "tensor"), rows)


def _sides(owner: Network | Layer) -> dict[str, Any]:
    return {"inputs": list(map(_tensor, owner.inputs)), "outputs": list(map(_tensor, owner.outputs))}


def _tensor(x: NamedTensor) -> dict[str, Any]:
    return manifest.describe(x) | {"dynamic_axes": x.dynamic_axes}


def _fields(op: Any) -> dict[str, Any]:
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
