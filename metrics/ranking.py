"""Average precision of one ranking."""

import torch
from torch import Tensor


def average_precision(scores: Tensor, positive: Tensor) -> float:
    """Σ (Rₙ − Rₙ₋₁) · Pₙ over descending distinct scores. torchmetrics would tie logits by taking their sigmoid."""
    ordered, order = scores.sort(descending=True)
    seen = torch.unique_consecutive(ordered, return_counts=True)[1].cumsum(0)
    hits = positive[order].double().cumsum(0)[seen - 1]
    return float((hits.diff(prepend=hits.new_zeros(1)) * hits / seen).sum() / hits[-1])
