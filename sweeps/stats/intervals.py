"""Student's t intervals for many groups at once. Arrays in, arrays out; docs/statistics.md has the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

ALPHA = 0.05
MIN_SAMPLES = 3
ROUNDING = 1e-12  # a relative difference up to this is none


class Margin(NamedTuple):
    """One source of noise among several that are crossed, or the folds of a cross-validation."""

    level: Ints  # by a sample's key: its value of that source
    is_fold: bool


@dataclass(frozen=True)
class Estimate:
    """One entry a group: a value, its standard error, and how many samples stand behind that."""

    center: Floats
    error: Floats
    samples: Ints
    margins: tuple["Estimate", ...] = ()  # the same by each source of noise alone; the widest interval holds

    def __getitem__(self, groups: Ints) -> "Estimate":
        margins = tuple(margin[groups] for margin in self.margins)
        return Estimate(self.center[groups], self.error[groups], self.samples[groups], margins)

    @property
    def fewest(self) -> Ints:
        """Return the number of samples that are surely independent."""
        return np.asarray(np.min([self.samples, *(margin.samples for margin in self.margins)], axis=0))

    @property
    def is_flat(self) -> Mask:
        """Tell whether there are several samples, and all are equal."""
        return np.asarray(self.error <= ROUNDING * np.abs(self.center))


def means(values: Floats, group: Ints, groups: int) -> Estimate:
    """Return each group's mean, standard error and sample count. `group` numbers the groups from 0."""
    count = np.bincount(group, minlength=groups)
    # Measured from one of the group's own values, so that equal values have exactly no spread.
    origin = np.zeros(groups)
    origin[group] = values
    with np.errstate(all="ignore"):
        shifted = values - origin[group]
        offset = np.bincount(group, shifted, groups) / count
        squares = np.bincount(group, (shifted - offset[group]) ** 2, groups)
        return Estimate(origin + offset, np.sqrt(squares / (count - 1) / count), count)


def mean_of_samples(
    values: Floats, group: Ints, key: Ints, groups: int, margins: Sequence[Margin]
) -> Estimate:
    """Return `means`, allowing for samples that share a seed or, as folds do, most of their training data."""
    whole, found = means(values, group, groups), []
    for level, is_fold in margins:
        _, first, own = np.unique(group * len(level) + level[key], return_index=True, return_inverse=True)
        one = means(means(values, own, len(first)).center, group[first], groups)
        if is_fold:  # Nadeau and Bengio's variance: s² (1/k + 1/(k - 1))
            widened = one.error * np.sqrt(1 + one.samples / np.maximum(one.samples - 1, 1))
            one = Estimate(one.center, widened, one.samples)
        found.append(choose(one.samples > 1, one, whole))
    return Estimate(whole.center, whole.error, whole.samples, tuple(found))


def unpaired(values: Estimate, baselines: Estimate) -> Estimate:
    """Return the difference of independent means.

    It takes the smaller side's count, where Welch's formula takes more: that is too bold for 3 against 20.
    """
    samples = np.minimum(values.samples, baselines.samples)
    margins = tuple(map(unpaired, values.margins, baselines.margins))
    error = np.hypot(values.error, baselines.error)
    return Estimate(values.center - baselines.center, error, samples, margins)


def choose(condition: Mask, chosen: Estimate, other: Estimate) -> Estimate:
    return Estimate(
        np.where(condition, chosen.center, other.center),
        np.where(condition, chosen.error, other.error),
        np.where(condition, chosen.samples, other.samples),
        tuple(choose(condition, *pair) for pair in zip(chosen.margins, other.margins, strict=True)),
    )


def interval(
    estimate: Estimate, comparisons: Floats | int = 1, alpha: float = ALPHA
) -> tuple[Floats, Floats]:
    """Return bounds that hold for `comparisons` estimates at once (Bonferroni); NaN with too few samples.

    With folds or crossed seeds they are the widest that any of `estimate.margins` gives.
    """
    enough = estimate.samples >= MIN_SAMPLES
    half = np.full(len(enough), np.nan)
    if enough.any():
        from scipy.special import stdtrit  # a quarter of a second, which a sweep of single runs is spared

        # A quantile is slow to find, and many groups share few: the complex number is a pair to sort by.
        asked, where = np.unique((estimate.samples + 1j * comparisons)[enough], return_inverse=True)
        quantiles = -stdtrit(asked.real - 1, alpha / 2 / np.maximum(asked.imag, 1))
        half[enough] = quantiles[where] * estimate.error[enough]
    for margin in estimate.margins:
        half = np.maximum(half, interval(margin, comparisons, alpha)[1] - margin.center)
    return estimate.center - half, estimate.center + half


def proportion_interval(estimate: Estimate, comparisons: Floats) -> tuple[Floats, Floats]:
    """Return Clopper and Pearson's bounds, for a metric that is true or false: three of three is not certainty."""
    enough = estimate.fewest >= MIN_SAMPLES
    low, high = np.full((2, len(enough)), np.nan)
    if enough.any():
        from scipy.special import betaincinv

        hits = (estimate.center * estimate.fewest)[enough]
        misses = estimate.fewest[enough] - hits
        tail = ALPHA / 2 / comparisons[enough]
        low[enough] = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
        high[enough] = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)
    return low, high


def allowing_for_unseen(estimate: Estimate, comparisons: Floats | int) -> tuple[Floats, Floats]:
    """Return `interval` for a difference in a true-or-false metric, widened for outcomes that no sample showed.

    Three passes against three failures have no spread, and are no proof. Six against six are.
    """
    low, high = interval(estimate, comparisons)
    unseen = 1 - (ALPHA / 2 / np.maximum(comparisons, 1)) ** (1 / np.maximum(estimate.fewest, 1))
    seen = (1 - unseen) * estimate.center
    return np.minimum(low, seen - unseen), np.maximum(high, seen + unseen)
