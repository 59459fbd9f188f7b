"""Raw recordings to RVT's layout: in parallel, in bounded memory, and safe to kill."""

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np

from core.console import ProgressBar, say, warn
from core.errors import RunFailure, UserError, first_line, some
from core.files import locked, make_folder, sync
from core.parallel import map_unordered
from core.protocols import SPLITS, Split
from data.events.box_files import BOX_SUFFIX, read_box_file
from data.events.hdf5 import RVT_COMPRESSION, reading_hdf5
from data.events.label_frames import LabelFrames, Preprocessing, choose_frames, filter_boxes
from data.events.raw import read_events
from data.events.recording import FrameFormat, visible
from data.events.rvt_layout import FORMAT_VERSION, RecordingFiles, read_labels, unfinished_marker
from data.events.windows import cut_windows

EVENT_SUFFIXES = ("_td.dat.h5", "_td.h5", "_td.dat")


@dataclass(frozen=True)
class Job:
    split: Split
    events: Path
    boxes: Path
    target: RecordingFiles
    rules: Preprocessing
    staging: Path

    @property
    def settings(self) -> str:
        """What the tensors depend on besides their folder's name and the labels."""
        return json.dumps({**asdict(self.target.frames.representation), "source_bytes": self.events.stat().st_size})


class Outcome(NamedTuple):
    kind: Literal["converted", "already there", "without usable boxes", "failed"]
    detail: str
    boxes: tuple[int, int, int, int] = (0, 0, 0, 0)  # Kept, and dropped for their class, size and time.


def convert_dataset(source: Path, output: Path, frames: FrameFormat, rules: Preprocessing, workers: int) -> None:
    staging = unfinished_marker(output, frames)
    jobs = [
        Job(split, events, boxes, RecordingFiles(output / split / name, frames), rules, staging)
        for split, name, events, boxes in _find_recordings(source)
    ]
    if output.resolve() == source.resolve():
        raise UserError(f"output={output} is the source folder; choose another")
    make_folder(output, "output")
    was_unfinished = staging.exists()
    staging.mkdir(exist_ok=True)
    outcomes: list[Outcome] = []
    with locked(staging / "lock"):
        for leftover in staging.glob("*/"):
            shutil.rmtree(leftover, ignore_errors=True)
        with ProgressBar("converting", len(jobs)) as bar:
            for outcome in map_unordered(_attempt, jobs, workers):
                outcomes.append(outcome)
                bar.update(len(outcomes), "recordings")
        kinds = [outcome.kind for outcome in outcomes]
        # A refusal that changed nothing must not leave a good dataset marked as unfinished.
        if "failed" not in kinds or not (was_unfinished or "converted" in kinds):
            shutil.rmtree(staging, ignore_errors=True)
    _report(outcomes)


def _report(outcomes: list[Outcome]) -> None:
    details: dict[str, list[str]] = {}
    for kind, detail, _ in sorted(outcomes):
        details.setdefault(kind, []).append(detail)
    if failures := details.get("failed"):
        others = f" ({len(failures) - 1} more failed)" if len(failures) > 1 else ""
        raise UserError(f"{failures[0]}{others}")
    if empty := details.get("without usable boxes"):
        if len(empty) == len(outcomes):
            raise UserError(
                "no recording has a box that passes the filters; check the labels and dataset.preprocessing"
            )
        warn(f"no box passes the filters in {some(empty)}; left out")
    say("Recordings: " + ", ".join(f"{len(names)} {kind}" for kind, names in details.items()))
    kept, by_class, by_size, by_time = map(sum, zip(*(outcome.boxes for outcome in outcomes), strict=True))
    say(f"Boxes: {kept} kept; dropped {by_class} of other classes, {by_size} by size, {by_time} off the label grid")


def _find_recordings(source: Path) -> list[tuple[Split, str, Path, Path]]:
    if not source.is_dir():
        raise UserError(f"source={source}: no such folder; give the one that holds train/, val/ or test/")
    found = []
    for split in SPLITS:
        files = {path.name: path for path in visible(source / split)} if (source / split).is_dir() else {}
        suffixes = (BOX_SUFFIX, *EVENT_SUFFIXES)
        for name in sorted({file.removesuffix(end) for file in files for end in suffixes if file.endswith(end)}):
            events = [files[name + end] for end in EVENT_SUFFIXES if name + end in files]
            if not events:
                raise UserError(f"{files[name + BOX_SUFFIX]}: has no events; put {name}_td.dat beside it")
            if name + BOX_SUFFIX in files:
                found.append((split, name, events[0], files[name + BOX_SUFFIX]))
            else:
                warn(f"{events[0]}: has no {name}{BOX_SUFFIX}; left out")
    if not found:
        raise UserError(
            f"source={source}: no recordings; "
            f"put <name>_td.dat (or _td.h5) and <name>{BOX_SUFFIX} in train/, val/ or test/"
        )
    return found


def _attempt(job: Job) -> Outcome:
    try:
        return _convert(job)
    except UserError as error:
        return Outcome("failed", str(error))
    except (OSError, RuntimeError) as error:  # h5py reports a full disk as either.
        raise RunFailure(
            f"converting {job.events}: {first_line(error)}; mend that and run the command again"
        ) from error


def _convert(job: Job) -> Outcome:
    frames, name = job.target.frames, job.target.folder.name
    raw = read_box_file(job.boxes)
    records = filter_boxes(raw, job.rules, frames.sensor_hw, frames.num_classes, training=job.split == "train")
    try:
        labels = choose_frames(records, job.rules)
    except UserError as error:
        raise UserError(f"{job.boxes}: {error}") from error
    kept, known = len(labels.labels) if labels else 0, int(np.isin(raw["class_id"], range(frames.num_classes)).sum())
    boxes = kept, len(raw) - known, known - len(records), len(records) - kept
    if labels is None:
        return Outcome("without usable boxes", name, boxes)
    if not _agrees_with_existing(job, labels):
        raise UserError(
            f"{job.target.folder}: was made from other files or settings; remove it or choose another output="
        )
    if job.target.tensors.exists():
        return Outcome("already there", name, boxes)
    staged = RecordingFiles(Path(tempfile.mkdtemp(dir=job.staging)) / name, frames)
    try:
        _write(job, labels, staged)
        _publish(staged, job.target)
    finally:
        shutil.rmtree(staged.folder.parent, ignore_errors=True)
    return Outcome("converted", name, boxes)


def _agrees_with_existing(job: Job, labels: LabelFrames) -> bool:
    target = job.target
    if target.labels.exists() and read_labels(target.labels)[0].tolist() != labels.labels.tolist():
        return False
    if target.step_times.exists() and not np.array_equal(np.load(target.step_times), labels.step_times):
        return False
    if target.tensors.exists():
        with reading_hdf5(target.tensors) as file:
            return bool(file.attrs.get("tapetum_settings", job.settings) == job.settings)
    return True


def _write(job: Job, labels: LabelFrames, files: RecordingFiles) -> None:
    files.labels.parent.mkdir(parents=True)
    files.representation.mkdir(parents=True)
    np.savez(files.labels, labels=labels.labels, objframe_idx_2_label_idx=labels.first_rows)
    np.save(files.frame_times, labels.frame_times)
    np.save(files.frame_steps, labels.frame_steps)
    np.save(files.step_times, labels.step_times)
    frames = files.frames
    windows = cut_windows(read_events(job.events, frames.sensor_hw), labels.step_times.tolist(), frames.representation)
    with h5py.File(files.tensors, "w", locking=False) as file:
        file.attrs.update(tapetum_format=FORMAT_VERSION, tapetum_settings=job.settings)
        data = file.create_dataset(
            "data",
            shape=(len(labels.step_times), *frames.shape),
            maxshape=(None, *frames.shape),
            chunks=(1, *frames.shape),
            dtype=frames.representation.dtype,
            **RVT_COMPRESSION,
        )
        for step, window in enumerate(windows):
            data[step] = frames.representation.build(window, frames.sensor_hw, half_size=frames.half_size)


def _publish(staged: RecordingFiles, target: RecordingFiles) -> None:
    """Move the staged files into place. The tensors go last, since they mark the recording as done."""
    paths = sorted(
        (path for path in staged.folder.rglob("*.*") if path.is_file()), key=lambda path: path.suffix == ".h5"
    )
    for path in paths:
        sync(path)
    target.folder.parent.mkdir(exist_ok=True)
    with suppress(OSError):  # In one move, unless another representation is there already.
        staged.folder.rename(target.folder)
        return
    for path in paths:
        destination = target.folder / path.relative_to(staged.folder)
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.rename(destination)
