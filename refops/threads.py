"""Independent pieces of work, spread over the cores."""

import collections
import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from refops.errors import expect

Item = TypeVar("Item")
Result = TypeVar("Result")

_in_worker = contextvars.ContextVar("in_worker", default=False)


def available() -> int:
    """How many threads the caller may use: one inside a worker, else REFOPS_THREADS or the cores, up to 8."""
    return 1 if _in_worker.get() else _configured()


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
    helpers = [_pool().submit(context.copy().run, work) for _ in range(min(available(), len(items)) - 1)]
    try:
        context.run(work)
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[position] for position in range(len(items))]


@functools.cache
def _configured() -> int:
    count = os.environ.get("REFOPS_THREADS") or str(min(os.cpu_count() or 1, 8))
    expect(count.isdecimal() and int(count) > 0, "REFOPS_THREADS", repr(count), "a positive integer")
    return int(count)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_configured(), "refops")


if os.name == "posix":  # a forked child has the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
