"""The logged numbers of finished jobs, from `metrics.parquet`, which is far quicker to read than their own files."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.stats.design.data import numbers
from sweeps.stats.intervals import Floats
from sweeps.store import layout
from sweeps.store.tables import derived
from sweeps.store.tables.metrics_table import column_of

Columns = dict[str, Floats]  # of the rows that have one key: that, and others with NaN for their gaps


class StoredRows:
    """The table as it was last written. It may lag, and holds for the jobs that had ended by `journal_bytes`."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / layout.METRICS, threading.Lock()
        self._written: int | None = None
        self._file: pq.ParquetFile | None = None
        self._groups: dict[str, list[int]] = {}  # by run id
        self.journal_bytes = 0

    def refresh(self) -> None:
        with self._lock:
            written = (
                self._path.lstat().st_mtime_ns
                if self._path.is_file() and not self._path.is_symlink()
                else None
            )
            if written != self._written:
                self._written, self._groups = written, defaultdict(list)
                self._file, self.journal_bytes = derived.open_latest(self._path) if written else (None, 0)
                for index in range(self._file.num_row_groups if self._file else 0):
                    for run in pc.unique(self._read(index, ["run_id"])[0]).to_pylist():
                        self._groups[run].append(index)

    def has(self, run_id: str) -> bool:
        return run_id in self._groups

    def _read(self, group: int, columns: list[str]) -> pa.Table:
        assert self._file
        return self._file.read_row_group(group, columns, use_threads=False)

    def columns(
        self, run_ids: Collection[str], stage: str, keys: Sequence[str]
    ) -> Iterator[tuple[str, Columns]]:
        """Yield each run's rank 0 rows that count, of those that have the first key. Only one is held at a time."""
        with self._lock:
            present = self._file.schema_arrow.names if self._file else []
            names = {key: column_of(key, present) for key in keys}
            names = {key: name for key, name in names.items() if name in present}
            wanted: dict[int, set[str]] = defaultdict(set)
            for run in run_ids if keys[0] in names else ():
                for group in self._groups.get(run, ()):
                    wanted[group].add(run)
            pieces: dict[str, list[Columns]] = defaultdict(list)
            for group in sorted(wanted):
                table = self._read(group, [*{"run_id", "stage", "rank", "superseded", *names.values()}])
                for run, piece in _by_run(table, wanted[group], stage, names):
                    pieces[run].append(piece)
                for run in (run for run in wanted[group] if self._groups[run][-1] == group and run in pieces):
                    own = pieces.pop(run)
                    yield run, {key: np.concatenate([piece[key] for piece in own]) for key in names}


def _by_run(
    table: pa.Table, runs: set[str], stage: str, names: dict[str, str]
) -> Iterator[tuple[str, Columns]]:
    has_key = pc.and_(table[next(iter(names.values()))].is_valid(), pc.invert(table["superseded"]))
    is_own = pc.and_(pc.equal(table["rank"], 0), pc.equal(table["stage"], stage))
    counts = pc.and_(has_key, is_own).to_numpy(zero_copy_only=False)
    values = {key: _floats(table[name]) for key, name in names.items()}
    ids = table["run_id"].combine_chunks()
    codes, known = ids.indices.to_numpy(), ids.dictionary.to_pylist()
    for code, run in enumerate(known):
        if run in runs and (own := counts & (codes == code)).any():
            yield run, {key: column[own] for key, column in values.items()}


def _floats(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_string(column.type):
        return numbers(column.to_pandas())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
