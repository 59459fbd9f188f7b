"""Listing a user's folders: in order of name, without hidden files, run folders or caches."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from core.errors import UserError
from core.protocols import SPLIT_NAMES, Split

MAX_FILES = 20_000_000
MOST_NAMES = 1000  # Of one folder. Links among folders can multiply without end.


def _is_ours(children: list[str], files: list[str]) -> bool:
    is_run = "run.json" in files and (".lock" in files or "config.yaml" in files)
    return is_run or "CACHEDIR.TAG" in files or ("sweep.json" in files and "trials" in children)


def folders_under(
    root: Path, most_files: int = MAX_FILES, *, each_once: bool = True
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, following links, but never in a circle. Unless `each_once`, a folder may have several names."""
    seen, count = dict[Path, list[Path]](), 0
    for name, children, files in os.walk(root, followlinks=True, onerror=_refuse):
        folder = Path(name)
        earlier = seen.setdefault(folder.resolve(), [])
        is_repeat = any(each_once or folder.is_relative_to(other) for other in earlier)
        if is_repeat or len(earlier) >= MOST_NAMES or (folder != root and _is_ours(children, files)):
            children.clear()
            continue
        earlier.append(folder)
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        if (count := count + len(files)) > most_files:
            raise UserError(f"{root}: has more than the limit of {most_files:,} files; give the data's own folder")
        yield folder, children, sorted(file for file in files if not file.startswith((".", "~$")))


def _refuse(error: OSError) -> None:
    raise UserError(f"{error.filename}: cannot be listed ({error.strerror}); check its permissions")


def files_under(source: Path, suffixes: Collection[str], key: str) -> dict[str, Path]:
    """Return a folder's files of some kinds, or the one file that is named, by their names relative to it."""
    if source.is_file():
        return {source.name: source}
    if not source.is_dir():
        raise UserError(f"{key}={source}: no such file or folder; check the path")
    found, endings = dict[str, Path](), tuple(suffixes)
    for folder, _, files in folders_under(source, each_once=False):
        prefix = "".join(f"{part}/" for part in folder.relative_to(source).parts)
        found |= {prefix + file: folder / file for file in files if file.lower().endswith(endings)}
    return found


def split_in(name: str) -> Split | None:
    """Return the split that a folder in a relative name stands for."""
    return next((SPLIT_NAMES[part] for part in name.lower().split("/")[:-1] if part in SPLIT_NAMES), None)


def size_of(path: Path | str) -> int:
    """Return −1 for a file that is gone, which is reported when it is read."""
    try:
        return Path(path).stat().st_size
    except OSError:
        return -1
