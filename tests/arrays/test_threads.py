import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from refops.arrays import threads

FORK_DURING_MAP = """
import os, signal, threading, time
import threadpoolctl
from refops.arrays import threads
from tests.support.networks import classifier, samples

run, xs = classifier().compile(arithmetic="litert"), samples(300)
wanted, blas = run.map(xs).data, threadpoolctl.threadpool_info()

# Hold the other thread at the moment when it changes what all threads share.
limit, inside = threads._blas().limit, threading.Event()
threads._blas().limit = lambda **options: (inside.set(), time.sleep(0.3), limit(**options))[-1]
threading.Thread(target=run.map, args=[xs]).start()
inside.wait()
signal.alarm(60)
if not os.fork():
    signal.alarm(60)
    os._exit(int((run.map(xs).data != wanted).any() or threadpoolctl.threadpool_info() != blas))
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_another_threads_map(pytestconfig):
    environment = os.environ | {"REFOPS_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", FORK_DURING_MAP], cwd=pytestconfig.rootpath, env=environment)
    assert done.returncode == 0


def test_blas_is_limited_for_any_caller_and_restored(monkeypatch):
    def blas_threads(_=None):
        return [library["num_threads"] for library in threads._blas().info()]

    monkeypatch.setattr(threads, "configured", lambda: 2)
    before = blas_threads()
    assert threads.each(blas_threads, range(2)) == [[1] * len(before)] * 2
    with ThreadPoolExecutor(4) as callers:
        assert callers.submit(threads.each, blas_threads, range(2)).result() == [[1] * len(before)] * 2
        list(callers.map(lambda _: threads.each(blas_threads, range(4)), range(50)))
    assert blas_threads() == before
