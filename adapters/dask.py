"""Dask: mapping a runner over the blocks of lazy arrays."""

import collections
import hashlib
import operator
import pickle
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
from dask.delayed import delayed

from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.storage import TensorInfo

if TYPE_CHECKING:
    from refops.network import Runner

_runners: collections.OrderedDict[str, "Runner"] = collections.OrderedDict()  # this worker's, the newest last
_lock = threading.Lock()


def map_blocks(runner: "Runner", arrays: Sequence[Array]) -> Arrays:
    """One lazy array for each output, cut along the samples as the first Dask input is."""
    lengths = next(x for x in arrays if isinstance(x, da.Array)).chunks[0]
    lazy = [x if isinstance(x, da.Array) else da.from_array(backends.to_host(x)) for x in arrays]
    pickled = pickle.dumps(runner)
    token = hashlib.sha256(pickled).hexdigest()
    arguments = [token, None, delayed(pickled, name=f"refops-runner-{token}"), None]  # sent to each worker once
    for slot, x in enumerate(lazy):
        arguments += [x.rechunk((lengths, *x.shape[1:])), ("samples", *(f"{slot}:{i}" for i in range(1, x.ndim)))]
    # Each block of this is a tuple of all the outputs.
    results = da.blockwise(_run_block, ("samples",), *arguments, concatenate=True, meta=np.empty(0, object))

    def output(slot: int, info: TensorInfo) -> Array:
        axes, meta = {str(i): n for i, n in enumerate(info.shape)}, np.empty((0,) * (info.ndim + 1), info.dtype)
        return da.blockwise(
            operator.getitem, ("samples", *axes), results, ("samples",), slot, None, new_axes=axes, meta=meta
        )

    return tuple(output(slot, y.info) for slot, y in enumerate(runner.network.outputs))


def _run_block(token: str, pickled: bytes, *blocks: Array) -> Arrays:
    with _lock:
        runner = _runners[token] = _runners.pop(token) if token in _runners else pickle.loads(pickled)
        if len(_runners) > 4:
            _runners.popitem(last=False)
    return runner.map_on_host([np.asarray(block) for block in blocks])
