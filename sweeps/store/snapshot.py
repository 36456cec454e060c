"""A results folder as it stood at one moment, for readers. It takes no lock and writes nothing."""

import json
import os
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.errors import SweepError
from sweeps.status import Status
from sweeps.store import derived, journal, layout, lock, manifest, tables
from sweeps.store.state import RunRow, State

ABANDONED = "the launcher ended while this attempt was under way"


class Snapshot:
    """Reads the files on disk where they are current, and otherwise rebuilds them from the journal."""

    def __init__(self, folder: str | os.PathLike[str], all_runs: bool = False) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not (self.folder / layout.JOURNAL).is_file():
            raise SweepError(_not_results(Path(folder)))
        journal.check_format(self.folder)
        self._size = (self.folder / layout.JOURNAL).stat().st_size
        self._all_runs = all_runs
        # During a launch, stages log and launchers die without the journal growing.
        runs = None if all_runs else derived.open_current(self.folder / layout.RUNS, self._size)
        stored = derived.stamp_of(runs)["header"] if runs else None
        self._settled = bool(stored and stored["finished_utc"])
        self.header: dict[str, Any] = (
            stored if stored and self._settled else manifest.header(self.state, self.rows)
        )

    @cached_property
    def state(self) -> State:
        state = journal.replay(self.folder, self._size)
        if not state.grid:
            raise SweepError(f"{self.folder} holds no runs yet: no launch into it has got under way.")
        if lock.is_gone(state.launches[-1]["holder"]):
            for attempt in state.running.values():
                attempt.status, attempt.error = Status.LOST, ABANDONED
                for replica in attempt.replicas:
                    replica.status, replica.error = Status.LOST, ABANDONED
        return state

    @cached_property
    def rows(self) -> list[RunRow]:
        return [*self.state.grid, *self.state.former.values()] if self._all_runs else self.state.grid

    def _stored(self, name: str) -> pq.ParquetFile | None:
        return derived.open_current(self.folder / name, self._size) if self._settled else None

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if self._settled and derived.manifest_is_current(self.folder, self._size):
            return dict(json.loads((self.folder / layout.MANIFEST).read_bytes()))
        records = list(manifest.records(self.state, self.rows))
        return {**self.header, "code": self.state.code, "records": records}

    @cached_property
    def runs(self) -> pa.Table:
        stored = self._stored(layout.RUNS)
        return stored.read() if stored else tables.runs_table(self.state, self.rows)

    @cached_property
    def stages(self) -> pa.Table:
        stored = self._stored(layout.STAGES)
        return stored.read() if stored else tables.stages_table(self.state, self.rows)

    def metric_batches(self, run_ids: Collection[str] | None = None) -> Iterator[pa.Table]:
        """The logged rows of some runs, in at least one piece, without ever holding them all."""
        stored = self._stored(layout.METRICS)
        if not stored:
            ids = None if run_ids is None else set(run_ids)
            yield from tables.metric_batches(self.folder, self.state, self.rows, ids)
            return
        wanted = pa.array(list(run_ids or ()), pa.string())
        for index in range(max(stored.num_row_groups, 1)):
            batch = stored.read_row_group(index) if stored.num_row_groups else stored.read()
            yield batch if run_ids is None else batch.filter(pc.is_in(batch["run_id"], wanted))


def _not_results(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist. A launch writes to <project>/results/<name> unless --out is given."
    inside = [*folder.glob(f"*/{layout.JOURNAL}"), *folder.glob(f"results/*/{layout.JOURNAL}")]
    if folder.is_file():  # a spec, most likely
        inside = [*folder.parent.glob(f"results/*/{layout.JOURNAL}")]
        inside = [path for path in inside if path.parent.name == folder.stem] or inside
    hint = f" Did you mean {' or '.join(str(path.parent) for path in inside[:3])}?" if inside else ""
    return f"{folder} is not a results folder: it has no {layout.JOURNAL}.{hint}"
