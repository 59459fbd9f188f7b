"""Scoring folders of Prophesee box files against each other."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from core.console import warn
from core.errors import UserError, some
from data.events.box_files import BOX_SUFFIX, REQUIRED_FIELDS, read_box_file
from data.events.recording import visible
from data.events.spec import EventSpec
from metrics.events.prophesee import PropheseeAP


def score_box_files(predictions: Path, labels: Path, spec: EventSpec) -> dict[str, float]:
    """Score same-named files, whose boxes are in sensor pixels."""
    predicted, labelled = _box_files(predictions, "predictions"), _box_files(labels, "labels")
    if missing := [name for name in labelled if name not in predicted]:
        # Leaving those recordings out would flatter the score.
        raise UserError(
            f"predictions={predictions}: lacks {some(missing)}; save an empty array where nothing was found"
        )
    if extra := [name for name in predicted if name not in labelled]:
        warn(f"no labels for {some(extra)}; not scored")
    metric = PropheseeAP(spec.metric_suffixes, spec.min_side, spec.min_diagonal, spec.skip_us)
    for index, name in enumerate(labelled):
        truth = _rows(labels / name, REQUIRED_FIELDS)
        metric.update_recording(index, truth, _rows(predictions / name, (*REQUIRED_FIELDS, "class_confidence")))
    return {name: float(value) for name, value in metric.compute().items()}


def _box_files(folder: Path, key: str) -> list[str]:
    if not folder.is_dir():
        raise UserError(f"{key}={folder}: no such folder; give one with *{BOX_SUFFIX} files")
    names = [path.name for path in visible(folder) if path.name.endswith(BOX_SUFFIX)]
    if not names:
        raise UserError(f"{key}={folder}: has no *{BOX_SUFFIX} file; give the folder of one split")
    return names


def _rows(path: Path, fields: tuple[str, ...]) -> Tensor:
    records = read_box_file(path)
    if fields[-1] not in (records.dtype.names or ()):
        raise UserError(f"{path}: has no {fields[-1]} field; predictions need it to be ranked")
    return torch.from_numpy(np.stack([records[field].astype(np.float64) for field in fields], axis=1))
