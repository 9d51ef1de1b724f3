"""Drawing layers: Hypothesis picks the structure, and a generator that it seeds picks the numbers."""

import math

import numpy as np
from hypothesis import strategies as st

from refops import Encoding
from tests.support.tensors import random


class Draw:
    def __init__(self, data, types):
        self.data = data
        self.type = self.one_of(*types)
        self.seed = data.draw(st.integers(0, 2**32))
        self.rng = np.random.default_rng(self.seed)
        self.round_scales = self.one_of(False, False, True)  # they make exact ties

    def one_of(self, *options):
        return self.data.draw(st.sampled_from(options))

    def size(self, low, high):
        return self.data.draw(st.integers(low, high))

    def scale(self, about, spread=2):
        if self.round_scales:
            return 2.0 ** round(math.log2(about) + self.rng.uniform(-spread, spread)) * self.rng.choice([1, 1, 0.75])
        return about * 2 ** self.rng.uniform(-spread, spread)

    def encoding(self, reach=4.0, dtype=None, spread=2):
        """One whose values go to about `reach`."""
        dtype = dtype or self.type
        if not dtype.startswith("q"):
            return Encoding(dtype)
        low, high = Encoding(dtype, 1).code_range
        offset = self.rng.integers(low, high + 1) if "asymm" in dtype else 0
        return Encoding(dtype, self.scale(2 * reach / (high - low + 1), spread), offset)

    def tensor(self, *shape, encoding=None, most=None):
        """With `most`, codes lie within that many steps of real zero."""
        encoding = encoding or self.encoding()
        if encoding.is_float:
            return random(shape, encoding, int(self.rng.integers(2**32)))
        low, high = encoding.code_range
        if most:
            low, high = max(low, encoding.offset - most), min(high, encoding.offset + most)
        return random(shape, encoding, int(self.rng.integers(2**32)), low, high)
