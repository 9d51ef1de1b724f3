"""python docs/examples/faulty_device.py [REPORT.html]

Plays a device whose third convolution pads with the code 0, not with real zero, and finds the fault.
"""

import sys

import numpy as np

import refops
from refops import Encoding, TensorInfo, ops

CODES = Encoding("qasymm_s8", scale=0.03, offset=-20)
SAME = ((1, 1), (1, 1))


def network(faulty):
    builder, rng, relu = refops.NetworkBuilder(), np.random.default_rng(0), ops.Activation(function="relu")
    x = builder.input("image", TensorInfo((1, 24, 24, 8), CODES))
    for i in range(6):
        weights, padding = Encoding("qsymm_s8", 0.005).encode(rng.normal(0, 0.17, (8, 3, 3, 8))), SAME
        if faulty and i == 2:
            code_zero = -CODES.offset * CODES.scale
            x, padding = builder.add(ops.Pad(padding=((0, 0), *SAME, (0, 0)), value=code_zero), x), None
        convolution = ops.Convolution2d(padding=padding, layout="NHWC")
        x = builder.add(convolution, x, weights, to=CODES, activation=relu, name=f"conv{i}")
    return builder.build(builder.add(ops.Mean(axis=(1, 2)), x, to=CODES, name="pool"))


def main(page=None):
    image = CODES.encode(np.random.default_rng(1).normal(size=(1, 24, 24, 8)))
    dump = network(faulty=True).trace(image)
    del dump["pad"]
    report = refops.compare(network(faulty=False), [image], dump)
    print(report)
    if page:
        report.write_html(page)


if __name__ == "__main__":
    main(*sys.argv[1:2])
