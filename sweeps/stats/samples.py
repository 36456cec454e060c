"""Groups a metric's values, and decides which of them are independent samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeps.stats.data import Data, Metric
from sweeps.stats.grid import SWEEP, distinct, first_rows, group_ids
from sweeps.stats.intervals import Floats, Ints, Mask, means


@dataclass(frozen=True)
class Samples:
    """A metric in groups. Runs that are not independent of each other are averaged into one sample."""

    data: Data
    metric: Metric
    points: pd.DataFrame  # a row a group: the values that define it
    run_group: Ints
    group: Ints  # this and the next two have an entry a sample
    key: Ints  # equal in two groups where the samples can be paired
    value: Floats
    by_repeat: Mask  # a group: its samples are repeats, not seeds
    merged: Mask  # a group: it has only repeats, and they count as one

    def __len__(self) -> int:
        return len(self.points)

    def count(self, runs: Mask) -> Ints:
        return np.bincount(self.run_group[runs], minlength=len(self))


def take_samples(data: Data, metric: Metric, by: Sequence[str]) -> Samples:
    """Group the runs by these columns. docs/statistics.md says what counts as a sample."""
    runs, grid = data.runs, data.grid
    group, points = group_ids(runs, by), distinct(runs, by)
    shared = grid.shared.get(metric.stage or "")
    # Two sweeps count by the parameters in which they differ: with none, they are repeats of each other.
    keys = [
        key
        for axis in grid.axes
        for key in (axis.sets if axis.keys == (SWEEP,) and grid.joined else axis.keys)
    ]
    setting = group_ids(runs, data.splitting(by, keys if shared is None else shared))
    settings = np.bincount(group[first_rows(group * len(runs) + setting)], minlength=len(points))

    usable = ~np.isnan(metric.values)
    spread = means(metric.values[usable], group[usable], len(points))
    is_cost = metric.kind in ("time", "memory")
    one_seed = metric.kind == "quality" and grid.seeded
    merged = (settings == 1) & ((shared is not None) | one_seed | ((spread.error == 0) & (not is_cost)))
    by_repeat = (settings == 1) & ~merged

    rounds = group_ids(runs, [SWEEP, "repeat"] if grid.joined else ["repeat"])
    key = np.where(by_repeat[group], -1 - (rounds if grid.rotated else np.arange(len(runs))), setting)[usable]
    sample = group_ids(pd.DataFrame({"group": group[usable], "key": key}), ["group", "key"])
    first = first_rows(sample)
    value = means(metric.values[usable], sample, len(first)).center
    merged &= spread.samples > 1
    return Samples(data, metric, points, group, group[usable][first], key[first], value, by_repeat, merged)
