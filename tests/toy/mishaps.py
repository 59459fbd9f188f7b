"""Things that go wrong at a chosen moment. The environment asks for them, since a setting would make another run."""

import os
import signal
import time
from pathlib import Path

import pytorch_lightning as pl
import torch

from tests.toy.recipe import LineData

MISHAP = "+callbacks.mishap._target_=tests.toy.mishaps.Mishap"


class Mishap(pl.Callback):
    """MISHAP is `what:moment:step[:rank]`, as in `SIGTERM:validation:4`."""

    def _at(self, moment, trainer, module):
        what, when, step, rank = (*os.environ.get("MISHAP", "::").split(":"), "0")[:4]
        if os.environ.get("SLURM_RESTART_COUNT", "0") != "0" and not os.environ.get("MISHAP_REPEATS"):
            return
        if (when, step, rank) != (moment, str(trainer.global_step), str(trainer.global_rank)):
            return
        if what == "bug":
            raise ZeroDivisionError("a bug on one rank")
        if what == "memory":
            torch.empty(1 << 60, dtype=torch.uint8, device=module.device)
        elif what == "nan-weights":
            next(module.parameters()).data.fill_(torch.nan)
        elif what == "nan-buffer":
            next(module.buffers()).fill_(torch.nan)
        elif what == "wait":  # For the test, which either removes the file or has a signal sent.
            marker = Path(f"waiting-{os.environ.get('SLURM_JOB_ID', '')}")
            marker.touch()
            (stop,) = (callback.stop for callback in trainer.callbacks if hasattr(callback, "stop"))
            while marker.exists() and not stop.signal_number:
                time.sleep(0.05)
        elif what.startswith("group-"):  # As a terminal or a scheduler does, workers included.
            os.killpg(0, signal.Signals[what.removeprefix("group-")])
        else:
            os.kill(os.getpid(), signal.Signals[what])

    def on_train_batch_start(self, trainer, module, *_):
        self._at("step", trainer, module)

    def on_validation_batch_end(self, trainer, module, *_):
        self._at("validation", trainer, module)


class FaultyData(LineData):
    def load(self, order):
        raise ValueError("a bug in a worker")
