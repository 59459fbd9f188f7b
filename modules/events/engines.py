"""Running RVT on one frame after another."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from models.events.backbone import LstmState
from models.events.rvt import RVT
from ops.events.boxes import decode, suppress


class TorchEngine:
    def __init__(self, network: RVT, confidence_threshold: float, nms_threshold: float) -> None:
        self.network, self.thresholds = network.eval(), (confidence_threshold, nms_threshold)
        self.states: list[LstmState] | None = None

    def reset(self) -> None:
        self.states = None

    @torch.inference_mode()
    def __call__(self, frame: NDArray[Any]) -> NDArray[np.float32]:
        anchors = self.network.anchors
        raw, self.states = self.network(torch.from_numpy(frame).to(anchors.device)[None, None], self.states)
        return suppress(decode(raw, anchors), *self.thresholds)[0].cpu().numpy()
