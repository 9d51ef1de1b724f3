"""Timing, and tables in Markdown."""

import itertools
import statistics
import time
from typing import NamedTuple

import jax

mean = statistics.geometric_mean


class Timing(NamedTuple):
    first: float
    """The seconds that the first call took."""
    later: float
    """The median of those after it."""
    result: object


def measure_once(function, *arguments, **keywords):
    """For a job that nobody repeats, so that its first time is the one that counts."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    spent = time.perf_counter() - start
    return Timing(spent, spent, result)


def measure(function, *arguments, budget=0.2):
    """Later calls go on for `budget` seconds. There are at least three, unless they are slow."""
    first, _, result = measure_once(function, *arguments)
    times, spent = [], 0
    while spent < budget or (len(times) < 3 and spent < 2 / 3):
        times.append(once(function, *arguments))
        spent += times[-1]
    return Timing(first, statistics.median(times), result)


def seconds(function, *arguments, budget=0.2):
    return measure(function, *arguments, budget=budget).later


def finished(function, *arguments, budget=0.2):
    """`seconds`, for a function that returns before JAX has its results."""
    return seconds(lambda: jax.block_until_ready(function(*arguments)), budget=budget)


def once(function, *arguments):
    return measure_once(function, *arguments).first


def ratio(value):
    if value >= 10:
        return f"{value:.0f}x"
    return f"{value:.1f}x" if value >= 1 else f"{value:.2g}x"


def milliseconds(value):
    return f"{value * 1000:.0f}" if value >= 0.1 else f"{value * 1000:.3g}"


def megabytes(value):
    return f"{value / 1e6:.0f}"


def against(peer, *ours):
    """Cells for a peer's time and our speeds beside it. Where the peer has no time, they give our times."""
    if peer is None:
        return "none", *(f"{milliseconds(t)} ms" for t in ours)
    return milliseconds(peer), *(ratio(peer / t) for t in ours)


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for line in itertools.chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, line))} |", flush=True)
