"""Scoped timing of workloads and layers."""

import dataclasses
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from refops import text, writing


@dataclasses.dataclass
class Event:
    """One execution. Times are in microseconds. A network's layers lie within its "inference" event."""

    name: str
    operator: str
    backend: str
    guid: int
    depth: int
    start: float
    stop: float

    @property
    def duration(self) -> float:
        return self.stop - self.start


class _Thread(threading.local):
    profilers: tuple["Profiler", ...] = ()
    depth = 0


this_thread = _Thread()


class Profiler:
    """Records what this thread executes inside its `with` block. Networks then run layer by layer."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __enter__(self) -> Self:
        this_thread.profilers += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        this_thread.profilers = tuple(profiler for profiler in this_thread.profilers if profiler is not self)

    def summary(self) -> str:
        """A table of the times of each workload or layer, the largest total first."""
        groups: dict[tuple[str, str, str], list[float]] = {}
        for event in self.events:
            groups.setdefault((event.name, event.operator, event.backend), []).append(event.duration)
        rows = (
            (
                text.shortened(name),
                *rest,
                len(us),
                *(f"{t:.1f}" for t in (sum(us), sum(us) / len(us), min(us), max(us))),
            )
            for (name, *rest), us in sorted(groups.items(), key=lambda group: -sum(group[1]))
        )
        return text.table(
            ("name", "operator", "backend", ">count", ">total us", ">mean us", ">min us", ">max us"), rows
        )

    def write_chrome_trace(self, path: writing.PathLike) -> None:
        """Save the events in the trace format that Perfetto and chrome://tracing open."""
        events = [
            {"name": e.name, "cat": e.operator, "ph": "X", "ts": e.start, "dur": e.duration}
            | {"pid": os.getpid(), "tid": 0, "args": {"guid": e.guid, "backend": e.backend}}
            for e in self.events
        ]
        writing.write_text(path, json.dumps({"traceEvents": events}))


@contextmanager
def timed(name: str, operator: str, backend: str, guid: int) -> Iterator[None]:
    event = Event(name, operator, backend, guid, this_thread.depth, *[time.perf_counter() * 1e6] * 2)
    for profiler in this_thread.profilers:
        profiler.events.append(event)
    this_thread.depth += 1
    try:
        yield
    finally:
        this_thread.depth -= 1
        event.stop = time.perf_counter() * 1e6
