"""A ResNet-18 pyramid over the voxel grid, in three dimensions or with height folded into the channels."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from models.driving.encoders import conv_unit

_LAYERS: dict[int, Any] = {2: (nn.Conv2d, nn.BatchNorm2d), 3: (nn.Conv3d, nn.BatchNorm3d)}
LEVELS = 4


def _normed(axes: int, inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    convolution, norm = _LAYERS[axes]
    return nn.Sequential(convolution(inputs, outputs, kernel, stride, kernel // 2, bias=False), norm(outputs))


class BasicBlock(nn.Module):
    def __init__(self, axes: int, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first, self.second = _normed(axes, inputs, outputs, 3, stride), _normed(axes, outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if (inputs, stride) == (outputs, 1) else _normed(axes, inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.second(self.first(maps).relu_()) + self.shortcut(maps)).relu_()


def residual_blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(BasicBlock(2, width, width) for _ in range(count)))


def fold_height(volume: Tensor) -> Tensor:
    return volume.movedim(4, 2).flatten(1, 2) if volume.ndim == 5 else volume


class Pyramid(nn.Module):
    """Returns four levels, finest first, of 1, 2, 4 and 8 times the input's channels."""

    def __init__(self, axes: int, channels: int) -> None:
        super().__init__()
        self.widths, self.mode = (
            [channels << level for level in range(LEVELS)],
            "trilinear" if axes == 3 else "bilinear",
        )
        stem = _normed(axes, channels, 2 * channels, 7, 2), nn.ReLU(inplace=True)
        self.down = nn.ModuleList(
            nn.Sequential(
                *(stem if number == 0 else ()),
                BasicBlock(axes, narrow if number else wide, wide, 2 if number else 1),
                BasicBlock(axes, wide, wide),
            )
            for number, (narrow, wide) in enumerate(zip(self.widths, self.widths[1:], strict=False))
        )
        self.up = nn.ModuleList(_LAYERS[axes][0](2 * narrow, narrow, 1, bias=False) for narrow in self.widths[:-1])

    def forward(self, maps: Tensor) -> list[Tensor]:
        levels = [maps]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        for level in reversed(range(LEVELS - 1)):
            # A 1 × 1 convolution commutes with interpolation, and has fewer cells to work on before it.
            enlarged = F.interpolate(self.up[level](levels[level + 1]), levels[level].shape[2:], mode=self.mode)
            levels[level] = levels[level] + F.instance_norm(enlarged)
        return levels


class VolumePyramid(nn.Module):
    def __init__(self, channels: int, height: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(3, channels)
        self.folded_widths = [width * -(-height // 2**level) for level, width in enumerate(self.pyramid.widths)]

    def forward(self, volume: Tensor) -> tuple[Tensor, list[Tensor]]:
        levels = self.pyramid(volume)
        return levels[0], levels


class FlatPyramid(nn.Module):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.fold, self.pyramid = conv_unit(channels * height, width, 1), Pyramid(2, width)
        self.unfold, self.folded_widths = nn.Conv2d(width, channels * height, 1), self.pyramid.widths

    def forward(self, volume: Tensor) -> tuple[Tensor, list[Tensor]]:
        levels = self.pyramid(self.fold(fold_height(volume)))
        return self.unfold(levels[0]).unflatten(1, (volume.shape[1], -1)).movedim(2, 4), levels
