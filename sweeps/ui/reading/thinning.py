"""Makes a curve small enough to draw."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweeps.stats.intervals import Floats


class DrawnCurve(NamedTuple):
    x: Floats
    y: Floats  # NaN where the value was not finite
    is_thinned: bool


def smoothed(values: Floats, window: int) -> Floats:
    """Return the mean of each finite value and those before it, `window` in all. Others stay as they are."""
    finite, means = np.isfinite(values), values.copy()
    if window > 1:
        means[finite] = pd.Series(values[finite]).rolling(window, 1).mean().to_numpy()
    return means


def with_spikes(x: Floats, y: Floats, parts: int) -> DrawnCurve:
    """Keep both ends, and of each of so many parts the lowest, the highest, and the first value that is not finite."""
    y = np.where(np.isfinite(y), y, np.nan)
    if len(y) <= 2 * parts:
        return DrawnCurve(x, y, False)
    width = -(-len(y) // parts)
    table = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
    gaps = np.isnan(table)
    within = np.where(gaps, np.inf, table).argmin(1), np.where(gaps, -np.inf, table).argmax(1)
    starts = np.arange(len(table)) * width
    picked = [*(starts + each for each in within), (starts + gaps.argmax(1))[gaps.any(1)], [0, len(y) - 1]]
    kept = np.unique(np.minimum(np.concatenate(picked), len(y) - 1))
    return DrawnCurve(x[kept], y[kept], True)


def evenly(x: Floats, y: Floats, count: int) -> DrawnCurve:
    """Keep evenly spaced values, and the last. A mean over runs needs these: their extremes would bias it."""
    kept = np.unique(np.append(np.arange(0, len(y), -(-len(y) // count)), len(y) - 1))
    return DrawnCurve(x[kept], np.where(np.isfinite(y[kept]), y[kept], np.nan), len(kept) < len(y))
