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

from refops import backends
from refops.adapter import Array, Arrays

if TYPE_CHECKING:
    from refops.network import Runner

_runners: collections.OrderedDict[str, "Runner"] = collections.OrderedDict()  # this worker's, the newest last
_lock = threading.Lock()


def map_blocks(runner: "Runner", arrays: Sequence[Array]) -> Arrays:
    """One lazy array for each output, cut along the samples as the first Dask input is."""
    lengths = next(x for x in arrays if isinstance(x, da.Array)).chunks[0]
    lazy = [x if isinstance(x, da.Array) else da.from_array(backends.to_host(x)) for x in arrays]
    blocks = [x.rechunk((lengths, *x.shape[1:])).to_delayed().ravel() for x in lazy]
    pickled = pickle.dumps(runner)
    token = hashlib.sha256(pickled).hexdigest()
    shared = delayed(pickled, name=f"refops-runner-{token}")  # sent to each worker once
    tasks = [delayed(_run_block, pure=True)(token, shared, *inputs) for inputs in zip(*blocks, strict=True)]
    return tuple(
        da.concatenate(
            [
                da.from_delayed(delayed(operator.getitem, pure=True)(task, slot), (length, *y.shape), y.info.dtype)
                for task, length in zip(tasks, lengths, strict=True)
            ]
        )
        for slot, y in enumerate(runner.network.outputs)
    )


def _run_block(token: str, pickled: bytes, *blocks: Array) -> Arrays:
    with _lock:
        runner = _runners[token] = _runners.pop(token) if token in _runners else pickle.loads(pickled)
        if len(_runners) > 4:
            _runners.popitem(last=False)
    return runner.map_on_host([np.asarray(block) for block in blocks])
