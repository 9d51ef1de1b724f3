"""`refops.compare`, which takes a dump's path as well as its tensors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from refops import comparison, writing
from refops.errors import expect
from refops.files import reading
from refops.network import Network
from refops.storage import Tensor


def compare(
    network: Network, inputs: Sequence[Tensor], actual: Mapping[Any, Tensor] | writing.PathLike, **options: Any
) -> comparison.Comparison:
    if not isinstance(actual, Mapping):
        expect(isinstance(actual, str | Path), "actual", type(actual), "a dict of tensors, or a dump's path")
        actual = reading.read_dump(Path(actual))
    return comparison.compare(network, inputs, actual, **options)
