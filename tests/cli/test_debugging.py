import json
from pathlib import Path

import numpy as np
import pytest

import refops
from tests.support.command import XS, refused
from tests.support.networks import classifier

NPU = refops.Arithmetic.named("tflite-micro").replace(
    rescale=refops.Rescale(8, "floor"), accumulator=refops.Accumulator(15, "saturate")
)


def save_dump(arithmetic, **changes):
    np.savez(
        "dump.npz", **{name: y.data for name, y in classifier().trace(XS[0], arithmetic=arithmetic).items()} | changes
    )


@pytest.mark.parametrize("arithmetic", [NPU, "litert", "armnn"])
def test_identify_writes_an_arithmetic_that_compare_then_accepts(command, arithmetic):
    save_dump(arithmetic)
    status, printed, _ = command("identify model.tflite one.npy --actual dump.npz -o npu.toml")
    assert (status, "The dump is reproduced by" in printed) == (0, True)
    assert command("compare model.tflite one.npy --actual dump.npz --arithmetic npu.toml --steps 0").status == 0


def test_identify_writes_nothing_that_does_not_fit(command):
    save_dump(NPU, second=np.zeros((1, 8, 8, 40), np.int8))
    status, printed, _ = command("identify model.tflite one.npy --actual dump.npz -o npu.toml --json")
    assert (status, json.loads(printed)["first_mismatch"], Path("npu.toml").exists()) == (1, "second", False)
    assert "dump.npz" in refused(command, "identify model.tflite one.npy --actual dump.npz -o dump.npz")


def test_the_status_is_that_of_the_arithmetic_asked_for(command):
    save_dump("tflite-micro")
    status, printed, _ = command("compare model.tflite one.npy --actual dump.npz")
    assert (status, "All 7 dumped tensors match in that arithmetic." in printed) == (1, True)


def test_state(command, models):
    Path("lstm.tflite").write_bytes((models / "trained_lstm_int8.tflite").read_bytes())
    np.save("frames.npy", np.load(models / "trained_lstm_int8.npz")["in0"][:3])
    assert "--state carry" in refused(command, "noise lstm.tflite frames.npy")
    assert command("noise lstm.tflite frames.npy --state carry").status == 0
    command("run lstm.tflite frames.npy --state carry --arithmetic litert --all-tensors --raw dump")
    assert command("compare lstm.tflite frames.npy --actual dump").status == 0
    status, printed, _ = command("compare lstm.tflite frames.npy --actual dump --state reset")
    assert (status, "Cause: the state is carried" in printed) == (1, True)
