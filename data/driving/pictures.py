"""Camera images, and the masks that hide the car's body."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from core.errors import UserError
from data.image_files import opened_image


def read_picture(path: Path, size_hw: tuple[int, int], mode: str = "RGB") -> tuple[Tensor, tuple[int, int]]:
    """Return (channels, h, w) in uint8, and the file's own height and width."""
    with opened_image(path, str(path)) as image:
        width, height = image.size
        # A JPEG decodes several times as fast at a fraction of its size.
        drafted = image.draft(mode, size_hw[::-1])
        resized = image.convert(mode).resize(size_hw[::-1], Image.Resampling.BILINEAR, drafted and drafted[1])
    return torch.from_numpy(np.atleast_3d(np.array(resized))).permute(2, 0, 1), (height, width)


def read_masks(folder: Path | None, cameras: tuple[str, ...], size_hw: tuple[int, int]) -> Tensor:
    """`<camera>.png` is black on the car's body. A camera without one is not masked."""
    masks = torch.ones(len(cameras), 1, *size_hw)
    if folder is None:
        return masks
    files = {number: path for number, camera in enumerate(cameras) if (path := folder / f"{camera}.png").is_file()}
    if not files:
        raise UserError(f"dataset.masks_path={folder}: has no mask such as {cameras[0]}.png; check the path")
    for number, path in files.items():
        masks[number] = read_picture(path, size_hw, "L")[0] > 127
    return masks
