"""The named arithmetics: one file for each runtime, and the one list of them."""

from refops.arithmetics.arithmetic import register
from refops.arithmetics.runtimes.armnn import ARMNN, NATIVE
from refops.arithmetics.runtimes.litert import LITERT
from refops.arithmetics.runtimes.litert_2_3 import LITERT_2_3
from refops.arithmetics.runtimes.onnxruntime import ONNXRUNTIME
from refops.arithmetics.runtimes.tflite_micro import TFLITE_MICRO
from refops.arithmetics.runtimes.tflite_micro_2026_02 import TFLITE_MICRO_2026_02
from refops.arithmetics.runtimes.xnnpack import XNNPACK

ARITHMETICS = register(
    ARMNN,
    NATIVE,
    LITERT,
    TFLITE_MICRO,
    LITERT_2_3,
    TFLITE_MICRO_2026_02,
    XNNPACK,
    ONNXRUNTIME,
)
