"""The manifest of a folder that refops wrote."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from refops.errors import expect
from refops.files import reading
from refops.network import NamedTensor
from refops.storage.encoding import is_integer

NAME = "manifest.json"
RAW_FORMAT = "refops-raw-1"


def describe(x: NamedTensor) -> dict[str, Any]:
    fields = {name: np.asarray(getattr(x.encoding, name)).tolist() for name in ("dtype", "scale", "offset", "axis")}
    if x.encoding.block:
        fields["block"] = x.encoding.block
    encoding = fields if x.encoding.is_quantized else {"dtype": x.encoding.dtype}
    return {"name": x.name, "index": x.index, "shape": x.shape, "stored_as": x.encoding.storage, "encoding": encoding}


def write(folder: Path, content: dict[str, Any]) -> None:
    (folder / NAME).write_text(json.dumps(content, indent=2), encoding="utf-8")


@dataclass(frozen=True)
class Manifest:
    arithmetic: str
    samples: int
    tensors: dict[str, dict[str, Any]]
    """What `describe` says of each, by its file's name."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no manifest, or another program's."""
        path = folder / NAME
        with reading.refusing(path):
            content = json.loads(reading.read_text(path)) if path.is_file() else None
            if not isinstance(content, dict) or not str(content.get("format")).startswith("refops-"):
                return None
            known = content["format"] == RAW_FORMAT
            expect(known, f"the format of {path}", repr(content["format"]), f"{RAW_FORMAT!r}: upgrade refops")
            for key in "arithmetic", "samples", "tensors":
                expect(key in content, f"the key {key!r} of {path}", "missing", "one")
            samples = content["samples"]
            expect(is_integer(samples) and samples > 0, f"'samples' in {path}", repr(samples), "1 or more")
            tensors = {str(entry["file"]): entry | {"name": str(entry["name"])} for entry in content["tensors"]}
            return cls(str(content["arithmetic"]), samples, tensors)
