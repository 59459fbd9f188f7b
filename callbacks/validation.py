"""Running Lightning's validation loop at a moment of our choosing.

Left to itself, Lightning skips a validation that was due or under way when a checkpoint was saved, and
none follows the last step.
"""

import gc

import pytorch_lightning as pl

NEVER = 2**31  # As `check_val_every_n_epoch`, this turns Lightning's own schedule off.


def validate_now(trainer: pl.Trainer) -> dict[str, float]:
    """Return what the module logged under `val/`."""
    connector = trainer._logger_connector
    first_iteration = connector._first_loop_iter
    trainer.lightning_module.on_validation_model_zero_grad()
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.restarting = False
    trainer.fit_loop.epoch_loop.val_loop.run()
    scores = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
    trainer.training = True
    connector._first_loop_iter = first_iteration
    gc.collect()
    return scores
