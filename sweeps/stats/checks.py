"""Looks for reasons to doubt a number."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.spec.parameter_names import words
from sweeps.stats.design.conditions import identity
from sweeps.stats.design.data import numbers, text_among_numbers
from sweeps.stats.design.grid_columns import group_ids
from sweeps.stats.design.metric_names import unit_in_seconds
from sweeps.stats.design.samples import Samples
from sweeps.stats.findings import Finding, flag, spoiled_points
from sweeps.stats.intervals import MIN_SAMPLES, Estimate, Ints, Mask, interval, means
from sweeps.status import Status
from sweeps.wording import counted

NOT_ELIGIBLE = "not eligible"
SHORT_STAGE = 0.1  # seconds; starting a process takes tens of milliseconds
SHORT_TIMER = 0.01  # seconds; the scheduler's time slice is a few milliseconds
OUTLIER_DEVIATIONS = 8
OUTLIER_SHARE = 0.1
PEAKS_APART = 5  # times the width of the wider peak
PEAKS_UNDER = 20  # samples; with more, a mean's interval holds for two peaks too
DRIFT_ALPHA = 0.01
DRIFT_SHARE = 0.05
_DISTURBANCES = {
    "unpinned": "ran unpinned",
    "resumed": "took several attempts",
    "waited": "had to wait for a core",
    "paused": "had a pause",
    "gpu_shared": "shared a GPU",
}


def run_conditions(samples: Samples) -> pd.DataFrame:
    """Return the conditions of each run that is counted, with its `group`."""
    data, ids = samples.data, identity(samples.data.grid)
    runs = data.runs[ids].assign(group=samples.run_group)[~np.isnan(samples.metric.values)]
    return runs.merge(data.conditions(samples.metric.stage), on=ids)


def check(samples: Samples, conditions: pd.DataFrame) -> list[Finding]:
    """Return the reasons to doubt each group's values. `conditions` is from `run_conditions`."""
    metric, data = samples.metric, samples.data
    stale = samples.count(data.stale & ~np.isnan(metric.values))
    findings = [
        *_missing(samples),
        _replaced(samples),
        _diverged(samples),
        *_chosen(samples),
        _text(samples),
        _unfinished(samples),
        flag("stale", stale > 0, lambda row: f"counted {counted(int(stale[row]), 'stale run')}"),
        flag("stale_tuning", np.full(len(samples), data.passed_over_stale), lambda _: "tuned on stale runs"),
        _mixed_hardware(conditions),
        _outliers(samples),
        flag("two_peaks", two_peaked(samples), lambda _: "its samples fall into two groups"),
        flag("peeks", np.full(len(samples), peeks(samples)), lambda _: "the best of each run's test values"),
    ]
    if metric.kind == "time":
        findings += [*_disturbed(conditions), _too_short(samples)]
    if metric.kind != "quality":
        findings.append(_drift(samples))
    if metric.kind in ("other", "quality") and samples.data.grid.seeded:
        several = samples.count(~np.isnan(metric.values)) > 1
        one_seed = samples.design.by_repeat & several
        findings.append(flag("one_seed", one_seed, lambda _: "all repeats share one seed"))
    return findings


def too_few(samples: Ints, merged: Mask) -> Finding:
    def note(row: int) -> str:
        why = "; repeats that are not independent count as one" if merged[row] else ""
        return f"too few samples for an interval ({samples[row]} of {MIN_SAMPLES}{why})"

    return flag("too_few", samples < MIN_SAMPLES, note)


def no_spread(samples: Samples, rows: Mask) -> Finding:
    """Note the rows whose samples are all equal. Where those are seeds, that is a reason to warn."""
    if samples.ignores_seed:
        return flag("ignored_seed", rows, lambda _: "no seed made a difference, so there is no interval")
    kind = "ignored_seed" if samples.design.unit == "seed" else "no_spread"
    return flag(kind, rows, lambda _: "all samples are equal, so there is no interval")


def causes_of_missing(samples: Samples) -> NDArray[Any]:
    """Return for every run, even one with a value, why it would lack one: its status, `require`, or no finite value."""
    status = samples.data.runs["status"].to_numpy(dtype=object)
    return np.select(
        [samples.data.stand_ins, samples.metric.counted], [NOT_ELIGIBLE, "without a finite value"], status
    )


def _missing(samples: Samples) -> list[Finding]:
    causes = causes_of_missing(samples)
    missing, stopped = np.isnan(samples.metric.values), causes == Status.STOPPED.value
    # Stopping is what the spec asked for, so it is warned of only where it leaves a mean of the survivors.
    survived = (samples.count(~missing) > 0)[samples.run_group]
    unmet = samples.data.stand_ins
    kinds = {
        "missing": missing & ~stopped & ~unmet,
        "stopped": stopped & ~survived,
        "survivors": stopped & survived,
        "ineligible": unmet,
    }
    return [_tally(kind, "left out", samples.run_group[runs], causes[runs]) for kind, runs in kinds.items()]


def diverged_runs(samples: Samples) -> Mask:
    """Return the counted runs whose declared metric is finite, though what it was taken from was not always."""
    metric = samples.metric
    return np.asarray(samples.data.diverged(metric.column) & ~np.isnan(metric.values) & ~metric.failed)


def replaced_runs(samples: Samples) -> Mask:
    """Return the failed or diverged runs for which `if_failed` stands in."""
    return np.asarray(samples.metric.failed & ~np.isnan(samples.metric.values))


def _replaced(samples: Samples) -> Finding:
    counts, value = samples.count(replaced_runs(samples)), samples.metric.if_failed
    return flag("if_failed", counts > 0, lambda row: f"counted {counts[row]} failed or diverged as {value:g}")


def peeks(samples: Samples) -> bool:
    """Tell whether the metric is each run's best value on the test set, which makes that set choose the checkpoint."""
    declared = samples.data.grid.intent.declared.get(samples.metric.column)
    if declared is None or declared.get("expr"):
        return False
    if "test" not in words(declared["key"]) or samples.metric.kind != "quality":
        return False
    runs, last = samples.data.runs, f"{declared['stage']}.{declared['key']}"
    if last in runs and np.array_equal(numbers(runs[last]), numbers(runs[samples.metric.column]), True):
        return False  # as with one evaluation a run
    return declared["take"] in ("min", "max") and declared["goal"] in (None, declared["take"])


def two_peaked(samples: Samples) -> Mask:
    """Return the groups whose few samples lie in two clusters, far apart by their widths and in proportion."""
    group, _, value, _ = samples.values
    sizes, found = np.bincount(group, minlength=len(samples)), np.zeros(len(samples), dtype=bool)
    if samples.metric.binary or samples.design.unit == "setting":
        return found
    order = np.lexsort([value, group])
    for size in np.unique(sizes[(sizes >= 5) & (sizes < PEAKS_UNDER)]):
        rows = value[order][sizes[group[order]] == size].reshape(-1, size)
        below, above = rows[:, 1:-2], rows[:, 2:-1]  # beside each gap that leaves two samples on either side
        width = np.maximum(below - rows[:, :1], rows[:, -1:] - above)
        least = np.maximum(PEAKS_APART * width, OUTLIER_SHARE * np.abs(rows).max(axis=1, keepdims=True))
        found[sizes == size] = (above - below > least).any(axis=1)
    return found


def _diverged(samples: Samples) -> Finding:
    counts = samples.count(diverged_runs(samples))
    return flag("diverged", counts > 0, lambda row: f"counted {counts[row]} that diverged")


def _chosen(samples: Samples) -> list[Finding]:
    """Return notes on groups that are the best of several points."""
    if (choices := samples.data.choices) is None:
        return []
    arms = choices.assign(group=samples.run_group).drop_duplicates(["group", "arm"]).groupby("group")
    tried, passed = arms["tried"].max().to_numpy(), arms["passed"].sum().to_numpy()
    edge = arms["edge"].max().to_numpy()
    return [
        flag("chosen", tried > 1, lambda row: f"the best of {tried[row]} tried, so flattered"),
        flag("unconfirmed", samples.count(samples.data.unconfirmed) > 0, lambda _: "not confirmed"),
        flag("passed", passed > 0, lambda row: f"passed over {spoiled_points(passed[row])}"),
        flag("edge", edge != "", lambda row: edge[row]),
    ]


def unfinished_stages(samples: Samples) -> tuple[Ints, list[str]]:
    """Return, for each stage that a counted run has yet to finish, that run, and words such as "eval pending"."""
    statuses = samples.data.statuses
    counts = ~np.isnan(samples.metric.values) & ~samples.metric.failed
    waiting = ~statuses.isin([Status.OK]).to_numpy() & counts[:, None]
    runs, stages = np.nonzero(waiting)
    return runs, list(map("{} {}".format, statuses.columns.to_numpy()[stages], statuses.to_numpy()[waiting]))


def _unfinished(samples: Samples) -> Finding:
    runs, stages = unfinished_stages(samples)
    return _tally("unfinished", "counted", samples.run_group[runs], [f"with {stage}" for stage in stages])


def _tally(kind: str, verb: str, groups: Ints, causes: Iterable[str]) -> Finding:
    """Make notes such as "left out 2 failed, 1 pending", from a group and a cause for each run."""
    notes: dict[int, str] = {}
    for (group, cause), count in Counter(zip(groups.tolist(), causes, strict=True)).items():
        notes[group] = f"{notes[group]}, {count} {cause}" if group in notes else f"{verb} {count} {cause}"
    return Finding(kind, notes)


def _text(samples: Samples) -> Finding:
    column = samples.data.runs[samples.metric.column]
    is_text = text_among_numbers(column)
    counts = samples.count(is_text)
    example = dict(zip(samples.run_group[is_text], column[is_text], strict=True))
    return flag("text", counts > 0, lambda row: f"{counts[row]} gave text, such as {example[row]!r:.60}")


def _mixed_hardware(conditions: pd.DataFrame) -> Finding:
    if conditions["hardware"].nunique() < 2:
        return Finding("hardware", {})
    kinds = conditions[["group", "hardware"]].drop_duplicates()
    mixed = kinds[kinds["group"].duplicated(keep=False)].groupby("group")["hardware"].agg(" / ".join)
    return Finding("hardware", dict(zip(mixed.index, [f"mixes hardware ({m})" for m in mixed], strict=True)))


def _disturbed(conditions: pd.DataFrame) -> Iterator[Finding]:
    for kind, said in _DISTURBANCES.items():
        counts = Counter(conditions["group"].to_numpy()[conditions[kind].to_numpy(dtype=bool)].tolist())
        yield Finding(kind, {row: f"{count} {said}" for row, count in counts.items()})


def _too_short(samples: Samples) -> Finding:
    metric, runs = samples.metric, samples.data.runs
    unit, wall = unit_in_seconds(metric.name), f"{metric.stage}.wall_seconds"
    if unit is not None and metric.column != wall:
        seconds, least = metric.values * unit, SHORT_TIMER
    elif wall in runs:
        seconds, least = np.where(np.isnan(metric.values), np.nan, numbers(runs[wall])), SHORT_STAGE
    else:
        return Finding("short", {})
    typical = pd.Series(seconds).groupby(samples.run_group).median().to_numpy()
    return flag("short", typical < least, lambda row: f"too short to time ({typical[row] * 1000:.3g} ms)")


def _outliers(samples: Samples) -> Finding:
    """Find runs far from the median of their own point, both by the spread there and in proportion."""
    runs, values = samples.data.runs, pd.Series(samples.metric.values).mask(samples.metric.failed)
    point = group_ids(runs, [*samples.data.grid.factors, *samples.data.grid.tuned])
    median = values.groupby(point).transform("median")
    distance = (values - median).abs()
    deviation = 1.4826 * distance.groupby(point).transform("median")  # a robust standard deviation
    # Of five runs, three are often close by chance. What is usual at the other points guards against that.
    deviation = np.fmax(deviation, (deviation / median.abs()).dropna().median() * median.abs())
    far = (distance > OUTLIER_DEVIATIONS * deviation) & (distance > OUTLIER_SHARE * median.abs())
    far &= (values.groupby(point).transform("count") >= 5) & (not samples.metric.binary)
    notes = {}
    for i in distance[far].sort_values().index:  # so that each group is left with its farthest
        figures = f"{values[i]:.4g}; median {median[i]:.4g}"
        notes[int(samples.run_group[i])] = f"{runs['run'].iloc[i]} is an outlier ({figures})"
    return Finding("outlier", notes)


def _drift(samples: Samples) -> Finding:
    """Find a slope over the rounds that all points share, in proportion to each point's own mean."""
    runs, values = samples.data.runs, samples.metric.values
    usable = values > 0
    point = group_ids(runs[usable], samples.data.grid.keys)
    points = int(point.max(initial=-1)) + 1
    rounds, logs = runs["repeat"].to_numpy(dtype=float)[usable], np.log(values[usable])
    freedom = len(point) - points - 1
    if freedom < 2 or np.ptp(rounds) < 2:
        return Finding("drift", {})
    x, y = (v - means(v, point, points).center[point] for v in (rounds, logs))
    slope = x @ y / (x @ x)
    error = np.sqrt(((y - slope * x) ** 2).sum() / freedom / (x @ x))
    estimate = Estimate(np.array([slope]), np.array([error]), np.array([freedom + 1]))
    low, high = interval(estimate, alpha=DRIFT_ALPHA)
    change = np.expm1(slope * np.ptp(rounds))
    drifts = low[0] * high[0] > 0 and abs(change) >= DRIFT_SHARE
    note = f"values drift {change:+.0%} from the first round to the last"
    return flag("drift", (samples.count(usable) > 0) & drifts, lambda _: note)
