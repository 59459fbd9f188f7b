"""Detections from mirrored and time-flipped views. Rows are x, y, w, h, class, objectness, class score."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import batched_nms

Rows = NDArray[np.float32]


def as_rows(detections: Tensor) -> Rows:
    """From what `suppress` returns."""
    rows = detections.numpy()
    return np.concatenate([rows[:, :2], rows[:, 2:4] - rows[:, :2], rows[:, [6, 4, 5]]], axis=1)


def mirrored(rows: Rows, width: int) -> Rows:
    return np.column_stack([width - 1 - rows[:, 0] - rows[:, 2], rows[:, 1:]])


def merge(views: Sequence[Rows], confidence_threshold: float, nms_threshold: float) -> Rows:
    """Pool one frame's views and suppress. Survivors keep their own coordinates and scores."""
    pooled = np.concatenate(views)
    rows = torch.from_numpy(pooled[pooled[:, 5] * pooled[:, 6] >= confidence_threshold])
    corners = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], dim=1)
    return rows[batched_nms(corners, rows[:, 5] * rows[:, 6], rows[:, 4], nms_threshold)].numpy()
