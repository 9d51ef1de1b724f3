"""What released versions wrote reads whole."""

import json
import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize(
    ("arguments", "tensors"),
    [
        ("samples.npy --actual refops-raw-1", 5),
        ("samples.npy --actual bare --arithmetic tflite-micro", 5),
        ("samples.npy --actual outputs-0.1.0.npz --arithmetic tflite-micro", 4),
        ("refops-raw-1/000_serving_default_keras_tensor_0.bin --actual refops-raw-1", 5),
        ("bare/000_serving_default_keras_tensor_0.bin --actual refops-raw-1", 5),
    ],
)
def test_every_tensor_matches(command, arguments, tensors):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shutil.copytree("refops-raw-1", "bare", ignore=lambda *_: ["manifest.json"])
    status, printed, told = command(f"compare model.tflite {arguments} --strict --steps 0 --json")
    report = json.loads(printed)
    assert (status, report["arithmetic"], len(report["tensors"])) == (0, "tflite-micro", tensors)
    assert told == "refops: read 3 samples\n"


def test_a_released_folder_is_replaced_whole(command):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    assert command("run model.tflite samples.npy --all-tensors --arithmetic tflite-micro --raw refops-raw-1")[0] == 0
    old, new = (json.loads((folder / "refops-raw-1/manifest.json").read_text()) for folder in (STORED, Path()))
    assert len(list(Path("refops-raw-1").iterdir())) == 6
    for before, after in zip(old.pop("tensors"), new.pop("tensors"), strict=True):
        written = Path("refops-raw-1", after["file"]).read_bytes()
        assert written == (STORED / "refops-raw-1" / before.pop("file")).read_bytes()
        assert before.items() <= after.items()
    assert old.items() <= new.items()
