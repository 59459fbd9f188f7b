"""RVT's detection loss, with LEOD's ignored boxes."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from ops.events.assignment import assign, near_anchors
from ops.events.boxes import IGNORED, centre_iou, decode_boxes

IOU_WEIGHT = 5.0
Weighting = Literal["obj", "cls", "objxcls"]


def ignored_boxes(targets: Tensor, below: Tensor | None) -> Tensor:
    """Return (frames, boxes). `below` has each class's threshold for the two scores that follow a target's size."""
    ignored = targets[..., 0] == IGNORED
    if below is not None:
        ignored = ignored | (targets[..., 5:7] < below[targets[..., :1].long().clamp(max=len(below) - 1)]).any(dim=2)
    return ignored & (targets[..., 3] > 0)


def spared_anchors(targets: Tensor, ignored: Tensor, anchors: Tensor) -> Tensor:
    """Return (frames, anchors): near an ignored box, and near no other."""
    near, ignored = near_anchors(targets, anchors), ignored[..., None]
    return (near & ignored).any(dim=1) & ~(near & ~ignored).any(dim=1)


def _most_confident(logits: Tensor, background: Tensor, share: float) -> Tensor:
    places = logits.detach().where(background, -torch.inf).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return places < (background.sum(dim=1, keepdim=True) * share).long()


def detection_losses(
    raw: Tensor,
    anchors: Tensor,
    targets: Tensor,
    ignore_below: Tensor | None = None,
    *,
    focal: bool = False,
    weighting: Weighting | None = None,
    spared_background: float | None = None,
) -> dict[str, Tensor]:
    """Return `loss`, its three terms, and `num_fg`, the positives per box.

    `targets` is as for `assign`, and may have two more columns: objectness and class score.
    """
    ignored = ignored_boxes(targets, ignore_below)
    spared = spared_anchors(targets, ignored, anchors)
    targets = targets.masked_fill(ignored[..., None], 0)
    box, iou = assign(raw, anchors, targets[..., :5])
    positive = box >= 0
    count = positive.sum().clamp(min=1)
    matched = targets.gather(1, box.clamp(min=0)[..., None].expand(-1, -1, targets.shape[2]))
    weight = positive.to(raw.dtype)
    if weighting:
        weight = (
            weight * (matched[..., 5] if "obj" in weighting else 1) * (matched[..., 6] if "cls" in weighting else 1)
        )
        weight = weight * count / weight.sum().clamp(min=1e-12)
    if spared_background:
        spared = spared | (_most_confident(raw[..., 4], ~positive, spared_background) & ~ignored.any())

    # Masks instead of indexing keep the shapes off the host. Background rows are zeroed before `exp`,
    # where an overflow would turn their zero gradient into NaN.
    boxes = decode_boxes(raw[..., :4].where(positive[..., None], 0), anchors)
    iou_loss = IOU_WEIGHT * ((1 - centre_iou(boxes, matched[..., 1:5]).square()) * weight).sum() / count
    objectness_loss = sigmoid_focal_loss if focal else F.binary_cross_entropy_with_logits
    conf_errors = objectness_loss(raw[..., 4], positive.to(raw.dtype), reduction="none")
    conf_loss = conf_errors.masked_fill(spared, 0).sum() / count
    class_target = (matched[..., :1] == torch.arange(raw.shape[2] - 5, device=raw.device)) * iou[..., None]
    class_errors = F.binary_cross_entropy_with_logits(raw[..., 5:], class_target, reduction="none")
    cls_loss = (class_errors * weight[..., None]).sum() / count
    return {
        "loss": iou_loss + conf_loss + cls_loss,
        "iou_loss": iou_loss,
        "conf_loss": conf_loss,
        "cls_loss": cls_loss,
        "num_fg": count / (targets[..., 3] > 0).sum().clamp(min=1),
    }
