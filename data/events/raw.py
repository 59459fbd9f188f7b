"""Raw recordings, Prophesee `.dat` or HDF5, read in pieces of bounded size."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from core.console import warn
from core.errors import UserError
from data.events.hdf5 import checked_dataset, reading_hdf5
from data.events.representation import Events

PIECE_EVENTS = 1 << 20
MAX_HEADER_BYTES = 1 << 16
DAT_RECORD = np.dtype([("t", "<u4"), ("word", "<u4")])


def read_events(path: Path, sensor_hw: tuple[int, int], piece_events: int = PIECE_EVENTS) -> Iterator[Events]:
    """Yield the recording in order. Times that step backwards are raised to the latest so far."""
    reader = _hdf5_pieces if ".h5" in path.suffixes or h5py.is_hdf5(path) else _dat_pieces
    return tidied(reader(path, sensor_hw, piece_events), path, sensor_hw)


def tidied(pieces: Iterable[Events], path: Path, sensor_hw: tuple[int, int]) -> Iterator[Events]:
    latest = np.iinfo(np.int64).min
    for x, y, polarity, times in pieces:
        if len(times) == 0:
            continue
        if min(x.min(), y.min()) < 0 or y.max() >= sensor_hw[0] or x.max() >= sensor_hw[1]:
            raise UserError(
                f"{path}: events reach x={x.min()}..{x.max()}, y={y.min()}..{y.max()}, outside the sensor; "
                f"check dataset.resolution_hw, now {list(sensor_hw)}"
            )
        times = np.maximum(np.maximum.accumulate(times.astype(np.int64)), latest)
        latest = times[-1]
        yield Events(x.astype(np.uint16), y.astype(np.uint16), (polarity > 0).astype(np.uint8), times)


def _check_size(path: Path, stated: dict[str, int], sensor_hw: tuple[int, int]) -> None:
    size = [stated.get("height", sensor_hw[0]), stated.get("width", sensor_hw[1])]
    if size != list(sensor_hw):
        raise UserError(
            f"{path}: recorded at {size[0]} × {size[1]}, but the dataset's sensor is {sensor_hw[0]} × {sensor_hw[1]}; "
            f"choose the matching dataset= or set dataset.resolution_hw=[{size[0]},{size[1]}]"
        )


def _hdf5_pieces(path: Path, sensor_hw: tuple[int, int], piece_events: int) -> Iterator[Events]:
    with reading_hdf5(path) as file:
        columns = [checked_dataset(file, f"events/{name}") for name in "xypt"]
        if any(
            column.ndim != 1 or column.shape != columns[0].shape or column.dtype.kind not in "iub" for column in columns
        ):
            raise UserError(f"{path}: events/x, y, p and t are not equally long lists of integers; save them so")
        stated = {
            name: int(np.ravel(file["events"][name])[0]) for name in ("height", "width") if name in file["events"]
        }
        _check_size(path, stated, sensor_hw)
        for start in range(0, len(columns[0]), piece_events):
            yield Events(*(column[start : start + piece_events] for column in columns))


def _read_dat_header(file: BinaryIO, path: Path) -> dict[str, int]:
    """Leave `file` at the first record, and return the height and width that the header states."""
    start = file.read(MAX_HEADER_BYTES)
    header = re.match(rb"(?:% [^\n]*\n)+", start)
    if not header:
        if start.startswith(b"% "):
            raise UserError(f"{path}: the header does not end; copy the file again")
        file.seek(0)
        return {}
    if tuple(start[header.end() : header.end() + 2]) not in {(0, 8), (12, 8)}:
        raise UserError(f"{path}: not a .dat file of 2-D events in 8-byte records; convert it to that form")
    file.seek(header.end() + 2)
    sizes = re.findall(rb"(?im)^% (height|width) +(\d{1,9})\s*$", header[0])
    return {name.decode().lower(): int(value) for name, value in sizes}


def _dat_pieces(path: Path, sensor_hw: tuple[int, int], piece_events: int) -> Iterator[Events]:
    with path.open("rb") as file:
        _check_size(path, _read_dat_header(file, path), sensor_hw)
        previous: int | None = None
        while block := file.read(piece_events * DAT_RECORD.itemsize):
            count, leftover = divmod(len(block), DAT_RECORD.itemsize)
            if leftover:
                warn(f"{path}: the last event is cut off; those before it are used")
            if count == 0:
                return
            records = np.frombuffer(block, DAT_RECORD, count)
            previous = int(records["t"][0]) if previous is None else previous
            # Signed differences undo the 32-bit clock's wrap after 71 minutes.
            gaps = np.diff(records["t"], prepend=np.uint32(previous % 2**32)).view(np.int32)
            times = previous + np.cumsum(gaps, dtype=np.int64)
            previous = int(times[-1])
            word = records["word"]
            yield Events(word & 0x3FFF, (word >> 14) & 0x3FFF, (word >> 28) & 1, times)


def write_dat(path: Path, pieces: Iterable[Events], sensor_hw: tuple[int, int]) -> None:
    with path.open("wb") as file:
        file.write(f"% Version 2\n% Height {sensor_hw[0]}\n% Width {sensor_hw[1]}\n".encode() + bytes([0, 8]))
        for events in pieces:
            x, y, polarity = (column.astype(np.uint32) for column in events[:3])
            records = np.empty(len(x), DAT_RECORD)
            records["t"], records["word"] = events.t, x | y << 14 | polarity << 28
            file.write(records.tobytes())
