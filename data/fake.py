"""One batch over and over, to time a model without its data."""

import itertools
from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl


class RepeatedBatch(pl.LightningDataModule):
    def __init__(self, batch: Any) -> None:
        super().__init__()
        self.batch = batch

    def train_dataloader(self) -> Iterator[Any]:
        return itertools.repeat(self.batch)
