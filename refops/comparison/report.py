"""What the reports share: a table, as text, JSON or a page."""

import importlib
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from refops import text, writing
from refops.comparison.figures import Chart
from refops.errors import RefopsError
from refops.network import NamedTensor


class Report:
    title: ClassVar[str]

    @property
    def headings(self) -> tuple[str, ...]:
        """A heading that starts with '>' is of a column of numbers."""
        raise NotImplementedError

    def rows(self) -> list[Sequence[object]]:
        raise NotImplementedError

    def summary(self) -> list[str]:
        """The findings, in a few sentences."""
        raise NotImplementedError

    def as_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def charts(self) -> Iterator[Chart]:
        raise NotImplementedError

    def __str__(self) -> str:
        rows = ([*row[:-1], text.shortened(str(row[-1]), 40)] for row in self.rows())
        return "\n".join([text.table(self.headings, rows), "", *map(text.printable, self.summary())])

    def to_json(self) -> str:
        return json.dumps(_finite(self.as_dict()), indent=2)

    def write_html(self, path: writing.PathLike) -> None:
        """Save one page that needs no other file. It takes the `[report]` extra."""
        try:
            page = importlib.import_module("refops.comparison.page")
        except ImportError as error:
            raise RefopsError("an HTML report needs refops's [report] extra: pip install jinja2 matplotlib") from error
        writing.write_text(path, page.render(self.title, self.summary(), self.charts(), self.headings, self.rows()))


def numbers(layer: int | None, tensor: NamedTensor) -> tuple[object, object]:
    """The first two cells of a row: the layer's position, and the tensor's index in the model's file."""
    return "in" if layer is None else layer, "-" if tensor.index is None else tensor.index


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
