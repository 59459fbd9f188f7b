"""AP and accuracy, pooled and for each generator. Ranking is by logits, since sigmoids saturate into ties."""

import statistics
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from metrics.ranking import average_precision


def _of_group(logits: Tensor, labels: Tensor) -> dict[str, float]:
    """With one class alone, AP is undefined and left out."""
    accuracy = {"accuracy": float(((logits > 0) == labels.bool()).double().mean())}
    return ({"AP": average_precision(logits, labels)} if 0 < labels.sum() < len(labels) else {}) | accuracy


def detection_scores(
    logits: Tensor, labels: Tensor, groups: Tensor, names: Sequence[str], *, pool_reals: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the summary, and the scores of each generator as `<score>/<generator>`.

    `pool_reals` ranks each group that has only generated images against all real ones.
    """
    by_generator, real_logits = {}, logits[labels == 0]
    present, counts = groups.unique(return_counts=True)
    for group, rows in zip(present.tolist(), groups.argsort(stable=True).split(counts.tolist()), strict=True):
        own = _of_group(logits[rows], labels[rows])
        if pool_reals and labels[rows].all() and len(real_logits):
            pooled = torch.cat([logits[rows], real_logits])
            own["AP"] = average_precision(pooled, torch.arange(len(pooled)) < len(rows))
            own["real_per_generated"] = len(real_logits) / len(rows)  # AP depends on it.
        by_generator[names[int(group)]] = own
    summary = _of_group(logits, labels) | {"loss": float(F.binary_cross_entropy_with_logits(logits, labels))}
    if defined := [own["AP"] for own in by_generator.values() if "AP" in own]:
        summary["mAP"] = statistics.fmean(defined)
    summary["mean_accuracy"] = statistics.fmean(own["accuracy"] for own in by_generator.values())
    if len(defined) < len(by_generator):
        summary["groups_without_AP"] = len(by_generator) - len(defined)
    return summary, {f"{key}/{name}": value for name, own in by_generator.items() for key, value in own.items()}
