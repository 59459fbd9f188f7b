"""Rigid poses and pinhole cameras, for NumPy arrays and tensors alike.

A pose is a 4 × 4 matrix from a thing's own frame to its parent's. Cameras look along z, with x right and y down.
Pixel centres lie at half-integers, so a picture spans [0, width] × [0, height] and intrinsics simply scale with it.
"""

from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

Array = TypeVar("Array", NDArray[Any], Tensor)
Pose = NDArray[np.float64]
NEAREST_DEPTH = 1e-3


def pose_of(rotation: ArrayLike, translation: ArrayLike) -> Pose:
    pose = np.zeros((*np.shape(translation)[:-1], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def pose_from_quaternion(wxyz: ArrayLike, translation: ArrayLike) -> Pose:
    return pose_of(Rotation.from_quat(np.array(wxyz), scalar_first=True).as_matrix(), translation)


def yaw_pose(angle: float, translation: ArrayLike = (0, 0, 0)) -> Pose:
    """Turn about z, then move."""
    cosine, sine = np.cos(angle), np.sin(angle)
    return pose_of([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], translation)


def inverted(pose: Array) -> Array:
    inverse = pose * 1
    inverse[..., :3, :3] = pose[..., :3, :3].mT
    inverse[..., :3, 3:] = -(pose[..., :3, :3].mT @ pose[..., :3, 3:])
    return inverse


def transformed(pose: Array, points: Array) -> Array:
    """Move (…, points, 3) by (…, 4, 4)."""
    return points @ pose[..., :3, :3].mT + pose[..., None, :3, 3]


def projected(intrinsics: Array, points: Array) -> tuple[Array, Array]:
    """From (…, points, 3) in a camera's frame to pixels and depths. Pixels mean nothing where the depth is below 0."""
    depths = points[..., 2]
    return (points @ intrinsics.mT)[..., :2] / depths[..., None].clip(min=NEAREST_DEPTH), depths


def in_picture(pixels: Array, depths: Array, size_hw: tuple[int, int]) -> Array:
    u, v = pixels[..., 0], pixels[..., 1]
    return (depths > NEAREST_DEPTH) & (u >= 0) & (u <= size_hw[1]) & (v >= 0) & (v <= size_hw[0])


def scaled_intrinsics(intrinsics: Tensor, factor: float) -> Tensor:
    return intrinsics * intrinsics.new_tensor([[factor], [factor], [1]])


def pixel_rays(intrinsics: Tensor, size_hw: tuple[int, int]) -> Tensor:
    """Return (…, height × width, 3): each pixel's point at a depth of 1."""
    rows, columns = torch.meshgrid(*(torch.arange(side).to(intrinsics) + 0.5 for side in size_hw), indexing="ij")
    pixels = torch.stack([columns, rows, torch.ones_like(rows)], dim=2).flatten(0, 1)
    return pixels @ torch.linalg.inv_ex(intrinsics)[0].mT
