"""Dask: mapping a function over the blocks of lazy arrays."""

import collections
import hashlib
import operator
import pickle
import threading
from collections.abc import Callable, Sequence

import cloudpickle
import dask.array as da
import numpy as np
from dask.delayed import delayed

from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.storage import TensorInfo

Mapper = Callable[[list[Array]], Arrays]

_functions: collections.OrderedDict[str, Mapper] = collections.OrderedDict()  # this worker's, the newest last
_lock = threading.Lock()


def map_blocks(function: Mapper, arrays: Sequence[Array], outputs: Sequence[TensorInfo]) -> Arrays:
    """One lazy array for each output of `function`, cut along the samples as the first Dask input is."""
    lengths = next(x for x in arrays if isinstance(x, da.Array)).chunks[0]
    lazy = [x if isinstance(x, da.Array) else da.from_array(backends.to_host(x)) for x in arrays]
    pickled = cloudpickle.dumps(function)  # a user's kernel may be a function of their script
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

    return tuple(output(slot, info) for slot, info in enumerate(outputs))


def _run_block(token: str, pickled: bytes, *blocks: Array) -> Arrays:
    with _lock:
        function = _functions[token] = _functions.pop(token) if token in _functions else pickle.loads(pickled)
        if len(_functions) > 4:
            _functions.popitem(last=False)
    return function([np.asarray(block) for block in blocks])
