"""Other processes to measure in. This imports no refops, so that one of them can have another release."""

import contextlib
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def fresh(**settings):
    """A spawned process would start with this one's peak memory as its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    return ProcessPoolExecutor(1, context, **settings)


@contextlib.contextmanager
def with_release(checkout):
    """A process that imports refops from that checkout."""
    with tempfile.TemporaryDirectory() as site:
        shutil.copytree(checkout / "refops", Path(site, "refops"))
        if (checkout / "adapters").is_dir():  # a wheel has it within the package
            shutil.copytree(checkout / "adapters", Path(site, "refops", "adapters"))
        with fresh(initializer=_look_first_in, initargs=[site]) as process:
            yield process


def _look_first_in(site):
    assert "refops" not in sys.modules
    sys.path.insert(0, site)
