"""Counting JAX's compilations."""

from contextlib import contextmanager

import jax.monitoring

_seen = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **details: _seen.extend([seconds] * event.endswith("backend_compile_duration"))
)


def count():
    """In this process, so far."""
    return len(_seen)


@contextmanager
def compilations():
    """A list that afterwards has an entry for each compilation inside the block."""
    found, start = [], count()
    yield found
    found += _seen[start:]
