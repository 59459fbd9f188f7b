"""The one voxel grid that lifting and rendering share. Volumes are (batch, channels, x, y, z)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ops.geometry import in_picture, inverted, projected, transformed


@dataclass(frozen=True)
class Grid:
    """Centred on the origin in x and y."""

    cells: tuple[int, int, int]
    voxel_size: float
    bottom: float

    @property
    def corner(self) -> tuple[float, float, float]:
        return -self.cells[0] * self.voxel_size / 2, -self.cells[1] * self.voxel_size / 2, self.bottom

    def coarser(self, stride: int) -> "Grid":
        x, y, z = (side // stride for side in self.cells)
        return Grid((x, y, z), self.voxel_size * stride, self.bottom)

    def centres(self, device: torch.device) -> Tensor:
        """Return (voxels, 3), with z fastest."""
        places = torch.cartesian_prod(*(torch.arange(side, device=device) + 0.5 for side in self.cells))
        return places * self.voxel_size + places.new_tensor(self.corner)

    def in_view(self, poses: Tensor, intrinsics: Tensor, size_hw: tuple[int, int]) -> Tensor:
        """From (batch, cameras, …) matrices to (batch, x, y, z): which voxels lie in some camera's picture."""
        centres, seen = self.centres(poses.device), torch.tensor(False, device=poses.device)
        for pose, matrix in zip(poses.unbind(1), intrinsics.unbind(1), strict=True):
            seen = seen | in_picture(*projected(matrix, transformed(inverted(pose), centres)), size_hw)
        return seen.unflatten(1, self.cells)

    def sample(self, volume: Tensor, points: Tensor) -> Tensor:
        """From (batch, rays, samples, 3) to (batch, channels, rays, samples). Outside, the border holds."""
        shares = (points - points.new_tensor(self.corner)) / (points.new_tensor(self.cells) * self.voxel_size)
        places = (2 * shares - 1).flip(-1)
        return F.grid_sample(volume, places[:, None], padding_mode="border", align_corners=False)[:, :, 0]

    def corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """From (points, 3) to the numbers and the weights of the eight voxels that `sample` mixes for each."""
        last = points.new_tensor(self.cells) - 1
        places = ((points - points.new_tensor(self.corner)) / self.voxel_size - 0.5).clamp(min=0).minimum(last)
        lows = places.floor().minimum(last - 1)
        steps = torch.cartesian_prod(*[torch.arange(2, device=points.device)] * 3)
        strides = steps.new_tensor([self.cells[1] * self.cells[2], self.cells[2], 1])
        x, y, z = torch.stack([1 - (places - lows), places - lows], dim=2).unbind(1)
        weights = x[:, :, None, None] * y[:, None, :, None] * z[:, None, None, :]
        return (lows.long() * strides).sum(dim=1, keepdim=True) + (steps * strides).sum(dim=1), weights.flatten(1)


def sample_picture(pictures: Tensor, pixels: Tensor, size_hw: tuple[int, int]) -> Tensor:
    """Read (batch, channels, h, w) at (batch, points, 2) pixels of a picture of `size_hw` that it covers."""
    places = 2 * pixels / pixels.new_tensor(size_hw[::-1]) - 1
    return F.grid_sample(pictures, places[:, None], padding_mode="border", align_corners=False)[:, :, 0]


def lift(
    features: Tensor, poses: Tensor, intrinsics: Tensor, size_hw: tuple[int, int], grid: Grid
) -> tuple[Tensor, Tensor]:
    """Sum one camera's (batch, frames, channels, h, w) over the frames that see each voxel, and count those frames.

    Returns (batch, voxels, channels) and (batch, voxels, 1). Only voxels in view are sampled: about a sixth.
    """
    centres, sums, counts = grid.centres(features.device), [], []
    for own, own_poses, own_intrinsics in zip(features.float(), poses, intrinsics, strict=True):
        pixels, depths = projected(own_intrinsics, transformed(inverted(own_poses), centres))
        seen, total = in_picture(pixels, depths, size_hw), own.new_zeros(len(centres), own.shape[1])
        for frame, frame_pixels, frame_seen in zip(own, pixels, seen, strict=True):
            voxels = frame_seen.nonzero()[:, 0]
            total.index_add_(0, voxels, sample_picture(frame[None], frame_pixels[None, voxels], size_hw)[0].T)
        sums.append(total)
        counts.append(seen.sum(dim=0))
    return torch.stack(sums), torch.stack(counts)[..., None]
