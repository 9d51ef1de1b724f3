"""Whole models beside XNNPACK, LiteRT's reference kernels, CpuRef, TFLite Micro and an earlier release."""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks import processes
from benchmarks.peers import PEERS, samples_to_map
from benchmarks.subjects import SPEED_SET, Model, folder_of
from benchmarks.timing import mean, milliseconds, ratio, table
from benchmarks.ways import Way, time_way
from refops import RefopsError, ops

# The other real and Keras models on which LiteRT's reference kernels take over 0.1 ms.
WIDE_SET = (
    "deeplabv3_mnv2_dm05_pascal_quant", "kws_ref_model_float32", "micro_speech_quantized",
    "mobilenet_v1_0.25_128_quant", "pretrainedResnet", "seanet_conv0", "seanet_transpose_conv0", "traffic_model",
    "trained_lstm_int8", "recent/mnist_quantized", "recent/sdpa_composite", "keras/mobilenetv3_se__dynamic",
    "keras/mobilenetv3_se__int8_intio", "keras/transformer_b1_tanhgelu__dynamic",
    "keras/transformer_b1_tanhgelu__float", "keras/transformer_b1_tanhgelu__int8_intio", "keras/unet__int16x8",
    "keras/unet__int8_floatio",
)  # fmt: skip
OPTIONAL = ("yolov8n_192", "ssd_slim_face", "movenet_lightning")
# Their layers are so small that a call's time is mostly refops's own.
SMALL = (
    "ad01_int8", "model_ToyCar_quant_fullint", "keras/lstm_unrolled__int16x8", "keras/lstm_unrolled__int8_intio",
    "keras/transformer_b1_tanhgelu__dynamic", "keras/transformer_b1_tanhgelu__float",
    "keras/transformer_b1_tanhgelu__int8_intio",
)  # fmt: skip
MAIN = (*SPEED_SET.values(), *WIDE_SET, *OPTIONAL)
EARLIER = "the earlier release"


def every(model):
    return model.name in MAIN


def in_speed_set(model):
    return model.name in SPEED_SET.values()


def is_8_bit_cnn(model):
    convolutions = [layer for layer in model.network.layers if isinstance(layer.op, ops.Convolution2d)]
    return every(model) and any(layer.inputs[0].info.dtype.itemsize == 1 for layer in convolutions)


GROUPS = {every: "all", in_speed_set: "speed set", is_8_bit_cnn: "8-bit CNNs"}


class Row(NamedTuple):
    way: Way
    peer: str
    takes: Callable = every
    is_first: bool = False

    @property
    def path(self):
        return f"first {self.way}" if self.is_first else str(self.way)


JAX_MAP, JAX_CALL = Way("JAX", True, "litert"), Way("JAX", False, "litert")
NUMPY_MAP, NUMPY_CALL = Way("NumPy", True, "litert"), Way("NumPy", False, "litert")
ROWS = [
    Row(Way("JAX", True, "xnnpack"), "XNNPACK", is_8_bit_cnn),
    Row(JAX_MAP, "LiteRT reference"),
    Row(JAX_CALL, "LiteRT reference"),
    Row(NUMPY_MAP, "LiteRT reference"),
    Row(NUMPY_CALL, "LiteRT reference"),
    Row(Way("JAX", True, "armnn"), "CpuRef", in_speed_set),
    Row(Way("NumPy", True, "armnn"), "CpuRef", in_speed_set),
    Row(Way("NumPy", False, "armnn"), "CpuRef", in_speed_set),
    Row(Way("NumPy", True, "tflite-micro"), "TFLite Micro", in_speed_set),
    Row(NUMPY_CALL, EARLIER),
    Row(JAX_CALL, EARLIER, is_first=True),
    Row(JAX_MAP, EARLIER, is_first=True),
]
CHARTED = (
    "CpuRef", "TFLite Micro", "LiteRT reference", NUMPY_MAP, JAX_CALL, Way("JAX", True, "armnn"),
    Way("JAX", True, "xnnpack"), "XNNPACK",
)  # fmt: skip


class Times:
    """One model's times. Each is measured once, when first asked for, and is None where there is none."""

    def __init__(self, model, earlier, faults):
        self.model, self._earlier, self._faults = model, earlier, faults
        self._inputs = model.repeated_inputs(samples_to_map(model))
        self._known = {}

    def peer(self, name):
        if name not in self._known:
            self._known[name] = PEERS[name](self.model, self._inputs)
        return self._known[name]

    def ours(self, way):
        if way not in self._known:
            timing = time_way(self.model.path, way, self._inputs)
            if fault := self._fault(timing, way):
                self._faults.append(f"{self.model.name}, {way}: {fault}")
            self._known[way] = None if fault else timing
        return self._known[way]

    def earlier(self, row):
        """A release that refuses the model, or gives other outputs, has no times for it."""
        if self._earlier:
            timing = self._earlier.submit(time_way, self.model.path, row.way, self._inputs, row.is_first).result()
            if not self._fault(timing, row.way):
                return timing
        self._earlier = None
        return None

    def pair(self, row):
        """The peer's seconds and ours."""
        if row.peer == EARLIER:
            timings = self.earlier(row), self.ours(row.way)
            return [timing and (timing.first if row.is_first else timing.later) for timing in timings]
        theirs = self.peer(row.peer)
        ours = theirs and self.ours(row.way)
        return theirs, ours and ours.later

    def _fault(self, timing, way):
        if isinstance(timing, str):
            return timing
        try:
            self.model.check(timing.result, way.arithmetic)
        except AssertionError as error:
            return f"the outputs differ from the runtime's: {' '.join(str(error).split())[:200]}"
        return None


def chosen_models(options, faults):
    for name in dict.fromkeys(MAIN + SMALL):
        if not re.search(options.only, name):
            continue
        if name in OPTIONAL and not folder_of(options, name):
            print(f"Leaving out {name}: run python -m tests.support.download --optional", file=sys.stderr)
            continue
        try:
            yield Model(options, name)
        except RefopsError as error:
            faults.append(f"{name}: {error}")


def print_speeds(pairs):
    """`pairs` has, for each row and each model's name, the peer's seconds and ours."""
    speeds = {row: {name: theirs / ours for name, (theirs, ours) in by_name.items()} for row, by_name in pairs.items()}
    lines = []
    for row, by_name in speeds.items():
        worst = min(by_name, key=by_name.get)
        figures = f"**{mean(by_name.values()):.3g}x**", f"{ratio(by_name[worst])} ({worst})"
        lines.append((row.path, row.peer, f"{GROUPS[row.takes]}: {len(by_name)}", *figures))
    table("Whole models", ("path", "against", "models", "geometric mean", "worst"), lines)

    names = [name for name in MAIN if any(name in by_name for by_name in pairs.values())]
    headings = "model", *(f"{row.path} against {row.peer}" for row in pairs)

    def cell(row, name):
        return f"{ratio(speeds[row][name])} ({milliseconds(pairs[row][name][1])})" if name in pairs[row] else ""

    lines = [(name, *(cell(row, name) for row in pairs)) for name in names]
    table("Each model, with refops's milliseconds for a sample or a first time", headings, lines)


def print_costs(all_times, rows):
    """The figures that need no peer."""
    ways, lines = {row.way for row in rows}, []

    def add(what, by_name):
        if by_name:
            worst = max(by_name, key=by_name.get)
            lines.append((what, len(by_name), f"{mean(by_name.values()):.3g}", f"{by_name[worst]:.3g} ({worst})"))

    if NUMPY_CALL in ways:
        small = [times for times in all_times if times.model.name in SMALL and times.ours(NUMPY_CALL)]
        each = {t.model.name: t.ours(NUMPY_CALL).later / len(t.model.network.layers) * 1e6 for t in small}
        add(f"{NUMPY_CALL}: µs a layer, on small models", each)
    for way in JAX_CALL, JAX_MAP:
        if way in ways:
            timed = [times for times in all_times if every(times.model) and times.ours(way)]
            add(f"first {way}: seconds", {times.model.name: times.ours(way).first for times in timed})
    table("Costs", ("what", "models", "geometric mean", "worst"), lines)


def chart(all_times, path):
    figure = Figure((8, 3.2), layout="constrained")
    label = f"speed relative to CpuRef (geometric mean of {len(all_times)} models)"
    axes = figure.add_subplot(xscale="log", xlabel=label)
    for subject in CHARTED:
        if isinstance(subject, Way):
            label, color, each = f"refops, {subject}", "#c2410c", [t.ours(subject).later for t in all_times]
        else:
            label, color, each = subject, "#a8b5c7", [t.peer(subject) for t in all_times]
        if None not in each:
            speed = mean(t.peer("CpuRef") for t in all_times) / mean(each)
            axes.bar_label(axes.barh(label, speed, color=color), [ratio(speed)], padding=3)
    axes.set_xlim(0.7, 2 * axes.get_xlim()[1])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def main(options):
    rows = [row for row in ROWS if re.search(options.rows, f"{row.path} against {row.peer}")]
    pairs, all_times, faults = {row: {} for row in rows if row.peer != EARLIER or options.earlier}, [], []
    with processes.with_release(options.earlier) if options.earlier else contextlib.nullcontext() as earlier:
        # Model by model, so that each time is taken next to its peer's.
        for model in chosen_models(options, faults):
            print(f"Timing {model.name}", file=sys.stderr)
            all_times.append(Times(model, earlier, faults))
            for row, by_name in pairs.items():
                if row.takes(model) and all(pair := all_times[-1].pair(row)):
                    by_name[model.name] = pair

    print_speeds({row: by_name for row, by_name in pairs.items() if by_name})
    print_costs(all_times, rows)
    if faults:
        sys.exit("\n".join(["These are left out of the figures:", *faults]))
    if options.chart:
        chart([times for times in all_times if in_speed_set(times.model)], options.chart)
