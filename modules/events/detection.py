"""Training and evaluating RVT."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from core.protocols import Picture
from core.types import Fraction, PositiveInt
from data.events.drawing import side_by_side
from data.events.spec import EventBatch, EventSpec
from metrics.events.prophesee import PropheseeAP
from models.events.backbone import LstmState, working_dtype
from models.events.rvt import RVT, Size
from modules.events.engines import ENGINES, EngineName
from modules.events.file_scores import score_box_files
from modules.events.fine_tuning import adapt
from modules.events.latency import time_streaming
from modules.events.streaming import Engine, StreamingDetector
from modules.optimizer import OptimizerFactory
from ops.events.boxes import decode, suppress
from ops.events.loss import detection_losses

DRAWING_THRESHOLD = 0.1  # Below it, boxes would hide the picture.


@dataclass(frozen=True)
class BackboneOptions:
    partition_split_32: PositiveInt | None


@dataclass(frozen=True)
class Postprocess:
    confidence_threshold: Fraction
    nms_threshold: Fraction


class EventDetection(pl.LightningModule):
    def __init__(
        self,
        spec: EventSpec,
        optimizer: OptimizerFactory,
        size: Size,
        backbone: BackboneOptions,
        postprocess: Postprocess,
        classes_from: dict[str, str] | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.spec, self.make_optimizer, self.postprocess = spec, optimizer, postprocess
        self.classes_from = classes_from or {}
        # Named as in the official checkpoints, whose keys are therefore ours.
        self.mdl = RVT(size, spec.channels, len(spec.classes), spec.size_hw, backbone.partition_split_32)
        self.mdl.recompute = recompute
        scale = 1 if spec.size_hw == spec.sensor_hw else 0.5
        self.average_precision = PropheseeAP(
            spec.metric_suffixes, spec.min_side * scale, spec.min_diagonal * scale, spec.skip_us
        )
        # Recurrent state belongs to a batch slot. Validation has its own, so training's streams go on after it.
        self.train_states: list[LstmState] | None = None
        self.eval_states: list[LstmState] | None = None
        self._compiled: Callable[..., Any] | None = None

    def configure_optimizers(self) -> Any:
        return self.make_optimizer(self)

    def _run(self, batch: EventBatch, states: list[LstmState] | None) -> tuple[Tensor, list[LstmState]]:
        if states is not None:
            reset, slots = batch.reset.view(-1, 1, 1, 1), len(batch.reset)
            states = [(h[:slots].masked_fill(reset, 0), c[:slots].masked_fill(reset, 0)) for h, c in states]
        raw, states = self.mdl(batch.events, states, batch.frames)
        return raw, [(hidden.detach(), cell.detach()) for hidden, cell in states]

    def _losses(self, batch: EventBatch, states: list[LstmState] | None) -> tuple[dict[str, Tensor], Tensor, Any]:
        raw, states = self._run(batch, states)
        corner, sides, label = batch.boxes.split([2, 2, 1], dim=2)
        losses = detection_losses(raw, self.mdl.anchors, torch.cat([label, corner + sides / 2, sides], dim=2))
        return losses, raw.detach(), states

    def compile_step(self, backend: Any) -> None:
        self._compiled = torch.compile(EventDetection._losses, backend=backend, dynamic=False)

    def _compiled_losses(self, batch: EventBatch) -> tuple[dict[str, Tensor], Tensor, Any]:
        """One graph serves every batch: only the numbers of label frames and of boxes vary."""
        assert self._compiled
        for tensor, axes in ((batch.frames, [0]), (batch.boxes, [0, 1])):
            torch._dynamo.maybe_mark_dynamic(tensor, axes)
        states = self.train_states or self.mdl.zero_states(len(batch.reset))
        dtype = working_dtype(self.mdl.anchors)
        states = [(hidden.to(dtype).contiguous(), cell.to(dtype).contiguous()) for hidden, cell in states]
        events = batch.events.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)
        return self._compiled(self, batch._replace(events=events), states)

    def training_step(self, batch: EventBatch) -> dict[str, Tensor]:
        # The compiler would make special cases of no label frame and of one.
        if self._compiled and len(batch.frames) > 1:
            losses, raw, self.train_states = self._compiled_losses(batch)
        else:
            losses, raw, self.train_states = self._losses(batch, self.train_states)
        for name, value in losses.items():
            self.log(f"train/{name}", value, batch_size=len(batch.reset))
        return {"loss": losses["loss"], "raw": raw}

    def _detect(self, raw: Tensor, confidence_threshold: float) -> list[Tensor]:
        """Return each frame's rows of x, y, w, h, class, class score. The protocol ranks by that score alone."""
        frames = suppress(decode(raw, self.mdl.anchors), confidence_threshold, self.postprocess.nms_threshold)
        return [torch.cat([rows[:, :2], rows[:, 2:4] - rows[:, :2], rows[:, [6, 5]]], dim=1) for rows in frames]

    def validation_step(self, batch: EventBatch) -> dict[str, Tensor]:
        raw, self.eval_states = self._run(batch, self.eval_states)
        detections, truths = self._detect(raw, self.postprocess.confidence_threshold), batch.boxes.cpu()
        for (recording, step, time), truth, found in zip(batch.origins.tolist(), truths, detections, strict=True):
            self.average_precision.update(recording, step, time, truth, found)
        return {"raw": raw}

    def test_step(self, batch: EventBatch) -> dict[str, Tensor]:
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self.log_dict({f"{split}/{name}": value for name, value in self.average_precision.compute().items()})
        self.average_precision.reset()
        self.eval_states = None

    def score_settings(self) -> dict[str, Any]:
        return {"confidence_threshold": self.postprocess.confidence_threshold}

    def score_files(self, predictions: Path, labels: Path) -> dict[str, float]:
        return score_box_files(predictions, labels, self.spec)

    def draw(self, batch: EventBatch, outputs: dict[str, Tensor], count: int) -> list[Picture]:
        # The latest frames, since they have the most history behind them.
        chosen = slice(max(len(batch.frames) - count, 0), None)
        threshold = max(self.postprocess.confidence_threshold, DRAWING_THRESHOLD)
        frames = batch.events.flatten(0, 1)[batch.frames[chosen]]
        return [
            side_by_side(events.cpu().numpy(), found.cpu().numpy(), truth.cpu().numpy(), self.spec.classes)
            for events, found, truth in zip(
                frames, self._detect(outputs["raw"][chosen], threshold), batch.boxes[chosen], strict=True
            )
        ]

    def engine(self, name: EngineName) -> Engine:
        return ENGINES[name](self.mdl, (self.spec.channels, *self.spec.size_hw))

    def detector(
        self, sensor_hw: tuple[int, int] | None = None, engine: EngineName | Engine = "torch"
    ) -> StreamingDetector:
        """Return a detector for a live camera or a recording. Its sensor may differ from the one trained on."""
        thresholds = self.postprocess.confidence_threshold, self.postprocess.nms_threshold
        engine = self.engine(engine) if isinstance(engine, str) else engine
        return StreamingDetector(engine, self.spec, thresholds, sensor_hw)

    def time_inference(self, seconds: float) -> dict[str, Any]:
        names: list[EngineName] = list(ENGINES) if self.device.type == "cpu" else ["torch"]
        return time_streaming(self.mdl, self.spec, {name: self.detector(engine=name) for name in names}, seconds)

    def adapt_weights(self, weights: Mapping[str, Tensor], trained_on: Mapping[str, Any]) -> dict[str, Tensor]:
        return adapt(weights, self.state_dict(), self.spec.classes, trained_on.get("classes"), self.classes_from)

    def static_parts(self) -> list[nn.Module]:
        # Not the neck or head: they see as many frames as happen to have labels.
        return [part for stage in self.mdl.backbone.stages for part in stage.children() if part is not stage.lstm]

    def rank_state(self) -> dict[str, Any]:
        return {"recurrent": [[part.cpu() for part in state] for state in self.train_states or []]}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        self.train_states = [(h.to(self.device), c.to(self.device)) for h, c in state["recurrent"]] or None
