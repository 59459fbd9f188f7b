"""The DataModule of every event-camera dataset. What tells one from another is in its YAML file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from core.errors import UserError, counted
from core.protocols import Split
from core.types import Count, NonNegative, PositiveInt
from data.events.batches import BatchMaker
from data.events.convert import convert_dataset
from data.events.demo import Demo
from data.events.label_frames import Preprocessing
from data.events.recording import FrameFormat, Layout, Recording, visible
from data.events.representation import Representation
from data.events.rvt_layout import RvtLayout
from data.events.sampling import Clip, EvalSampling, TrainSampler, TrainSampling, deal, evaluation_streams, random_clips
from data.events.spec import EventBatch, EventSpec
from data.events.transforms import Augmentations
from data.steps import Loaded, Loading, StepDataModule

SensorSide = Annotated[int, Field(ge=2, le=8192)]


@dataclass(frozen=True)
class Scoring:
    min_side: NonNegative
    min_diagonal: NonNegative
    skip_us: Count | None
    short_names: dict[str, str]


class EventDataModule(StepDataModule[tuple[Split, list[Clip]]]):
    spec: EventSpec

    def __init__(
        self,
        loading: Loading,
        name: str,
        path: Path | None,
        layout: Layout,
        classes: Annotated[tuple[str, ...], Field(min_length=1)],
        resolution_hw: tuple[SensorSide, SensorSide],
        downsample_by_factor_2: bool,
        ev_repr_name: str,
        sequence_length: PositiveInt,
        only_load_end_labels: bool,
        train: TrainSampling,
        eval: EvalSampling,
        data_augmentation: Augmentations,
        scoring: Scoring,
        preprocessing: Preprocessing,
        demo: Demo | None,
    ) -> None:
        super().__init__(loading)
        if len(set(classes)) < len(classes):
            raise UserError(f"dataset.classes={list(classes)}: names a class twice; give each its own name")
        representation = Representation.from_name(ev_repr_name, preprocessing.count_cutoff, preprocessing.fastmode)
        self.frames = FrameFormat(ev_repr_name, representation, resolution_hw, downsample_by_factor_2, len(classes))
        self.spec = EventSpec(
            classes=classes,
            metric_suffixes=tuple(scoring.short_names.get(label, label) for label in classes),
            sensor_hw=resolution_hw,
            size_hw=self.frames.shape[1:],
            channels=representation.channels,
            representation=ev_repr_name,
            min_side=scoring.min_side,
            min_diagonal=scoring.min_diagonal,
            skip_us=scoring.skip_us,
        )
        self.name, self.path, self.layout = name, path, layout
        self.length, self.last_label_only = sequence_length, only_load_end_labels
        self.train_sampling, self.eval_sampling = train, eval
        self.preprocessing, self.demo = preprocessing, demo
        self.batch_maker = BatchMaker(self.frames, sequence_length, data_augmentation)
        self.recordings: dict[Split, list[Recording]] = {}

    def has_split(self, split: Split) -> bool:
        folder = self.path and self.layout.split_folder(self.path, split)
        return folder is not None and folder.is_dir() and bool(visible(folder))

    def open(self, splits: Sequence[Split]) -> str:
        if self.path is None or not self.path.is_dir():
            raise UserError(
                f"dataset.path={self.path}: no such folder; give the one that holds the {self.name} dataset"
            )
        parts = []
        for split in splits:
            recordings = self.recordings[split] = self.layout.recordings(self.path, split, self.frames)
            label_frames = sum(len(recording.label_steps) for recording in recordings)
            if label_frames == 0:
                raise UserError(f"dataset.path={self.path}: its {split} split has no labelled recording; add one")
            if split == "train":
                self.sampler = TrainSampler(
                    recordings, self.length, self.train_sampling, self.last_label_only, self.loading
                )
            elif not self._eval_streams(split):
                raise UserError(f"no {split} label has {self.length} steps behind it; use dataset.eval.sampling=stream")
            parts.append(f"{split}: {counted(len(recordings), 'recording')}, {counted(label_frames, 'label frame')}")
        return "; ".join(parts)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for split, recordings in sorted(self.recordings.items()):
            for recording in recordings:
                digest.update(repr((split, recording.name, recording.num_steps, recording.stored_bytes)).encode())
                digest.update(recording.label_steps.tobytes() + recording.label_times.tobytes())
                digest.update(b"".join(boxes.tobytes() for boxes in recording.boxes))
        return digest.hexdigest()

    def examples_per_epoch(self) -> int:
        return self.sampler.examples_per_epoch

    def train_order(self, batch_number: int) -> tuple[Split, list[Clip]]:
        return "train", self.sampler[batch_number]

    def _eval_streams(self, split: Split) -> list[list[Clip]]:
        if self.eval_sampling.sampling == "stream":
            return evaluation_streams(self.recordings[split], self.length)
        return [[clip] for clip in random_clips(self.recordings[split], self.length, last_label_only=True)]

    def eval_orders(self, split: Split) -> list[tuple[Split, list[Clip]]]:
        return [(split, clips) for clips in deal(self._eval_streams(split), self.loading)]

    def load(self, order: tuple[Split, list[Clip]]) -> Loaded:
        split, clips = order
        return self.batch_maker.load(self.recordings[split], clips)

    def fake_batch(self) -> EventBatch:
        return self.batch_maker.fake(self.loading.train_batch_size, self.loading.seed)

    def write_demo_data(self) -> None:
        if self.demo is None or self.path is None:
            raise UserError(f"dataset {self.name} has no demo; give dataset.path=DIR")
        self.demo.write(self.path, self.frames, self.preprocessing)

    def preprocess(self, source: Path, output: Path, output_format: str, workers: int) -> None:
        if output_format != "rvt":
            raise UserError(f"format={output_format}: unknown; use format=rvt")
        if not isinstance(self.layout, RvtLayout):
            raise UserError(f"dataset {self.name} needs no preprocessing; train with dataset.path={source}")
        convert_dataset(source, output, self.frames, self.preprocessing, workers)
