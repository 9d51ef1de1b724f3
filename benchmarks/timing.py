"""Timing, and tables in Markdown."""

import itertools
import statistics
import time

import jax

mean = statistics.geometric_mean


def seconds(function, *arguments, budget=0.4):
    """The median of repeated calls, after one to warm up."""
    function(*arguments)
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append(once(function, *arguments))
    return statistics.median(times)


def finished(function, *arguments, budget=0.2):
    """`seconds`, for a function that returns before JAX has its results."""
    return seconds(lambda: jax.block_until_ready(function(*arguments)), budget=budget)


def once(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ratio(value):
    if value >= 10:
        return f"{value:.0f}x"
    return f"{value:.1f}x" if value >= 1 else f"{value:.2g}x"


def milliseconds(value):
    return f"{value * 1000:.0f}" if value >= 0.1 else f"{value * 1000:.3g}"


def against(peer, *ours):
    """Cells for a peer's time and our speeds beside it. Where the peer has no time, they give our times."""
    if peer is None:
        return "none", *(f"{milliseconds(t)} ms" for t in ours)
    return milliseconds(peer), *(ratio(peer / t) for t in ours)


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for line in itertools.chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, line))} |", flush=True)
