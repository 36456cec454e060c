"""One or several results folders, read as late as possible."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from sweeps.errors import SweepError
from sweeps.report.frames import join, to_frame
from sweeps.stats.budgets import budgets_of
from sweeps.stats.conditions import conditions, stage_statuses
from sweeps.stats.data import Data
from sweeps.stats.grid import SWEEP, read_grid
from sweeps.store import layout
from sweeps.store.snapshot import Snapshot


class Folders:
    """Their tables as DataFrames. Several folders are joined, with a `sweep` column."""

    def __init__(self, folders: Iterable[str | os.PathLike[str]], all_runs: bool = False) -> None:
        self.snapshots = _labelled([Snapshot(folder, all_runs) for folder in folders])
        self.first = next(iter(self.snapshots.values()))

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        return to_frame(join([s.runs for s in self.snapshots.values()], list(self.snapshots), "params."))

    @functools.cached_property
    def stages(self) -> pd.DataFrame:
        return to_frame(join([s.stages for s in self.snapshots.values()], list(self.snapshots), ""))

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        tables = [pa.concat_tables(snapshot.metric_batches()) for snapshot in self.snapshots.values()]
        return to_frame(join(tables, list(self.snapshots), "metrics."))

    def data(self) -> Data:
        """The runs for analysis. Made anew each time, so that a column which the user added is a metric too."""
        runs = self.runs.reset_index(drop=True)
        grid = read_grid([snapshot.header for snapshot in self.snapshots.values()], runs)
        statuses = stage_statuses(runs, lambda: self.stages, grid)
        of_stage = functools.cache(lambda stage: conditions(runs, self.stages, grid, stage))
        return Data(runs, grid, statuses, of_stage, budgets_of(runs, grid))

    def run_folders(self, runs: pd.DataFrame) -> list[Path]:
        """Where these runs' latest attempts lie. A run's name may have changed since they were made."""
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
    """Each snapshot by its folder's name, with as much of the path as tells them apart."""
    paths = [snapshot.folder.resolve() for snapshot in snapshots]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise SweepError(
            f"{twice[0]} is named twice, which would count each of its runs twice. Name it once."
        )
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return {os.path.join(*path.parts[-length:]): s for path, s in zip(paths, snapshots, strict=True)}
