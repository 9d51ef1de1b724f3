from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from refops import Encoding
from tests.support.command import refused
from tests.support.tensors import S8, S16, U8, random
from tests.support.tflite_files import one_layer

PIXELS = random((5, 7, 3), U8).data


def model(shape, encoding):
    Path("model.tflite").write_bytes(bytes(one_layer("RESHAPE", [random(shape, encoding)], [list(shape)], encoding)))


def read(command, arguments):
    status, _, told = command(f"run model.tflite {arguments} -o out.npz")
    assert (status, "turned upright" in told) == (0, True), told
    (values,) = np.load("out.npz").values()
    return values


@pytest.mark.parametrize(
    ("shape", "encoding", "options", "wanted"),
    [
        ((1, 5, 7, 3), U8, "", PIXELS),
        ((1, 5, 7, 3), S8, "", PIXELS.astype(int) - 128),
        ((5, 7, 3), S16, "", PIXELS.astype(int) * 257 - 32768),
        ((1, 3, 5, 7), U8, "", PIXELS.transpose(2, 0, 1)),
        ((1, 5, 7, 3), "float32", " --mean 1,2,3 --std 4", (PIXELS - np.float32([1, 2, 3])) / 4),
        ((1, 5, 7, 3), Encoding("qasymm_s8", 1 / 64, -28), " --mean 100 --std 64", PIXELS.astype(int) - 128),
    ],
)
def test_pixels_become_the_input(command, shape, encoding, options, wanted):
    model(shape, encoding)
    Image.fromarray(PIXELS).save("x.png")
    np.testing.assert_array_equal(read(command, f"x.png{options}"), wanted.reshape(shape))


def test_a_photo_is_turned_upright(command):
    model((1, 5, 7, 3), U8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.rot90(PIXELS)).save("x.PNG", exif=exif)
    np.testing.assert_array_equal(read(command, "x.PNG")[0], PIXELS)


def test_a_folder_of_any_sizes_and_modes(command):
    model((1, 4, 6, 1), U8)
    Path("photos").mkdir()
    Image.new("RGBA", (9, 2), (10, 10, 10, 255)).save("photos/1.png")
    Image.new("I;16", (30, 40), 20 * 257).save("photos/2.png")
    Image.new("L", (1, 1), 30).save("photos/10.bmp")
    Path("photos/Thumbs.db").touch()
    assert [np.unique(sample).tolist() for sample in read(command, "photos")] == [[10], [20], [30]]
    assert read(command, "photos/2.png photos/1.png")[:, 0, 0, 0, 0].tolist() == [20, 10]
    assert "also an input" in refused(command, "run model.tflite photos -o photos/1.png")


@pytest.mark.parametrize(
    ("shape", "encoding", "arguments", "message"),
    [
        ((1, 5, 7, 3), "float32", "x.png", "--std is missing"),
        ((1, 5, 7, 3), S8, "x.png --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", "multiply both by 255"),
        ((1, 5, 7, 3), S8, "x.png --mean 1,2", "length of --mean is 2"),
        ((1, 5, 7, 3), S8, "x.png --std 0", "--std is 0"),
        ((1, 5, 7, 3), S8, "x.png --mean nan", "--mean is 'nan'"),
        ((1, 5, 7, 3), S8, "cut.png", "cannot read cut.png"),
        ((1, 8, 8, 6), S8, "x.png", "one image's"),
        ((1, 105), S8, "x.png", "one image's"),
        ((1, 8, 8, 6), S8, "one.npy --mean 3", "only to images"),
    ],
)
def test_refusals(command, shape, encoding, arguments, message):
    model(shape, encoding)
    Image.fromarray(PIXELS).save("x.png")
    Path("cut.png").write_bytes(Path("x.png").read_bytes()[:90])
    assert message in refused(command, f"run model.tflite {arguments} -o out.npz")
