"""Which steps of which recording go into each batch. All follows from the seed, rank and batch number."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from core.console import warn
from core.errors import UserError
from core.seeds import derive_seed, generator
from core.types import Positive
from data.events.recording import Recording
from data.steps import EndlessShuffle, Loading


@dataclass(frozen=True)
class RandomSampling:
    weighted_sampling: bool


@dataclass(frozen=True)
class MixedSampling:
    w_stream: Positive
    w_random: Positive


@dataclass(frozen=True)
class TrainSampling:
    sampling: Literal["random", "stream", "mixed"]
    random: RandomSampling
    mixed: MixedSampling


@dataclass(frozen=True)
class EvalSampling:
    sampling: Literal["stream", "random"]


class Clip(NamedTuple):
    """The order for one batch slot: steps [start, stop) of a recording."""

    recording: int
    start: int
    stop: int
    reset: bool = True
    last_label_only: bool = False
    augmentation: Literal["random", "stream"] | None = None
    seed: int = 0


def random_clips(recordings: Sequence[Recording], length: int, *, last_label_only: bool) -> list[Clip]:
    """One clip for each label frame that has a full clip behind it."""
    return [
        Clip(index, step - length + 1, step + 1, last_label_only=last_label_only)
        for index, recording in enumerate(recordings)
        for step in recording.label_steps.tolist()
        if step >= length - 1
    ]


def _chunks(index: int, first_label: int, stop: int, length: int) -> list[Clip]:
    start = max(first_label - length + 1, 0)
    return [Clip(index, at, min(at + length, stop), reset=at == start) for at in range(start, stop, length)]


def training_segments(recordings: Sequence[Recording], length: int) -> list[list[Clip]]:
    """Runs of chunks, broken wherever labels are so far apart that a chunk would have none."""
    return [
        _chunks(index, int(run[0]), int(run[-1]) + 1, length)
        for index, recording in enumerate(recordings)
        for run in np.split(recording.label_steps, np.flatnonzero(np.diff(recording.label_steps) > length) + 1)
        if len(run)
    ]


def evaluation_streams(recordings: Sequence[Recording], length: int) -> list[list[Clip]]:
    return [
        _chunks(index, int(recording.label_steps[0]), recording.num_steps, length)
        for index, recording in enumerate(recordings)
        if len(recording.label_steps)
    ]


def deal(streams: Sequence[list[Clip]], loading: Loading) -> list[list[Clip]]:
    """Return this rank's evaluation batches. Slots that run out are always the last, so batches just shrink."""
    slots: list[list[Clip]] = [[] for _ in range(loading.eval_batch_size * loading.world_size)]
    for stream in sorted(streams, key=len, reverse=True):
        min(slots, key=len).extend(stream)
    ours = sorted(slots, key=len, reverse=True)[loading.rank :: loading.world_size]
    return [[clip for clip in clips if clip] for clips in itertools.zip_longest(*ours)]


def random_slots(batch_size: int, sampling: TrainSampling) -> int:
    if sampling.sampling != "mixed":
        return batch_size if sampling.sampling == "random" else 0
    weights = sampling.mixed
    return min(round(batch_size * weights.w_random / (weights.w_random + weights.w_stream)), batch_size - 1)


def class_weights(recordings: Sequence[Recording], clips: Sequence[Clip]) -> list[float]:
    """Weigh each clip by the rarity of its boxes' classes."""
    classes = []
    for clip in clips:
        recording = recordings[clip.recording]
        frames = recording.frames_within(clip.stop - 1 if clip.last_label_only else clip.start, clip.stop)
        classes.append(np.concatenate([recording.boxes[frame][:, 4] for frame in frames]).astype(np.int64))
    totals = np.bincount(np.concatenate(classes))
    return [float((1 / totals[ids]).sum()) for ids in classes]


class Stream:
    """One batch slot, walking pass after pass through its own shuffle of all segments."""

    def __init__(self, segments: Sequence[list[Clip]], *key: int | str) -> None:
        self.segments, self.key = segments, key
        self.lengths = np.array([len(segment) for segment in segments])
        self.total = int(self.lengths.sum())
        self._pass = -1

    def __getitem__(self, position: int) -> Clip:
        # Every pass has the same number of chunks, so any position is found without walking there.
        number, offset = divmod(position, self.total)
        if number != self._pass:
            self._pass, self._order = number, generator(*self.key, number).permutation(len(self.segments))
            self._ends = self.lengths[self._order].cumsum()
        place = int(np.searchsorted(self._ends, offset, side="right"))
        clip = self.segments[self._order[place]][offset - self._ends[place]]
        return clip._replace(augmentation="stream", seed=derive_seed(*self.key, number, place))


class TrainSampler:
    """Batches of stream slots followed by random clips."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        length: int,
        sampling: TrainSampling,
        last_label_only: bool,
        loading: Loading,
    ) -> None:
        self.loading = loading
        self.clips = random_clips(recordings, length, last_label_only=last_label_only)
        self.num_random = random_slots(loading.train_batch_size, sampling)
        if self.num_random and not self.clips:
            problem = f"no label has the dataset.sequence_length={length} steps behind it that a random clip needs"
            if sampling.sampling == "random":
                raise UserError(f"{problem}; lower it, or use dataset.train.sampling=stream")
            warn(f"{problem}; training on streams alone")
            self.num_random = 0
        segments = training_segments(recordings, length)
        self.streams = [
            Stream(segments, loading.seed, "stream", loading.rank, slot)
            for slot in range(loading.train_batch_size - self.num_random)
        ]
        self.examples_per_epoch = len(self.clips) if self.num_random else self.streams[0].total
        self.shuffle = EndlessShuffle(len(self.clips), loading.seed, "random")
        weighted = self.num_random and sampling.random.weighted_sampling
        self.weight_sums = np.cumsum(class_weights(recordings, self.clips)) if weighted else None

    def __getitem__(self, batch_number: int) -> list[Clip]:
        first = (batch_number * self.loading.world_size + self.loading.rank) * self.num_random
        randoms = [self._random_clip(position) for position in range(first, first + self.num_random)]
        return [stream[batch_number] for stream in self.streams] + randoms

    def _random_clip(self, position: int) -> Clip:
        if self.weight_sums is None:
            index = self.shuffle[position]
        else:
            draw = generator(self.loading.seed, "weighted", position).uniform(0, self.weight_sums[-1])
            index = int(np.searchsorted(self.weight_sums, draw))
        return self.clips[index]._replace(augmentation="random", seed=derive_seed(self.loading.seed, "clip", position))
