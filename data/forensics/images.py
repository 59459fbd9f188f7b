"""Image files of any mode and orientation, as upright RGB."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from core.errors import UserError
from data.image_files import opened_image

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif")
MAX_ASPECT = 50  # A thinner image would grow huge when its shorter side is enlarged.


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits. Only 16 bits state their range.
        values = np.nan_to_num(np.asarray(image, np.float32))
        full = next((top for top in (1, 255) if values.max() <= top and "16" not in image.mode), 65535)
        image = Image.fromarray((values * (255 / full)).round().clip(0, 255).astype(np.uint8))
    image = image.convert("RGB")
    image.info.clear()  # The JPEG operation would write it out again.
    return image


def decode(source: Path | bytes, name: str) -> Image.Image:
    with opened_image(source, name) as image:
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise UserError(f"{name}: one side is past the limit of {MAX_ASPECT} times the other; crop it")
        return _as_rgb(ImageOps.exif_transpose(image))
