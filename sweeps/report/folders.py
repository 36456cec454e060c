"""One or several results folders, read as late as possible."""

import functools
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import SweepError
from sweeps.report.frames import join, to_frame
from sweeps.stats.design.budgets import budgets_of
from sweeps.stats.design.conditions import conditions, stage_statuses
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import SWEEP, GridColumns, read_grid
from sweeps.status import Status
from sweeps.store import layout
from sweeps.store.snapshot import Snapshot


class Folders:
    """The tables of results folders, as DataFrames. Several folders are joined, with a `sweep` column."""

    def __init__(self, folders: Iterable[str | os.PathLike[str] | Snapshot], all_runs: bool = False) -> None:
        self.snapshots = _labelled(
            [f if isinstance(f, Snapshot) else Snapshot(_local(f), all_runs) for f in folders]
        )
        self.first = next(iter(self.snapshots.values()))

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        tables = self._own([snapshot.runs for snapshot in self.snapshots.values()])
        runs = to_frame(join(tables, list(self.snapshots), "params."))
        if self._homes:  # in the grid's order
            runs = runs.set_index("run_id", drop=False).loc[list(self._homes)].reset_index(drop=True)
        return runs

    @functools.cached_property
    def _homes(self) -> dict[str, int]:
        """Map each run to the index of the folder where it got furthest, among `--only` slices of one grid."""
        snapshots = list(self.snapshots.values())
        headers = [snapshot.header for snapshot in snapshots]
        specs = {json.dumps({**header["spec"], "name": None}) for header in headers}
        are_cut = all(header["finished_utc"] and "pending" in header["counts"] for header in headers)
        if len(snapshots) < 2 or len(specs) > 1 or not are_cut:
            return {}
        found: dict[str, list[tuple[bool, bool, int]]] = {}
        for index, runs in enumerate(snapshot.runs for snapshot in snapshots):
            for run, status in zip(runs["run_id"].to_pylist(), runs["status"].to_pylist(), strict=True):
                found.setdefault(run, []).append((status != Status.OK, status == Status.PENDING, index))
        return {run: min(places)[2] for run, places in found.items()}

    def _own(self, tables: list[pa.Table]) -> list[pa.Table]:
        """Return each folder's table without the runs that another slice stands for."""
        others = ([run for run, home in self._homes.items() if home != index] for index in range(len(tables)))
        return [
            table.filter(~pc.field("run_id").isin(ids)) if ids else table
            for table, ids in zip(tables, others, strict=True)
        ]

    @functools.cached_property
    def stages(self) -> pd.DataFrame:
        tables = self._own([snapshot.stages for snapshot in self.snapshots.values()])
        return to_frame(join(tables, list(self.snapshots), ""))

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        tables = [pa.concat_tables(snapshot.metric_batches()) for snapshot in self.snapshots.values()]
        return to_frame(join(self._own(tables), list(self.snapshots), "metrics."))

    def data(self) -> Data:
        """Return the runs for analysis. Made anew each time, so that a column which the user added is a metric too."""
        runs = self.runs.reset_index(drop=True)
        headers = [snapshot.header for snapshot in self.snapshots.values()]
        grid = read_grid(headers[:1] if self._homes else headers, runs)
        grid = replace(grid, undrawn=self._undrawn(grid))
        statuses = stage_statuses(runs, lambda: self.stages, self._shared_ids, grid)
        of_stage = functools.cache(lambda stage: conditions(runs, self.stages, self._shared_ids, grid, stage))
        return Data(runs, grid, statuses, of_stage, budgets_of(runs, grid))

    def _undrawn(self, grid: GridColumns) -> dict[str, frozenset[str]]:
        """Map each searched column to the runs that lack it. The table cannot tell that from a null."""
        space = grid.intent.search.space if grid.intent.search else {}
        lacking = {
            column: frozenset(
                row.id for s in self.snapshots.values() for row in s.rows if name not in row.params
            )
            for name, column in grid.columns.items()
            if column in space and self.runs[column].isna().any()
        }
        return {column: ids for column, ids in lacking.items() if ids}

    def _shared_ids(self, stage: str) -> list[str]:
        """Return, for each run, the id of the execution of a `per` stage that it shares."""
        ids = {
            (name, row.id): row.shared.get(stage, row.id)
            for name, s in self.snapshots.items()
            for row in s.rows
        }
        names = self.runs[SWEEP] if len(self.snapshots) > 1 else [*self.snapshots] * len(self.runs)
        return [ids.get(pair, "") for pair in zip(names, self.runs["run_id"], strict=True)]

    def run_folders(self, runs: pd.DataFrame) -> list[Path]:
        """Return each run's folder: the parent of its latest attempt's, or where it would be if the run has none."""
        ids = [SWEEP, "run_id"] if len(self.snapshots) > 1 else ["run_id"]
        attempts = self.stages.sort_values("launch", kind="stable").drop_duplicates(ids, keep="last")
        found = runs[[*ids, "run"]].merge(attempts[[*ids, "dir"]], "left", on=ids)
        paths = []
        for row in found.to_dict("records"):
            root = (self.snapshots[row[SWEEP]] if SWEEP in ids else self.first).folder
            unmoved = layout.run_folder(row["run"], row["run_id"])
            paths.append(root / (Path(row["dir"]).parent if pd.notna(row["dir"]) else unmoved))
        return paths


def _labelled(snapshots: list[Snapshot]) -> dict[str, Snapshot]:
    """Return each snapshot by its folder's name, with as much of the path as tells them apart."""
    paths = [snapshot.folder.resolve() for snapshot in snapshots]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise SweepError(
            f"{twice[0]} is named twice, which would count each of its runs twice. Name it once."
        )
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return {os.path.join(*path.parts[-length:]): s for path, s in zip(paths, snapshots, strict=True)}


def _local(folder: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return a folder as it is, and for a mirror's URL its copy in the cache."""
    if "://" not in str(folder):
        return folder
    from sweeps.store.remote.fetching import copy_to_read

    return copy_to_read(str(folder))
