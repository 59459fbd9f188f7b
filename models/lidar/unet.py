"""Sparse U-Nets (Choy et al., CVPR 2019) as BEVContrast uses them. Names are those of the official checkpoints."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ops.lidar.sparse import KernelMap, Level, convolve


class Size(NamedTuple):
    stem_convolutions: int
    down_widths: tuple[int, ...]
    down_blocks: tuple[int, ...]
    up_widths: tuple[int, ...]
    up_blocks: int


SIZES = {
    "unet18": Size(2, (32, 64, 128, 256), (2, 2, 2, 2), (256, 128, 96, 96), 2),
    "unet34": Size(1, (32, 64, 128, 256), (2, 3, 4, 6), (256, 128, 96, 96), 2),
    "small": Size(1, (16, 32), (1, 1), (32, 32), 1),
}


class Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, offsets: int) -> None:
        super().__init__()
        shape, bound = (offsets, inputs, outputs)[offsets == 1 :], 1 / math.sqrt(inputs * offsets)
        self.kernel = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def forward(self, features: Tensor, kernel_map: KernelMap) -> Tensor:
        return features @ self.kernel if self.kernel.ndim == 2 else convolve(features, self.kernel, kernel_map)


class Layers(nn.ModuleList):
    """Layers that all work on one kernel map."""

    def forward(self, features: Tensor, kernel_map: KernelMap) -> Tensor:
        for layer in self:
            features = layer(features, kernel_map) if isinstance(layer, Convolution | Block) else layer(features)
        return features


def _unit(inputs: int, outputs: int, offsets: int) -> list[nn.Module]:
    return [Convolution(inputs, outputs, offsets), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.net = Layers([*_unit(inputs, outputs, 27), *_unit(outputs, outputs, 27)[:2]])
        self.downsample = Layers(_unit(inputs, outputs, 1)[:2] if inputs != outputs else [])

    def forward(self, features: Tensor, kernel_map: KernelMap) -> Tensor:
        return self.net(features, kernel_map).add_(self.downsample(features, kernel_map)).relu_()


class Resampling(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.net = Layers(_unit(inputs, outputs, 8))

    def forward(self, features: Tensor, kernel_map: KernelMap) -> Tensor:
        return self.net(features, kernel_map)


def _blocks(inputs: int, outputs: int, count: int) -> list[Block]:
    return [Block(outputs if number else inputs, outputs) for number in range(count)]


class SparseUNet(nn.Module):
    def __init__(self, channels: int, size: Size) -> None:
        super().__init__()
        width, skips = size.down_widths[0], []
        self.depth, self.width = len(size.down_widths), size.up_widths[-1]
        self.stem = Layers([*_unit(channels, width, 27), *(_unit(width, width, 27) * (size.stem_convolutions - 1))])
        for number, (wanted, count) in enumerate(zip(size.down_widths, size.down_blocks, strict=True), start=1):
            self.add_module(f"stage{number}", nn.ModuleList([Resampling(width, width), *_blocks(width, wanted, count)]))
            skips.append(width)
            width = wanted
        for number, wanted in enumerate(size.up_widths, start=1):
            blocks = Layers(_blocks(wanted + skips.pop(), wanted, size.up_blocks))
            self.add_module(f"up{number}", nn.ModuleList([Resampling(width, wanted), blocks]))
            width = wanted

    def forward(self, coordinates: Tensor, features: Tensor) -> Tensor:
        """From rows of (scan, x, y, z) and their features to (voxels, width)."""
        scans = coordinates[:, :1].long().expand(-1, 3)
        lowest = torch.zeros_like(coordinates[:, 1:]).scatter_reduce(
            0, scans, coordinates[:, 1:], "amin", include_self=False
        )
        level, skips = Level(torch.cat([coordinates[:, :1], coordinates[:, 1:] - lowest.gather(0, scans)], dim=1)), []
        features = self.stem(features, level.neighbours)
        for number in range(1, self.depth + 1):
            skips.append((level, features))
            down, *blocks = self.get_submodule(f"stage{number}").children()
            level, to_parents = level.coarser
            features = down(features, to_parents)
            for block in blocks:
                features = block(features, level.neighbours)
        for number in range(1, self.depth + 1):
            (level, skip), (up, rest) = skips.pop(), self.get_submodule(f"up{number}").children()
            features = rest(torch.cat([up(features, level.coarser[1].transposed()), skip], dim=1), level.neighbours)
        return features
