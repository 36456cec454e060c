"""Estimates which of a search's parameters mattered, with Optuna's PED-ANOVA."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeps.stats.design.data import numbers
from sweeps.stats.design.grid_columns import describe, first_rows, group_ids, is_number, row_of
from sweeps.stats.design.undrawn import undrawn_in
from sweeps.stats.inference.trial_history import Trials
from sweeps.stats.intervals import Floats, Ints

FEWEST_TRIALS = 30  # the best tenth is weighed against all, and that takes a few
MOST_TRIALS = 1000  # of one method


class Importance(NamedTuple):
    method: str  # empty where there is only one
    trials: int
    shares: dict[str, float]  # by parameter, the largest first; they add up to 1


def methods_of(trials: Trials) -> tuple[Ints, list[str]]:
    """Return each trial's method, which is its arm whatever the task, and the methods' names."""
    grid = trials.data.grid
    keys = [key for key in grid.arms if key in trials.points and key not in grid.tasks]
    method = group_ids(trials.points, keys)
    return method, [describe(row_of(trials.points[keys], row)) for row in first_rows(method)]


def places(trials: Trials) -> Floats:
    """Return each trial's place in its own search, between 0 for the best and 1. Failed and stopped ones come last."""
    found = trials.standing
    scores = pd.Series(np.where(found.whole, found.scores, np.where(found.waiting, np.nan, np.inf)))
    searches = scores.groupby(trials.search)
    return numbers((searches.rank() - 0.5) / searches.transform("count"))


def importances(trials: Trials) -> list[Importance]:
    """Return the shares for each method that has enough trials, and two parameters or more that varied."""
    (method, names), place, found = methods_of(trials), places(trials), []
    lacks = {key: undrawn_in(trials.data, trials.points, key) for key in trials.space}
    for index, name in enumerate(names):
        own = np.flatnonzero((method == index) & ~np.isnan(place))
        own = np.sort(np.random.default_rng(0).permutation(own)[:MOST_TRIALS])
        # A parameter that only some trials drew is judged among those, and counts in proportion.
        alike: dict[tuple[int, ...], list[str]] = {}
        for key in trials.space:
            rows = own[~lacks[key][own]]
            is_enough = len(rows) >= FEWEST_TRIALS and np.ptp(place[rows]) > 0
            if is_enough and trials.points[key].iloc[rows].nunique(dropna=False) > 1:
                alike.setdefault(tuple(rows.tolist()), []).append(key)
        if sum(map(len, alike.values())) < 2:
            continue
        weights = {
            key: weight * len(drew)
            for drew, keys in alike.items()
            for key, weight in _ped_anova(trials.points[keys].iloc[[*drew]], place[[*drew]]).items()
        }
        if (total := sum(weights.values())) > 0:
            ordered = sorted(weights, key=lambda key: (-weights[key], key))
            found.append(Importance(name, len(own), {key: weights[key] / total for key in ordered}))
    return found


def _ped_anova(points: pd.DataFrame, scores: Floats) -> dict[str, float]:
    import optuna  # slow, and only a large enough search needs it

    spans: dict[str, Any] = {}
    values: dict[str, list[Any]] = {}
    for key in points.columns:
        column = points[key]
        if is_number(column) and column.notna().all():
            # By rank, so that neither a logarithmic scale nor a range that differs by task needs to be known.
            values[key] = column.rank(method="dense").astype(int).tolist()
            spans[key] = optuna.distributions.IntDistribution(1, max(values[key]))
        else:
            values[key] = pd.factorize(column, use_na_sentinel=False)[0].tolist()
            spans[key] = optuna.distributions.CategoricalDistribution(range(max(values[key]) + 1))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # older releases call the evaluator experimental
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
            for score, *row in zip(scores.tolist(), *values.values(), strict=True):
                params = dict(zip(values, row, strict=True))
                study.add_trial(optuna.trial.create_trial(params=params, distributions=spans, value=score))
            return optuna.importance.PedAnovaImportanceEvaluator().evaluate(study, [*spans])
    finally:
        optuna.logging.set_verbosity(verbosity)
