"""A results folder as it stood at one moment, for readers. It takes no lock and writes nothing."""

import json
import os
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.errors import SweepError
from sweeps.node import pulse
from sweeps.store import layout, lock
from sweeps.store.journal import journal_file
from sweeps.store.journal.state import Attempt, RunRow, State
from sweeps.store.safe_files import refresh
from sweeps.store.tables import derived, manifest, run_tables
from sweeps.store.tables.metrics_table import MetricsTable
from sweeps.study import INDEX, PHASE


class Snapshot:
    """Reads the files on disk where they are current, and otherwise rebuilds them from the journal."""

    def __init__(
        self, folder: str | os.PathLike[str], all_runs: bool = False, state: State | None = None
    ) -> None:
        """A caller that follows the journal may give its `state`, and must not change that while this reads it."""
        self._given = state
        self.folder = Path(folder).expanduser().absolute()
        refresh(self.folder, layout.JOURNAL)
        if not (self.folder / layout.JOURNAL).is_file():
            raise SweepError(_not_results(Path(folder)))
        journal_file.check_format(self.folder)
        self._size = state.size if state else (self.folder / layout.JOURNAL).stat().st_size
        self._all_runs = all_runs
        # During a launch, stages log and launchers die without the journal growing.
        runs = None if all_runs else derived.open_current(self.folder / layout.RUNS, self._size)
        stored = derived.stamp_of(runs)["header"] if runs else None
        self._settled = bool(stored and stored["finished_utc"])
        self.header: dict[str, Any] = (
            stored if stored and self._settled else manifest.header(self.state, self.rows)
        )

    @staticmethod
    def is_settled(folder: Path) -> bool:
        """Tell whether the folder's last launch has ended and written its tables, so that no journal need be read."""
        runs = derived.open_current(folder / layout.RUNS, (folder / layout.JOURNAL).stat().st_size)
        return bool(runs and derived.stamp_of(runs)["header"]["finished_utc"])

    @cached_property
    def state(self) -> State:
        state = self._given or journal_file.replay(self.folder, self._size)
        damage = journal_file.damage_in(self.folder, state)
        # A search that waits in Slurm's queue has drawn no run yet.
        is_queued = state.launches and "slurm" in state.launches[-1]["provenance"] and not state.jobs
        if not (is_queued or (state.grid and state.launches)):
            if damage or state.jobs:
                raise SweepError(
                    f"{damage or 'The journal has lost its list of runs.'} Launch the same spec again: "
                    "that recovers every result that is whole."
                )
            raise SweepError(f"{self.folder} holds no runs yet: no launch into it has got under way.")
        if damage:
            warnings.warn(f"{damage} All the rest was read. The next launch mends the journal.", stacklevel=2)
        if state.launches[-1]["finished"] or lock.is_gone(state.launches[-1]["holder"]):
            for attempt in state.running.values():
                attempt.abandon()
        for attempt in state.running.values():
            note_places(self.folder, attempt)
        return state

    @cached_property
    def rows(self) -> list[RunRow]:
        return [*self.state.grid, *self.state.former.values()] if self._all_runs else self.state.grid

    def _stored(self, name: str) -> pq.ParquetFile | None:
        return derived.open_current(self.folder / name, self._size) if self._settled else None

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if self._settled and derived.manifest_is_current(self.folder, self._size):
            stored = dict(json.loads((self.folder / layout.MANIFEST).read_bytes()))
            is_current = stored["journal_bytes"] == self._size  # a new launch may have replaced it just now
            if is_current and not any(map(_lacks_search_index, stored["records"][:1])):
                return stored
        records = list(manifest.records(self.state, self.rows))
        return {**self.header, "code": self.state.code, "records": records}

    @cached_property
    def runs(self) -> pa.Table:
        stored = self._stored(layout.RUNS)
        if stored and not _lacks_search_index(stored.schema_arrow.names):
            return stored.read()
        return run_tables.runs_table(self.state, self.rows)

    @cached_property
    def stages(self) -> pa.Table:
        stored = self._stored(layout.STAGES)
        return stored.read() if stored else run_tables.stages_table(self.state, self.rows)

    @cached_property
    def _metrics(self) -> pq.ParquetFile | MetricsTable:
        return self._stored(layout.METRICS) or MetricsTable(self.folder, self.state, self.rows)

    @property
    def metric_columns(self) -> list[str]:
        """Return the names of the metrics table's columns, in order."""
        table = self._metrics
        return list((table.schema if isinstance(table, MetricsTable) else table.schema_arrow).names)

    def metric_batches(
        self, run_ids: Collection[str] | None = None, columns: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the logged rows of some runs, in at least one piece, without ever holding them all.

        `columns` must include `run_id`. Names that the table lacks are passed over.
        """
        table, wanted = self._metrics, set(self.metric_columns if columns is None else columns)
        if isinstance(table, MetricsTable):
            yield from table.batches(None if run_ids is None else set(run_ids), wanted)
            for message in table.complaints():
                warnings.warn(message, stacklevel=2)
            return
        names = [name for name in self.metric_columns if name in wanted]
        ids = pa.array(list(run_ids or ()), pa.string())
        for index in range(max(table.num_row_groups, 1)):
            batch = table.read_row_group(index, names) if table.num_row_groups else table.read(names)
            yield batch if run_ids is None else batch.filter(pc.is_in(batch["run_id"], ids))


def note_places(folder: Path, attempt: Attempt) -> None:
    """Give a running attempt's replicas their cores and GPUs, which the journal learns only at their end."""
    for replica in (replica for replica in attempt.replicas if replica.device is None):
        facts = pulse.last_known(f"{folder}/{replica.dir}")
        replica.cpus, replica.gpus, replica.device = map(facts.get, ("cpus", "gpus", "device"))


def _lacks_search_index(names: Collection[str]) -> bool:
    """Tell whether these are a search's columns, as a release wrote them that knew only one search."""
    return PHASE in names and INDEX not in names


def _not_results(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist. A launch writes to <project>/results/<name> unless --out is given."
    inside = [*folder.glob(f"*/{layout.JOURNAL}"), *folder.glob(f"results/*/{layout.JOURNAL}")]
    if folder.is_file():  # a spec, most likely
        inside = [*folder.parent.glob(f"results/*/{layout.JOURNAL}")]
        inside = [path for path in inside if path.parent.name == folder.stem] or inside
    hint = f" Did you mean {' or '.join(str(path.parent) for path in inside[:3])}?" if inside else ""
    return f"{folder} is not a results folder: it has no {layout.JOURNAL}.{hint}"
