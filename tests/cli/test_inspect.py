import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.cases import RecordedModel
from tests.support.command import refused
from tests.support.tensors import S8, U8, assert_same, random
from tests.support.tflite_files import Model


def rows(printed):
    return [line.split() for line in printed.splitlines()]


def test_layers_and_tensors_have_their_numbers(command):
    second = next(row for row in rows(command("inspect model.tflite").printed) if "second" in row)
    assert (second[:2], second[-2:]) == (["1", "Convolution2d+relu"], ["6", "second"])
    described = json.loads(command("inspect model.tflite --json --input-shape image=1,9,9,6").printed)
    assert described["inputs"][0]["encoding"] == {"dtype": "qasymm_s8", "scale": 1 / 128, "offset": -3, "axis": None}
    layer = described["layers"][1]
    assert (layer["layer"], layer["outputs"][0]["index"], layer["outputs"][0]["shape"]) == (1, 6, [1, 9, 9, 40])


@pytest.mark.parametrize("loads", [True, False])
def test_what_an_arithmetic_cannot_run_is_marked(command, loads):
    """TFLite Micro has no kernels for uint8, and no TILE at all."""
    model = Model()
    x, y = model.input(random((2, 3), U8)), model.input(random((2, 3), S8))
    outputs = [model.add("ADD", [x, x], U8), model.add("ADD", [y, y], S8), model.add("TILE", [y, [1, 2]], S8)]
    if not loads:
        outputs.append(model.add("Mystery", [y], S8))
    model.graph.outputs = outputs
    Path("model.tflite").write_bytes(bytes(model))

    status, printed, _ = command("inspect model.tflite --arithmetic tflite-micro")
    marked = [[mark for mark in ("REFUSED:", "MISSING:") if mark in row] for row in rows(printed)]
    wanted = [["REFUSED:", "MISSING:"], ["MISSING:"], *([] if loads else [["REFUSED:"]])]
    assert "has no ADD of UINT8" in printed
    assert (status, [marks for marks in marked if marks]) == (0, wanted)
    operators = json.loads(command("inspect model.tflite --arithmetic tflite-micro --json").printed)["operators"]
    found = [(bool(operator["refused"]), operator["missing_from_runtime"]) for operator in operators[:3]]
    assert found == [(True, True), (False, False), (False, True)]
    assert command("inspect model.tflite --arithmetic litert").printed.count("REFUSED") == (0 if loads else 1)
    status, printed, told = command("inspect model.tflite")
    assert (status, "Mystery" in printed, "Mystery" in told) == ((0, False, False) if loads else (2, True, True))


def test_signatures(command):
    case = RecordedModel("workflows/two_signatures")
    shutil.copy(case.path, "model.tflite")
    np.save("x.npy", case.inputs[0])
    status, printed, told = command("inspect model.tflite")
    assert (status, {row[0] for row in rows(printed)[1:]}, "--signature" in told) == (0, {"encode", "decode"}, True)
    assert "'decode', 'encode': choose one with --signature" in refused(command, "run model.tflite x.npy -o out.npz")
    for signature, key in ("encode", "litert/out0"), ("decode", "litert/decode"):
        options = f"--signature {signature} --arithmetic litert"
        assert command(f"run model.tflite x.npy -o out.npz {options}").status == 0
        assert_same(list(np.load("out.npz").values()), [case.arrays[key]])
    np.savez("x.npz", x=~case.inputs[0], code=case.inputs[0])
    np.savez("dump.npz", x=case.arrays["litert/decode"])
    assert command(f"compare model.tflite x.npz --actual dump.npz --strict {options}").status == 0
