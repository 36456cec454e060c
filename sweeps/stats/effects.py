"""Where single points cannot be told apart: which axes matter, and how many samples it would take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sweeps.stats.comparison import default_baseline, judge
from sweeps.stats.data import Data, Metric
from sweeps.stats.grid import equals, first_rows, group_ids
from sweeps.stats.intervals import MIN_SAMPLES, Estimate, interval, means
from sweeps.stats.ranking import standing
from sweeps.stats.samples import Samples, take_samples
from sweeps.stats.verdicts import ROUNDING

MOST_LEVELS = 8
MOST_SAMPLES = 100
POWER = 0.84  # standard errors by which an interval must clear zero on average, to do so four times in five


@dataclass(frozen=True)
class Effect:
    """One value of an axis against its baseline value, across the settings of the other axes."""

    axis: str
    value: Any
    base: Any
    is_ratio: bool  # else the three numbers are differences
    center: float
    low: float
    high: float
    seeds: int


def inert_axes(data: Data, metric: Metric) -> list[str]:
    """The axes that do not change the metric at all, as a faster kernel does not change an accuracy."""
    usable, inert = ~np.isnan(metric.values), []
    for key in data.varying(data.grid.factors):
        others = [other for other in data.grid.keys if other not in data.grid.moving_with([key])]
        runs = data.runs[usable]
        setting = group_ids(runs, others)
        values = metric.values[usable]
        crossed = len(np.unique(group_ids(runs, [*others, key]))) >= 2 * len(np.unique(setting)) > 0
        if crossed and np.allclose(values, values[first_rows(setting)][setting], rtol=1e-9, atol=0):
            inert.append(key)
    return inert


def held_still(data: Data, axes: list[str]) -> Data:
    """One value of these axes: runs that only copy each other must not count as more evidence."""
    point = group_ids(data.runs, axes)
    return data.subset(point == np.bincount(point, data.counted[None]).argmax())


def clear_effects(data: Data, metric: Metric) -> list[Effect]:
    """For each axis its largest clear effect. One must hold across the settings and, given three, the seeds."""
    axes = data.varying(data.grid.factors)
    samples = take_samples(data, metric, axes)
    kept = standing(samples, "min").whole[samples.group]
    is_ratio = bool((samples.value[kept] > 0).all()) and not metric.binary
    values = pd.Series(np.log(samples.value[kept]) if is_ratio else samples.value[kept])
    group, baseline = samples.group[kept], default_baseline(data, None)
    found = []
    for axis in axes:
        column, level = samples.points[axis], group_ids(samples.points, [axis])
        if level.max() >= MOST_LEVELS or data.grid.moving_with([axis])[0] != axis:
            continue
        base = int(level[equals(column, baseline[axis]).argmax()]) if axis in baseline else 0
        setting = group_ids(samples.points, [key for key in axes if key not in data.grid.moving_with([axis])])
        by_sample = values.groupby([setting[group], samples.key[kept], level[group]]).mean().unstack()
        by_point, names = by_sample.groupby(level=0).mean(), column.iloc[first_rows(level)].tolist()
        levels = np.unique(level[group]).tolist()
        for other in (other for other in levels if other != base and base in levels):
            settings = (by_point[other] - by_point[base]).dropna()
            seeds = (by_sample[other] - by_sample[base]).dropna().groupby(level=1).mean()
            if len(settings) >= MIN_SAMPLES:
                found.append((axis, names[other], names[base], _mean(settings), _mean(seeds)))
    rounding = ROUNDING * (1 if is_ratio else values.abs().max())
    largest: dict[str, Effect] = {}
    for axis, value, base, over_settings, over_seeds in sorted(found, key=lambda one: abs(one[3].center[0])):
        lows, highs = zip(
            *(interval(e, len(found) * samples.chances.max()) for e in (over_settings, over_seeds)),
            strict=True,
        )
        numbers = np.array([over_settings.center[0], np.nanmin(lows), np.nanmax(highs)])
        if numbers[1] > rounding or numbers[2] < -rounding:
            center, low, high = np.exp(numbers) if is_ratio else numbers
            largest[axis] = Effect(axis, value, base, is_ratio, center, low, high, int(over_seeds.samples[0]))
    return [largest[axis] for axis in axes if axis in largest]


def _mean(values: "pd.Series") -> Estimate:
    return means(values.to_numpy(dtype=float), np.zeros(len(values), dtype=np.intp), 1)


def samples_needed(samples: Samples, one: int, other: int, tests: float) -> int | None:
    """About how many samples would tell two groups apart, if their gap is as seen. None for over a hundred."""
    sides = np.array([one]), np.array([other])
    found = judge(samples, *sides, tests=1)
    count, chances = found["samples"], samples.chances[[one, other]].max()
    quantile = interval(Estimate(np.zeros(1), np.ones(1), count), chances)[1]
    deviation = (found["difference_high"] - found["difference"]) / quantile * np.sqrt(count)
    counts = np.arange(count[0] + 1, MOST_SAMPLES + 1)
    errors = deviation / np.sqrt(counts)
    enough = interval(Estimate(POWER * errors, errors, counts), tests * chances)[1] < abs(found["difference"])
    return int(counts[enough][0]) if enough.any() else None
