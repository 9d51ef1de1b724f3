"""Counting JAX's compilations."""

from contextlib import contextmanager

import jax.monitoring

_seen = []


def _listen(event, seconds, **details):
    if event.endswith("backend_compile_duration"):
        _seen.append(seconds)


jax.monitoring.register_event_duration_secs_listener(_listen)


def count():
    """In this process, so far."""
    return len(_seen)


@contextmanager
def compilations():
    """A list that afterwards has an entry for each compilation inside the block."""
    found, start = [], count()
    yield found
    found += _seen[start:]
