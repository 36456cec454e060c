"""Student's t intervals for many groups at once. Arrays in, arrays out; docs/statistics.md has the method."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

ALPHA = 0.05
MIN_SAMPLES = 3


@dataclass(frozen=True)
class Estimate:
    """One entry a group: a value, its standard error, and how many samples stand behind that."""

    center: Floats
    error: Floats
    samples: Ints

    def __getitem__(self, groups: Ints) -> "Estimate":
        return Estimate(self.center[groups], self.error[groups], self.samples[groups])


def means(values: Floats, group: Ints, groups: int) -> Estimate:
    """The mean of each group's independent samples. `group` numbers them from 0."""
    count = np.bincount(group, minlength=groups)
    # Measured from one of the group's own values, so that equal values have exactly no spread.
    origin = np.zeros(groups)
    origin[group] = values
    with np.errstate(all="ignore"):
        shifted = values - origin[group]
        offset = np.bincount(group, shifted, groups) / count
        squares = np.bincount(group, (shifted - offset[group]) ** 2, groups)
        return Estimate(origin + offset, np.sqrt(squares / (count - 1) / count), count)


def unpaired(values: Estimate, baselines: Estimate) -> Estimate:
    """The difference of independent means.

    It takes the smaller side's count, where Welch's formula takes more: that is too bold for 3 against 20.
    """
    samples = np.minimum(values.samples, baselines.samples)
    return Estimate(values.center - baselines.center, np.hypot(values.error, baselines.error), samples)


def choose(condition: Mask, chosen: Estimate, other: Estimate) -> Estimate:
    return Estimate(
        np.where(condition, chosen.center, other.center),
        np.where(condition, chosen.error, other.error),
        np.where(condition, chosen.samples, other.samples),
    )


def interval(
    estimate: Estimate, comparisons: Floats | int = 1, alpha: float = ALPHA
) -> tuple[Floats, Floats]:
    """Bounds that hold for `comparisons` estimates at once (Bonferroni); NaN with too few samples."""
    enough = estimate.samples >= MIN_SAMPLES
    half = np.full(len(enough), np.nan)
    if enough.any():
        from scipy.special import stdtrit  # a quarter of a second, which a sweep of single runs is spared

        # A quantile is slow to find, and many groups share few: the complex number is a pair to sort by.
        asked, where = np.unique((estimate.samples + 1j * comparisons)[enough], return_inverse=True)
        quantiles = -stdtrit(asked.real - 1, alpha / 2 / np.maximum(asked.imag, 1))
        half[enough] = quantiles[where] * estimate.error[enough]
    return estimate.center - half, estimate.center + half


def proportion_interval(estimate: Estimate, comparisons: Floats) -> tuple[Floats, Floats]:
    """Clopper and Pearson's bounds, for a metric that is true or false: three of three is not certainty."""
    enough = estimate.samples >= MIN_SAMPLES
    low, high = np.full((2, len(enough)), np.nan)
    if enough.any():
        from scipy.special import betaincinv

        hits = (estimate.center * estimate.samples)[enough]
        misses = estimate.samples[enough] - hits
        tail = ALPHA / 2 / comparisons[enough]
        low[enough] = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
        high[enough] = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)
    return low, high


def allowing_for_unseen(estimate: Estimate, comparisons: Floats | int) -> tuple[Floats, Floats]:
    """`interval` for a difference in a true-or-false metric, widened for outcomes that no sample showed.

    Three passes against three failures have no spread, and are no proof. Six against six are.
    """
    low, high = interval(estimate, comparisons)
    unseen = 1 - (ALPHA / 2 / np.maximum(comparisons, 1)) ** (1 / np.maximum(estimate.samples, 1))
    seen = (1 - unseen) * estimate.center
    return np.minimum(low, seen - unseen), np.maximum(high, seen + unseen)
