"""RVT's detection loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ops.events.assignment import assign
from ops.events.boxes import centre_iou, decode_boxes

IOU_WEIGHT = 5.0


def detection_losses(raw: Tensor, anchors: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Return `loss`, its three terms, and `num_fg`, the positives per box. The arguments are those of `assign`."""
    box, iou = assign(raw, anchors, targets)
    positive = box >= 0
    count = positive.sum().clamp(min=1)
    matched = targets.gather(1, box.clamp(min=0)[..., None].expand(-1, -1, 5))

    # Masks instead of indexing keep the shapes off the host. Background rows are zeroed before `exp`,
    # where an overflow would turn their zero gradient into NaN.
    boxes = decode_boxes(raw[..., :4].where(positive[..., None], 0), anchors)
    iou_loss = IOU_WEIGHT * ((1 - centre_iou(boxes, matched[..., 1:]).square()) * positive).sum() / count
    conf_loss = F.binary_cross_entropy_with_logits(raw[..., 4], positive.to(raw.dtype), reduction="sum") / count
    class_target = (matched[..., :1] == torch.arange(raw.shape[2] - 5, device=raw.device)) * iou[..., None]
    class_errors = F.binary_cross_entropy_with_logits(raw[..., 5:], class_target, reduction="none")
    cls_loss = (class_errors * positive[..., None]).sum() / count
    return {
        "loss": iou_loss + conf_loss + cls_loss,
        "iou_loss": iou_loss,
        "conf_loss": conf_loss,
        "cls_loss": cls_loss,
        "num_fg": count / (targets[..., 3] > 0).sum().clamp(min=1),
    }
