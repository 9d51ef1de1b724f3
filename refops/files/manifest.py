"""The manifest of a folder that refops wrote."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from refops.arithmetics import Arithmetic
from refops.errors import RefopsError, blame, expect
from refops.files import arithmetics, reading
from refops.network import NamedTensor, Network
from refops.storage.encoding import is_integer

NAME = "manifest.json"
RAW_FORMAT = "refops-raw-1"
EXPORT_FORMAT = "refops-export-1"


def describe(x: NamedTensor) -> dict[str, Any]:
    fields = {name: np.asarray(getattr(x.encoding, name)).tolist() for name in ("dtype", "scale", "offset", "axis")}
    if x.encoding.block:
        fields["block"] = x.encoding.block
    encoding = fields if x.encoding.is_quantized else {"dtype": x.encoding.dtype}
    return {"name": x.name, "index": x.index, "shape": x.shape, "stored_as": x.encoding.storage, "encoding": encoding}


def head(format: str, network: Network, arithmetic: Arithmetic, samples: int, state: str | None) -> dict[str, Any]:
    """What every manifest says. An arithmetic that has functions of its own is defined as null."""
    facts: dict[str, Any] = {"format": format, "arithmetic": arithmetic.name}
    if not arithmetics.is_named(arithmetic):
        facts["arithmetic_definition"] = None
        with contextlib.suppress(RefopsError):
            facts["arithmetic_definition"] = arithmetics.as_table(arithmetic)
    if network.states and state:
        facts["state"] = state
    sides = {"inputs": [x.name for x in network.inputs], "outputs": [y.name for y in network.outputs]}
    return facts | {"samples": samples} | sides


def write(folder: Path, content: dict[str, Any]) -> None:
    (folder / NAME).write_text(json.dumps(content, indent=2), encoding="utf-8")


@dataclass(frozen=True)
class Manifest:
    path: Path
    content: dict[str, Any]
    samples: int
    tensors: dict[str, dict[str, Any]]
    """What `describe` says of each, by its file's name."""
    other_files: frozenset[str]
    """An export's weights, parameters and headers."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no manifest, or another program's."""
        path = folder / NAME
        with reading.refusing(path):
            content = json.loads(reading.read_text(path)) if path.is_file() else None
            if not isinstance(content, dict) or not str(content.get("format")).startswith("refops-"):
                return None
            known = content["format"] in (RAW_FORMAT, EXPORT_FORMAT)
            expect(known, f"the format of {path}", repr(content["format"]), "one that this version has: upgrade refops")
            for key in "arithmetic", "samples", "tensors":
                expect(key in content, f"the key {key!r} of {path}", "missing", "one")
            samples = content["samples"]
            expect(is_integer(samples) and samples > 0, f"'samples' in {path}", repr(samples), "1 or more")
            tensors = {str(entry["file"]): entry | {"name": str(entry["name"])} for entry in content["tensors"]}
            return cls(path, content, samples, tensors, frozenset(content.get("other_files", ())))

    @property
    def is_raw(self) -> bool:
        return bool(self.content["format"] == RAW_FORMAT)

    def arithmetic(self) -> Arithmetic:
        with blame(self.path):
            if "arithmetic_definition" not in self.content:
                return Arithmetic.named(self.content["arithmetic"])
            if self.content["arithmetic_definition"] is None:
                raise RefopsError("its arithmetic has functions of its own: give it as arithmetic=")
            return arithmetics.from_table(self.content["arithmetic_definition"])
