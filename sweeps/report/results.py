"""`sweeps.load`: a results folder as DataFrames, statistics and plots."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sweeps.report.tables import join, to_frame
from sweeps.store.snapshot import Snapshot


class Results:
    def __init__(self, snapshots: list[Snapshot]) -> None:
        self._snapshots = snapshots
        self._labels = [str(snapshot.folder) for snapshot in snapshots]

    @property
    def dir(self) -> Path:
        return Path(self._snapshots[0].folder)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return to_frame(join([s.runs for s in self._snapshots], self._labels, "params."))

    @cached_property
    def stages(self) -> pd.DataFrame:
        return to_frame(join([s.stages for s in self._snapshots], self._labels, ""))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return to_frame(join([s.read_metrics() for s in self._snapshots], self._labels, "metrics."))

    @property
    def manifest(self) -> dict[str, Any]:
        return self._snapshots[0].manifest


def load(dir: str | os.PathLike[str], *more_dirs: str | os.PathLike[str], all: bool = False) -> Results:
    return Results([Snapshot(Path(folder), all_runs=all) for folder in (dir, *more_dirs)])
