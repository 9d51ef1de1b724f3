"""How much a file may ask for. A small file can describe a huge model."""

import math

from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.network.control import MAX_ITERATIONS
from refops.storage.encoding import is_integer

MAX_TENSOR_ELEMENTS = 2**26
MAX_NESTING = 16
MAX_RANK = 32  # NumPy has 64 axes, and kernels add some
_TAPS_PER_ELEMENT = 64
_ELEMENTS_PER_STEP = 4096  # a time step takes about as long as this many elements
_ELEMENTS_PER_OPERATOR = 8192  # and converting an operator, as this many
_ADVICE = "raise max_tensor_elements to allow more"


class Limits:
    """The limits on one file. Those on sizes all follow from `max_tensor_elements`."""

    def __init__(
        self,
        max_tensor_elements: int,
        file_size: int,
        max_iterations: int = MAX_ITERATIONS,
        max_nesting: int = MAX_NESTING,
    ) -> None:
        given = {
            "max_tensor_elements": max_tensor_elements,
            "max_iterations": max_iterations,
            "max_nesting": max_nesting,
        }
        for name, limit in given.items():
            expect(is_integer(limit), name, repr(limit), "an integer")
        self.elements, self.iterations, self.nesting = max_tensor_elements, max_iterations, max_nesting
        # Folded constants, and buffers that many tensors share, are held beyond what the file holds.
        self._spare = 4 * max_tensor_elements + file_size

    def check_shape(self, what: str, shape: Shape) -> None:
        expect(len(shape) <= MAX_RANK, f"the rank of {what}", len(shape), f"at most {MAX_RANK}")
        elements = math.prod(max(n, 1) for n in shape)
        expect(elements <= self.elements, f"the shape of {what}", shape, f"at most {self.elements} elements; {_ADVICE}")

    def check_taps(self, taps: int) -> None:
        """Those of all a pooling's windows. Unlike a convolution's, they need no weights in the file."""
        most = self.elements * _TAPS_PER_ELEMENT
        expect(taps <= most, "the number of elements in all the windows", taps, f"at most {most}; {_ADVICE}")

    def check_steps(self, steps: int) -> None:
        most = self.elements // _ELEMENTS_PER_STEP
        expect(steps <= most, "the number of time steps", steps, f"at most {most}; {_ADVICE}")

    def check_nesting(self, depth: int) -> None:
        most = f"at most {self.nesting}; raise max_nesting to allow more"
        expect(depth <= self.nesting, "the depth of subgraphs that call subgraphs", depth, most)

    def check_repeats(self, operators: int) -> None:
        """A subgraph is converted for each use of it."""
        most = self.elements // _ELEMENTS_PER_OPERATOR
        expect(
            operators <= most, "the number of operators that subgraphs repeat", operators, f"at most {most}; {_ADVICE}"
        )

    def hold(self, elements: int) -> None:
        """Count a constant that is kept in memory."""
        self._spare -= elements
        expect(self._spare >= 0, "the constants' total size", "far beyond the file's", f"less; {_ADVICE}")
