"""Pooling voxels into bird's-eye-view cells, aligning two scans, and contrasting their cells. No map is ever dense."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Cells(NamedTuple):
    keys: Tensor  # Sorted places in a [scan, y, x] map.
    features: Tensor


class Matches(NamedTuple):
    """Cells of scan b, each with the four cells of scan a around the same place."""

    cells: Tensor
    corners: Tensor  # (matches, 4)
    weights: Tensor  # Bilinear, and 0 for a corner that is empty.

    def drawn(self, most: int, generator: torch.Generator | None = None) -> "Matches":
        chosen = torch.randperm(len(self.cells), generator=generator)[:most].to(self.cells.device)
        return Matches(*(part[chosen] for part in self))


@dataclass(frozen=True)
class BevGrid:
    """Centred on the sensor. Its half-extent is exactly `side × voxels_per_cell × voxel_size / 2`."""

    voxel_size: float
    voxels_per_cell: int
    side: int

    def _key(self, scans: Tensor, xy: Tensor) -> tuple[Tensor, Tensor]:
        inside = ((xy >= 0) & (xy < self.side)).all(dim=-1)
        return (scans * self.side + xy[..., 1]) * self.side + xy[..., 0], inside

    def pool(self, coordinates: Tensor, features: Tensor) -> Cells:
        """Average the voxels of each cell over all heights. Coordinates are rows of (scan, x, y, z), unshifted."""
        xy = (2 * coordinates[:, 1:3].long() + self.side * self.voxels_per_cell) // (2 * self.voxels_per_cell)
        keys, inside = self._key(coordinates[:, 0].long(), xy)
        # Voxels outside share one more cell, which spares a copy of the features.
        keys, cells, counts = keys.masked_fill(~inside, -1).unique(return_inverse=True, return_counts=True)
        means = features.new_zeros(len(keys), features.shape[1]).index_add(0, cells, features) / counts[:, None]
        return Cells(keys[keys >= 0], means[keys >= 0])

    def match(self, a: Cells, b: Cells, b_to_a: Tensor) -> Matches:
        """`b_to_a` is (scans, 4, 4). In float64 and in cells, so that no motion gives exactly the same cell."""
        scans, xy = b.keys // self.side**2, torch.stack([b.keys % self.side, b.keys // self.side % self.side], dim=1)
        motion, middle = b_to_a.double()[scans], (self.side - 1) / 2
        shift = motion[:, :2, 3] / (self.voxel_size * self.voxels_per_cell)
        places = (motion[:, :2, :2] * (xy.double() - middle)[:, None]).sum(dim=2) + shift + middle
        around = places.floor()[:, None] + places.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
        keys, inside = self._key(scans[:, None], around.long())
        corners = torch.searchsorted(a.keys, keys)
        occupied = inside & (F.pad(a.keys, (0, 1), value=-1)[corners] == keys)
        weights = (1 - (around - places[:, None]).abs()).prod(dim=2) * occupied
        cells = (weights > 0).any(dim=1).nonzero()[:, 0]
        return Matches(cells, (corners * occupied)[cells], weights[cells].to(a.features.dtype))


def matched_features(a: Cells, b: Cells, matches: Matches) -> tuple[Tensor, Tensor]:
    corners = a.features.index_select(0, matches.corners.flatten()).view(len(matches.cells), 4, a.features.shape[1])
    return (corners * matches.weights[..., None]).sum(dim=1), b.features.index_select(0, matches.cells)


def contrast(keys: Tensor, queries: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Return InfoNCE and the top-1 accuracy. With fewer than two matches they are 0, but still part of the graph."""
    if len(keys) < 2:
        return 0 * (keys.sum() + queries.sum()), keys.new_zeros(())
    with torch.autocast(keys.device.type, enabled=False):
        logits = F.normalize(keys.float(), dim=1) @ F.normalize(queries.float(), dim=1).T / temperature
    own = torch.arange(len(keys), device=keys.device)
    return F.cross_entropy(logits, own), (logits.argmax(dim=1) == own).float().mean()
