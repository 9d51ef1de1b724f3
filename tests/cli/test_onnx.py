"""Every command takes an ONNX model."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import onnx_models
from tests.support.command import refused
from tests.support.tensors import assert_same


def test_a_quantized_model(command):
    original = onnx_models.small_resnet()
    model, xs = onnx_models.quantized(original), onnx_models.samples_for(original, 2)
    onnx.save(original, "float.onnx")
    onnx.save(model, "model.onnx")
    np.save("many.npy", xs)
    session = onnx_models.session(model)
    wanted = np.stack([session.run(None, {"image": x})[0] for x in xs])

    assert command("run model.onnx many.npy -o out.npz").status == 0
    assert_same(*np.load("out.npz").values(), wanted)
    onnx.save_tensor(onnx.numpy_helper.from_array(wanted), "output_0.pb")
    assert command("export model.onnx many.npy -o bench").status == 0
    for dump in "output_0.pb", "bench":
        status, printed, _ = command(f"compare model.onnx many.npy --actual {dump} --strict --json")
        assert (status, json.loads(printed)["arithmetic"]) == (0, "onnxruntime")
    assert command("noise model.onnx many.npy --against float.onnx").status == 0
    assert "refuses 0 operators" in command("inspect model.onnx --arithmetic onnxruntime").printed
    assert "--signature is for .tflite models" in refused(command, "run model.onnx many.npy --signature a --top 1")


@pytest.fixture
def small(command):
    """(x + 1)², of any length, with its weights in a file of their own."""
    nodes = [
        onnx.helper.make_node("Add", ["x", "w"], ["/add/out"]),
        onnx.helper.make_node("Mul", ["/add/out"] * 2, ["1"]),
    ]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "n"]) for name in "x1")
    graph = onnx.helper.make_graph(nodes, "small", [x], [y], [onnx.numpy_helper.from_array(np.float32([1]), "w")])
    onnx.save(onnx.helper.make_model(graph), "small.onnx", save_as_external_data=True, location="w", size_threshold=0)
    Path("x.txt").write_text("1, 2, 3")


def test_names_and_open_sizes(command, small):
    assert "--input-shape" in refused(command, "run small.onnx x.txt -o out.npz")
    arguments = "small.onnx x.txt --input-shape x=1,3"
    assert command(f"run {arguments} -o out.npz --all-tensors").status == 0
    assert {key: y.tolist() for key, y in np.load("out.npz").items()} == {"add/out": [[2, 3, 4]], "1": [[4, 9, 16]]}
    Path("dump/add").mkdir(parents=True)
    Path("dump/add/out.txt").write_text("2 3 4")
    Path("dump/1.txt").write_text("4 9 16")
    for dump in "out.npz", "dump":
        assert command(f"compare {arguments} --actual {dump} --strict").status == 0


def test_external_weights_are_never_written_over(command, small):
    assert "also an input" in refused(command, "run small.onnx x.txt --input-shape x=1,3 -o w")
