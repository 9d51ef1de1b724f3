"""Pictures as a model's input."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect, refusal
from refops.files import reading
from refops.storage import TensorInfo
from refops.storage.tensor import stored_values

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in reading.IMAGES


def in_folder(folder: Path) -> list[Path]:
    """A folder's images by name, with 2 before 10."""

    def order(path: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name))]

    with reading.refusing(folder):
        files = sorted(file for file in folder.iterdir() if is_image(file) and not file.name.startswith("."))
    return sorted(files, key=order)


@dataclass(frozen=True)
class Preparation:
    """How a picture becomes an input's stored values."""

    info: TensorInfo
    height: int
    width: int
    channels: int
    channels_first: bool
    scaling: tuple[Sequence[float], Sequence[float]] | None
    """The mean and the standard deviation, of pixels from 0 to 255."""

    @classmethod
    def of(cls, info: TensorInfo, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        shape = info.shape[1:] if info.shape[:1] == (1,) else info.shape
        shape = (*shape, 1) if len(shape) == 2 else shape
        fits = len(shape) == 3 and info.size and (shape[0] in _MODES or shape[2] in _MODES)
        expect(fits, "the input's shape", info.shape, "one image's, with 1, 3 or 4 channels first or last")
        first = shape[2] not in _MODES or (shape[2] == 4 and shape[0] in (1, 3))
        channels, height, width = shape if first else (shape[2], *shape[:2])
        if mean is None and std is None:
            advice = "a model's own scaling of pixels from 0 to 255, such as --mean 0 --std 255, for a float input"
            expect(not info.encoding.is_float, "--std", "missing", advice)
            return cls(info, height, width, channels, first, None)
        mean, std = mean or [0.0], std or [1.0]
        for flag, values in ("--mean", mean), ("--std", std):
            expect(len(values) in (1, channels), f"the length of {flag}", len(values), f"1, or {channels} channels")
        if max(std) < 1 and 0 < min(mean) <= max(mean) < 1:
            raise RefopsError("--mean and --std apply to pixels from 0 to 255, not 0 to 1: multiply both by 255")
        return cls(info, height, width, channels, first, (mean, std))

    def __str__(self) -> str:
        colours = "grey" if self.channels == 1 else _MODES[self.channels]
        layout = f"{colours}, channels {'first' if self.channels_first else 'last'}"
        if self.scaling:
            mean, std = (",".join(f"{value:g}" for value in values) for values in self.scaling)
            values = f"(pixel - {mean}) / {std} stored as {self.info.encoding}"
        else:
            values = "pixels 0 to 255 stored as {} to {}".format(*self._codes)
        return f"turned upright, resized (bilinear) to {self.width} wide by {self.height} high, {layout}, {values}"

    @property
    def _codes(self) -> tuple[int, int]:
        return self.info.encoding.code_range if self.info.encoding.is_quantized else (0, 255)

    def __call__(self, path: Path) -> Array:
        pixels = self._pixels(path).astype(np.float64).reshape(self.height, self.width, self.channels)
        if self.scaling:
            pixels = (pixels - self.scaling[0]) / self.scaling[1]
        pixels = (pixels.transpose(2, 0, 1) if self.channels_first else pixels).reshape(self.info.shape)
        if self.scaling:
            return stored_values(self.info.encoding.encode(pixels))
        low, high = self._codes
        return np.rint(low + pixels * ((high - low) / 255)).astype(self.info.dtype)

    def _pixels(self, path: Path) -> Array:
        pillow, operations = (reading.extra(f"PIL.{name}", "image", "an image") for name in ("Image", "ImageOps"))
        expect(not reading.is_folder(path), str(path), "a folder", "an image")
        with reading.refusing(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd metadata
            try:
                with pillow.open(path) as file:
                    image = operations.exif_transpose(file)
            except pillow.DecompressionBombError as error:
                raise RefopsError(f"cannot read {path}: {error}") from error
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                image = pillow.fromarray(np.rint(np.asarray(image).clip(0, 2**16 - 1) / 257).astype(np.uint8))
            if image.mode == "F":
                raise refusal(f"the type of {path}", "float", "pixels of 8 or 16 bits")
            image = image.convert(_MODES[self.channels]).resize((self.width, self.height), pillow.Resampling.BILINEAR)
            return np.asarray(image)
