"""Counting what a piece of PyTorch code asks of the device. The counts are the same on every run."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Operators whose result, or its shape, has to come back to the host before it can go on.
_WAITS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "is_nonzero",
    "_unique2",
    "unique_consecutive",
    "nms",
}


class OperatorCount(TorchDispatchMode):
    """Counts calls of ATen operators, forward and backward, views included."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self.host_reads: list[str] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        name = operator.overloadpacket.__name__
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
        if name in _WAITS or (by_mask and any(index is not None and index.dtype == torch.bool for index in args[1])):
            self.host_reads.append(name)
        return operator(*args, **(kwargs or {}))
