import os
import signal

import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

from refops import QTensor, RefopsError
from tests.support import compiling
from tests.support.networks import IMAGE, classifier, samples
from tests.support.tensors import assert_same

NET, XS = classifier().with_outputs(["pool", "scores"]), samples(90)
YS = NET.compile().map(XS)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def computed(results, **options):
    return list(da.compute(*(y.data for y in results), **options))


def test_map_is_lazy_and_goes_block_by_block():
    seen = []
    xs = da.from_array(XS, chunks=(20, 1, 4, 8, 3)).map_blocks(lambda x: seen.append(x.size) or x, meta=XS[:0])
    pools, scores = NET.compile().map(QTensor(xs, IMAGE.encoding))
    assert (seen, scores.data.chunks[0], pools.encoding) == ([], (20, 20, 20, 20, 10), YS[0].encoding)
    assert_same(scores.data[-3:].compute(scheduler="sync"), YS[1].data[-3:])
    assert sum(seen) == XS[-10:].size
    with pytest.raises(RefopsError, match="the type is float32"):
        NET.compile().map(xs.astype(np.float32))


def test_each_worker_compiles_once(client):
    before = client.run(compiling.count)
    for chunks in 7, 40:
        assert_same(computed(NET.compile("jax").map(da.from_array(XS, chunks=(chunks, -1, -1, -1, -1)))), YS)
    assert {count - before[worker] for worker, count in client.run(compiling.count).items()} in ({1}, {0, 1})


def test_a_persisted_input_stays_alive(client):
    results = NET.compile().map(da.from_array(XS, chunks=(30, -1, -1, -1, -1)).persist())
    for _ in range(2):
        assert_same(computed(results), YS)


def test_no_sample_is_lost_with_a_worker(client, tmp_path):
    def die_once(x, block_id=None):
        if block_id[0] == 11 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    xs = da.from_array(XS, chunks=(4, -1, -1, -1, -1)).map_blocks(die_once, meta=XS[:0])
    assert_same(computed(NET.compile().map(xs)), YS)
    assert (tmp_path / "died").exists()
