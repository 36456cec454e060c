"""Writes the files that derive from the journal, and tells whether those on disk are current."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sweeps.store import layout
from sweeps.store.journal.state import State
from sweeps.store.rows.blocks import BlockCache
from sweeps.store.safe_files import replacing
from sweeps.store.tables import manifest, run_tables
from sweeps.store.tables.metrics_table import MetricsTable

_SIZE_WITH_SEARCHES = "journal_bytes_with_searches"
_BY_ROW = "superseded_by_row"  # earlier releases marked only whole attempts


def write_all(folder: Path, state: State, cache: BlockCache | None = None, patience: float = 0) -> list[str]:
    """Write the tables and the manifest. Returns warnings of logged rows still missing after `patience` seconds."""
    # A release that knows only one search finds no size that it can read, turns to the journal, and refuses that.
    key = _SIZE_WITH_SEARCHES if any(run.search_index for run in state.grid) else "journal_bytes"
    head, stamp = manifest.header(state, state.grid), {key: state.size}
    with replacing(folder / layout.MANIFEST) as draft:
        manifest.write(draft, state, head)
    _write(folder / layout.RUNS, iter([run_tables.runs_table(state, state.grid)]), {**stamp, "header": head})
    _write(folder / layout.STAGES, run_tables.stage_batches(state, state.grid), stamp)
    metrics = MetricsTable(folder, state, state.grid, cache, patience)
    # A table that lacks rows is written for the rest, and without the stamp that would make it current.
    _write(
        folder / layout.METRICS, metrics.batches(), stamp | {_BY_ROW: True}, lambda: not metrics.complaints()
    )
    return metrics.complaints()


def _write(
    path: Path,
    batches: Iterator[pa.Table],
    stamp: dict[str, Any],
    is_whole: Callable[[], bool] = lambda: True,
) -> None:
    first = next(batches)
    schema = first.schema.with_metadata({"sweeps": json.dumps(stamp)})
    # Given a path, pyarrow would take a name with a colon for an address.
    with replacing(path) as draft, open(draft, "xb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_table(batch)
        if not is_whole():
            writer.add_key_value_metadata({"sweeps": json.dumps({"journal_bytes": None})})


def open_current(path: Path, journal_bytes: int) -> pq.ParquetFile | None:
    """Return the table, if it is whole and reflects that much of the journal."""
    try:
        file = pq.ParquetFile(pa.OSFile(str(path)))
        stamp = stamp_of(file)
        if path.name == layout.METRICS and _BY_ROW not in stamp and _has_resumed(path.parent):
            return None
        return file if stamp.get("journal_bytes", stamp.get(_SIZE_WITH_SEARCHES)) == journal_bytes else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def open_latest(path: Path) -> tuple[pq.ParquetFile | None, int]:
    """Return the metrics table if it is whole, with its texts as dictionaries, and how much of the journal it has."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        file = pq.ParquetFile(pa.OSFile(str(path)), read_dictionary=["run_id", "stage"])
        size = (stamp := stamp_of(file)).get("journal_bytes", stamp.get(_SIZE_WITH_SEARCHES))
        if size and open_current(path, size):
            return file, size
    return None, 0


def _has_resumed(folder: Path) -> bool:
    return True in pq.ParquetFile(pa.OSFile(str(folder / layout.STAGES))).read(["resumed"])[0].to_pylist()


def stamp_of(file: pq.ParquetFile) -> dict[str, Any]:
    return dict(json.loads(file.metadata.metadata[b"sweeps"]))


def manifest_is_current(folder: Path, journal_bytes: int) -> bool:
    ending = manifest.ENDING.encode()
    try:
        with open(folder / layout.MANIFEST, "rb") as file:
            start = file.read(100)
            file.seek(-len(ending), os.SEEK_END)
            return f'"journal_bytes": {journal_bytes},'.encode() in start and file.read() == ending
    except OSError:
        return False


def all_current(folder: Path, journal_bytes: int) -> bool:
    names = (layout.RUNS, layout.STAGES, layout.METRICS)
    tables = (open_current(folder / name, journal_bytes) for name in names)
    return manifest_is_current(folder, journal_bytes) and all(tables)
