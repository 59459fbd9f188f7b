"""Single windows of events with YOLO text labels, as PEDRo stores them."""

import codecs
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core.console import warn
from core.errors import UserError, some
from core.protocols import Split
from data.events.box_files import map_array
from data.events.boxes import Boxes
from data.events.raw import tidied
from data.events.recording import FrameFormat, Recording, visible
from data.events.representation import Events
from data.events.windows import join

MAX_WINDOW_EVENTS = 50_000_000
MAX_LABEL_BYTES = 1 << 20


class WindowLayout:
    """`numpy/<split>/<name>.npy` beside `yolo/<split>/<name>.txt`. Each window is a recording of one step."""

    def split_folder(self, root: Path, split: Split) -> Path:
        return root / "numpy" / split

    def recordings(self, root: Path, split: Split, frames: FrameFormat) -> list[Recording]:
        for folder in (root / "numpy" / split, root / "yolo" / split):
            if not folder.is_dir():
                raise UserError(
                    f"dataset.path={root}: has no {folder.relative_to(root)}/; "
                    "give the folder that holds numpy/ and yolo/"
                )
        labels = {path.stem: path for path in visible(root / "yolo" / split) if path.suffix.lower() == ".txt"}
        windows = [path for path in visible(root / "numpy" / split) if path.suffix.lower() == ".npy"]
        if unlabelled := [path.name for path in windows if path.stem not in labels]:
            warn(f"no label file for {some(unlabelled)} in {split}; left out (an empty file would mean no objects)")
        return [_open(path, labels[path.stem], frames) for path in windows if path.stem in labels]


def read_yolo(path: Path, sensor_hw: tuple[int, int]) -> Boxes:
    """Return x, y, w, h, class in pixels from lines of `class cx cy w h`, given as shares of the frame."""
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise UserError(f"{path}: larger than the limit of 1 MB for a label file; check that it is one")
    content = path.read_bytes()
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    height, width = sensor_hw
    rows = []
    for number, line in enumerate(content.decode(encoding, errors="replace").splitlines(), start=1):
        if not (text := line.partition("#")[0].strip().rstrip("\x1a")):
            continue
        try:
            # Fields are set apart by blanks, so a comma inside one can only be a decimal comma.
            label, *box = (float(field.strip(",;").replace(",", ".")) for field in text.split())
            cx, cy, w, h = box
        except ValueError:
            raise UserError(f"{path}, line {number}: expected `class cx cy w h`, got {text[:60]!r}") from None
        if not math.isfinite(label) or label % 1 or not all(-0.5 <= value <= 1.5 for value in box) or min(w, h) < 0:
            raise UserError(
                f"{path}, line {number}: got {text[:60]!r}; give a whole class number, then cx cy w h as shares "
                "of the frame between 0 and 1"
            )
        rows.append([(cx - w / 2) * width, (cy - h / 2) * height, w * width, h * height, label])
    return np.array(rows, np.float32).reshape(-1, 5)


def _map_window(path: Path) -> NDArray[Any]:
    table = map_array(path)
    if table.ndim != 2 or table.shape[1] != 4 or table.dtype.kind not in "iu":
        raise UserError(f"{path}: holds {table.dtype} {table.shape}; save integer rows of t, x, y, p")
    if len(table) > MAX_WINDOW_EVENTS:
        raise UserError(f"{path}: has more than the limit of {MAX_WINDOW_EVENTS:,} events; cut it into windows")
    return table


def _open(path: Path, labels: Path, frames: FrameFormat) -> Recording:
    table = _map_window(path)
    return Recording(
        name=path.stem,
        num_steps=1,
        label_steps=np.zeros(1, np.int64),
        label_times=np.array([table[-1, 0] if len(table) else 0], np.int64),
        boxes=[frames.load_boxes(read_yolo(labels, frames.sensor_hw), labels)],
        read=partial(_read, path, frames),
        stored_bytes=path.stat().st_size,
    )


def _read(path: Path, frames: FrameFormat, start: int, stop: int) -> NDArray[Any]:
    t, x, y, p = np.array(_map_window(path)).T
    events = join(tidied([Events(x, y, p, t)], path, frames.sensor_hw))
    return frames.representation.build(events, frames.sensor_hw, half_size=frames.half_size)[None][start:stop]
