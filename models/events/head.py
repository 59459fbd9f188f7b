"""The anchor-free YOLOX head."""

import math

import torch
from torch import Tensor, nn

from models.events.neck import ConvUnit

PRIOR = 0.01  # The score that every anchor starts with.


class Head(nn.Module):
    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        hidden = 2 * width

        def branches() -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(ConvUnit(hidden, hidden, 3), ConvUnit(hidden, hidden, 3)) for _ in range(3)
            )

        def outputs(channels: int, *, scores: bool) -> nn.ModuleList:
            layers = [nn.Conv2d(hidden, channels, 1) for _ in range(3)]
            for layer in layers:
                if scores and layer.bias is not None:
                    nn.init.constant_(layer.bias, math.log(PRIOR / (1 - PRIOR)))
            return nn.ModuleList(layers)

        self.cls_convs = branches()
        self.reg_convs = branches()
        self.cls_preds = outputs(num_classes, scores=True)
        self.reg_preds = outputs(4, scores=False)
        self.obj_preds = outputs(1, scores=True)
        self.stems = nn.ModuleList(ConvUnit(hidden * 2**level, hidden) for level in range(3))

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Return (frames, anchors, 5 + classes): four box values, the objectness logit, the class logits."""
        levels = []
        for level, features in enumerate(maps):
            stem = self.stems[level](features)
            for_box, for_class = self.reg_convs[level](stem), self.cls_convs[level](stem)
            parts = [self.reg_preds[level](for_box), self.obj_preds[level](for_box), self.cls_preds[level](for_class)]
            levels.append(torch.cat(parts, dim=1).flatten(2))
        return torch.cat(levels, dim=2).transpose(1, 2).float()
