"""Decides which runs make one independent sample, by the roles of the axes. docs/statistics.md has the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import SWEEP, distinct, first_rows, group_ids, joint_ids
from sweeps.stats.intervals import MIN_SAMPLES, Floats, Ints, Margin, Mask, means
from sweeps.study import INDEX, REPEATS

Unit = Literal["search", "fold", "seed", "repeat", "setting"]


class Values(NamedTuple):
    """A metric's independent samples. Each array has an entry a sample."""

    group: Ints
    key: Ints  # equal in two groups where the samples can be paired
    value: Floats
    log: Floats  # NaN unless all that it averages is positive


@dataclass(frozen=True)
class Design:
    """How the runs of a metric fall into groups, and within each into samples."""

    points: pd.DataFrame  # a row a group: the values that define it
    unit: Unit  # what one sample is
    pooled: list[str]  # the factors and tasks that vary within a group
    group: Ints  # this and the next three have an entry a run
    key: Ints  # its sample
    setting: Ints  # its values of `pooled`
    cell: Ints  # its sample and setting together
    margins: tuple[Margin, ...]
    by_repeat: Mask  # a group: its samples are repeats
    merged: Mask  # a group: it has only repeats, and they count as one
    crossed: bool  # whether a sample has to cover all settings of its group
    geometric: bool  # whether settings are averaged in logarithms, as tasks on a ratio scale are

    def average(self, runs: Ints, group: Ints, values: Floats) -> Values:
        """Average these runs' values into samples of these groups: first within each setting, then across them.

        A sample that lacks a setting is left out, since its average would be over something else.
        """
        cell = joint_ids(group, self.cell[runs])
        first = first_rows(cell)
        values, group, runs = means(values, cell, len(first)).center, group[first], runs[first]
        settings = np.bincount(group[first_rows(joint_ids(group, self.setting[runs]))])
        sample = joint_ids(group, self.key[runs])
        first = first_rows(sample)
        plain = means(values, sample, len(first))
        log = means(np.log(np.where(values > 0, values, np.nan)), sample, len(first)).center
        whole = (plain.samples == settings[group[first]]) | (not self.crossed)
        value = np.exp(log) if self.geometric else plain.center
        return Values(group[first][whole], self.key[runs[first]][whole], value[whole], log[whole])

    def with_samples(self, key: Ints) -> "Design":
        """Return the same design with other samples, each an average of its cells: the tasks, say."""
        return replace(self, key=key, margins=(), crossed=False)


def design_of(data: Data, metric: Metric, by: Sequence[str]) -> Design:
    """Group the runs by these columns, and pool the rest."""
    runs, grid = data.runs, data.grid
    group, shared = group_ids(runs, by), grid.shared.get(metric.stage or "")
    # A `per` stage that sees what was tuned ran anew for each winner, whose values are no settings to pool.
    sees_winner = shared is None or not {*shared}.isdisjoint(grid.tuned)
    varying = data.splitting(
        by, _keys(data) if shared is None else [k for k in shared if k not in grid.tuned]
    )
    pooled = [key for key in varying if grid.role(key) in ("factor", "task")]
    unit, axes = _noise(data, varying, data.is_of_searches and INDEX not in by and sees_winner)
    setting, key = group_ids(runs, pooled), joint_ids(np.zeros_like(group), *(ids for ids, _ in axes))

    # A group with one seed, or none, may still have repeats.
    single = (_count_within(group, key) == 1) & (unit != "search")
    merged = single & ((shared is not None) | _repeats_are_alike(data, metric, group, setting))
    by_repeat = single & ~merged
    rounds = group_ids(runs, [SWEEP, "repeat"] if grid.joined else ["repeat"])
    rounds = rounds if grid.rotated else joint_ids(group, rounds)
    key = pd.factorize(np.where(by_repeat[group], -1 - rounds, key))[0]

    has_noise = bool(axes) or _count_within(group, key).max(initial=0) >= MIN_SAMPLES
    if pooled and not (has_noise and _is_crossed(group, key, setting)):
        unit, axes, key, by_repeat = "setting", [], setting, np.zeros_like(by_repeat)
    margins = [Margin(ids[first_rows(key)], is_fold) for ids, is_fold in axes if is_fold or len(axes) > 1]
    cell, usable = joint_ids(key, setting), ~np.isnan(metric.values)
    merged &= np.bincount(group[usable], minlength=len(merged)) > _count_within(group, cell)
    own = joint_ids(group[usable], cell[usable])
    is_ratio = metric.scale == "ratio" and bool((np.bincount(own, metric.values[usable]) > 0).all())
    return Design(
        points=distinct(runs, by),
        unit=unit,
        pooled=pooled,
        group=group,
        key=key,
        setting=setting,
        cell=cell,
        margins=tuple(margins),
        by_repeat=by_repeat,
        merged=merged,
        crossed=unit != "setting",
        geometric=is_ratio and any(grid.role(column) == "task" for column in pooled),
    )


def _keys(data: Data) -> list[str]:
    """Return the axes' columns. Joined sweeps count by the parameters in which they differ, or else as repeats."""
    sweep = (SWEEP,) if data.grid.joined else None
    return [key for axis in data.grid.axes for key in (axis.sets if axis.keys == sweep else axis.keys)]


def _noise(data: Data, varying: list[str], of_searches: bool) -> tuple[Unit, list[tuple[Ints, bool]]]:
    """Return what a sample is, and for each source of noise each run's draw of it, and whether those are folds.

    Seeds are no source of their own beside searches or folds: they are averaged within those.
    """
    grid, runs = data.grid, data.runs
    seeds, folds = ([key for key in varying if grid.role(key) == role] for role in ("seed", "fold"))
    by_fold = [(group_ids(runs, folds), True)] if folds else []
    if of_searches:
        # A plain sweep that is joined to a search keeps its seeds.
        search = np.where(runs[INDEX].isna(), -1 - group_ids(runs, seeds), group_ids(runs, [INDEX]))
        return "search", [(pd.factorize(search)[0], False), *by_fold]
    if folds:
        return "fold", by_fold
    axes = dict.fromkeys(tuple(k for k in seeds if k == key or k in grid.moving_with([key])) for key in seeds)
    return "seed" if seeds else "repeat", [(group_ids(runs, keys), False) for keys in axes]


def _repeats_are_alike(data: Data, metric: Metric, group: Ints, setting: Ints) -> Mask:
    """Return for each group whether its repeats draw nothing anew, and so are one sample."""
    until, size = data.grid.intent.until_clear, int(group.max(initial=-1)) + 1
    if metric.is_cost or (until and until["over"] == REPEATS and until["metric"] == metric.column):
        return np.zeros(size, dtype=bool)
    if metric.kind == "quality" and data.grid.seeded:
        return np.ones(size, dtype=bool)
    usable = ~np.isnan(metric.values)
    point = joint_ids(group[usable], setting[usable])
    first = first_rows(point)
    error, owner = means(metric.values[usable], point, len(first)).error, group[usable][first]
    return np.asarray((np.bincount(owner, error == 0, size) > 0) & (np.bincount(owner, error > 0, size) == 0))


def _is_crossed(group: Ints, key: Ints, setting: Ints) -> bool:
    """Tell whether each group has a sample that covers all its settings."""
    sample = joint_ids(group, key)
    owner = group[first_rows(sample)]
    covers = _count_within(sample, setting) == _count_within(group, setting)[owner]
    return bool(np.bincount(owner, covers).all())


def _count_within(outer: Ints, inner: Ints) -> Ints:
    return np.bincount(outer[first_rows(joint_ids(outer, inner))])
