"""Sparse 3D convolution in plain PyTorch: for each offset, gather, multiply and add."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

CENTRE = 13
# x varies fastest, as in the official kernels.
OFFSETS = [(x, y, z) for z, y, x in itertools.product((-1, 0, 1), repeat=3)]
# Rows gathered at once. On a CPU, pieces that stay in the cache are quicker.
PIECE_VALUES = {"cpu": 1 << 18}


@dataclass(frozen=True)
class KernelMap:
    """For each offset, which input rows reach which output rows. Within one offset, no row comes twice."""

    pairs: Sequence[tuple[int, Tensor, Tensor]]
    inputs: int
    outputs: int
    has_centre: bool = False  # Every row also reaches itself.

    def transposed(self) -> "KernelMap":
        pairs = [(offset, targets, sources) for offset, sources, targets in self.pairs]
        return KernelMap(pairs, self.outputs, self.inputs, self.has_centre)


def _packed(coordinates: Tensor) -> tuple[Tensor, list[int]]:
    """Return a key for each row and the step of each axis. A margin keeps neighbours from wrapping around."""
    low, high = coordinates.aminmax(dim=0)
    _, x, y, z = (high - low + 3).tolist()
    steps = [x * y * z, y * z, z, 1]
    return ((coordinates - low + 1) * coordinates.new_tensor(steps)).sum(dim=1), steps[1:]


class Level:
    """Distinct voxels as rows of (scan, x, y, z). Its maps are made once, and serve all its convolutions."""

    def __init__(self, coordinates: Tensor) -> None:
        self.coordinates = coordinates.long()

    @cached_property
    def neighbours(self) -> KernelMap:
        unsorted, steps = _packed(self.coordinates)
        keys, rows = unsorted.sort()
        pairs = []
        for offset, shift in enumerate(OFFSETS[:CENTRE]):
            wanted = keys + sum(step * along for step, along in zip(steps, shift, strict=True))
            places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
            found = (keys[places] == wanted).nonzero()[:, 0]
            sources, targets = rows[places[found]], rows[found]
            pairs += [(offset, sources, targets), (len(OFFSETS) - 1 - offset, targets, sources)]
        return KernelMap(pairs, len(keys), len(keys), has_centre=True)

    @cached_property
    def coarser(self) -> tuple["Level", KernelMap]:
        """The level of the parents, and the map down to them."""
        halved = torch.cat([self.coordinates[:, :1], self.coordinates[:, 1:] >> 1], dim=1)
        keys, parents = _packed(halved)[0].unique(return_inverse=True)
        coordinates = halved.new_empty(len(keys), 4).index_put_((parents,), halved)
        corners = ((self.coordinates[:, 1:] & 1) * halved.new_tensor([1, 2, 4])).sum(dim=1)
        children = [(corners == corner).nonzero()[:, 0] for corner in range(8)]
        pairs = [(corner, own, parents[own]) for corner, own in enumerate(children)]
        return Level(coordinates), KernelMap(pairs, len(halved), len(keys))


def _pieces(kernel_map: KernelMap, kernel: Tensor) -> list[tuple[int, Tensor, Tensor]]:
    rows = max(PIECE_VALUES.get(kernel.device.type, 1 << 40) // max(kernel.shape[1:]), 1)
    return [
        (offset, *piece)
        for offset, sources, targets in kernel_map.pairs
        for piece in zip(sources.split(rows), targets.split(rows), strict=True)
    ]


class _Convolution(torch.autograd.Function):
    """Saves its input alone. Autograd would keep a gathered copy for every offset."""

    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor, kernel_map: KernelMap) -> Tensor:
        context.save_for_backward(features, kernel)
        context.kernel_map = kernel_map
        if kernel_map.has_centre:
            output = features @ kernel[CENTRE]
        else:
            output = features.new_zeros(kernel_map.outputs, kernel.shape[2])
        for offset, sources, targets in _pieces(kernel_map, kernel):
            output.index_add_(0, targets, features.index_select(0, sources) @ kernel[offset])
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, to_output: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, kernel), kernel_map, to_output = context.saved_tensors, context.kernel_map, to_output.contiguous()
        to_kernel = torch.zeros_like(kernel)
        if kernel_map.has_centre:
            to_features, to_kernel[CENTRE] = to_output @ kernel[CENTRE].T, features.T @ to_output
        else:
            to_features = torch.zeros_like(features)
        for offset, sources, targets in _pieces(kernel_map, kernel):
            reached = to_output.index_select(0, targets)
            to_kernel[offset].addmm_(features.index_select(0, sources).T, reached)
            to_features.index_add_(0, sources, reached @ kernel[offset].T)
        return to_features, to_kernel, None


def convolve(features: Tensor, kernel: Tensor, kernel_map: KernelMap) -> Tensor:
    """From (inputs, channels) through an (offsets, channels, new channels) kernel, in the kernel's precision."""
    with torch.autocast(features.device.type, enabled=False):
        return _Convolution.apply(features.to(kernel.dtype).contiguous(), kernel, kernel_map)
