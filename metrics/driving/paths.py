"""Average and final displacement errors, beside those of constant velocity."""

import torch
from torch import Tensor

NAMES = ("path/ade", "path/fde", "constant_velocity/ade", "constant_velocity/fde")
WIDTH = 1 + len(NAMES)


def path_errors(predicted: Tensor, true: Tensor, valid: Tensor, last_step: Tensor) -> Tensor:
    """Return (batch, 5): whether there is a future at all, then the errors.

    `true` and `valid` begin with the present, and `predicted` one step later. The last valid step is the final one.
    """
    steps, valid = torch.arange(1, true.shape[1], device=true.device)[:, None], valid[:, 1:]
    counts, columns = valid.sum(dim=1), []
    for path in (predicted, true[:, :1] + steps * last_step[:, None]):
        distances = (path - true[:, 1:]).norm(dim=2) * valid
        columns += [distances.sum(dim=1) / counts.clamp(min=1), distances.gather(1, (counts[:, None] - 1).clamp(min=0))]
    return torch.column_stack([counts > 0, *columns])


def path_scores(rows: Tensor) -> dict[str, float]:
    scored = rows[rows[:, 0] > 0, 1:]
    return dict(zip(NAMES, scored.mean(dim=0).tolist(), strict=True)) if len(scored) else {}
