"""One door to all of a run's loggers. A logger that fails is reported once and never stops the training."""

from collections.abc import Callable, Mapping
from typing import Any

from core.console import warn
from core.errors import first_line
from core.protocols import Picture


class Sink:
    """A place that records go to. Each takes the kinds that it can."""

    def open(self, step: int, bookmark: Any) -> None:
        """Start, or go back to where `bookmark` was taken at `step` and drop what was written later."""

    def scalars(self, step: int, values: Mapping[str, float]) -> None: ...

    def picture(self, step: int, name: str, picture: Picture) -> None: ...

    def text(self, step: int, name: str, text: str) -> None: ...

    def bookmark(self) -> Any:
        """Put all records on the disk, and return plain values that mark this point."""

    def close(self, finished: bool) -> None: ...


class RunLog:
    """Only the first rank has sinks."""

    def __init__(self, sinks: Mapping[str, Sink]) -> None:
        self.sinks = dict(sinks)
        self.pending: dict[str, float] = {}
        self.latest: dict[str, float] = {}
        self._reported: set[str] = set()

    def _each(self, action: Callable[[str, Sink], Any]) -> dict[str, Any]:
        results = {}
        for name, sink in self.sinks.items():
            try:
                results[name] = action(name, sink)
            except Exception as error:
                if name not in self._reported:
                    self._reported.add(name)
                    warn(f"logging to {name} failed ({first_line(error)}); training goes on")
        return results

    def open(self, step: int, bookmarks: Mapping[str, Any]) -> None:
        opened = self._each(lambda name, sink: sink.open(step, bookmarks.get(name)))
        self.sinks = {name: self.sinks[name] for name in opened}

    def add(self, values: Mapping[str, float]) -> None:
        """Add to the row that `write_row` will write."""
        self.pending.update(values)

    def write_row(self, step: int) -> None:
        row, self.pending = self.pending, {}
        if row:
            self.latest.update(row)
            self._each(lambda _, sink: sink.scalars(step, row))

    def picture(self, step: int, name: str, picture: Picture) -> None:
        self._each(lambda _, sink: sink.picture(step, name, picture))

    def text(self, step: int, name: str, text: str) -> None:
        self._each(lambda _, sink: sink.text(step, name, text))

    def bookmarks(self) -> dict[str, Any]:
        return self._each(lambda _, sink: sink.bookmark())

    def close(self, *, finished: bool) -> None:
        self._each(lambda _, sink: sink.close(finished))
