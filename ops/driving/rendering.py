"""Rendering a volume along a camera's rays, and warping one picture into another by its depth."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ops.driving.grid import Grid, sample_picture
from ops.geometry import in_picture, inverted, pixel_rays, projected, transformed

FREE_MARGIN_M = 1 / 3


class Marched(NamedTuple):
    depth: Tensor  # (batch, rays)
    weights: Tensor  # (batch, rays, samples)

    def free_space(self, depths: Tensor) -> Tensor:
        """The mean weight of the samples in front of the surface."""
        in_front = depths < self.depth[..., None] - FREE_MARGIN_M
        return (self.weights * in_front).sum() / in_front.sum().clamp(min=1)

    def feature_weights(self) -> Tensor:
        """Half of a ray's feature is its samples' mean, and half that of its heaviest sample."""
        peaks = torch.zeros_like(self.weights).scatter_(-1, self.weights.argmax(dim=-1, keepdim=True), 1)
        return (self.weights + peaks) / 2


def march(occupancy: Tensor, depths: Tensor) -> Marched:
    """`occupancy` is (batch, rays, samples). Weights come from a clamped sum."""
    reached = F.pad(occupancy[..., :-1].cumsum(dim=-1).clamp(max=1), (0, 1), value=1)
    weights = torch.cat([reached[..., :1], reached.diff(dim=-1)], dim=-1)
    return Marched(weights @ depths, weights)


def as_rows(volume: Tensor) -> Tensor:
    """From (batch, channels, x, y, z) to (batch, voxels, channels)."""
    return volume.flatten(2).mT.contiguous()


def render(
    occupancy: Tensor,
    rows: Tensor | None,
    grid: Grid,
    pose: Tensor,
    intrinsics: Tensor,
    size_hw: tuple[int, int],
    depths: Tensor,
) -> tuple[Marched, Tensor]:
    """Also return (batch, channels, h, w) features, from the voxels' `rows`.

    `intrinsics` are for a picture of `size_hw`, and `depths` along z.
    """
    directions = pixel_rays(intrinsics, size_hw) @ pose[:, :3, :3].mT
    points = pose[:, None, None, :3, 3] + directions[:, :, None] * depths[:, None]
    along = grid.sample(occupancy, points)[:, 0]
    marched = march(along, depths)
    if rows is None:
        return marched, along.new_zeros(len(along), 0, *size_hw)
    # Once a ray is used up, its further samples have neither weight nor gradient.
    needed = F.pad(along[..., :-1].cumsum(dim=-1), (1, 0)) <= 1
    voxels, shares = grid.corners(points[needed])
    voxels += needed.nonzero()[:, :1] * rows.shape[1]
    shares = shares * marched.feature_weights()[needed][:, None]
    starts = F.pad(needed.sum(dim=-1).flatten().cumsum(dim=0), (1, -1)) * voxels.shape[1]
    # One weighted sum of voxels for each ray: several times as fast as sampling, and no sample's features are stored.
    sums = F.embedding_bag(
        voxels.flatten(), rows.flatten(0, 1), starts, mode="sum", per_sample_weights=shares.flatten()
    )
    return marched, sums.view(len(rows), *size_hw, -1).movedim(3, 1)


def with_solid_floor(occupancy: Tensor) -> Tensor:
    return F.pad(occupancy[..., 1:], (1, 0), value=1)


def unprojected(depth: Tensor, intrinsics: Tensor, pose: Tensor) -> Tensor:
    """From a (batch, 1, h, w) depth map to (batch, h × w, 3) points in the pose's parent frame."""
    return transformed(pose, pixel_rays(intrinsics, (depth.shape[2], depth.shape[3])) * depth.flatten(1)[..., None])


def warped(source: Tensor, points: Tensor, intrinsics: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
    """Return what the source camera shows at a point for each pixel, and where it sees those points at all."""
    size_hw = source.shape[2], source.shape[3]
    pixels, depths = projected(intrinsics, transformed(inverted(pose), points))
    seen = in_picture(pixels, depths, size_hw).unflatten(1, (1, *size_hw))
    return sample_picture(source, pixels, size_hw).unflatten(2, size_hw), seen.to(source.dtype)
