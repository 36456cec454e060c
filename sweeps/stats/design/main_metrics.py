"""Which metrics to show when a question names none."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweeps.spec.parameter_names import words
from sweeps.stats.design import metric_names
from sweeps.stats.design.data import Data, Metric, text_among_numbers
from sweeps.stats.design.grid_columns import is_number

_PEAK = {"peak", "max", "memory", "rss"}
_PARTIAL = {"epoch", "lap", "step", "batch", "command", "setup", "load", "warmup", "compile", "eval"}


def main_metrics(data: Data) -> list[Metric]:
    """Return the spec's metrics that hold numbers, in its order. If there are none, choose a few by their names."""
    usable = [c for c in data.grid.intent.metrics if c in data.runs and _has_numbers(data.runs[c])]
    return [data.metric(column) for column in usable] or _by_name(data)


def ranking_metric(data: Data) -> Metric | None:
    """Return the metric that ranks points: a search's own, so never its test set, else the first main one."""
    metrics, search = main_metrics(data), data.grid.intent.search
    searched = [metric for metric in metrics if search and metric.column == search.metric]
    return next(iter(searched + metrics), None)


def _has_numbers(column: "pd.Series") -> bool:
    return is_numeric_dtype(column) or bool(text_among_numbers(column).any())


def _by_name(data: Data) -> list[Metric]:
    """Choose up to one metric each of quality, time and memory, and the stages' own of other kinds; best first."""
    metrics = [data.metric(column) for column in data.metric_columns if _is_measured(data, column)]
    metrics = [m for m in metrics if not np.isnan(m.values).all()]
    own = [m for m in metrics if m.name != "wall_seconds"]
    own = [m for m in own if not (metric_names.is_counter(m.name) or metric_names.is_parity(m.name))]
    moving = [m for m in own if not np.isclose(np.nanmin(m.values), np.nanmax(m.values), atol=0)]
    moving = [m for m in moving if m.kind != "memory" or _PEAK & set(words(m.name))] or moving
    walls = [m for m in metrics if m.name == "wall_seconds"]
    chosen, most = [], max((int(m.counted.sum()) for m in metrics), default=0)
    for kind in ("quality", "time", "memory"):
        if candidates := [metric for metric in moving if metric.kind == kind]:
            chosen.append(max(candidates, key=lambda metric: _merit(data, metric, most)))
    if len(chosen) < 2:
        chosen += [metric for metric in moving if metric.kind == "other"][: 2 - len(chosen)]
    if len(data.runs) == 1 or not chosen:
        chosen += sorted(own, key=lambda metric: metric.kind != "quality")[:1]
    if walls and not any(metric.kind == "time" for metric in chosen):
        chosen.append(max(walls, key=lambda metric: np.nansum(metric.values)))
    # Repeats or a throughput say that the sweep is about speed, unless it has only the process's wall time.
    repeated = data.runs["repeat"].max() > 0
    speed = [m for m in chosen if m.kind == "time" and m not in walls and (repeated or m.goal == "max")]
    return speed + [metric for metric in chosen if metric not in speed]


def _is_measured(data: Data, column: str) -> bool:
    """Tell whether a column can be a main metric. A loss still can if one run gave "diverged" for it."""
    values, kind = data.runs[column], metric_names.kind_of(data.split(column)[1])
    return is_number(values) or (kind != "other" and bool(text_among_numbers(values).any()))


def _merit(data: Data, metric: Metric, runs: int) -> tuple[object, ...]:
    """Return a sort key: the highest metric of each kind is shown. It should have values in most of the `runs`."""
    said = set(words(metric.name))
    stage = data.grid.stages.index(metric.stage) if metric.stage else 0
    rises = metric.goal == "max"
    common = np.isfinite(metric.values).sum() * 2 > runs, -metric.name.count(".")
    if metric.kind == "quality":
        return *common, stage, *metric_names.merit_as_quality(metric.name)
    if metric.kind == "time":
        return *common, metric.stage not in data.grid.shared, rises, not said & _PARTIAL, -stage
    return *common, "peak" in said, not said & _PARTIAL, "rss" not in said
