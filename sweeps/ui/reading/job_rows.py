"""The logged numbers of a job that is running, or is not yet in `metrics.parquet`, read a little at a time."""

import contextlib
import itertools
import time
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.sources import Sources
from sweeps.metrics.steps import TIME
from sweeps.store.journal.state import State
from sweeps.store.rows.logged import RowsMissing, chain_of, chain_rows, stage_keys
from sweeps.store.rows.tail import Tail
from sweeps.ui.reading.stored_rows import Columns

_AT_ONCE = 20_000  # rows
_LOOK_SECONDS = 0.25


class JobRows:
    """Only making it looks at `state`. `before` is the same job's while it ran, and stands in until this is whole."""

    def __init__(self, folder: Path, state: State, job: str, before: "JobRows | None" = None) -> None:
        self._tail = Tail(folder, state, job) if job in state.running else None
        self._rest: Iterator[dict[str, Any]] = iter(())
        if not self._tail:
            self._rest = chain_rows(folder, chain_of(state, job), Sources.of(stage_keys(state, job)))
        self._before, self._looked_at = before, 0.0
        self._cells: dict[
            str, tuple[array[int], array[float]]
        ] = {}  # by key: its rows' numbers, and its values
        self.rows = self.version = 0
        self.is_behind = True

    @property
    def keys(self) -> list[str]:
        return self._before.keys if self._before else list(self._cells)

    @property
    def size(self) -> int:
        return sum(len(values) for _, values in self._cells.values())

    def latest(self, key: str) -> float | None:
        return self._cells[key][1][-1] if key in self._cells else None

    def read(self, deadline: float) -> None:
        """Take in new rows, until there are no more or `time.monotonic` has passed the deadline."""
        is_due = self.is_behind or (self._tail and time.monotonic() - self._looked_at > _LOOK_SECONDS)
        while is_due and time.monotonic() < deadline:
            rows, self._looked_at = list[dict[str, Any]](), time.monotonic()
            with contextlib.suppress(RowsMissing):
                rows += self._tail.read() if self._tail else itertools.islice(self._rest, _AT_ONCE)
            if self._tail and self._tail.began_anew:
                self._cells, self.rows = {}, 0
            self._add(rows)
            self.is_behind = is_due = len(rows) >= _AT_ONCE
        if self._before and not self.is_behind:
            self._before, self.version = None, self.version + 1

    def _add(self, rows: list[dict[str, Any]]) -> None:
        cells = self._cells
        for number, row in enumerate(rows, self.rows):
            for key, value in row.items():
                if type(value) is float or (type(value) in (int, bool) and abs(value) < 1e300):
                    if key not in cells:
                        if key.startswith(HIDDEN) and key != TIME:
                            continue
                        cells[key] = array("i"), array("d")
                    cells[key][0].append(number)
                    cells[key][1].append(value)
        self.rows, self.version = self.rows + len(rows), self.version + bool(rows)

    def columns(self, keys: Sequence[str]) -> Columns:
        """Return the rows that have the first key; nothing if there are none."""
        if self._before:
            return self._before.columns(keys)
        if keys[0] not in self._cells:
            return {}
        rows, found = np.array(self._cells[keys[0]][0]), {}
        for key in (key for key in keys if key in self._cells):
            own, values = map(np.array, self._cells[key])
            at = np.minimum(np.searchsorted(own, rows), len(own) - 1)
            found[key] = np.where(own[at] == rows, values[at], np.nan)
        return found
