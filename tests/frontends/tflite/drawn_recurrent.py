"""One-layer models with variable tensors, drawn."""

import numpy as np

from refops import Encoding
from tests.frontends.tflite.drawn import S8, F, draws
from tests.support.tflite_files import Model


def variable(model, *shape, encoding=F):
    return model.tensor(encoding, shape, isVariable=True)


def is_hybrid(draw):
    """Whether the weights are int8, under float activations."""
    return draw.runtime != "tflite-micro" and draw.one_of(False, True)


def weights(draw, *shape, hybrid=False):
    if hybrid:
        return draw.tensor(*shape, encoding=draw.encoding(0.5, "qsymm_s8"), most=127)
    return draw.tensor(*shape, encoding=Encoding(F)) / 2


def sequence(draw, model, kind):
    """An input of 3 samples and 4 features, and the options that go with it."""
    if "SEQUENCE" not in kind:
        return model.input(draw.tensor(3, 4)), {}
    options = {"timeMajor": draw.one_of(False, True)}
    if kind.startswith("BI"):
        # With the batch first and merged outputs, LiteRT reads beyond the LSTM's state.
        options["mergeOutputs"] = (options["timeMajor"] or "RNN" in kind) and draw.one_of(False, True)
    return model.input(draw.tensor(*((2, 3, 4) if options["timeMajor"] else (3, 2, 4)))), options


def outputs(options):
    return [F] if options.get("mergeOutputs", True) else [F, F]


@draws("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", litert=[F])
def rnn(draw, kind):
    model = Model()
    x, options = sequence(draw, model, kind)
    repeats = kind.startswith("BI") and options["timeMajor"]  # with int8 weights LiteRT runs it once for each step
    operands, hybrid = [x], not repeats and is_hybrid(draw)
    options["asymmetricQuantizeInputs"] = hybrid and draw.one_of(False, True)
    for units in (5, 6) if kind.startswith("BI") else (5,):
        operands += [*(weights(draw, units, n, hybrid=hybrid) for n in (4, units)), weights(draw, units)]
        operands.append(variable(model, 3, units))
    operands += [None] * 3 if kind.startswith("BI") else []
    activation = draw.size(0, 3 if hybrid else 4)  # the last bit of a tanh could flip one of the state's codes
    model.add(kind, operands, outputs(options), fusedActivationFunction=activation, **options)
    return model


def lstm_weights(draw, outputs):
    coupled, peeps = draw.one_of(False, True), draw.one_of(False, True)

    def gates(*shape, count=4, present=True):
        return [weights(draw, *shape) if present and (i or not coupled) else None for i in range(count)]

    projection = [weights(draw, outputs, 5), weights(draw, outputs)] if outputs != 5 else [None, None]
    return [*gates(5, 4), *gates(5, outputs), *gates(5, count=3, present=peeps), *gates(5), *projection]


@draws("LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", litert=[F])
def lstm(draw, kind):
    model, size, directions = Model(), draw.one_of(5, 2), 2 if kind.startswith("BI") else 1
    x, options = sequence(draw, model, kind)
    operands = [x, *(w for _ in range(directions) for w in lstm_weights(draw, size))]
    operands += [variable(model, 3, n) for n in (size, 5) * directions]
    operands += [None] * 9 if kind.startswith("BI") else []
    model.add(kind, operands, outputs(options), fusedActivationFunction=4, cellClip=draw.one_of(0.0, 0.7), **options)
    return model


@draws("SVDF", litert=[F, S8], micro=[F, S8])
def svdf(draw, kind):
    model, (rank, units, length) = Model(), (draw.size(1, 3) for _ in range(3))
    x, filters = model.input(draw.tensor(2, 6)), rank * units
    if draw.type == F:
        hybrid = is_hybrid(draw)
        operands = [*(weights(draw, filters, n, hybrid=hybrid) for n in (6, length)), weights(draw, units)]
        operands[2] = operands[2] if draw.runtime == "tflite-micro" else draw.one_of(operands[2], None)
        state, activation = Encoding(F), draw.size(0, 3)
    else:
        short = draw.runtime != "tflite-micro" or draw.one_of(True, False)
        state, time = (draw.encoding(reach, "qsymm_s16" if short else "qsymm_s8") for reach in (16, 1))
        if not short and draw.one_of(False, True):  # wide enough that TFLite Micro's state cannot wrap
            state = Encoding(S8, draw.scale(8, 0.5), draw.size(-20, 20))
        bias = Encoding("int32", np.float32(state.scale) * np.float32(time.scale))
        operands = [
            draw.tensor(filters, 6, encoding=draw.encoding(1, "qsymm_s8")),
            draw.tensor(filters, length, encoding=time, most=2000),
            draw.tensor(units, encoding=bias, most=2000),
        ]
        activation = 1
    operands.append(variable(model, 2, filters * length, encoding=state))
    model.add(
        kind,
        [x, *operands],
        draw.encoding(),
        rank=rank,
        asymmetricQuantizeInputs=draw.one_of(False, True),
        fusedActivationFunction=activation,
    )
    return model
