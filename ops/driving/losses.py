"""Distances between pictures, and the regularisers of depth and occupancy. Maps are (batch, channels, h, w)."""

import torch
from torch import Tensor
from torch.nn import functional as F

SCALES = 3


def _box_mean(maps: Tensor) -> Tensor:
    """3 × 3, as two sums of shifted views, which is quicker than pooling."""
    rows = maps[..., :-2, :] + maps[..., 1:-1, :] + maps[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def ssim_distance(a: Tensor, b: Tensor) -> Tensor:
    a, b = (F.pad(maps, (1, 1, 1, 1), "reflect") for maps in (a, b))
    mean_a, mean_b = _box_mean(a), _box_mean(b)
    product, squares = mean_a * mean_b, mean_a.square() + mean_b.square()
    covariance, variances = _box_mean(a * b) - product, _box_mean(a.square() + b.square()) - squares
    similarity = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    return ((1 - similarity) / 2).clamp(0, 1)


def photometric(a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    return mask * (0.85 * ssim_distance(a, b) + 0.15 * (a - b).abs()).mean(dim=1, keepdim=True)


def multiscale(a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    total = photometric(a, b, mask)
    for _ in range(SCALES - 1):
        a, b, mask = F.avg_pool2d(a, 2), F.avg_pool2d(b, 2), -F.max_pool2d(-mask, 2)
        total = total + F.interpolate(photometric(a, b, mask), total.shape[2:])
    return total / SCALES


def smoothness(disparity: Tensor, picture: Tensor) -> Tensor:
    """Changes of disparity, which count for less across the picture's edges."""
    along_y, along_x = (
        disparity.diff(dim=axis).abs() * (-picture.diff(dim=axis).abs().mean(dim=1, keepdim=True)).exp()
        for axis in (2, 3)
    )
    return F.pad(along_x, (0, 1)) + F.pad(along_y, (0, 0, 0, 1))


def total_variation(occupancy: Tensor) -> Tensor:
    """Of the logarithm, from (batch, x, y, z) to (batch,)."""
    values = (occupancy + 1e-5).log()
    here = values[:, :-1, :-1, :-1]
    neighbours = values[:, 1:, :-1, :-1], values[:, :-1, 1:, :-1], values[:, :-1, :-1, 1:]
    return torch.stack([other - here for other in neighbours]).square().sum(dim=0).add(1e-5).sqrt().mean(dim=(1, 2, 3))


def as_disparity(depth: Tensor, near: float, far: float) -> Tensor:
    return ((1 / depth - 1 / far) / (1 / near - 1 / far)).clamp(0, 1)


def as_depth(disparity: Tensor, near: float, far: float) -> Tensor:
    return 1 / (1 / far + disparity * (1 / near - 1 / far))


def standardised_within(maps: Tensor, mask: Tensor) -> Tensor:
    """Cameras differ in exposure, so each colour gets a mean of 0 and a deviation of 1 where they overlap."""
    share = mask / mask.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    centred = maps - (share * maps).sum(dim=(2, 3), keepdim=True)
    return centred / ((share * centred.square()).sum(dim=(2, 3), keepdim=True) + 1e-4).sqrt()
