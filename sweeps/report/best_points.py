"""Which points of a results folder are best, where their files are, and which are still unclear."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.report.folders import Folders
from sweeps.report.headline import for_headline, headline
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import Names, describe, first_rows, group_ids, row_of
from sweeps.stats.design.main_metrics import main_metrics, ranking_metric
from sweeps.stats.design.samples import take_samples
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.findings import Table
from sweeps.stats.inference import until_clear
from sweeps.stats.inference.best import best
from sweeps.stats.inference.ranking import rank
from sweeps.stats.inference.tuning import is_confirmation, search_columns


class BestPoints(NamedTuple):
    metric: str
    mode: str  # "min" or "max"
    points: dict[str, list[str]]  # best first: the ids of all its runs, by words such as "lr=0.1, width=64"


def best_table(
    folders: Folders, data: Data, metric: str, mode: str | None, by: Names
) -> tuple[Table, list[str]]:
    """Return the best point of each group, with its first run and that run's folder; and warnings."""
    table, runs, messages = best(data, metric, mode, by)
    first = runs[["run", "run_id"]].assign(dir=pd.Series(folders.run_folders(runs)))
    rows = pd.concat([table.rows.rename(columns={"dir": "params.dir"}), first], axis=1)
    return replace(table, rows=rows), messages


def best_points(folder: str | os.PathLike[str], count: int) -> BestPoints:
    """Return up to `count` points on each task by `ranking_metric`, and the winner of each search too.

    One with a failed or stopped run is never among them.
    """
    data = Folders([folder]).data()
    metric = ranking_metric(data)
    if metric is None or metric.goal is None:
        about = f"whether a lower or a higher '{metric.column}' is better" if metric else "by which metric"
        raise SweepError(
            f"the best points cannot be told: nothing says {about}. Declare a metric with its `goal` under "
            "`metrics` in the spec, and launch again, which runs nothing."
        )
    search, confirming = data.grid.intent.search, is_confirmation(data)
    keys = [key for key in data.grid.factors if not search or key not in search.overrides]
    keys += [key for key in search_columns(data) if key not in keys]
    point, ranked = group_ids(data.runs, keys), []
    for phase in (rows for rows in (confirming, ~confirming) if rows.any()):  # confirmed winners come first
        part = data.subset(phase)
        samples = take_samples(part, part.metric(metric.column), keys)
        point_of = np.zeros(len(samples), dtype=np.intp)
        point_of[samples.run_group] = point[phase]
        ranked += point_of[rank(samples, metric.goal, choosing=True).order].tolist()
    if not ranked:
        raise SweepError(f"there is no best point: none has a finite '{metric.column}' in all its runs.")
    ranked = list(dict.fromkeys(ranked))
    kept: set[int] = set()
    for columns, most in [(data.grid.tasks, count), *[(search_columns(data), 1)] * bool(search)]:
        family = group_ids(data.runs, columns)[first_rows(point)]
        kept.update(pd.Series(ranked).groupby(family[ranked]).head(most))
    names, ids = marked_points(data, keys), data.runs["run_id"]
    found = {describe(row_of(names, index)): [*ids[point == index]] for index in ranked if index in kept}
    return BestPoints(metric.column, metric.goal, found)


def verdicts(folder: str | os.PathLike[str]) -> list[str]:
    """Return the headline sentence of each main metric that has one. Empty if no run has results."""
    data = Folders([folder]).data()
    said = (headline(*for_headline(data, metric)) for metric in main_metrics(data) if data.has_results)
    return [each.sentence for each in said if each]


def unclear_runs(folder: str | os.PathLike[str]) -> set[str]:
    """Return the ids of the runs of each point whose verdict is `unclear`, and of its baseline."""
    return until_clear.unclear_runs(Folders([folder]).data())
