"""Independent pieces of work, spread over the cores."""

import collections
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import threadpoolctl

from refops.errors import expect

Item = TypeVar("Item")
Result = TypeVar("Result")

_in_worker = contextvars.ContextVar("in_worker", default=False)
_lock, _limits = threading.Lock(), list[Any]()


def available() -> int:
    """How many threads the caller may use: one inside a worker, else REFOPS_THREADS or the cores, up to 8."""
    return 1 if _in_worker.get() else configured()


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, with the items shared among threads."""
    if len(items) < 2 or available() < 2:
        return [function(item) for item in items]
    context = contextvars.copy_context()  # NumPy keeps its error settings there
    context.run(_in_worker.set, True)
    waiting, results = collections.deque(enumerate(items)), dict[int, Result]()

    def work() -> None:
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()  # after an error, start nothing more

    # The caller works too, so a short job does not wait for a thread to wake.
    with _blas_on_one_thread():
        helpers = [_pool().submit(context.copy().run, work) for _ in range(min(available(), len(items)) - 1)]
        try:
            context.run(work)
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
    for helper in started:
        helper.result()
    return [results[position] for position in range(len(items))]


@contextlib.contextmanager
def _blas_on_one_thread() -> Iterator[None]:
    """Its own threads would spin on the cores that ours need.

    Only the thread that set threadpoolctl's limit can lift it, so the first caller does both, and others neither.
    """
    with _lock:
        is_first = not _limits
        if is_first:
            _limits.append(_blas().limit(limits=1).__enter__())
    try:
        yield
    finally:
        if is_first:
            with _lock:
                _limits.pop().__exit__(None, None, None)


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def configured() -> int:
    count = os.environ.get("REFOPS_THREADS") or str(min(os.cpu_count() or 1, 8))
    expect(count.isdecimal() and int(count) > 0, "REFOPS_THREADS", repr(count), "a positive integer")
    return int(count)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(configured(), "refops")


def _start_afresh() -> None:
    """A forked child has the pool and the limits, but not the threads that would finish with them."""
    _pool.cache_clear()
    if _limits:
        _limits[0].restore_original_limits()
        _limits.clear()
    _lock.release()


if os.name == "posix":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_start_afresh)
