"""The DataModule of every event-camera dataset. What tells one from another is in its YAML file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from core.errors import UserError, counted, some, suggest
from core.protocols import SPLITS, Split, Views
from core.types import Count, NonNegative, PositiveInt
from data.events.batches import BatchMaker, SparseBatch
from data.events.classes import ClassList, classes_of
from data.events.convert import convert_dataset
from data.events.demo import Demo
from data.events.discovery import is_converted
from data.events.inspection import Inspection
from data.events.label_frames import Preprocessing
from data.events.label_splits import as_share, kept_names, split_labels
from data.events.pseudo_layout import read_record
from data.events.raw_dataset import RawDataset, Splitting, cache_folder
from data.events.readers.source import Reading, SensorSide
from data.events.recording import FrameFormat, Layout, Recording, visible
from data.events.repacking import repackings
from data.events.representation import Representation
from data.events.rvt_layout import RvtLayout, stored_format
from data.events.sampling import (
    Clip,
    EvalSampling,
    TimeFlips,
    TrainSampler,
    TrainSampling,
    backwards,
    deal,
    evaluation_streams,
    random_clips,
)
from data.events.spec import EventBatch, EventSpec
from data.events.stores import STORES
from data.events.transforms import Augmentations
from data.steps import Loaded, Loading, StepDataModule

WIDEST_FULL_SIZE = 1000  # Wider sensors are halved unless the config says otherwise, as RVT halves 1 Mpx.


@dataclass(frozen=True)
class Scoring:
    min_side: NonNegative
    min_diagonal: NonNegative
    skip_us: Count | None
    short_names: dict[str, str]


class EventDataModule(StepDataModule[tuple[Split, list[Clip]]]):
    def __init__(
        self,
        loading: Loading,
        name: str,
        path: Path | None,
        layout: Layout,
        cache_dir: Path | None,
        classes: Annotated[tuple[str, ...], Field(min_length=1)] | None,
        class_map: dict[str, str] | None,
        resolution_hw: tuple[SensorSide, SensorSide] | None,
        downsample_by_factor_2: bool | None,
        reading: Reading,
        split: Splitting,
        ev_repr_name: str,
        sequence_length: PositiveInt,
        only_load_end_labels: bool,
        only_load_labels: bool,
        ratio: float | None,
        train_ratio: float | None,
        val_ratio: float | None,
        test_ratio: float | None,
        split_offset: Count,
        split_length: PositiveInt | None,
        train: TrainSampling,
        eval: EvalSampling,
        data_augmentation: Augmentations,
        scoring: Scoring,
        preprocessing: Preprocessing,
        demo: Demo | None,
    ) -> None:
        super().__init__(loading)
        self.name, self.path, self.layout, self.cache_dir = name, path, layout, cache_dir
        self.given_classes, self.class_map = classes, class_map or {}
        self.given_hw, self.given_half_size = resolution_hw, downsample_by_factor_2
        self.reading, self.splitting = reading, split
        self.representation_name = ev_repr_name
        self.representation = Representation.from_name(ev_repr_name, preprocessing.count_cutoff, preprocessing.fastmode)
        self.length, self.last_label_only = sequence_length, only_load_end_labels
        self.train_sampling, self.eval_sampling, self.augmentations = train, eval, data_augmentation
        self.scoring, self.preprocessing, self.demo = scoring, preprocessing, demo
        self.recordings: dict[Split, list[Recording]] = {}
        self.only_load_labels, self.views = only_load_labels, Views()
        self.frame_share, self.split_offset, self.split_length = as_share(ratio), split_offset, split_length
        self.shares = dict(zip(SPLITS, map(as_share, (train_ratio, val_ratio, test_ratio)), strict=True))
        self.label_split: dict[str, Any] | None = None
        if self.frame_share and self.shares["train"]:
            raise UserError("dataset.ratio and dataset.train_ratio are two kinds of split; set only one")
        if self.frame_share and self.frame_share > 0.5:
            raise UserError(f"dataset.ratio={ratio}: every second label frame is the most; use 0.5 or less, or null")
        if data_augmentation.random.prob_tflip or data_augmentation.stream.prob_tflip:
            self.check_reversible("both dataset.data_augmentation.*.prob_tflip to 0")
        if classes:
            ClassList(classes, self.class_map)

    def check_reversible(self, way_out: str) -> None:
        if self.representation.kind != "histogram":
            raise UserError(f"only histograms can be flipped in time, not {self.representation_name}; set {way_out}")

    def use_views(self, views: Views) -> None:
        if any(views.directions):
            self.check_reversible("tta.tflip=false reverse=false")
            if self.eval_sampling.sampling != "stream":
                raise UserError("time-flipped views need whole recordings; set dataset.eval.sampling=stream")
        self.views = views

    @cached_property
    def _labelled_as(self) -> dict[str, Any]:
        """The settings with which the pseudo labels at `dataset.path` were made, if they are ours."""
        return read_record(self.path).get("dataset", {}) if self.path else {}

    @property
    def is_pseudo_labelled(self) -> bool:
        return any(recording.is_pseudo_labelled for recording in self.recordings.get("train", []))

    def _existing_path(self) -> Path:
        if self.path is None or not self.path.is_dir():
            raise UserError(
                f"dataset.path={self.path}: no such folder; give the one that holds the {self.name} dataset"
            )
        return self.path

    def _converted_recording(self, root: Path) -> Path | None:
        folders = (folder for split in SPLITS if (root / split).is_dir() for folder in visible(root / split))
        return next(filter(is_converted, folders), None)

    @cached_property
    def raw(self) -> RawDataset | None:
        """The recordings at `dataset.path`, if they have yet to be converted."""
        root = self._existing_path()
        if not isinstance(self.layout, RvtLayout) or self._converted_recording(root) or any(root.glob(".unfinished_*")):
            return None
        if any(map(is_converted, [root, *visible(root)])):
            raise UserError(
                f"dataset.path={root}: has no train/ folder; give the one that holds train/, val/ and test/"
            )
        cache = cache_folder(root, self.cache_dir)
        return RawDataset(root, "dataset.path", self.reading, self.splitting, cache, with_unlabelled=False)

    def _format(self, sensor_hw: tuple[int, int], classes: tuple[str, ...], half_size: bool | None) -> FrameFormat:
        half_size = sensor_hw[1] > WIDEST_FULL_SIZE if half_size is None else half_size
        class_list = ClassList(classes, self.class_map)
        return FrameFormat(self.representation_name, self.representation, sensor_hw, half_size, class_list)

    @cached_property
    def frames(self) -> FrameFormat:
        """What the config leaves open is taken from the data."""
        sensor_hw, classes, half_size = self.given_hw, self.given_classes, self.given_half_size
        if made_for := tuple(self._labelled_as.get("classes", ())):
            if classes not in (None, made_for):
                raise UserError(
                    f"dataset.path={self.path}: its labels are for {some(made_for, 6)}; set dataset.classes so"
                )
            classes = made_for
        if sensor_hw and classes and half_size is not None:
            return self._format(sensor_hw, classes, half_size)
        if sensor_hw and classes and not (self.path and self._converted_recording(self.path)):
            return self._format(sensor_hw, classes, None)
        if self.raw:
            return self._format(sensor_hw or self.raw.sensor(), classes or self.raw.classes(self.class_map), half_size)
        if not (folder := self._converted_recording(self._existing_path())):
            raise UserError(f"dataset.path={self.path}: set dataset.classes and dataset.resolution_hw for this layout")
        stored = stored_format(folder, self.representation_name, ClassList(classes) if classes else None)
        classes = classes or classes_of(enumerate(stored.classes.names), self.class_map)
        return self._format(
            sensor_hw or stored.sensor_hw, classes, stored.half_size if half_size is None else half_size
        )

    @cached_property
    def spec(self) -> EventSpec:
        frames, scoring = self.frames, self.scoring
        return EventSpec(
            classes=frames.classes.names,
            metric_suffixes=tuple(scoring.short_names.get(label, label) for label in frames.classes.names),
            sensor_hw=frames.sensor_hw,
            size_hw=frames.shape[1:],
            channels=self.representation.channels,
            representation=frames.name,
            count_cutoff=self.preprocessing.count_cutoff,
            wrap_counts=self.preprocessing.fastmode,
            step_us=self.preprocessing.step(self.representation.duration_us),
            min_side=scoring.min_side,
            min_diagonal=scoring.min_diagonal,
            skip_us=scoring.skip_us,
        )

    @cached_property
    def batch_maker(self) -> BatchMaker:
        return BatchMaker(self.frames, self.length, self.augmentations)

    def settled_config(self) -> dict[str, Any]:
        frames = self.frames
        return {
            "classes": list(frames.classes.names),
            "resolution_hw": list(frames.sensor_hw),
            "downsample_by_factor_2": frames.half_size,
            # So that a later model, whatever its clips' length, labels with the same frames withheld.
            "split_length": (self.label_split or self._labelled_as).get("split_length", self.split_length),
        }

    def run_files(self) -> dict[str, Any]:
        split = self.label_split or (self.path and read_record(self.path).get("split"))
        return {"split": split} if split else {}

    def has_split(self, split: Split) -> bool:
        if self.path is None or not self.path.is_dir():
            return False
        if self.raw:
            return any(recording.split == split and recording.labels for recording in self.raw.recordings)
        folder = self.layout.split_folder(self.path, split)
        return folder.is_dir() and bool(visible(folder))

    def open(self, splits: Sequence[Split]) -> str:
        self._index(splits)
        return "; ".join(self._prepare(split) for split in splits)

    def open_for_labelling(self) -> list[Recording]:
        """Return every training recording, unlabelled ones too, without the labels that are withheld."""
        if not isinstance(self.layout, RvtLayout):
            raise UserError(
                f"dataset {self.name} has single windows, and pseudo labels need recordings; choose another"
            )
        if self.raw:
            self.raw = replace(self.raw, with_unlabelled=True)
        self._index(["train"], may_be_unlabelled=True)
        if not self.recordings["train"]:
            raise UserError(f"dataset.path={self.path}: has no training recording to label; add some")
        return self.recordings["train"]

    def held_out_folders(self) -> dict[Split, dict[str, Path]]:
        """Return the converted folders of the other splits by name, or under "" the one that holds them all."""
        splits = [split for split in SPLITS[1:] if self.has_split(split)]
        if not self.raw:
            return {split: {"": self._existing_path() / split} for split in splits}
        opened = self.raw.open(splits, self.frames, self.preprocessing)
        return {split: {one.name: one.folder for one in opened[split] if one.folder} for split in splits}

    def _index(self, splits: Sequence[Split], *, may_be_unlabelled: bool = False) -> None:
        root = self._existing_path()
        if self.raw:
            if lacking := [split for split in splits if not (may_be_unlabelled or self.has_split(split))]:
                fix = f"add {lacking[0]}/, or without split folders give it a share with dataset.split"
                raise UserError(f"dataset.path={root}: has no labelled recording for the {lacking[0]} split; {fix}")
            self.recordings |= self.raw.open(splits, self.frames, self.preprocessing)
        else:
            self.recordings |= {split: self.layout.recordings(root, split, self.frames) for split in splits}
        for split in splits:
            recordings, share = self.recordings[split], self.shares[split]
            if split != "train" and share:
                names = kept_names([one.name for one in recordings if len(one.label_steps)], share, 0)
                self.recordings[split] = [one for one in recordings if one.name in names]
            # Pseudo labels were made from a split already.
            elif split == "train" and (share or self.frame_share) and not self.is_pseudo_labelled:
                rule = self.frame_share, share, self.split_length or self.length, self.split_offset
                self.recordings[split], self.label_split = split_labels(recordings, *rule)

    def _prepare(self, split: Split) -> str:
        recordings = self.recordings[split]
        label_frames = sum(len(recording.label_steps) for recording in recordings)
        if label_frames == 0:
            raise UserError(f"dataset.path={self.path}: its {split} split has no labelled recording; add one")
        if split == "train":
            if not any(len(boxes) for recording in recordings for boxes in recording.boxes):
                raise UserError(f"dataset.path={self.path}: no training box is left; check dataset.classes")
            random, stream = self.augmentations.random, self.augmentations.stream
            flips = TimeFlips(random.prob_tflip, stream.prob_tflip, -self.augmentations.tflip_offset)
            self.sampler = TrainSampler(
                recordings, self.length, self.train_sampling, self.last_label_only, self.loading, flips
            )
        elif not self._eval_streams(split):
            raise UserError(f"no {split} label has {self.length} steps behind it; use dataset.eval.sampling=stream")
        chosen = f" ({some(recording.name for recording in recordings)})" if self.raw and split != "train" else ""
        kind = (
            "" if split != "train" else " kept" if self.label_split else ", pseudo-labelled" * self.is_pseudo_labelled
        )
        return f"{split}: {counted(len(recordings), 'recording')}{chosen}, {counted(label_frames, 'label frame')}{kind}"

    def fingerprint(self, splits: Sequence[Split] = SPLITS) -> str:
        digest = hashlib.sha256()
        for split, recordings in sorted(self.recordings.items()):
            for recording in recordings if split in splits else ():
                digest.update(repr((split, recording.name, recording.num_steps, recording.stored_bytes)).encode())
                digest.update(
                    recording.label_steps.tobytes()
                    + recording.sampled_steps.tobytes()
                    + recording.label_times.tobytes()
                )
                digest.update(b"".join(boxes.tobytes() for boxes in recording.boxes))
        return digest.hexdigest()

    def examples_per_epoch(self) -> int:
        return self.sampler.examples_per_epoch

    def train_order(self, batch_number: int) -> tuple[Split, list[Clip]]:
        return "train", self.sampler[batch_number]

    def _eval_streams(self, split: Split) -> list[list[Clip]]:
        if self.eval_sampling.sampling == "stream":
            delay = -self.augmentations.tflip_offset
            return [  # A recording's directions stay together, since their boxes are merged.
                [
                    clip
                    for reverse in self.views.directions
                    for clip in (backwards(chunks, self.length, delay) if reverse else chunks)
                ]
                for chunks in evaluation_streams(self.recordings[split], self.length)
            ]
        return [[clip] for clip in random_clips(self.recordings[split], self.length, last_label_only=True)]

    def eval_orders(self, split: Split) -> list[tuple[Split, list[Clip]]]:
        return [(split, clips) for clips in deal(self._eval_streams(split), self.loading)]

    def load(self, order: tuple[Split, list[Clip]]) -> Loaded:
        split, clips = order
        return self.batch_maker.load(self.recordings[split], clips)

    def on_after_batch_transfer(self, batch: SparseBatch | None, dataloader_idx: int) -> EventBatch | None:
        return batch and batch.expand()

    def fake_batch(self) -> EventBatch:
        return self.batch_maker.fake(self.loading.train_batch_size, self.loading.seed)

    def write_demo_data(self) -> None:
        if self.demo is None or self.path is None:
            raise UserError(f"dataset {self.name} has no demo; give dataset.path=DIR")
        if self._labelled_as:  # A later round of the demo.
            return
        sensor_hw, classes = self.given_hw or self.demo.sensor_hw, self.given_classes or self.demo.shapes
        self.demo.write(self.path, self._format(sensor_hw, classes, self.given_half_size), self.preprocessing)

    def preprocess(self, source: Path, output: Path, output_format: str | None, workers: int) -> None:
        storage = next((name for name in STORES if name == (output_format or "sparse")), None)
        if storage is None:
            raise UserError(f"format={output_format}: unknown; {suggest(str(output_format), STORES)}")
        if not isinstance(self.layout, RvtLayout):
            raise UserError(f"dataset {self.name} needs no preprocessing; train with dataset.path={source}")
        if not source.is_dir():
            raise UserError(f"source={source}: no such folder; give the one that holds the recordings")
        if output.resolve() == source.resolve():
            raise UserError(f"output={output} is the source folder; choose another")
        if self._converted_recording(source):
            self.path = source
            convert_dataset(repackings(source, output, self.frames, storage), output, workers)
            return
        self.path = None
        self.raw = RawDataset(
            source, "source", self.reading, self.splitting, None, with_unlabelled=True, workers=workers
        )
        self.raw.convert_into(output, self.frames, self.preprocessing, storage)

    def inspect(self, source: Path, output: Path | None, video: bool) -> tuple[dict[str, Any], list[str]]:
        classes = ClassList(self.given_classes, self.class_map) if self.given_classes else None
        inspection = Inspection(self.reading, self.given_hw, classes, self.representation_name, output, video)
        return inspection.run(source)
