"""Opening an image file that may be damaged or huge."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from core.errors import UserError, first_line

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF")  # Not all of Pillow's: some start other programs.
MAX_PIXELS = 64_000_000


@contextmanager
def opened_image(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    """Pillow decodes lazily, so what goes wrong inside the block counts as the file's fault too."""
    too_large = f"{name}: larger than the limit of {MAX_PIXELS // 10**6} megapixels; crop it"
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except Exception as error:  # Damaged files raise errors of every kind.
        cause = "no known format" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise UserError(f"{name}: not readable as an image ({cause}); replace or remove it") from error
