"""A grid of sample images, as a PNG whose bytes no zlib build changes."""

import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from samebits.pipeline.evaluate.formatting import shorten

COLUMNS, _GAP, _LINE, _LETTER = 8, 8, 12, 6
_STORED_BLOCK = 65_535

Caption = Sequence[tuple[str, bool]]  # lines, and whether each reports a mistake


def draw_image_grid(images: np.ndarray, captions: Sequence[Caption], pixel_max: int) -> bytes:
    """Return a PNG of uint8 images (N, C, H, W). Channels other than RGB go side by side."""
    pixels = (images.astype(np.int32) * 255 // pixel_max).astype(np.uint8)
    if pixels.shape[1] != 3:
        pixels = np.concatenate(np.split(pixels, pixels.shape[1], axis=1), axis=3).repeat(3, axis=1)
    zoom, skip = max(1, 112 // max(pixels.shape[2:])), math.ceil(max(pixels.shape[2:]) / 256)
    pixels = pixels[:, :, ::skip, ::skip].repeat(zoom, axis=2).repeat(zoom, axis=3)
    height, width = pixels.shape[2:]
    cell = (max(width, 108) + _GAP, height + _LINE * max(map(len, captions)) + _GAP + 2)
    grid = (min(COLUMNS, len(pixels)), math.ceil(len(pixels) / COLUMNS))
    canvas = Image.new("RGB", (grid[0] * cell[0] + _GAP, grid[1] * cell[1] + _GAP), "white")
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default_imagefont()  # a bitmap, Latin-1 only
    for place, (image, caption) in enumerate(zip(pixels, captions, strict=True)):
        x, y = _GAP + place % COLUMNS * cell[0], _GAP + place // COLUMNS * cell[1]
        canvas.paste(Image.fromarray(np.ascontiguousarray(image.transpose(1, 2, 0))), (x, y))
        for line, (text, is_mistake) in enumerate(caption):
            fitted = shorten(text, (cell[0] - _GAP) // _LETTER).replace("…", "~")
            latin = fitted.encode("latin-1", "replace").decode("latin-1")
            colour = "#c00" if is_mistake else "#000"
            pen.text((x, y + height + 2 + line * _LINE), latin, colour, font)
    return _encode_png(np.asarray(canvas))


def _encode_png(rgb: np.ndarray) -> bytes:
    # Even at level 0, zlib builds differ in where they end a block. So the blocks are cut here.
    height, width, _ = rgb.shape
    lines = np.pad(rgb.reshape(height, -1), ((0, 0), (1, 0))).tobytes()  # filter type 0 leads each
    stream = [b"\x78\x01"]
    for start in range(0, len(lines), _STORED_BLOCK):
        block = lines[start : start + _STORED_BLOCK]
        is_last = start + _STORED_BLOCK >= len(lines)
        stream += [struct.pack("<BHH", is_last, len(block), len(block) ^ 0xFFFF), block]
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + b"".join(stream) + struct.pack(">I", zlib.adler32(lines)),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
