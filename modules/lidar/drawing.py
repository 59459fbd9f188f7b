"""Scans from above."""

import colorsys

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from core.protocols import Picture

SIDE, BACKGROUND = 480, 20


def reach_of(points: Tensor) -> float:
    """The half-extent that shows most of a scan."""
    return max(float(np.percentile(points[:, :2].abs().amax(dim=1).cpu().numpy(), 95)), 1.0)


def from_above(points: Tensor, colours: Tensor, voxel_size: float, reach: float) -> Picture:
    """`points` are rows of x, y, z in metres. x is up in the picture, and the highest point of a place shows."""
    order = points[:, 2].argsort()
    places, shown = (
        ((reach - points[order, :2]) * SIDE / (2 * reach)).long().cpu().numpy(),
        colours[order].cpu().numpy(),
    )
    picture, dot = (
        np.full((SIDE, SIDE, 3), BACKGROUND, np.uint8),
        max(min(round(voxel_size * SIDE / (2 * reach)), 8), 2),
    )
    inside = ((places >= 0) & (places <= SIDE - dot)).all(axis=1)
    covered = places[inside, None] + np.indices((dot, dot)).reshape(2, -1).T
    picture[covered[..., 0], covered[..., 1]] = shown[inside, None]
    return picture


def feature_colours(features: Tensor) -> Tensor:
    """The three principal components, so that alike features look alike."""
    centred = torch.nn.functional.normalize(features.float().cpu(), dim=1)
    centred = centred - centred.mean(dim=0)
    components = centred @ torch.linalg.eigh(centred.T @ centred)[1][:, -3:]
    return (128 + 64 * components / (components.std(dim=0, correction=0) + 1e-9)).clamp(0, 255).byte()


def class_colours(count: int) -> Tensor:
    """Grey for class 0, which is ignored."""
    hues = [colorsys.hsv_to_rgb(number * 0.382 % 1, 0.85 - 0.25 * (number % 3), 1) for number in range(count)]
    return (255 * torch.tensor([(0.35, 0.35, 0.35), *hues])).byte()


def legend(classes: tuple[str, ...], present: Tensor) -> Picture:
    canvas, colours = Image.new("RGB", (140, SIDE + 18), (BACKGROUND,) * 3), class_colours(len(classes)).tolist()
    for row, number in enumerate(present.unique().tolist()):
        name = classes[number - 1] if number else "unlabelled"
        ImageDraw.Draw(canvas).text((6, 20 + 20 * row), name, tuple(colours[number]), ImageFont.load_default(13))
    return np.asarray(canvas)
