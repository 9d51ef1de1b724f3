"""A network's constants: their values, and what kernels make of them."""

import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from refops.arithmetics import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.network.program import Prepared, Program, prepare_stage
from refops.network.stage import Stage, Values

_MOST_COPIES = 8  # a search through arithmetics must not hold the weights once for each


class Constants:
    """Each layer's are prepared once, on the host, for all the programs that have the layer."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        self.values = values
        for data in values.values():
            data.flags.writeable = False
        self._by_layer = functools.lru_cache(_MOST_COPIES)(_new_store)
        self._by_program = weakref.WeakKeyDictionary[Program, dict[Adapter, Prepared]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Constants, (self.values,)

    def prepared(self, program: Program, adapter: Adapter) -> Prepared:
        def once(stage: Stage, values: Values) -> Operands:
            key, by_layer = stage.key, self._by_layer(program.arithmetic, adapter)
            if key not in by_layer:
                by_layer[key] = kept(adapter, prepare_stage(adapter, stage, values))
            return by_layer[key]

        known = self._by_program.setdefault(program, {})
        if adapter not in known:
            stages, outputs = program.prepare(self.values, once)
            known[adapter] = Prepared(stages, kept(adapter, outputs))
        return known[adapter]


def _new_store(arithmetic: Arithmetic, adapter: Adapter) -> dict[Any, Operands]:
    return {}


def kept(adapter: Adapter, x: Any) -> Any:
    """An array, or all those in what was prepared, as the library's own and read-only."""
    if isinstance(x, dict):
        return {name: kept(adapter, item) for name, item in x.items()}
    if isinstance(x, Prepared):
        return Prepared(tuple(kept(adapter, stage) for stage in x.stages), kept(adapter, x.outputs))
    if backends.owner(x) is not backends.HOST:
        return x
    x = np.asarray(x, order="C").view()
    x.flags.writeable = False
    return adapter.keep(x)
