"""Open and resize images with Pillow, whose integer resampling is the same on every processor."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field

from samebits.base.errors import SamebitsError
from samebits.base.validation import Schema
from samebits.readers.image_files import image_formats

log = logging.getLogger(__name__)

_BLANK_SPREAD = 2  # of 255


class Rendering(Schema):
    """How pictures become 8-bit and opaque. A dataset has one, so its pictures are comparable."""

    # Black and white, for pictures of more than 8 bits: whole numbers, and floating-point ones.
    whole_range: list[int] = Field([0, 65535], min_length=2, max_length=2)
    float_range: list[float] | None = Field(None, min_length=2, max_length=2)
    background: int = Field(255, ge=0, le=255)  # the grey behind what is transparent

    @classmethod
    def fit(cls, images: Iterable[Image.Image]) -> "Rendering":
        """Return a rendering whose ranges hold every picture, and whose background hides none."""
        extremes: dict[str, list[float]] = {"I": [], "F": []}
        inks = set()
        for image in images:
            if image.mode[0] in extremes and np.isfinite(values := np.asarray(image)).all():
                extremes[image.mode[0]] += values.min().item(), values.max().item()
            elif image.has_transparency_data:
                pixels = np.asarray(image.convert("RGBA"))
                if len(ink := pixels[pixels[..., 3] > 0][:, :3]) and pixels[..., 3].min() < 255:
                    inks.add("white" if ink.min() >= 240 else "black" if ink.max() < 16 else "")
        found: dict[str, Any] = {}
        if whole := extremes["I"]:
            bits = max(8, int(max(whole)).bit_length())
            found["whole_range"] = [min(0, *whole), 2**bits - 1]
        if floats := extremes["F"]:
            low, high = min(floats), max(floats)
            is_unit = low >= 0 and 0.25 < high <= 1
            found["float_range"] = [0.0, 1.0] if is_unit or low == high else [low, high]
        if "white" in inks:
            found["background"] = 128 if "black" in inks else 0
        return cls(**found)

    def pixels(self, image: Image.Image, name: str, shape: Sequence[int]) -> np.ndarray:
        """Return an upright image as uint8 of the `shape` (C, H, W), grey or RGB."""
        if image.mode[0] in "IF":  # Pillow's own conversion clips at 255
            image = Image.fromarray(self._to_uint8(np.asarray(image), name))
        if image.has_transparency_data:
            behind = Image.new("RGBA", image.size, (*[self.background] * 3, 255))
            image = Image.alpha_composite(behind, image.convert("RGBA"))
        try:
            pixels = np.atleast_3d(np.asarray(image.convert("RGB" if shape[0] == 3 else "L")))
        except ValueError as error:
            raise SamebitsError(f"{name}: {error}. Save it as RGB.") from None
        return np.asarray(resize(pixels.transpose(2, 0, 1)[None], *shape[1:])[0])

    def _to_uint8(self, values: np.ndarray, name: str) -> np.ndarray:
        bounds = self.float_range if values.dtype.kind == "f" else self.whole_range
        if bounds is None or not np.isfinite(values).all():
            problem = "has no known range here" if bounds is None else "holds NaN or infinity"
            raise SamebitsError(
                f"{name} is a floating-point image that {problem}. Save it with 8 or 16 bits."
            )
        low, high = bounds
        if values.min() < low or values.max() > high:
            log.warning("%s: values outside %g to %g are clipped", name, low, high)
        if values.dtype.kind == "f":
            scaled = np.rint((values.astype(np.float64) - low) / (high - low) * 255)
        else:
            scaled = (values.astype(np.int64) - low) * 256 // (high - low + 1)
        return np.asarray(scaled.clip(0, 255), np.uint8)


def warn_if_blank(images: Iterable[np.ndarray], names: Iterable[str]) -> Iterator[np.ndarray]:
    """Yield `images` (C, H, W) unchanged, then warn of those in which nothing can be seen."""
    blank = []
    for pixels, name in zip(images, names, strict=True):
        if pixels[0].size > 1 and np.ptp(pixels, axis=(1, 2)).max() <= _BLANK_SPREAD:
            blank.append(name)
        yield pixels
    if blank:
        log.warning(
            "%d pictures decode to a blank, such as %s. Unless they are blank, they are too dim "
            "for their bit depth, or drawn in the background's colour",
            *(len(blank), blank[0]),
        )


def resize(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return uint8 images (N, C, H, W), resized with Lanczos across, then down.

    That is Pillow's own order for square images; for others it varies with the shape. Each pass
    takes all the images as one, which saves a Python call for every image.
    """
    n, channels, old_height, old_width = images.shape
    if (old_height, old_width) == (height, width) or not n:
        return images if n else np.empty((0, channels, height, width), np.uint8)
    stacked = _lanczos(images.reshape(-1, old_width), n * channels * old_height, width)
    in_a_row = stacked.reshape(-1, old_height, width).transpose(1, 0, 2).reshape(old_height, -1)
    result = _lanczos(in_a_row, height, n * channels * width)
    return np.ascontiguousarray(result.reshape(height, n, channels, width).transpose(1, 2, 0, 3))


def _lanczos(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    image = Image.fromarray(np.ascontiguousarray(plane))
    return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS))


def open_image(file: Path | IO[bytes], name: str) -> Image.Image:
    """Return the image, fully decoded and turned upright."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(file, formats=image_formats()) as image:
                return ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        reason = "not a known format" if isinstance(error, UnidentifiedImageError) else error
        raise SamebitsError(f"{name} cannot be read as an image ({reason}). Replace it.") from None
