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

    @property
    def shown(self) -> pd.DataFrame:
        return shown_points(self.data, list(self.points.columns)) if self.data.grid.tuned else self.points

    def count(self, runs: Mask) -> Ints:
        return np.bincount(self.run_group[runs], minlength=len(self))

    @property
    def chances(self) -> Floats:
        return chances_of(self.data, self.run_group)


def chances_of(data: Data, run_group: Ints) -> Floats:
    """For each group, how many chances it had to look good: the points that it was chosen from, at each look."""
    until, choices = data.grid.intent.until_clear, data.choices
    chances = np.full(run_group.max(initial=-1) + 1, float(until.looks if until else 1))
    if choices is not None:
        arms = first_rows(run_group * len(run_group) + group_ids(choices, ["arm"]))
        logs = np.bincount(run_group[arms], np.log(choices["tried"].to_numpy()[arms]))
        chances *= np.exp(np.minimum(logs, 300)).round()
    return chances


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
    alike = (metric.kind == "quality" and grid.seeded) | ((spread.error == 0) & (not is_cost))
    until = grid.intent.until_clear
    asked_for = bool(until and until.over_repeats and until.metric == metric.column)
    merged = (settings == 1) & ((shared is not None) | (alike & (not asked_for)))
    by_repeat = (settings == 1) & ~merged

    rounds = group_ids(runs, [SWEEP, "repeat"] if grid.joined else ["repeat"])
    key = np.where(by_repeat[group], -1 - (rounds if grid.rotated else np.arange(len(runs))), setting)[usable]
    sample = group_ids(pd.DataFrame({"group": group[usable], "key": key}), ["group", "key"])
    first = first_rows(sample)
    value = means(metric.values[usable], sample, len(first)).center
    merged &= spread.samples > 1
    return Samples(data, metric, points, group, group[usable][first], key[first], value, by_repeat, merged)


def averaged_samples(data: Data, metric: Metric, by: Sequence[str]) -> Samples:
    """As `take_samples`, but other axes are averaged within each seed, so that only noise makes the spread.

    A seed that lacks one of their points is left out: its average would be over something else.
    """
    if not (pooled := data.splitting(by, data.grid.factors)):
        return take_samples(data, metric, by)
    fine = take_samples(data, metric, [*by, *pooled])
    outer = group_ids(fine.points, by)
    unpaired = fine.by_repeat[fine.group] & (not data.grid.rotated)
    key = np.where(unpaired, pd.Series(fine.group).groupby(fine.group).cumcount(), fine.key)
    sample = group_ids(pd.DataFrame({"group": outer[fine.group], "key": key}), ["group", "key"])
    first, found = first_rows(sample), means(fine.value, sample, int(sample.max(initial=-1)) + 1)
    group = outer[fine.group[first]]
    whole = found.samples == np.bincount(outer)[group]
    by_repeat, merged = (np.bincount(outer, flags) > 0 for flags in (fine.by_repeat, fine.merged))
    kept = group[whole], key[first][whole], found.center[whole]
    return Samples(data, metric, distinct(fine.points, by), outer[fine.run_group], *kept, by_repeat, merged)


def shown_points(data: Data, by: Sequence[str]) -> pd.DataFrame:
    """The values that define each group, and those that tuning chose for it."""
    return distinct(data.runs, [*by, *(key for key in data.grid.tuned if not data.splitting(by, [key]))])
