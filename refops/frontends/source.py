"""Where a model's bytes come from."""

import os
from pathlib import Path

from refops import text
from refops.errors import RefopsError, expect
from refops.writing import PathLike


def content_of(model: PathLike | bytes) -> tuple[str, bytes]:
    """What to call the model in a refusal, and its bytes."""
    if isinstance(model, bytes | bytearray | memoryview):
        return "the model", bytes(model)
    expect(isinstance(model, str | os.PathLike), "model", type(model), "a path or bytes")
    try:
        return text.printable(os.fspath(model)), Path(model).read_bytes()
    except OSError as error:
        raise RefopsError(f"cannot read {text.printable(model)}: {error.strerror}") from error
