"""A metric by group, and the best point."""

from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SweepError, counted
from sweeps.report import names
from sweeps.report.checks import ADVICE, Finding, Table, check, flag, run_conditions, tabulate
from sweeps.report.comparison import compare_groups, too_few
from sweeps.report.data import Data, Metric, Samples, take_samples
from sweeps.report.grid import Names, describe, first_rows, group_ids, row_of
from sweeps.report.intervals import Estimate, Floats, interval, means, proportion_interval


def summarize(data: Data, metric: Metric, by: Names | None) -> Table:
    columns = data.grid.factors if by is None else data.grid.resolve(by, "by")
    return summarize_samples(take_samples(data, metric, columns))


def estimate_with_bounds(samples: Samples) -> tuple[Estimate, Floats, Floats]:
    estimate = means(samples.value, samples.group, len(samples))
    return estimate, *(proportion_interval(estimate) if samples.metric.binary else interval(estimate))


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
    return tabulate(samples.points, metric.column, columns, findings)


def _pooled(samples: Samples) -> Finding:
    """Where a group spans other axes, its spread is theirs as much as noise."""
    runs, by = samples.data.runs, list(samples.points.columns)
    notes: dict[int, str] = {}
    for key in samples.data.grid.factors:
        kinds = np.bincount(samples.run_group[first_rows(group_ids(runs, [*by, key]))])
        for row in np.flatnonzero(kinds > 1).tolist():
            notes[row] = f"{notes[row]}, {key}" if row in notes else f"pools over {key}"
    return Finding("pooled", notes)


def best(data: Data, metric: Metric, mode: str | None) -> tuple[dict[str, Any], list[str]]:
    """The point with the best mean, as its row of the summary with one of its runs; and warnings."""
    mode = mode or names.better(metric.name)
    if mode not in ("min", "max"):
        raise SweepError(f"mode: say which is better for '{metric.column}', with mode='min' or mode='max'.")
    samples = take_samples(data, metric, data.grid.factors)
    table = summarize_samples(samples)
    scores = table.rows["mean"].to_numpy() * (1 if mode == "min" else -1)
    went_wrong = data.runs["status"].isin(["ok", "failed", "timeout"]).to_numpy() & np.isnan(metric.values)
    spoiled = samples.count(went_wrong) > 0
    ranked = [row for row in np.argsort(scores, kind="stable") if not (spoiled[row] or np.isnan(scores[row]))]
    if not ranked:
        raise SweepError(
            f"best: no point has a finite '{metric.column}' in all its finished runs. "
            f"`summary('{metric.column}')` shows what there is."
        )
    winner = int(ranked[0])
    own = [Finding(f.kind, {winner: f.notes[winner]}) for f in table.findings if winner in f.notes]
    messages = Table(table.rows, metric.column, table.points, own).warnings()
    if spoiled.any():
        messages.append(
            f"{metric.column}: passed over {counted(int(spoiled.sum()), 'point')}. {ADVICE['passed_over']}"
        )
    if waiting := int((np.isnan(scores) & ~spoiled).sum()):
        messages.append(
            f"{metric.column}: no run has finished at {counted(waiting, 'point')}, so the best may change."
        )
    if len(ranked) > 1:
        rivals = np.array(ranked[1:])
        verdicts = compare_groups(samples, rivals, np.full(len(rivals), winner)).rows["verdict"].to_numpy()
        if len(close := rivals[verdicts != ("higher" if mode == "min" else "lower")]):
            others = f" and {len(close) - 1:,} more" if len(close) > 1 else ""
            rival = describe(row_of(samples.points, close[0]))
            messages.append(f"{metric.column}: not clearly better than {rival}{others}. {ADVICE['close']}")
    run = np.flatnonzero((samples.run_group == winner) & ~np.isnan(metric.values))[0]
    return {**row_of(table.rows, winner), **row_of(data.runs[["run", "run_id"]], run)}, messages
