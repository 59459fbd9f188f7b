"""Which pixel of a sensor goes where in a model's input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class PixelGrid:
    """A sensor, shrunk by `scale` and laid into the top left of a frame of `size_hw`.

    Shrinking drops rows and columns, as in training; adding them up would give counts that a model has never seen.
    """

    sensor_hw: tuple[int, int]
    size_hw: tuple[int, int]
    scale: float = 1.0

    @classmethod
    def fitting(cls, sensor_hw: tuple[int, int], size_hw: tuple[int, int]) -> "PixelGrid":
        if (sensor_hw[0] // 2, sensor_hw[1] // 2) == size_hw:
            return cls(sensor_hw, size_hw, 0.5)
        return cls(sensor_hw, size_hw, min(1.0, size_hw[0] / sensor_hw[0], size_hw[1] / sensor_hw[1]))

    @property
    def is_identity(self) -> bool:
        return self.sensor_hw == self.size_hw

    def _kept(self, axis: int) -> NDArray[np.int64]:
        places = ((np.arange(self.size_hw[axis]) + 0.5) / self.scale).astype(np.int64)
        return places[places < self.sensor_hw[axis]]

    @cached_property
    def _offsets(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """What each row and each column adds to a pixel's place in the frame. Dropped ones make it negative."""
        rows, columns = (np.full(side, -(1 << 29), np.int32) for side in self.sensor_hw)
        for axis, (offsets, stride) in enumerate(((rows, self.size_hw[1]), (columns, 1))):
            kept = self._kept(axis)
            offsets[kept] = np.arange(len(kept)) * stride
        return rows, columns

    def pixels(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.int32]:
        """Return `row * width + column` in the frame, or a negative number for an event that is dropped."""
        if self.is_identity:
            return y.astype(np.int32) * self.size_hw[1] + x.astype(np.int32)
        return self._offsets[0].take(y) + self._offsets[1].take(x)

    def resample(self, frame: NDArray[Any]) -> NDArray[Any]:
        """Bring a (channels, height, width) tensor of the sensor's size to the frame's."""
        if self.is_identity:
            return frame
        kept = frame[:, self._kept(0)][:, :, self._kept(1)]
        return np.pad(
            kept, [(0, 0), *((0, want - got) for want, got in zip(self.size_hw, kept.shape[1:], strict=True))]
        )
