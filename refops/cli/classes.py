"""A classifier's best guesses, for `refops run --top`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import expect
from refops.files import reading
from refops.network import NamedTensor, Network
from refops.storage.tensor import wrap


class Classes:
    def __init__(self, network: Network, top: int, labels: Path | None) -> None:
        scores = [y for y in network.outputs if y.info.size > 1 and y.info.size in y.shape]
        shapes = [list(y.shape) for y in network.outputs[:5]]
        expect(scores, "the shape of each output", shapes, "one list of scores, for --top")
        self.top, self.outputs = top, scores
        self.labels = _read_labels(labels) if labels else None
        if self.labels is not None:
            self.outputs = [y for y in scores if y.info.size == len(self.labels)]
            sizes = " or ".join(str(y.info.size) for y in scores[:5])
            expect(self.outputs, f"the number of labels in {labels}", len(self.labels), f"{sizes}: one for each class")

    def lines(self, samples: list[str], values: dict[str, Array]) -> list[str]:
        """Each sample's best classes, with their real scores."""
        lines = []
        for row, sample in enumerate(samples):
            for y in self.outputs:
                lines.append(f"{sample}, {y.name}:" if len(self.outputs) > 1 else f"{sample}:")
                lines += self._best(_real(values[y.name][row], y).reshape(-1))
        return [text.printable(line) for line in lines]

    def _best(self, scores: Array) -> Iterator[str]:
        width = len(str(len(scores) - 1))
        for number in np.argsort(-scores, kind="stable")[: self.top]:
            label = self.labels[number] if self.labels else ""
            yield f"  {number:>{width}}  {scores[number]:<8.4g}  {label}".rstrip()


def _real(data: Array, y: NamedTensor) -> Array:
    return np.asarray(wrap(data, y.encoding).decode() if y.encoding.is_quantized else data, np.float64)


def _read_labels(path: Path) -> list[str]:
    """One on each line, which may start with its class's number."""
    labels = [line.strip() for line in reading.read_text(path).splitlines() if line.strip()]
    numbered = [re.fullmatch(rf"{i}[\s:,;]+(.+)", label) for i, label in enumerate(labels)]
    return [found[1] for found in numbered if found] if all(numbered) else labels
