"""Turn new images into a model's inputs, the way its training images were turned."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from samebits.base.errors import SamebitsError
from samebits.base.validation import validate
from samebits.data.preprocessing import Preprocessing
from samebits.data.streaming import Rows, scratch_array, select_rows
from samebits.readers.array_files import holds_arrays, read_arrays
from samebits.readers.formats import npz
from samebits.readers.image_files import find_images
from samebits.readers.images import Rendering, open_image, resize, warn_if_blank
from samebits.readers.parallel import ordered_map


def prepare_images(fitted: Preprocessing, maximum: int, raw: Any) -> tuple[Rows, list[str]]:
    """Return the pixels, from 0 to `maximum`, and the files' names if a path gave them."""
    if isinstance(raw, str | Path) and holds_arrays(Path(raw)):
        if (images := npz.pop_inputs(str(raw), read_arrays(Path(raw)))) is None:
            raise SamebitsError(f"{raw} holds no images. Give an array of three or four axes.")
        return _from_array(images, fitted.shape, maximum), []
    if isinstance(raw, str | Path):
        path = Path(raw)
        folder, names = (path, find_images(path)) if path.is_dir() else (path.parent, [path.name])
        if not names:
            raise SamebitsError(f"{path} holds no images. Give an image, a folder, or an .npz.")
        return _from_pictures([folder / name for name in names], fitted, maximum), names
    is_listed = isinstance(raw, list | tuple) or (hasattr(raw, "iloc") and raw.ndim == 1)
    pictures = list(raw) if is_listed else [raw]
    if pictures and all(isinstance(picture, Image.Image | str | Path) for picture in pictures):
        return _from_pictures(pictures, fitted, maximum), []
    return _from_array(raw, fitted.shape, maximum), []


def _from_array(raw: Any, shape: list[int], maximum: int) -> Rows:
    try:
        array = np.asarray(raw)
    except (ValueError, TypeError, RuntimeError):
        raise SamebitsError(
            "the input is not an array of pixels. Give images of one size."
        ) from None
    is_other = array.dtype.kind in "iuf" and array.dtype != np.uint8
    if is_other and array.size and 0 <= array.min() <= array.max() <= maximum:
        array = array.astype(np.uint8) if (array == array.round()).all() else array
    images = npz.channels_first("the input", _as_batch(array, shape))
    if images.shape[1] != shape[0] or images.max() > maximum:
        raise SamebitsError(
            f"the input has {images.shape[1]} channels and pixels up to {images.max()}. "
            f"Give {shape[0]}, with pixels from 0 to {maximum}, as the model was trained on."
        )
    return select_rows(images, slice(None), lambda x: resize(x, *shape[1:]).clip(max=maximum))


def _as_batch(array: np.ndarray, shape: list[int]) -> np.ndarray:
    """Return a batch. Three axes are one image, channels last or first, or several grey ones."""
    if array.ndim == 2 or list(array.shape) == shape:
        return array[None]
    if array.ndim != 3 or (list(array.shape[1:]) == shape[1:] and shape[0] == 1):
        return array
    if array.shape[2] in (1, 3, 4):
        return array.transpose(2, 0, 1)[None]
    return array[None] if array.shape[0] == shape[0] else array


def _from_pictures(pictures: list[Any], fitted: Preprocessing, maximum: int) -> np.ndarray:
    if fitted.shape[0] not in (1, 3):
        raise SamebitsError(
            f"the model takes {fitted.shape[0]} channels. Give an array or an .npz."
        )
    rendering = validate(Rendering, fitted.reading, lambda key: f"the model's schema: {key}")
    names = [
        f"image {place}" if isinstance(picture, Image.Image) else str(picture)
        for place, picture in enumerate(pictures)
    ]
    # Here, since a PIL image that is listed twice must not be loaded by two threads.
    upright = (ImageOps.exif_transpose(p) if isinstance(p, Image.Image) else None for p in pictures)

    def pixels(named: tuple[Image.Image | None, str]) -> np.ndarray:
        image, name = named
        return rendering.pixels(image or open_image(Path(name), name), name, fitted.shape)

    x = scratch_array((len(names), *fitted.shape), np.uint8)
    rendered = warn_if_blank(ordered_map(pixels, zip(upright, names, strict=True)), names)
    for row, image in enumerate(rendered):
        x[row] = (image.astype(np.uint16) * maximum + 127) // 255
    return x
