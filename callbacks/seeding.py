"""The model's own randomness, such as dropout, as a function of (seed, batch, rank)."""

import random
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from core.seeds import derive_seed


def seed_globals(*key: int | str) -> None:
    seed = derive_seed(*key)
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


class Seeding(pl.Callback):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int) -> None:
        part = index % trainer.accumulate_grad_batches
        seed_globals(self.seed, "train", trainer.global_rank, trainer.global_step, part)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        seed_globals(self.seed, "score", trainer.global_rank)

    on_test_start = on_validation_start
