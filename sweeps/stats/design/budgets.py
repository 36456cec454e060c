"""How many trials stand behind each run of a search."""

import numpy as np
import pandas as pd

from sweeps.stats.design.grid_columns import GridColumns, equals, first_rows, group_ids
from sweeps.study import INDEX, PHASE, SEARCH, TRIAL


def budgets_of(runs: pd.DataFrame, grid: GridColumns) -> pd.DataFrame | None:
    """Return for each run the `trials` of its search, and whether those were `all_values` that its arm has.

    A run of a plain sweep that is joined to a search has no trials.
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
    return pd.DataFrame({"trials": trials[own], "all_values": ((trials >= size) | (trials == 0))[own]})
