import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, box_iou

from ops.events.assignment import assign
from ops.events.boxes import anchor_grid, centre_iou
from ops.events.loss import detection_losses
from tests.support import assert_close, reference_cases

CASES = reference_cases("loss_cases.npz")
ANCHORS = anchor_grid((128, 160), (8, 16, 32))
BOXES = st.lists(st.tuples(*[st.integers(0, 100)] * 2, *[st.integers(1, 60)] * 2), min_size=1, max_size=5)


@pytest.mark.parametrize("name", CASES)
def test_assignment_losses_and_gradient_match(name):
    case = CASES[name]
    raw, labels = torch.tensor(case["raw"], requires_grad=True), torch.tensor(case["labels"])
    box, iou = assign(raw, ANCHORS, labels)
    assert box.tolist() == case["matched_gt"].tolist()
    assert_close(iou, case["matched_iou"], 1e-5)
    losses = detection_losses(raw, ANCHORS, labels)
    assert list(losses) == ["loss", "iou_loss", "conf_loss", "cls_loss", "num_fg"]
    assert_close(torch.stack(list(losses.values())), case["losses"], 1e-5)
    losses["loss"].backward()
    assert_close(raw.grad, case["grad_raw"], 1e-5)


def test_a_box_that_no_anchor_is_near_gets_no_positive():
    box, _ = assign(torch.zeros(1, 420, 7), ANCHORS, torch.tensor([[[0, 900, 900, 20, 20.0]]]))
    assert (box == -1).all()


def test_an_overflowing_background_box_leaves_the_gradient_finite():
    raw = torch.zeros(1, 420, 7)
    raw[0, 319, 2:4] = 200
    detection_losses(raw.requires_grad_(), ANCHORS, torch.tensor([[[0, 20, 20, 20, 20.0]]]))["loss"].backward()
    assert raw.grad.isfinite().all()


def test_nan_predictions_give_a_nan_loss_instead_of_an_abort():
    raw = torch.full((1, 420, 7), torch.nan)
    assert detection_losses(raw, ANCHORS, torch.tensor([[[0, 20, 20, 20, 20.0]]]))["loss"].isnan()


@given(BOXES, BOXES)
def test_iou_agrees_with_torchvision(first, second):
    first, second = torch.tensor(first).float(), torch.tensor(second).float()
    want = box_iou(box_convert(first, "cxcywh", "xyxy"), box_convert(second, "cxcywh", "xyxy"))
    torch.testing.assert_close(centre_iou(first[:, None], second[None]), want)
