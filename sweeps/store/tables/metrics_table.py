"""The metrics table, in pieces: it need not fit in memory, and a key costs next to nothing where it is absent."""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.sources import Sources
from sweeps.metrics.steps import STAMP, TIME
from sweeps.redaction import known
from sweeps.store import layout
from sweeps.store.journal.state import RunRow, State
from sweeps.store.rows.blocks import BLOCK_VALUES, Block, BlockCache, Column, blocks_of
from sweeps.store.rows.logged import Log, RowsMissing, chain_of, judged_rows, logs_of, read_blocks, stage_keys
from sweeps.store.safe_files import refresh
from sweeps.store.tables.columns import array_of, column_names, column_type, typed_array
from sweeps.store.tables.run_tables import Process, processes
from sweeps.wording import and_more

_BUILT_IN = pa.schema(
    [
        *((name, pa.string()) for name in ("run", "run_id")),
        ("repeat", pa.int64()),
        ("stage", pa.string()),
        *((name, pa.int64()) for name in ("attempt", "rank", "index")),
        ("superseded", pa.bool_()),
    ]
)
_VOID = f"{HIDDEN}superseded"  # marks a row of a block that does not count
_SPARSE = 64  # rows for each value, from which a column's gaps take more memory than slices would
_MOST_RANKS = 16  # whose resumed attempts are held at once
_MOST_COLUMNS = 20_000  # of blocks, in one piece


def column_of(key: str, columns: Collection[str]) -> str:
    """Return the name that a logged key, or `TIME`, has in a metrics table with these columns."""
    if key == TIME:
        return TIME if TIME in columns else "time"
    return f"metrics.{key}" if key in _BUILT_IN.names else key


class _Part(NamedTuple):
    process: Process
    first: int  # the index of the block's first row, among those of its process
    block: Block


class MetricsTable:
    """Builds the table of all logged rows.

    They are taken from `cache` where it has them. Files that come late are waited for, `patience` seconds in all.
    """

    def __init__(
        self,
        folder: Path,
        state: State,
        runs: list[RunRow],
        cache: BlockCache | None = None,
        patience: float = 0,
    ) -> None:
        self._folder, self._cache, self._patience = folder, cache, patience
        self._state = state
        self._logs = [
            (p, logs)
            for p in processes(state, runs)
            if (logs := logs_of(folder, state, p.key, p.attempt, p.rank))
        ]
        self._kinds: dict[str, set[str]] = defaultdict(set)
        for log in (log for _, logs in self._logs for log in logs):
            for key, kinds in log.kinds.items():
                self._kinds[key].update(kinds)
        self._time = TIME if "time" in self._kinds else "time"
        built_in = _BUILT_IN.append(pa.field(self._time, pa.float64()))
        names = column_names(self._kinds, built_in.names, "metrics.")
        self._keys = {name: key for key, name in names.items()}
        self._missing: dict[str, str] = {}
        self.schema = pa.schema([*built_in, *((names[k], column_type(v)) for k, v in self._kinds.items())])

    def batches(
        self, run_ids: Collection[str] | None = None, columns: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield at least one piece, all of one schema. Ask for `complaints` afterwards."""
        schema = pa.schema([field for field in self.schema if columns is None or field.name in columns])
        parts: list[_Part] = []
        values = count = 0
        judged = functools.lru_cache(_MOST_RANKS)(self._judged)
        for process, logs in self._logs:
            if run_ids is not None and process.run_id not in run_ids:
                continue
            first, own = 0, (block for log in logs for block in self._blocks(process, log))
            resumed = None if process.superseded else judged(process.key, process.rank)
            for block in resumed.get(process.attempt.number, ()) if resumed else own:
                if values >= BLOCK_VALUES or count >= _MOST_COLUMNS:
                    yield self._batch(parts, schema)
                    parts, values, count = [], 0, 0
                parts.append(_Part(process, first, block))
                first += block.rows
                count += len(block.columns)
                values += max(block.rows, sum(len(column.values) for column in block.columns.values()))
        yield self._batch(parts, schema)

    def complaints(self) -> list[str]:
        """List one warning, which names the first file, if the pieces so far lack rows that were logged; else none."""
        return [
            f"{layout.METRICS} lacks rows that were logged: {first}{and_more(len(self._missing) - 1)}, in "
            f"{self._folder}. If the file system shows files late, launch again in a while. Otherwise restore "
            "the file, or remove its folder, and the next launch runs that stage again."
            for first in itertools.islice(self._missing.values(), 1)
        ]

    def _judged(self, key: str, rank: int) -> dict[int, list[Block]] | None:
        """Return the rows of attempts that continued each other, by attempt, with their times and `_VOID` marks.

        None for a single attempt, and where the files are not as the journal has them, which `_blocks` reports.
        """
        if len(chain := chain_of(self._state, key)) < 2:
            return None
        sources, deadline = Sources.of(stage_keys(self._state, key)), time.monotonic() + self._patience
        try:
            rows = judged_rows(self._folder, chain, sources, rank, deadline)
            found = {}
            for number, own in itertools.groupby(rows, lambda each: each[0].number):
                marked = (known().hide(row) | ({} if counts else {_VOID: True}) for _, row, counts in own)
                found[number] = list(blocks_of(marked))
        except RowsMissing:
            self._patience = max(deadline - time.monotonic(), 0)
            return None
        columns = (pair for blocks in found.values() for block in blocks for pair in block.columns.items())
        return found if all(c.kinds <= self._kinds.get(key, c.kinds) for key, c in columns) else None

    def _blocks(self, process: Process, log: Log) -> Iterator[Block]:
        if self._cache and log.held is None and log.name in self._cache:
            yield from self._cache.get(log.name)
            return
        began = time.monotonic()
        try:
            yield from read_blocks(self._folder, log, began + self._patience)
        except RowsMissing as error:
            self._patience -= time.monotonic() - began
            # Removing an attempt's folder is the way to have it run again, and to be rid of its rows.
            if not process.superseded or refresh(self._folder, log.dir):
                self._missing[log.dir] = str(error)

    def _batch(self, parts: list[_Part], schema: pa.Schema) -> pa.Table:
        sizes = np.array([part.block.rows for part in parts], np.int64)
        owner, starts = np.repeat(np.arange(len(parts)), sizes), np.cumsum(sizes) - sizes
        found: dict[str, list[tuple[int, Column]]] = defaultdict(list)
        for start, part in zip(starts.tolist(), parts, strict=True):
            for key, column in part.block.columns.items():
                found[key].append((start, column))
        nulls = functools.cache(
            lambda kind: functools.cache(functools.partial(pa.nulls(len(owner), kind).slice, 0))
        )

        def build(name: str, kind: pa.DataType) -> Any:
            if (key := self._keys.get(name)) is not None:
                return _spread(found[key], self._kinds[key], len(owner), nulls(kind))
            if name == "index":
                firsts = np.array([part.first for part in parts], np.int64)
                return pa.array(np.arange(len(owner)) + (firsts - starts)[owner])
            if name == self._time:
                began = np.array([part.process.replica.started or np.nan for part in parts], np.float64)
                since = np.maximum(_numbers(found[STAMP], len(owner)) - began[owner], 0).round(3)
                return pa.array(np.fmin(since, _numbers(found[TIME], len(owner))), from_pandas=True)
            if name == "superseded":
                whole = np.array([part.process.superseded for part in parts], bool)
                return pa.array(whole[owner] | (_numbers(found[_VOID], len(owner)) == 1))
            owners = (part.process for part in parts)
            values = [p.attempt.number if name == "attempt" else getattr(p, name) for p in owners]
            return array_of(values, kind).take(owner)

        return pa.table([build(field.name, field.type) for field in schema], schema=schema)


def _numbers(columns: list[tuple[int, Column]], size: int) -> Any:
    """Return one of our own columns as floats, with NaN for its gaps."""
    values = np.full(size, np.nan)
    for start, column in (pair for pair in columns if pair[1].kinds <= {"float", "bool"}):
        values[np.asarray(column.positions) + start] = column.values
    return values


def _spread(columns: list[tuple[int, Column]], kinds: set[str], size: int, nulls: Any) -> Any:
    """Return a column of `size` rows, from blocks' columns and the rows at which they start. `nulls(n)` gives a gap."""
    if not columns:
        return nulls(size)
    if (kind := column_type(kinds)) in (pa.int64(), pa.float64()):
        dtype = np.int64 if kind == pa.int64() else np.float64
        values = pa.array(np.concatenate([np.asarray(column.values, dtype) for _, column in columns]))
    else:
        values = typed_array([value for _, column in columns for value in column.values], kinds)
    if len(values) == size:
        return values
    positions = np.concatenate([np.asarray(column.positions) + start for start, column in columns])
    if len(values) * _SPARSE > size:
        source = np.full(size, -1)
        source[positions] = np.arange(len(values))
        return values.take(pa.array(source, mask=source < 0))
    gaps = (np.diff(positions, prepend=-1, append=size) - 1).tolist()
    chunks = [nulls(gaps[0])]
    for index, gap in enumerate(gaps[1:]):
        chunks += values.slice(index, 1), nulls(gap)
    return pa.chunked_array(chunks, kind)
