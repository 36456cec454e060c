"""The arithmetic of a comparison, on arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeps.stats import intervals
from sweeps.stats.design.data import Metric
from sweeps.stats.design.grid_columns import joint_ids
from sweeps.stats.design.sample_units import Values
from sweeps.stats.intervals import (
    MIN_SAMPLES,
    ROUNDING,
    Estimate,
    Floats,
    Ints,
    Margin,
    Mask,
    choose,
    mean_of_samples,
    unpaired,
)

NO_BASELINE = -1


class Differences(NamedTuple):
    """What the samples say of each point against its baseline. Each part has an entry a comparison."""

    difference: Estimate
    log_ratio: Estimate  # NaN unless all values are positive
    mean: Floats
    baseline_mean: Floats
    paired: Mask
    flat: Mask  # neither side has any spread, though the metric is no exact quantity


def gaps_of(sides: Values, rows: int, margins: Sequence[Margin], metric: Metric) -> Differences:
    """Weigh the samples of group 2k, a point, against those of group 2k + 1, its baseline, for each row k."""
    own, theirs = _pairs(sides)
    row, key = sides.group[own] // 2, sides.key[own]
    points, bases = 2 * np.arange(rows), 2 * np.arange(rows) + 1

    def of_pairs(values: Floats) -> Estimate:
        return mean_of_samples(values, row, key, rows, margins)

    whole, logs = (mean_of_samples(v, sides.group, sides.key, 2 * rows, margins) for v in sides[2:])
    gap, log_gap = (of_pairs(values[own] - values[theirs]) for values in sides[2:])
    fewest = np.minimum(whole.samples[points], whole.samples[bases])
    paired = (gap.samples > 0) & (gap.samples >= np.minimum(MIN_SAMPLES, fewest))
    can_be_flat = not (metric.is_exact or metric.binary)
    flat = whole.is_flat[points] & whole.is_flat[bases] & can_be_flat
    # Counts may differ by the same amount in every pair by chance. The sides' own spread is then all there is.
    # Times and losses are fine enough that a tie in every pair is no chance.
    is_tie = (np.abs(gap.center) <= ROUNDING * np.abs(whole.center[bases])) & (metric.scale == "ratio")
    constant = gap.is_flat & ~is_tie & can_be_flat
    return Differences(
        choose(paired & ~constant, gap, unpaired(whole[points], whole[bases])),
        choose(paired, log_gap, unpaired(logs[points], logs[bases])),
        np.where(paired & ~constant, of_pairs(sides.value[own]).center, whole.center[points]),
        np.where(paired & ~constant, of_pairs(sides.value[theirs]).center, whole.center[bases]),
        paired & ~(constant & ((metric.scale != "ratio") | np.isnan(log_gap.center))),
        flat,
    )


def columns_of(
    gaps: Differences, metric: Metric, comparisons: Floats, margin: float | None
) -> dict[str, Any]:
    """Return the columns of `compare`. Each interval holds for so many `comparisons` at once."""
    positive = ~np.isnan(gaps.log_ratio.center) & (not metric.binary)
    is_ratio = positive & (metric.scale == "ratio")
    interval = intervals.allowing_for_unseen if metric.binary else intervals.interval
    difference = np.where(gaps.flat, np.nan, interval(gaps.difference, comparisons))
    logs = np.where(positive & ~gaps.flat, intervals.interval(gaps.log_ratio, comparisons), np.nan)
    with np.errstate(all="ignore"):
        has_ratio = (gaps.baseline_mean > 0) & (gaps.mean >= 0)
        of_means = np.where(has_ratio, gaps.mean / gaps.baseline_mean, np.nan)
        ratio, bounds = np.where(positive, np.exp(gaps.log_ratio.center), of_means), np.exp(logs)
    columns = {
        "ratio": ratio,
        "ci_low": bounds[0],
        "ci_high": bounds[1],
        "verdict": None,
        "scale": np.where(is_ratio, "ratio", "difference"),
        "mean": gaps.mean,
        "baseline_mean": gaps.baseline_mean,
        "difference": gaps.difference.center,
        "difference_low": difference[0],
        "difference_high": difference[1],
        "samples": choose(is_ratio, gaps.log_ratio, gaps.difference).fewest,
        "paired": gaps.paired,
    }
    return columns | {"verdict": verdict_of(*bounds_of(columns), columns, margin)}


def bounds_of(columns: dict[str, Any]) -> tuple[Floats, Floats]:
    """Return the interval that each verdict rests on: that of the ratio, or of the difference."""
    is_ratio = columns["scale"] == "ratio"
    low, high = (np.where(is_ratio, columns[f"ci_{e}"], columns[f"difference_{e}"]) for e in ("low", "high"))
    return low, high


def verdict_of(low: Floats, high: Floats, columns: dict[str, Any], margin: float | None) -> Any:
    """Return the verdicts for these bounds, which are on each row's `scale`."""
    is_ratio, bounds = columns["scale"] == "ratio", np.array([low, high])
    with np.errstate(all="ignore"):
        share = np.where(is_ratio, bounds - 1, bounds / np.abs(columns["baseline_mean"]))
    same = (np.abs(share) <= (np.nan if margin is None else margin)).all(axis=0)
    lower, higher = share[1] < -ROUNDING, share[0] > ROUNDING
    return np.select([same, lower, higher], ["same", "lower", "higher"], "unclear")


def _pairs(sides: Values) -> tuple[Ints, Ints]:
    """Return the samples that have a partner with the same key: those of the points, and of the baselines."""
    pair, is_base = joint_ids(sides.group // 2, sides.key), sides.group % 2 == 1
    partner = np.full(len(pair), -1)
    partner[pair[is_base]] = np.flatnonzero(is_base)
    own = np.flatnonzero(~is_base & (partner[pair] >= 0))
    return own, partner[pair[own]]
