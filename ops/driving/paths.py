"""Paths as tokens, and as mixtures of Gaussians. Positions are (…, 2) in metres."""

import torch
from torch import Tensor
from torch.nn import functional as F

BINS, BIN_M = 512, 0.5
LOG_DEVIATIONS, MAX_CORRELATION = (-1.609, 5.0), 0.5


def to_bins(positions: Tensor) -> Tensor:
    return (positions / BIN_M + BINS / 2).floor().clamp(0, BINS - 1).long()


def lower_edges(bins: Tensor) -> Tensor:
    return (bins - BINS / 2) * BIN_M


def best_bins(logits: Tensor) -> Tensor:
    """Logits are (…, 1024), with x's bins first."""
    return logits.unflatten(-1, (2, BINS)).argmax(dim=-1)


def token_loss(logits: Tensor, bins: Tensor) -> Tensor:
    losses = F.cross_entropy(logits.float().reshape(-1, BINS), bins.flatten(), reduction="none")
    return losses.view_as(bins).sum(dim=-1)


def mixture_nll(mixture: Tensor, target: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest mode's negative log-likelihood, without log 2π, and that mode.

    `mixture` is (batch, modes, steps, 5): x, y, their log deviations, and their correlation.
    """
    distances = ((mixture[..., :2].detach() - target[:, None]).norm(dim=-1) * valid[:, None]).sum(dim=-1)
    modes = distances.argmin(dim=1)
    best = mixture[torch.arange(len(modes), device=modes.device), modes]
    logs, correlation = best[..., 2:4].clamp(*LOG_DEVIATIONS), best[..., 4].clamp(-MAX_CORRELATION, MAX_CORRELATION)
    x, y = ((target - best[..., :2]) / logs.exp()).unbind(dim=-1)
    spread = 1 - correlation.square()
    losses = logs.sum(dim=-1) + spread.log() / 2 + (x.square() + y.square() - 2 * correlation * x * y) / (2 * spread)
    return (losses * valid).sum(dim=1), modes
