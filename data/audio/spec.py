"""What an audio model needs to know of its data, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


@dataclass(frozen=True)
class AudioSpec:
    frames: int


class AudioBatch(NamedTuple):
    ids: Tensor
    spectrograms: Tensor  # (batch, frames, 80), standardised.
