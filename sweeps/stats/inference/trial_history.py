"""A search trial by trial, for its report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeps.stats.design.data import Data, Metric, numbers
from sweeps.stats.design.grid_columns import describe, first_rows, group_ids, row_of
from sweeps.stats.design.samples import take_samples
from sweeps.stats.inference import tuning
from sweeps.stats.inference.ranking import Standing, goal_of, standing
from sweeps.stats.intervals import Floats, Ints
from sweeps.study import INDEX, TRIAL


@dataclass(frozen=True)
class Trials:
    data: Data  # without the confirmation runs
    metric: Metric
    arms: list[str]  # their names; one arm has none
    space: list[str]
    winners: Ints  # of the searches that have one
    points: pd.DataFrame  # this and the rest have an entry a trial
    arm: Ints
    search: Ints  # from 0, through all arms
    number: Ints
    standing: Standing
    reached: Floats  # the mean of what its runs had when they ended, however they did
    seconds: Floats


def trials_of(data: Data, name: str) -> Trials:
    search = data.grid.intent.search
    assert search is not None
    data = tuning.trials(data)
    metric, keys = data.metric(name), data.varying(data.grid.arms)
    searches = [*keys, *([INDEX] if data.has_searches else [])]
    samples = take_samples(data, metric, [*searches, TRIAL, *search.space])
    points, found = samples.points, standing(samples, goal_of(metric, None))
    arm, number = group_ids(points, keys), points[TRIAL].to_numpy(dtype=np.intp)
    values = numbers(data.runs[metric.column])
    finite = pd.Series(np.where(np.isfinite(values), values, np.nan))
    reached = numbers(finite.groupby(samples.run_group).mean())
    stages = [f"{stage}.wall_seconds" for stage in data.grid.stages if stage not in data.grid.shared]
    seconds = numbers(data.runs[stages].sum(axis=1).groupby(samples.run_group).sum())
    arms = [describe(row_of(points[keys], row)) for row in first_rows(arm)]
    own = group_ids(points, searches)
    leaders = found.leaders(own)
    winners = leaders[found.whole[leaders]]
    return Trials(
        data, metric, arms, [*search.space], winners, points, arm, own, number, found, reached, seconds
    )
