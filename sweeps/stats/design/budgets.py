"""How many trials stand behind each run of a search."""

import numpy as np
import pandas as pd

from sweeps.stats.design.grid_columns import GridColumns, equals, first_rows, group_ids
from sweeps.study import CONFIRM, INDEX, PHASE, SEARCH, TRIAL


def budgets_of(runs: pd.DataFrame, grid: GridColumns) -> pd.DataFrame | None:
    """Return for each run the `trials` of its search, and whether those were `all_values` that its arm has.

    With a `time`, also whether it has had `all_time`. A run of a plain sweep that is joined to a search has no trials.
    """
    search = grid.intent.search
    if not search or PHASE not in runs:
        return None
    keys = [*grid.arms, *([INDEX] if INDEX in runs else [])]
    own, searched = group_ids(runs, keys), runs[PHASE].isin([SEARCH]).to_numpy()
    firsts = first_rows(group_ids(runs[searched], [*keys, TRIAL]))
    trials = np.bincount(own[searched][firsts], minlength=own.max(initial=-1) + 1)
    points, size = runs.iloc[first_rows(own)], np.full(len(trials), np.inf)
    for arm, count in search.sizes:
        fits = [equals(points[column], value) for column, value in arm.items()]
        size[np.all([np.ones(len(points), dtype=bool), *fits], axis=0)] = count
    found = {"trials": trials, "all_values": (trials >= size) | (trials == 0)}
    if search.time:
        seconds = runs[[f"{stage}.wall_seconds" for stage in grid.stages]].sum(axis=1).to_numpy(dtype=float)
        is_confirmed = np.bincount(own, runs[PHASE].isin([CONFIRM]).to_numpy()) > 0  # which follows its end
        is_spent = np.bincount(own, seconds * searched) >= search.time
        found["all_time"] = is_confirmed | is_spent | (trials >= search.most_trials)
    return pd.DataFrame({name: column[own] for name, column in found.items()})
