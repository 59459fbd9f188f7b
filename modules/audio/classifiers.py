"""Small classifiers on frozen embeddings. Each is chosen on the validation split, and returns its test score."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from core.protocols import Split
from core.seeds import derive_seed
from metrics.ranking import average_precision

HIDDEN, BATCH, LEARNING_RATE = 1024, 1024, 1e-4
VALIDATE_EVERY, PATIENCE = 3, 20
DROPOUTS = (0.1, 0.25)
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)


@dataclass(frozen=True)
class Problem:
    features: Mapping[Split, Tensor]
    targets: Mapping[Split, Tensor]  # (clips, classes) of zeros and ones.
    multilabel: bool

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (F.binary_cross_entropy_with_logits if self.multilabel else F.cross_entropy)(logits, targets)

    @torch.no_grad()
    def score(self, classifier: nn.Module, split: Split) -> float:
        """Accuracy, or with several labels for a clip the mean AP of the classes that occur."""
        logits, targets = classifier.eval()(self.features[split]).cpu(), self.targets[split].cpu()
        if not self.multilabel:
            return float((logits.argmax(dim=1) == targets.argmax(dim=1)).double().mean())
        by_class = [
            average_precision(own, truth) for own, truth in zip(logits.T, targets.T, strict=True) if truth.any()
        ]
        return sum(by_class) / max(len(by_class), 1)


def _fit_mlp(problem: Problem, dropout: float, epochs: int, seed: int) -> tuple[float, float]:
    torch.manual_seed(seed)
    features, targets = problem.features["train"], problem.targets["train"]
    layers = nn.Linear(features.shape[1], HIDDEN), nn.BatchNorm1d(HIDDEN), nn.Dropout(dropout), nn.ReLU()
    classifier = nn.Sequential(*layers, nn.Linear(HIDDEN, targets.shape[1])).to(features.device)
    optimizer = torch.optim.Adam(classifier.parameters(), LEARNING_RATE, fused=True)
    best, best_score, stale = classifier, -math.inf, 0
    for epoch in range(1, epochs + 1):
        classifier.train()
        for batch in torch.randperm(len(features), device=features.device).split(BATCH):
            if len(batch) > 1:  # Batch norm needs two.
                optimizer.zero_grad()
                problem.loss(classifier(features[batch]), targets[batch]).backward()
                optimizer.step()
        if epoch % VALIDATE_EVERY == 0 or epoch == epochs:
            stale += 1
            if (score := problem.score(classifier, "val")) > best_score:
                best, best_score, stale = copy.deepcopy(classifier), score, 0
            if stale >= PATIENCE:
                break
    return best_score, problem.score(best, "test")


def mlp_scores(problem: Problem, repeats: int, epochs: int, seed: int) -> Iterator[float]:
    """Yield each repeat's score. The first chooses the dropout for all."""
    tried = {dropout: _fit_mlp(problem, dropout, epochs, derive_seed(seed, 0)) for dropout in DROPOUTS}
    dropout = max(tried, key=lambda own: tried[own][0])
    yield tried[dropout][1]
    yield from (_fit_mlp(problem, dropout, epochs, derive_seed(seed, repeat))[1] for repeat in range(1, repeats))


def _fit_linear(problem: Problem, penalty: float) -> tuple[float, float]:
    features, targets = problem.features["train"], problem.targets["train"]
    layer = nn.Linear(features.shape[1], targets.shape[1], device=features.device)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = problem.loss(layer(features), targets) + penalty * layer.weight.square().sum() / 2
        loss.backward()
        return loss

    optimizer.step(objective)
    return problem.score(layer, "val"), problem.score(layer, "test")


def linear_score(problem: Problem) -> float:
    """Logistic regression on standardised features. It is convex, so there is nothing to repeat."""
    deviation, mean = torch.std_mean(problem.features["train"], dim=0)
    features = {split: (own - mean) / (deviation + 1e-6) for split, own in problem.features.items()}
    scaled = Problem(features, problem.targets, problem.multilabel)
    return max((_fit_linear(scaled, penalty) for penalty in PENALTIES), key=lambda scores: scores[0])[1]
