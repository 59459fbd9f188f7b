"""SimOTA (Ge et al., "YOLOX", 2021) for a whole batch at once, with no value read back from the device."""

import torch
from torch import Tensor

from ops.events.boxes import centre_iou, decode_boxes

NEAR_RADIUS = 1.5  # In strides.
MOST_PICKS = 10
FAR_COST = 1e6


def near_anchors(targets: Tensor, anchors: Tensor) -> Tensor:
    """Return (frames, boxes, anchors): is the anchor's centre close to the box's? Padding is near nothing."""
    centres = (anchors[:, :2] + 0.5) * anchors[:, 2:]
    radius = NEAR_RADIUS * anchors[:, 2]
    near_x = (centres[:, 0] - targets[..., 1:2]).abs() < radius
    near_y = (centres[:, 1] - targets[..., 2:3]).abs() < radius
    return near_x & near_y & (targets[..., 3:4] > 0)


def _class_cost(raw: Tensor, classes: Tensor) -> Tensor:
    """Return (frames, boxes, anchors): the cross-entropy of each anchor's scores against each box's class."""
    scores = (raw[..., 5:].sigmoid() * raw[..., 4:5].sigmoid()).sqrt().transpose(1, 2)
    # The clamp is that of PyTorch's own cross-entropy, which would abort on a NaN instead of passing it on.
    if_present, if_absent = -scores.log().clamp(min=-100), -(-scores).log1p().clamp(min=-100)
    per_class = if_absent.sum(dim=1, keepdim=True) - if_absent + if_present
    return per_class.gather(1, classes[..., None].expand(-1, -1, raw.shape[1]))


@torch.no_grad()
def assign(raw: Tensor, anchors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each anchor's row of `targets` (-1 for background) and its IoU with it, both (frames, anchors).

    `targets` is (frames, boxes, 5): class, cx, cy, w, h, padded with rows of zeros.
    """
    near = near_anchors(targets, anchors)
    eligible = near.any(dim=1, keepdim=True) & (targets[..., 3:4] > 0)
    iou = centre_iou(targets[:, :, None, 1:], decode_boxes(raw, anchors)[:, None]).where(eligible, 0)
    cost = _class_cost(raw, targets[..., 0].long()) - 3 * (iou + 1e-8).log() + FAR_COST * ~near
    cost = cost.where(eligible, torch.inf)

    most = min(MOST_PICKS, len(anchors))
    wanted = iou.topk(most, dim=2).values.sum(dim=2, keepdim=True).long().clamp(min=1)
    cheapest = cost.topk(most, dim=2, largest=False).indices
    picked = torch.zeros_like(near).scatter_(2, cheapest, torch.arange(most, device=raw.device) < wanted) & eligible

    claims = picked.sum(dim=1)
    # A contested anchor goes to its cheapest box, even one that did not pick it.
    box = torch.where(claims > 1, cost.argmin(dim=1), picked.byte().argmax(dim=1))
    positive = claims > 0
    return box.where(positive, -1), iou.gather(1, box[:, None]).squeeze(1).where(positive, 0)
