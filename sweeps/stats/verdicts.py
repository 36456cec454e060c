"""The arithmetic of a comparison, on arrays."""

from typing import Any

import numpy as np

from sweeps.stats import intervals
from sweeps.stats.intervals import MIN_SAMPLES, Estimate, Floats, Ints, choose, means, unpaired

ROUNDING = 1e-12
NO_BASELINE = -1


def judge(
    value: Floats,
    group: Ints,
    key: Ints,
    groups: Ints,
    bases: Ints,
    *,
    binary: bool = False,
    tests: Floats | int | None = None,
    chances: Floats | int = 1,
    margin: float | None = None,
) -> dict[str, Any]:
    """The numbers of a comparison: an entry for each of `groups`, against the one at its place in `bases`.

    The first three have an entry a sample; samples with one `key` are paired. The intervals hold for `tests`
    comparisons at once (by default those that have one), each of which had so many `chances` to look good.
    """
    # One more group, an empty one, is where NO_BASELINE (-1) points.
    size = int(max(ids.max(initial=0) for ids in (group, groups, bases))) + 2
    rows, own, theirs = _pairs(group, key, groups, bases, size)
    counts = np.bincount(group, minlength=size)
    pairs = np.bincount(rows, minlength=len(groups))
    paired = (pairs > 0) & (pairs >= np.minimum(MIN_SAMPLES, np.minimum(counts[groups], counts[bases])))

    def sides(values: Floats) -> tuple[Estimate, Floats, Floats]:
        """The difference, and each side's mean over the samples that it rests on."""
        whole = means(values, group, size)
        mine, other = (means(values[side], rows, len(groups)) for side in (own, theirs))
        gap = means(values[own] - values[theirs], rows, len(groups))
        return (
            choose(paired, gap, unpaired(whole[groups], whole[bases])),
            choose(paired, mine, whole[groups]).center,
            choose(paired, other, whole[bases]).center,
        )

    difference, mean, base_mean = sides(value)
    log_ratio, _, _ = sides(np.log(np.where(value > 0, value, np.nan)))
    positive = ~np.isnan(log_ratio.center) & (not binary)
    judged = choose(positive, log_ratio, difference)
    tests = int((judged.samples >= MIN_SAMPLES).sum()) if tests is None else tests
    interval = intervals.allowing_for_unseen if binary else intervals.interval
    low, high = interval(judged, tests * chances)
    gap_low, gap_high = interval(difference, tests * chances)
    with np.errstate(all="ignore"):
        of_means = np.where((base_mean > 0) & (mean >= 0), mean / base_mean, np.nan)
        ratio, ratio_low, ratio_high = np.where(positive, np.exp([log_ratio.center, low, high]), np.nan)
        share = np.where(positive, np.expm1([low, high]), np.array([low, high]) / np.abs(base_mean))
    rounding = ROUNDING * np.where(positive, 1, np.abs(base_mean))
    same = (np.abs(share) <= (np.nan if margin is None else margin)).all(axis=0)
    return {
        "ratio": np.where(positive, ratio, of_means),
        "ci_low": ratio_low,
        "ci_high": ratio_high,
        "verdict": np.select(
            [same, high < -rounding, low > rounding], ["same", "lower", "higher"], "unclear"
        ),
        "mean": mean,
        "baseline_mean": base_mean,
        "difference": difference.center,
        "difference_low": gap_low,
        "difference_high": gap_high,
        "samples": judged.samples,
        "paired": paired,
    }


def _pairs(group: Ints, key: Ints, groups: Ints, bases: Ints, size: int) -> tuple[Ints, Ints, Ints]:
    """For each pair of samples with one seed or round: its row, the point's sample and the baseline's."""
    row_of_group = np.full(size, -1)
    row_of_group[groups] = np.arange(len(groups))
    own = np.flatnonzero(row_of_group[group] >= 0)
    rows = row_of_group[group[own]]
    keys, key = np.unique(key, return_inverse=True)
    codes, wanted = group * len(keys) + key, bases[rows] * len(keys) + key[own]
    order = np.argsort(codes)
    theirs = order[np.searchsorted(codes, wanted, sorter=order) % max(len(codes), 1)]
    found = codes[theirs] == wanted
    return rows[found], own[found], theirs[found]
