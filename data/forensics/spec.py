"""What a detector of generated images needs to know of its data, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

REAL, GENERATED = 0, 1


@dataclass(frozen=True)
class ImageSpec:
    input_size: int
    resize_to: int  # The shorter side, before cropping.


class ImageBatch(NamedTuple):
    ids: Tensor
    images: Tensor  # (batch, 3, size, size), uint8.
    labels: Tensor
    generators: Tensor  # Numbers of the DataModule's `generators`.
