"""Where a model's bytes come from."""

import os
from dataclasses import dataclass
from pathlib import Path

from refops import text
from refops.errors import RefopsError, expect
from refops.writing import PathLike


@dataclass(frozen=True)
class Source:
    """A model that has been read. A pipe can be read only once."""

    name: str
    """What to call it in a refusal."""
    content: bytes
    path: Path | None = None

    @staticmethod
    def of(model: "PathLike | bytes | Source") -> "Source":
        if isinstance(model, Source):
            return model
        if isinstance(model, bytes | bytearray | memoryview):
            return Source("the model", bytes(model))
        expect(isinstance(model, str | os.PathLike), "model", type(model), "a path or bytes")
        try:
            return Source(text.printable(os.fspath(model)), Path(model).read_bytes(), Path(model))
        except OSError as error:
            raise RefopsError(f"cannot read {text.printable(model)}: {error.strerror}") from error
