"""The base of a LightningModule that scores validation and test data in one way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist

from core.errors import UserError
from core.protocols import Split
from data.examples import ExampleDataModule
from metrics.rows import Rows
from modules.optimizer import OptimizerFactory

POOL_EVERY = 100  # Steps.


@contextmanager
def _on_all_ranks() -> Iterator[None]:
    """What is wrong with pooled data is wrong on every rank, so it is shown once and all leave in order."""
    try:
        yield
    except UserError as error:
        error.on_all_ranks = True
        raise


class ScoredModule(pl.LightningModule, ABC):
    def __init__(self, optimizer: OptimizerFactory, row_width: int) -> None:
        super().__init__()
        self.make_optimizer, self.rows = optimizer, Rows(row_width)

    @abstractmethod
    def score_batch(self, batch: Any) -> Any:
        """Add a row to `self.rows` for each example, and return what `draw` needs."""

    @abstractmethod
    def scores(self, rows: torch.Tensor) -> Mapping[str, float]:
        """From all ranks' rows, without the examples' numbers."""

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        return self.make_optimizer(self)

    def validation_step(self, batch: Any) -> Any:
        return None if batch is None else self.score_batch(batch)

    def test_step(self, batch: Any) -> Any:
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_train_batch_end(self, *arguments: Any) -> None:
        if self.global_step % POOL_EVERY == 0:
            self._pool_unreadable()

    @_on_all_ranks()
    def _pool_unreadable(self) -> None:
        """So that the first rank names all ranks' files, and their limit holds for the whole run."""
        if self.trainer.world_size > 1 and isinstance(self.data, ExampleDataModule):
            everyones: list[Any] = [None] * self.trainer.world_size
            dist.all_gather_object(everyones, {split: own.problems for split, own in self.data.skipped.items()})
            for split, problems in (item for own in everyones for item in own.items()):
                self.data.note_unreadable(split, sorted(problems))

    @_on_all_ranks()
    def _log_scores(self, split: Split) -> None:
        self._pool_unreadable()
        skipped, rows = self.data.skipped.get(split), self.rows.take()
        unreadable = len(skipped.problems) if skipped else 0
        if not len(rows):
            raise UserError(f"no example of the {split} split can be read; see the warnings, and replace those files")
        scores = {**self.scores(rows), **({"unreadable": unreadable} if unreadable else {})}
        self.log_dict({f"{split}/{name}": float(value) for name, value in scores.items()})
