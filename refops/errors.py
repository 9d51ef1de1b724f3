"""The one exception that refops raises, and the helpers that word it."""

from collections.abc import Iterator
from contextlib import contextmanager


class RefopsError(ValueError):
    """A refusal. Its message names the layer, the operator, the field, what came and what was expected."""


def refusal(field: str, got: object, expected: object) -> RefopsError:
    return RefopsError(f"{field} is {got}, expected {expected}")


def expect(holds: object, field: str, got: object, expected: object) -> None:
    if not holds:
        raise refusal(field, got, expected)


@contextmanager
def blame(place: object) -> Iterator[None]:
    """Put `place` in front of any refusal raised inside."""
    try:
        yield
    except RefopsError as error:
        error.args = (f"{place}: {error}",)
        raise
