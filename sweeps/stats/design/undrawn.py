"""Tells a parameter that a search did not draw for a run from one whose value is null. Tables hold null for both."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import ABSENT, first_rows, group_ids
from sweeps.stats.intervals import Mask


def undrawn(data: Data, column: str) -> Mask:
    """Return a mask of the runs for which a search did not draw this parameter."""
    if not (ids := data.grid.undrawn.get(column)):
        return np.zeros(len(data.runs), dtype=bool)
    return np.array([run in ids for run in data.runs["run_id"].tolist()], dtype=bool)


def undrawn_in(data: Data, points: pd.DataFrame, column: str) -> Mask:
    """Return the points that lack this parameter. `points` are the runs' distinct values of some columns, in order."""
    if column not in data.grid.undrawn:
        return np.zeros(len(points), dtype=bool)
    return np.asarray(np.bincount(group_ids(data.runs, list(points.columns)), ~undrawn(data, column)) == 0)


def having(data: Data, columns: Sequence[str]) -> Data:
    """Return the data without the runs for which a search did not draw one of these; unchanged if none would remain."""
    lacks = np.any([np.zeros(len(data.runs), dtype=bool), *(undrawn(data, key) for key in columns)], axis=0)
    return data.subset(~lacks) if lacks.any() and not lacks.all() else data


def marked(data: Data, columns: Sequence[str]) -> pd.DataFrame:
    """Return these columns of the runs, with `ABSENT` for what was not drawn. Such a frame is for making text."""
    frame = data.runs[list(dict.fromkeys(columns))]
    lacks = {key: rows for key in frame.columns if (rows := undrawn(data, key)).any()}
    return frame.assign(**{key: frame[key].astype(object).mask(rows, ABSENT) for key, rows in lacks.items()})


def marked_points(data: Data, columns: Sequence[str]) -> pd.DataFrame:
    """Return the distinct values of these columns, `marked`."""
    return marked(data, columns).iloc[first_rows(group_ids(data.runs, columns))].reset_index(drop=True)
