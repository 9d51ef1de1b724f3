"""The cases recorded from real Arm NN."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

from refops import Encoding, QTensor, TensorInfo, ops
from tests.support.tensors import host
from tests.support.tflite_files import stored

FOLDER = Path(__file__).parents[1] / "corpus"
OPERATORS = sorted(path.stem for path in FOLDER.glob("*.json"))


@dataclasses.dataclass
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

    def shuffled(self, seed, count=None):
        """Another sample to map beside this one, with the first `count` operands shuffled, or all.

        It expects what a call on that sample alone gives.
        """
        rng, operands = np.random.default_rng(seed), list(self.operands)
        for slot, x in enumerate(operands[:count]):
            values = stored(x)
            if isinstance(x, QTensor):
                operands[slot] = QTensor(rng.permuted(values), x.encoding)
            elif slot == 0 or values.dtype.kind != "i":
                operands[slot] = rng.permuted(values)
            elif values.ndim > 1:  # they may be indices, whose rows must stay whole
                operands[slot] = rng.permutation(values)
        results = self.op(*operands, to=self.to, **self.keywords)
        expected = [np.atleast_1d(y) for y in host(results)]
        return dataclasses.replace(self, name=f"{self.name}, shuffled", operands=operands, expected=expected)


@functools.cache
def cases(operator):
    records = json.loads((FOLDER / f"{operator}.json").read_text())
    with np.load(FOLDER / f"{operator}.npz") as arrays:
        return [_case(operator, record, arrays) for record in records]


def _case(operator, record, arrays):
    def tensor(key, fields):
        encoding = Encoding(**fields)
        values = arrays[f"{record['id']}/{key}"]
        values = values.astype(TensorInfo(values.shape, encoding).dtype)
        return QTensor(values, encoding) if encoding.is_quantized else values

    return Case(
        name=record["id"],
        op=getattr(ops, operator)(**record["fields"]),
        operands=[tensor(f"in{i}", fields) for i, fields in enumerate(record["inputs"])],
        keywords={name: tensor(name, fields) for name, fields in record.get("keyword_inputs", {}).items()},
        to=tuple(Encoding(**fields) for fields in record["outputs"]),
        expected=[stored(tensor(f"out{i}", fields)) for i, fields in enumerate(record["outputs"])],
    )
