"""What a LiDAR model needs to know of its data, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


@dataclass(frozen=True)
class LidarSpec:
    examples: str  # pairs or labelled.
    classes: tuple[str, ...]  # Class 1 is the first; 0 is ignored.
    voxel_size: float
    channels: int
    voxels_per_cell: int
    grid_side: int


class Voxels(NamedTuple):
    coordinates: Tensor  # Rows of (scan, x, y, z), unshifted.
    features: Tensor


class PairBatch(NamedTuple):
    ids: Tensor
    earlier: Voxels
    later: Voxels
    later_to_earlier: Tensor  # (pairs, 4, 4), between the augmented frames.


class LabelledBatch(NamedTuple):
    ids: Tensor
    voxels: Voxels
    point_voxels: Tensor  # For each labelled point, the voxel that it takes its prediction from.
    point_labels: Tensor
