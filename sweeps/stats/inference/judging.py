"""Gives every verdict that is shown, and withholds it where the samples cannot bear one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.errors import SweepError
from sweeps.stats.design.grid_columns import group_ids, joint_ids
from sweeps.stats.design.sample_units import Values
from sweeps.stats.design.samples import Samples
from sweeps.stats.inference import verdicts
from sweeps.stats.inference.verdicts import NO_BASELINE
from sweeps.stats.intervals import MIN_SAMPLES, Floats, Ints, Mask
from sweeps.status import Status


@dataclass(frozen=True)
class Judgement:
    """Points against their baselines. Each array has an entry a comparison."""

    columns: dict[str, Any]  # those of `compare`
    # Why a row is `unclear` whatever its interval says: "failed", "stopped", "ineligible", "budgets", "too_few",
    # "no_spread" or "disagree". Empty for the others.
    withheld: NDArray[Any]


def judge(
    samples: Samples, groups: Ints, bases: Ints, tests: float | None = None, margin: float | None = None
) -> Judgement:
    """Compare each of `groups` with the group at its place in `bases`.

    The intervals hold for `tests` comparisons at once, by default for those that have one.
    """
    if margin is not None and not (isinstance(margin, int | float) and 0 < margin < 1):
        raise SweepError(f"margin: expected a share between 0 and 1, such as 0.01 for 1%, not {margin!r}.")
    data, design, metric = samples.data, samples.design, samples.metric
    runs, side = _runs_by_side(samples, groups, bases)
    sides = design.average(runs, side, metric.values[runs])
    gaps = verdicts.gaps_of(sides, len(groups), design.margins, metric)
    gaps = gaps._replace(flat=gaps.flat | samples.ignores_seed)
    if until := data.grid.intent.until_clear:
        # All rows count, so that no verdict changes as others gain an interval.
        tests = tests or int((bases != NO_BASELINE).sum())
        margin = until["margin"] if margin is None and until["metric"] == metric.column else margin
    enough = gaps.difference.fewest >= MIN_SAMPLES
    # Luck can favour a side only as far as that side had chances.
    chances = _sides(samples.chances, groups, bases).max(axis=0)
    comparisons = (tests or int((enough & ~gaps.flat).sum())) * chances
    columns = verdicts.columns_of(gaps, metric, comparisons, margin)
    tasks = [key for key in design.pooled if key in data.grid.tasks]
    opposed = np.select([columns["verdict"] == "lower", columns["verdict"] == "higher"], [1, -1], 0)
    reasons = {
        **_doubts_of_sides(samples, groups, bases),
        "too_few": ~enough,
        "no_spread": gaps.flat,
        "disagree": (opposed * columns["difference"] > 0) & (not tasks),
    }
    withheld = np.select([*reasons.values()], [*reasons], "")
    columns["about"] = _about(samples, groups, bases)
    if tasks:
        by_task = design.with_samples(group_ids(data.runs, tasks)).average(runs, side, metric.values[runs])
        columns |= _on_tasks_like_these(samples, by_task, columns, comparisons, margin)
    for name in columns.keys() & {"verdict", "tasks_verdict"}:
        columns[name][withheld != ""] = "unclear"
    return Judgement(columns, withheld)


def _sides(by_group: NDArray[Any], groups: Ints, bases: Ints) -> NDArray[Any]:
    """Return the points' entries, and the baselines'. `NO_BASELINE` has zero."""
    return np.append(by_group, np.zeros(1, by_group.dtype))[np.array([groups, bases], dtype=np.intp)]


def _runs_by_side(samples: Samples, groups: Ints, bases: Ints) -> tuple[Ints, Ints]:
    """Return the runs that each comparison rests on, and for each its side: 2k for row k's point, 2k + 1 its baseline.

    Only settings that both sides have are taken, so that like is compared with like.
    """
    usable = np.flatnonzero(~np.isnan(samples.metric.values))
    usable = usable[np.argsort(samples.run_group[usable], kind="stable")]
    sizes = np.bincount(samples.run_group[usable], minlength=len(samples))
    size, start = (_sides(each, groups, bases).T.ravel() for each in (sizes, np.cumsum(sizes) - sizes))
    side = np.repeat(np.arange(len(size)), size)
    runs = usable[np.arange(len(side)) + (start - (np.cumsum(size) - size))[side]]
    if not samples.design.pooled:
        return runs, side
    setting = joint_ids(side // 2, samples.design.setting[runs])
    shared = np.isin(setting, np.intersect1d(setting[side % 2 == 0], setting[side % 2 == 1]))
    return runs[shared], side[shared]


def _doubts_of_sides(samples: Samples, groups: Ints, bases: Ints) -> dict[str, Any]:
    """Find the rows where a side is only its survivors, or had fewer trials than the other."""
    data, lacking = samples.data, np.isnan(samples.metric.values)
    lost = samples.metric.failed | data.has_status(Status.LOST)
    doubts = {
        kind: _sides(samples.count(runs & lacking), groups, bases).any(axis=0)
        for kind, runs in (("failed", lost), ("stopped", data.has_status(Status.STOPPED)))
    }
    doubts["ineligible"] = _sides(samples.count(data.ineligible), groups, bases).any(axis=0)
    trials, exhausted = (_sides(each, groups, bases) for each in budgets(samples))
    is_short = (trials < trials[::-1] - 1e-9) & ~exhausted
    if (short := short_of_time(samples)) is not None:  # then their numbers of trials may differ
        is_short = _sides(short, groups, bases) & ~exhausted
    return doubts | {"budgets": is_short.any(axis=0) & (bases != NO_BASELINE)}


def budgets(samples: Samples) -> tuple[Floats, NDArray[Any]]:
    """Return for each group the trials of its searches, on average, and whether they tried all values."""
    if (found := samples.data.budgets) is None:
        return np.zeros(len(samples)), np.ones(len(samples), dtype=bool)
    trials = np.bincount(samples.run_group, found["trials"]) / np.bincount(samples.run_group)
    return trials, samples.count(~found["all_values"].to_numpy()) == 0


def short_of_time(samples: Samples) -> Mask | None:
    """Return the groups with a search that has not had all its `time`; None if the budget is not in time."""
    found = samples.data.budgets
    if found is None or "all_time" not in found:
        return None
    return samples.count(~found["all_time"].to_numpy()) > 0


def _about(samples: Samples, groups: Ints, bases: Ints) -> NDArray[Any]:
    """Say what each verdict is on. One search may have found a lucky point, which fresh seeds only confirm."""
    exhausted = _sides(budgets(samples)[1], groups, np.where(bases == NO_BASELINE, groups, bases)).all(axis=0)
    return np.where(exhausted | (samples.design.unit == "search"), "methods", "configurations")


def _on_tasks_like_these(
    samples: Samples, by_task: Values, columns: dict[str, Any], comparisons: Floats, margin: float | None
) -> dict[str, Any]:
    """Return the columns that take the tasks as a sample: the wider of the interval over them and the usual one."""
    gaps = verdicts.gaps_of(by_task, len(comparisons), (), samples.metric)
    theirs = verdicts.bounds_of(verdicts.columns_of(gaps, samples.metric, comparisons, margin))
    low, high = verdicts.bounds_of(columns)
    low, high = np.minimum(low, theirs[0]), np.maximum(high, theirs[1])
    verdict = verdicts.verdict_of(low, high, columns, margin)
    return {"tasks": gaps.difference.samples, "tasks_low": low, "tasks_high": high, "tasks_verdict": verdict}
