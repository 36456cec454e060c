"""A sweep's points from best to worst, for `sweeps clean --keep-best`."""

import os
from typing import NamedTuple

import numpy as np

from sweeps.errors import SweepError
from sweeps.report.folders import Folders
from sweeps.stats import best, names
from sweeps.stats.grid import describe, row_of
from sweeps.stats.main_metrics import main_metrics
from sweeps.stats.samples import take_samples


class BestPoints(NamedTuple):
    metric: str
    mode: str  # "min" or "max"
    points: dict[str, list[str]]  # best first: the ids of all its runs, by words such as "lr=0.1, width=64"


def best_points(folder: str | os.PathLike[str], count: int) -> BestPoints:
    """Up to `count` points, by the first main metric. One with a failed or stopped run is never among them."""
    data = Folders([folder]).data()
    metric = next(iter(main_metrics(data)), None)
    if metric is None or (mode := names.better(metric.name)) is None:
        about = f"whether a lower or a higher '{metric.column}' is better" if metric else "by which metric"
        raise SweepError(
            f"the best points cannot be told: nothing says {about}. Declare a metric with its `goal` under "
            "`metrics:` in the spec, and launch again, which runs nothing."
        )
    samples = take_samples(data, metric, data.grid.factors)
    ids = data.runs["run_id"].to_numpy()
    if not len(order := best.rank(samples, mode).order[:count]) and count:
        raise SweepError(f"there is no best point: none has a finite '{metric.column}' in all its runs.")
    points = {describe(row_of(samples.points, at)): [*ids[np.equal(samples.run_group, at)]] for at in order}
    return BestPoints(metric.column, mode, points)
