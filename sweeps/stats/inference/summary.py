"""Summarizes a metric by group: counts, the mean and its interval."""

import numpy as np
import pandas as pd

from sweeps.stats.checks import check, no_spread, run_conditions, too_few
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import Names, first_rows, group_ids
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.findings import Finding, Table, flag, tabulate
from sweeps.stats.intervals import MIN_SAMPLES, Estimate, Floats, Mask, interval, proportion_interval


def summarize(data: Data, metric: Metric, by: Names | None) -> Table:
    columns = data.grid.factors if by is None else data.grid.resolve(by, "by")
    return summarize_samples(take_samples(data, metric, columns))


def estimate_with_bounds(samples: Samples) -> tuple[Estimate, Floats, Floats]:
    """Return each group's mean and its interval. Samples without spread give none, but for an exact quantity."""
    estimate, metric = samples.estimate, samples.metric
    bounds = (proportion_interval if metric.binary else interval)(estimate, samples.chances)
    low, high = np.where(lacks_spread(samples), np.nan, bounds)
    return estimate, low, high


def lacks_spread(samples: Samples) -> Mask:
    """Return the groups whose samples say nothing of the noise: all are equal, or no seed made a difference."""
    can_be_flat = not (samples.metric.is_exact or samples.metric.binary)
    return (samples.estimate.is_flat & can_be_flat) | samples.ignores_seed


def summarize_samples(samples: Samples) -> Table:
    metric = samples.metric
    estimate, low, high = estimate_with_bounds(samples)
    runs = pd.Series(metric.values).groupby(samples.run_group)
    missing = np.isnan(metric.values)
    columns: dict[str, object] = {
        "n": samples.count(~missing),
        "n_missing": samples.count(missing),
        **{name: runs.agg(name).to_numpy() for name in ("median", "min", "max")},
        "mean": estimate.center,
        "ci_low": low,
        "ci_high": high,
        "samples": estimate.fewest,
    }
    uncovered = (estimate.samples == 0) & (samples.count(~missing) > 0)
    findings = [
        too_few(estimate.fewest, samples.design.merged),
        no_spread(samples, lacks_spread(samples) & (estimate.fewest >= MIN_SAMPLES)),
        flag("uncovered", uncovered, lambda _: "no common seed"),
        _pooled(samples),
        *check(samples, run_conditions(samples)),
    ]
    return tabulate(samples.shown, metric.column, columns, findings)


def _pooled(samples: Samples) -> Finding:
    """Note the other axes that a group spans. Where their settings are the samples, the spread is theirs."""
    runs, by = samples.data.runs, list(samples.points.columns)
    notes: dict[int, str] = {}
    verb = "pools over" if samples.design.unit == "setting" else "averaged over"
    for key in samples.design.pooled:
        kinds = np.bincount(samples.run_group[first_rows(group_ids(runs, [*by, key]))])
        for row in np.flatnonzero(kinds > 1).tolist():
            notes[row] = f"{notes[row]}, {key}" if row in notes else f"{verb} {key}"
    return Finding("pooled", notes)
