"""The small models of tests/cases, and the outputs recorded beside them."""

from pathlib import Path

import numpy as np

import refops
from tests.support.tensors import assert_same, assert_same_form, host, is_float

FOLDER = Path(__file__).parents[1] / "cases"


class RecordedModel:
    def __init__(self, name):
        """`name` is such as "equal/int4_dense"."""
        self.name, self.path = name, FOLDER / f"{name}.tflite"
        with np.load(FOLDER / f"{name}.npz") as arrays:
            self.arrays = dict(arrays)
        self.inputs = self._numbered("in")
        self.arithmetics = [key.removesuffix("/out0") for key in sorted(self.arrays) if key.endswith("/out0")]

    def recorded(self, arithmetic):
        return self._numbered(f"{arithmetic}/out")

    def run(self, backend, arithmetic):
        """The stored outputs that refops gives."""
        runner = refops.load_tflite(self.path).compile(backend, arithmetic)
        if "frames" in self.arrays:
            return host(runner.stream().feed(*self.inputs))
        return host(runner.map(*self.inputs))

    def _numbered(self, prefix):
        count = sum(key.removeprefix(prefix).isdigit() for key in self.arrays)
        return [self.arrays[f"{prefix}{i}"] for i in range(count)]


def recorded_models(*folders):
    paths = [path for folder in folders for path in sorted((FOLDER / folder).glob("*.tflite"))]
    return [RecordedModel(f"{path.parent.name}/{path.stem}") for path in paths]


def assert_agree(got, expected, share=1):
    """Integers exactly. Floats to rounding, in at least that share of the samples."""
    for ys, wanted in zip(got, expected, strict=True):
        if not is_float(wanted):
            assert_same(ys, wanted)
            continue
        assert_same_form(ys, wanted)
        ys, wanted = ys.astype(float), wanted.astype(float)
        largest = abs(wanted[abs(wanted) < 1e8]).max(initial=0)  # a mask of -1e9 says nothing of the others' size
        close = np.isclose(ys, wanted, rtol=1e-5, atol=1e-5 * largest).reshape(len(ys), -1).all(axis=1)
        assert close.mean() >= share, f"{np.count_nonzero(~close)} of {len(ys)} samples differ"
