"""Pictures of boxes over events."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from core.protocols import Picture

COLOURS = ("#ffd400", "#00e5ff", "#ff6ec7", "#7cff4f", "#ff8a3d", "#b59cff")
TITLE_HEIGHT = 22
MOST_BOXES = 50


def event_image(events: Tensor) -> Image.Image:
    """White where brightening events outnumber darkening ones, black for the reverse, grey elsewhere."""
    if events.dtype.is_signed:  # A mixed-density stack, whose last channel is that balance already.
        balance = events[-1].long()
    else:
        darker, brighter = events.unflatten(0, (2, -1)).sum(dim=1)
        balance = brighter - darker
    return Image.fromarray((127 + 127 * balance.sign()).byte().cpu().numpy()).convert("RGB")


def with_boxes(image: Image.Image, boxes: Tensor, classes: Sequence[str], title: str) -> Image.Image:
    """Draw rows of x, y, w, h, class and, if there is one, a score."""
    zoom = 2 if image.width < 500 else 1
    panel = Image.new("RGB", (image.width * zoom + 2, image.height * zoom + TITLE_HEIGHT), "black")
    picture = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for x, y, w, h, label, *score in reversed(boxes[boxes[:, 2] > 0][:MOST_BOXES].tolist()):
        left, top, right, bottom = (np.array([x, y, x + w, y + h]) * zoom).clip(0, picture.size * 2).tolist()
        colour = COLOURS[int(label) % len(COLOURS)]
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        caption = " ".join([classes[int(label)], *(f"{value:.2f}" for value in score)])
        place = min(left, picture.width - pen.textlength(caption, font)), max(top - 17, 0)
        pen.rectangle(pen.textbbox(place, caption, font), fill="black")
        pen.text(place, caption, fill=colour, font=font)
    panel.paste(picture, (1, TITLE_HEIGHT))
    ImageDraw.Draw(panel).text((6, 3), title, fill="white", font=font)
    return panel


def side_by_side(events: Tensor, detections: Tensor, labels: Tensor, classes: Sequence[str]) -> Picture:
    image = event_image(events)
    panels = with_boxes(image, detections, classes, "predictions"), with_boxes(image, labels, classes, "labels")
    return np.concatenate([np.asarray(panel) for panel in panels], axis=1)
