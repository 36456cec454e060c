"""Where single points cannot be told apart: which axes matter, and how many samples it would take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import equals, first_rows, group_ids
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.inference.comparison import default_baseline
from sweeps.stats.inference.judging import judge
from sweeps.stats.inference.verdicts import bounds_of
from sweeps.stats.intervals import Estimate, interval

MOST_LEVELS = 8
MOST_SAMPLES = 100
POWER = 0.84  # standard errors by which an interval must clear zero on average, to do so four times in five


@dataclass(frozen=True)
class Effect:
    """One value of an axis against its baseline value, with the other axes pooled."""

    samples: Samples  # a group for each value of the axis
    group: int
    base: int
    row: dict[str, Any]  # as of `compare`


def inert_axes(data: Data, metric: Metric) -> list[str]:
    """Return the axes that do not change the metric at all, as a faster kernel does not change an accuracy."""
    usable, inert = ~np.isnan(metric.values), []
    for key in data.varying([key for key in data.grid.factors if key not in data.grid.tasks]):
        others = [other for other in data.grid.keys if other not in data.grid.moving_with([key])]
        runs = data.runs[usable]
        setting = group_ids(runs, others)
        values = metric.values[usable]
        crossed = len(np.unique(group_ids(runs, [*others, key]))) >= 2 * len(np.unique(setting)) > 0
        if crossed and np.allclose(values, values[first_rows(setting)][setting], rtol=1e-9, atol=0):
            inert.append(key)
    return inert


def held_still(data: Data, axes: list[str]) -> Data:
    """Keep only the runs at the combination of these axes with the most ok runs, so that copies add no evidence."""
    point = group_ids(data.runs, axes)
    return data.subset(point == np.bincount(point, data.counted[None]).argmax())


def clear_effects(data: Data, metric: Metric) -> list[Effect]:
    """Return the largest clear effect of each factor that has one and at most 8 values, with all other axes pooled."""
    grid, baseline, asked = data.grid, default_baseline(data, None), []
    for axis in data.varying([key for key in grid.factors if key not in grid.tasks]):
        if data.count([axis]) <= MOST_LEVELS and grid.moving_with([axis])[0] == axis:
            samples = take_samples(data, metric, [axis], across_tasks=True)
            base = int(equals(samples.points[axis], baseline[axis]).argmax()) if axis in baseline else 0
            asked.append((samples, np.delete(np.arange(len(samples)), base), base))
    found, tests = [], sum(len(others) for _, others, _ in asked)
    for samples, others, base in asked:
        columns = judge(samples, others, np.full(len(others), base), tests).columns
        if (clear := np.isin(columns["verdict"], ["lower", "higher"])).any():
            row = int(np.where(clear, np.abs(columns["difference"]), -1).argmax())
            found.append(Effect(samples, others[row], base, {name: c[row] for name, c in columns.items()}))
    return found


def samples_needed(samples: Samples, one: int, other: int, tests: float) -> int | None:
    """Estimate how many samples would tell two groups apart, if their gap is as seen. None for over a hundred."""
    found = judge(samples, np.array([one]), np.array([other]), tests=1).columns
    low, high = np.log(bounds_of(found)) if found["scale"][0] == "ratio" else bounds_of(found)
    count, chances = found["samples"], samples.chances[[one, other]].max()
    quantile = interval(Estimate(np.zeros(1), np.ones(1), count), chances)[1]
    counts = np.arange(count[0] + 1, MOST_SAMPLES + 1)
    errors = (high - low) / 2 / quantile * np.sqrt(count / counts)
    enough = interval(Estimate(POWER * errors, errors, counts), tests * chances)[1] < abs(low + high) / 2
    return int(counts[enough][0]) if enough.any() else None
