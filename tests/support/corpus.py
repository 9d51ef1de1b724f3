"""The cases recorded from real Arm NN."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refops import Encoding, QTensor, TensorInfo, ops

FOLDER = Path(__file__).parents[1] / "corpus"
OPERATORS = sorted(path.stem for path in FOLDER.glob("*.json"))


@dataclass
class Case:
    name: str
    op: ops.Operator
    operands: list
    keywords: dict
    to: tuple
    expected: list

    @property
    def in_the_standard(self):
        """The array API has no 16-bit floats."""
        tensors = (*self.operands, *self.keywords.values(), *self.expected)
        return not any("float16" in str(getattr(x, "dtype", "")) for x in tensors)


@functools.cache
def cases(operator):
    arrays = np.load(FOLDER / f"{operator}.npz")

    def load(case):
        def data(key, fields):
            return arrays[f"{case['id']}/{key}"].astype(
                TensorInfo((), Encoding(fields["dtype"], fields.get("scale") and 1)).dtype
            )

        def operand(key, fields):
            return QTensor(data(key, fields), Encoding(**fields)) if "scale" in fields else data(key, fields)

        return Case(
            case["id"],
            getattr(ops, operator)(**case["fields"]),
            [operand(f"in{i}", fields) for i, fields in enumerate(case["inputs"])],
            {name: operand(name, fields) for name, fields in case.get("keyword_inputs", {}).items()},
            tuple(Encoding(**fields) for fields in case["outputs"]),
            [data(f"out{i}", fields) for i, fields in enumerate(case["outputs"])],
        )

    return [load(case) for case in json.loads((FOLDER / f"{operator}.json").read_text())]
