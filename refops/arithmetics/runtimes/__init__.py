"""The named arithmetics: one file for each runtime, and the one list of them."""

from refops.arithmetics.arithmetic import register
from refops.arithmetics.runtimes.armnn import ARMNN, NATIVE
from refops.arithmetics.runtimes.litert import LITERT
from refops.arithmetics.runtimes.tflite_micro import TFLITE_MICRO
from refops.arithmetics.runtimes.xnnpack import XNNPACK

ARITHMETICS = register(
    ARMNN,
    NATIVE,
    LITERT,
    TFLITE_MICRO,
    XNNPACK,
)
