"""Summarizes a metric by group: counts, the mean and its interval."""

import numpy as np
import pandas as pd

from sweeps.stats.checks import check, run_conditions, too_few
from sweeps.stats.data import Data, Metric
from sweeps.stats.findings import Finding, Table, flag, tabulate
from sweeps.stats.grid import Names, first_rows, group_ids
from sweeps.stats.intervals import Estimate, Floats, interval, means, proportion_interval
from sweeps.stats.samples import Samples, take_samples


def summarize(data: Data, metric: Metric, by: Names | None) -> Table:
    columns = data.grid.factors if by is None else data.grid.resolve(by, "by")
    return summarize_samples(take_samples(data, metric, columns))


def estimate_with_bounds(samples: Samples) -> tuple[Estimate, Floats, Floats]:
    estimate = means(samples.value, samples.group, len(samples))
    return estimate, *(proportion_interval if samples.metric.binary else interval)(estimate, samples.chances)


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
        "samples": estimate.samples,
    }
    findings = [
        too_few(estimate.samples, samples.merged),
        flag("no_spread", low == high, lambda _: "all samples are equal"),
        _pooled(samples),
        *check(samples, run_conditions(samples)),
    ]
    return tabulate(samples.shown, metric.column, columns, findings)


def _pooled(samples: Samples) -> Finding:
    """Notes the other axes that a group spans, since its spread is theirs as much as noise."""
    runs, by = samples.data.runs, list(samples.points.columns)
    notes: dict[int, str] = {}
    for key in samples.data.grid.factors:
        kinds = np.bincount(samples.run_group[first_rows(group_ids(runs, [*by, key]))])
        for row in np.flatnonzero(kinds > 1).tolist():
            notes[row] = f"{notes[row]}, {key}" if row in notes else f"pools over {key}"
    return Finding("pooled", notes)
