"""Arithmetics. An operator says what is computed, and an arithmetic says how."""

from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.arithmetic import Arithmetic, ArithmeticLike, Tolerance
from refops.arithmetics.kernel import Kernel
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes import ARITHMETICS

__all__ = ["ARITHMETICS", "Accumulator", "Arithmetic", "ArithmeticLike", "Kernel", "Rescale", "Tolerance"]
