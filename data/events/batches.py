"""From the sampler's orders to tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core.errors import UserError
from data.events.boxes import Boxes
from data.events.recording import FrameFormat, Recording
from data.events.sampling import Clip
from data.events.spec import EventBatch
from data.events.transforms import Augmentations, draw_transforms
from data.steps import Loaded

NO_BOXES: Boxes = np.zeros((0, 5), np.float32)


@dataclass(frozen=True)
class BatchMaker:
    frames: FrameFormat
    length: int
    augmentations: Augmentations

    def load(self, recordings: Sequence[Recording], clips: Sequence[Clip]) -> Loaded:
        """A short clip is filled up with empty steps, and an unreadable one is empty throughout."""
        events = torch.from_numpy(
            np.zeros((self.length, len(clips), *self.frames.shape), self.frames.representation.dtype)
        )
        labelled: dict[int, tuple[Boxes, list[int]]] = {}
        unreadable = []
        for slot, clip in enumerate(clips):
            recording = recordings[clip.recording]
            try:
                tensors, boxes_by_frame = self._load_clip(recording, clip)
            except UserError as error:
                unreadable.append(str(error))
                continue
            events[: len(tensors), slot] = tensors
            for frame, boxes in boxes_by_frame.items():
                step, time = int(recording.label_steps[frame]), int(recording.label_times[frame])
                labelled[(step - clip.start) * len(clips) + slot] = boxes, [clip.recording, step, time]
        positions = sorted(labelled)
        batch = EventBatch(
            events=events,
            reset=torch.tensor([clip.reset for clip in clips]),
            frames=torch.tensor(positions, dtype=torch.int64),
            boxes=pad_boxes([labelled[position][0] for position in positions]),
            origins=torch.tensor([labelled[position][1] for position in positions], dtype=torch.int64).view(-1, 3),
        )
        return Loaded(batch, unreadable)

    def _load_clip(self, recording: Recording, clip: Clip) -> tuple[Tensor, dict[int, Boxes]]:
        tensors = torch.from_numpy(recording.read(clip.start, clip.stop))
        label_frames = recording.frames_within(clip.stop - 1 if clip.last_label_only else clip.start, clip.stop)
        boxes = {frame: recording.boxes[frame] for frame in label_frames}
        if clip.augmentation is None:
            return tensors, boxes
        size_hw = self.frames.shape[1:]
        latest = boxes[label_frames[-1]] if boxes else NO_BOXES
        for transform in draw_transforms(getattr(self.augmentations, clip.augmentation), clip.seed, size_hw, latest):
            tensors = transform.frames(tensors)
            boxes = {frame: transform.boxes(rows, size_hw) for frame, rows in boxes.items()}
        # A frame that lost every box counts as unlabelled. One that never had any is a true background.
        return tensors, {frame: rows for frame, rows in boxes.items() if len(rows) or not len(recording.boxes[frame])}

    def fake(self, batch_size: int, seed: int) -> EventBatch:
        """Random counts, about as sparse as real ones, with a box on every fifth step."""
        random = torch.Generator().manual_seed(seed)
        events = torch.stack(
            [torch.rand(batch_size, *self.frames.shape, generator=random) < 0.013 for _ in range(self.length)]
        )
        frames = torch.arange(self.length * batch_size).view(self.length, -1)[(self.length - 1) % 5 :: 5].flatten()
        _, height, width = self.frames.shape
        boxes = torch.tensor([width / 4, height / 4, width / 4, height / 4, 0]).repeat(len(frames), 1, 1)
        origins = torch.zeros(len(frames), 3, dtype=torch.int64)
        return EventBatch(events.byte(), torch.ones(batch_size, dtype=torch.bool), frames, boxes, origins)


def pad_boxes(frames: Sequence[Boxes]) -> Tensor:
    padded = np.zeros((len(frames), max([1, *map(len, frames)]), 5), np.float32)
    for row, boxes in zip(padded, frames, strict=True):
        row[: len(boxes)] = boxes
    return torch.from_numpy(padded)
