"""Compares each point with its baseline: the ratio or the difference, its interval and a verdict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.errors import SweepError
from sweeps.stats.checks import check, no_spread, run_conditions, too_few
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import (
    SWEEP,
    Names,
    describe,
    distinct,
    first_rows,
    group_ids,
    row_of,
    select,
    word,
)
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.findings import OF_ALL_POINTS, Finding, Table, flag, tabulate
from sweeps.stats.inference.judging import Judgement, budgets, judge
from sweeps.stats.inference.verdicts import NO_BASELINE
from sweeps.stats.intervals import MIN_SAMPLES, Ints
from sweeps.study import INDEX
from sweeps.wording import counted


def pooled_axes(data: Data, baseline: Mapping[str, Any] | None, over: Names | None) -> list[str]:
    """Return the columns to pool: those of `over`, and the seeds and folds unless it is `[]` (rather than None)."""
    grid = data.grid
    named = grid.moving_with(grid.column(name, "baseline") for name in baseline or {})
    columns = [column for column in grid.resolve(over or [], "over") if column != INDEX]
    if loose := data.varying([column for column in columns if not grid.axis_of(column)]):
        raise SweepError(f"over: '{loose[0]}' is derived. Name the axes that it comes from.")
    pooled = grid.moving_with(columns)
    if both := [key for key in pooled if key in named]:
        raise SweepError(
            f"over: '{both[0]}' also picks the baseline, so it cannot be pooled. Drop one of the two."
        )
    random = [key for key in grid.random if key not in (*named, *pooled)]
    return pooled + random * (over is None or bool(over) or data.is_of_searches)


def matched_axes(data: Data, baseline: Mapping[str, Any]) -> list[str]:
    """Return the axes on which a point and its baseline agree: pooling over them gives more pairs."""
    grid = data.grid
    moving = set(grid.moving_with(grid.column(name, "baseline") for name in baseline))
    return [key for key in grid.keys if not moving & set(grid.moving_with([key]))]


def default_baseline(data: Data, over: Names | None) -> dict[str, Any]:
    """Return the baseline's values, less pooled axes and tasks: `reference` if it varies, else the first point."""
    grid = data.grid
    pooled = [*pooled_axes(data, None, over), *grid.tasks]
    taken = (*pooled, *grid.tuned)
    reference = {n: v for n, v in (grid.reference or {}).items() if grid.columns.get(n) not in taken}
    if data.varying(grid.moving_with(grid.column(name, "reference") for name in reference)):
        return reference
    first = row_of(data.runs[data.varying([key for key in grid.keys if key not in pooled])], 0)
    return {key: None if pd.isna(value) else value for key, value in first.items()}


def named_columns(data: Data, baseline: Mapping[str, Any] | None, over: Names | None = None) -> list[str]:
    """Return the columns that a comparison's arguments name."""
    named = [data.grid.column(name, "baseline") for name in baseline] if isinstance(baseline, Mapping) else []
    return named + data.grid.resolve(over or [], "over")


def match(
    data: Data, metric: Metric, baseline: Mapping[str, Any], over: Names | None
) -> tuple[Samples, Ints, Ints]:
    """Return the samples, the groups that are no baseline, and the baseline of each."""
    grid, runs = data.grid, data.runs
    is_baseline = select(runs, grid, baseline, "baseline")
    named = named_columns(data, baseline)
    if loose := data.varying([column for column in named if not grid.axis_of(column)]):
        raise SweepError(f"baseline: '{loose[0]}' is derived. Name the axes that it comes from.")
    pooled, moving = pooled_axes(data, baseline, over), grid.moving_with(named)
    if tasks := data.varying([key for key in moving if key in grid.tasks]):
        raise SweepError(
            f"baseline: '{tasks[0]}' holds tasks, which are not compared with each other. "
            "Name a method instead, and pick a task with `where`."
        )
    samples = take_samples(data, metric, [key for key in grid.keys if key not in pooled], across_tasks=True)

    family = group_ids(samples.points, [key for key in samples.points.columns if key not in moving])
    bases = np.flatnonzero(samples.count(is_baseline))
    if len(set(family[bases])) < len(bases):
        choices = distinct(samples.points.iloc[bases], moving)
        listed = " and ".join(describe(row_of(choices, row)) for row in range(2))
        raise SweepError(f"baseline: {describe(baseline)} fits both {listed}. Name one of them.")
    base_of = np.full(len(samples), NO_BASELINE)
    base_of[family[bases]] = bases
    others = np.setdiff1d(np.arange(len(samples)), bases)
    theirs = base_of[family[others]]
    if grid.joined and SWEEP in samples.points and SWEEP not in moving:
        sweeps = samples.points[SWEEP]
        alone = ~sweeps.iloc[others].isin(sweeps.iloc[bases]).to_numpy()
        theirs[alone] = _in_other_sweeps(samples, others[alone], bases, moving, baseline)
    return samples, others, theirs


def _in_other_sweeps(
    samples: Samples, groups: Ints, bases: Ints, moving: list[str], baseline: Mapping[str, Any]
) -> Ints:
    """Return the baselines of groups whose own sweep has none: the only one that fits, in a sweep that is alike."""
    points, data = samples.points, samples.data
    family = group_ids(points, [key for key in points.columns if key not in (*moving, SWEEP)])
    axis = data.grid.axis_of(SWEEP)
    settings = data.runs[list(axis.sets if axis else ())].iloc[first_rows(samples.run_group)]
    found = np.full(len(groups), NO_BASELINE)
    for index, group in enumerate(groups):
        if not len(fitting := bases[family[bases] == family[group]]):
            continue
        names = [word(name) for name in points[SWEEP].iloc[fitting]]
        differing = [
            str(key) for key, count in settings.iloc[[group, fitting[0]]].nunique().items() if count > 1
        ]
        if len(fitting) > 1 or differing:
            why = (
                "several others have it"
                if len(fitting) > 1
                else f"{names[0]} differs in {', '.join(differing)}"
            )
            raise SweepError(
                f"baseline: the sweep {word(points[SWEEP].iloc[group])} has no {describe(baseline)}, and {why}. "
                f"Say which to compare with: add {' or '.join(f'--baseline sweep={name}' for name in names)} "
                f"(in Python, 'sweep': {names[0]!r} in `baseline`)."
            )
        found[index] = fitting[0]
    return found


def all_alike(table: Table) -> bool:
    """Tell whether every point has its baseline's very value, as an audited accuracy does."""
    return bool(np.allclose(table.rows["mean"], table.rows["baseline_mean"], rtol=1e-9, atol=0))


def title(data: Data, baseline: Mapping[str, Any], pooled: list[str]) -> str:
    """Say what a comparison is against, what it pools, and on which runs."""
    axes = data.varying(pooled)
    if data.is_of_searches:
        axes = [*(key for key in axes if data.grid.role(key) != "seed"), "searches"]
    over = f", over {', '.join(axes)}" if axes else ""
    return ", ".join(filter(None, [f"against {describe(baseline)}{over}", data.choice]))


def compare(
    data: Data, metric: Metric, baseline: Mapping[str, Any], over: Names | None, margin: float | None = None
) -> Table:
    """Return a row for each point that is not a baseline, with the reasons to doubt it; see `Results.compare`."""
    samples, groups, bases = match(data, metric, baseline, over)
    judged = judge(samples, groups, bases, margin=margin)
    columns = judged.columns
    if samples.design.geometric and samples.design.unit == "setting":
        columns |= _across_single_tasks(samples, groups, bases, columns)

    def both_sides(by_group: NDArray[Any]) -> NDArray[Any]:
        padded = np.append(by_group, 0)
        return np.asarray(padded[groups] + padded[bases])

    columns["n_missing"] = both_sides(samples.count(np.isnan(samples.metric.values)))
    used, found = columns["samples"], bases != NO_BASELINE
    unmatched = np.where(columns["paired"], both_sides(samples.estimate.fewest) - 2 * used, 0)
    if data.grid.intent.until_clear:  # a baseline has as many samples as its neediest point
        unmatched *= columns["n_missing"] > 0
    shown = samples.shown
    tuned = shown[shown.columns.difference(samples.points.columns, sort=False)]
    conditions = run_conditions(samples)
    chosen = [describe(row_of(tuned, base)) if base != NO_BASELINE else "" for base in bases]
    is_tuned = np.array(chosen, dtype=object) != ""
    is_signed = (used >= MIN_SAMPLES) & (columns["scale"] != metric.scale)
    findings = [
        flag("no_baseline", ~found, lambda _: "its baseline is not in the grid"),
        flag("baseline", is_tuned, lambda row: f"baseline at {chosen[row]}"),
        too_few(np.where(found, used, MIN_SAMPLES), both_sides(samples.design.merged) > 0),
        flag("unmatched", unmatched > 0, lambda row: f"{counted(int(unmatched[row]), 'sample')} had no pair"),
        flag("signed", is_signed, lambda _: "judged by the difference, not the ratio"),
        *_withheld(samples, judged, groups, bases),
        *(_on_either_side(finding, groups, bases) for finding in check(samples, conditions)),
        *_between_sides(samples, conditions, groups, bases),
    ]
    points = shown.iloc[groups].reset_index(drop=True)
    return tabulate(points, metric.column, columns, findings)


def _across_single_tasks(
    samples: Samples, groups: Ints, bases: Ints, columns: dict[str, Any]
) -> dict[str, Any]:
    """Return geometric means, and the difference of those, where the tasks themselves are the samples."""
    group, key, _, log = samples.values
    logs = pd.Series(log).groupby([group, key]).first().unstack().reindex(range(-1, len(samples)))
    own, theirs = (logs.loc[side].reset_index(drop=True) for side in (groups, bases))
    mean = np.exp(own.where(theirs.notna()).mean(axis=1).to_numpy())
    base = np.exp(theirs.where(own.notna()).mean(axis=1).to_numpy())
    bounds = {f"difference_{end}": base * (columns[f"ci_{end}"] - 1) for end in ("low", "high")}
    return {"mean": mean, "baseline_mean": base, "difference": mean - base, **bounds}


def _withheld(samples: Samples, judged: Judgement, groups: Ints, bases: Ints) -> list[Finding]:
    """Note why rows have no verdict, and where one rests on settings and not on noise."""
    trials, why = budgets(samples)[0], judged.withheld
    by_setting = (why == "") & (samples.design.unit == "setting") & (not samples.metric.is_cost)

    def unequal(row: int) -> str:
        return f"no verdict, as it had {trials[groups[row]]:g} trials against {trials[bases[row]]:g}"

    return [
        flag("failed", why == "failed", lambda _: "no verdict, as runs failed or diverged"),
        flag(
            "ineligible", why == "ineligible", lambda _: "no verdict, as a search has no trial that may win"
        ),
        flag("budgets", why == "budgets", unequal),
        no_spread(samples, why == "no_spread"),
        flag("disagree", why == "disagree", lambda _: "no verdict, as the ratio and the means disagree"),
        flag(
            "settings", by_setting, lambda _: "the samples are settings; the noise of seeds was not measured"
        ),
    ]


def _on_either_side(finding: Finding, groups: Ints, bases: Ints) -> Finding:
    """Turn a finding on groups into notes on the rows whose point or baseline it concerns."""
    notes = {}
    concerned = np.isin(groups, list(finding.notes)) | np.isin(bases, list(finding.notes))
    for row in np.flatnonzero(concerned).tolist():
        own, base = finding.notes.get(groups[row]), finding.notes.get(bases[row])
        same = own == base and finding.kind in (*OF_ALL_POINTS, "one_seed", "chosen", "unconfirmed")
        notes[row] = "; ".join(filter(None, [own, f"baseline: {base}" if base and not same else None]))
    return Finding(finding.kind, notes)


def _between_sides(samples: Samples, conditions: pd.DataFrame, groups: Ints, bases: Ints) -> list[Finding]:
    """Find points that were measured on other hardware than their baseline, or in another launch."""
    size, group = len(samples) + 1, conditions["group"].to_numpy(dtype=np.intp)
    hardware = np.full(size, "", dtype=object)
    hardware[np.unique(group)] = conditions["hardware"].to_numpy(dtype=object)[first_rows(group)]
    own, theirs = hardware[groups], hardware[bases]
    differs = (own != theirs) & (own != "") & (theirs != "")
    findings = [flag("hardware", differs, lambda row: f"mixes hardware ({own[row]}; baseline {theirs[row]})")]
    if samples.metric.kind == "time" and not samples.data.grid.joined:
        launches = conditions.groupby("group")["launch"].agg(["min", "max"]).reindex(range(size))
        first, last = (launches[end].to_numpy(dtype=float, na_value=np.nan) for end in ("min", "max"))
        apart = (first[groups] > last[bases]) | (last[groups] < first[bases])
        findings.append(flag("launches", apart, lambda _: "timed in another launch than its baseline"))
    return findings
