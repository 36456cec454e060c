"""Writes the files that derive from the journal, and tells whether those on disk are current."""

import json
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sweeps.store import layout, manifest, tables
from sweeps.store.state import State


def write_all(folder: Path, state: State) -> None:
    head = manifest.header(state, state.grid)
    with layout.replacing(folder / layout.MANIFEST) as draft:
        manifest.write(draft, state, head)
    _write(folder / layout.RUNS, state, tables.runs_table(state, state.grid), header=head)
    _write(folder / layout.STAGES, state, tables.stages_table(state, state.grid))
    batches = tables.metric_batches(folder, state, state.grid)
    _write(folder / layout.METRICS, state, next(batches), batches)


def _write(path: Path, state: State, first: pa.Table, rest: Any = (), **stamp: Any) -> None:
    schema = tables.stamped(first.schema, state, **stamp)
    # Given a path, pyarrow would take a name with a colon for an address.
    with layout.replacing(path) as draft, open(draft, "wb") as file, pq.ParquetWriter(file, schema) as writer:
        writer.write_table(first)
        for batch in rest:
            writer.write_table(batch)


def open_current(path: Path, journal_bytes: int) -> pq.ParquetFile | None:
    """The table, if it is whole and reflects that much of the journal."""
    try:
        file = pq.ParquetFile(pa.OSFile(str(path)))
        return file if stamp_of(file)["journal_bytes"] == journal_bytes else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def stamp_of(file: pq.ParquetFile) -> dict[str, Any]:
    return dict(json.loads(file.schema_arrow.metadata[b"sweeps"]))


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
    return manifest_is_current(folder, journal_bytes) and all(
        open_current(folder / name, journal_bytes) for name in names
    )
