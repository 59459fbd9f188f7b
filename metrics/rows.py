"""Numbers for each scored example, pooled over the ranks."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Rows(Metric):
    """Computes all rows in the order of their examples' numbers, so that no score depends on who scored what."""

    rows: list[Tensor]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, ids: Tensor, *columns: Tensor) -> None:
        parts = [part.detach().to(self.device).double() for part in (ids, *columns)]
        self.rows.append(torch.column_stack(parts))

    def compute(self) -> Tensor:
        rows = dim_zero_cat(self.rows).cpu()
        return rows[rows[:, 0].argsort(stable=True), 1:]

    def take(self) -> Tensor:
        """Compute and reset. Every rank has to call this, whether or not it had a batch."""
        self.update(torch.zeros(0), torch.zeros(0, self.width))
        rows = self.compute()
        self.reset()
        return rows
