"""Turns a metric's values into groups of independent samples. Every number that is shown is made from these."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sweeps.stats.design.data import Data, Metric, numbers
from sweeps.stats.design.grid_columns import (
    ABSENT,
    first_rows,
    group_ids,
    is_absent,
    is_number,
    joint_ids,
    word,
)
from sweeps.stats.design.sample_units import Design, Values, design_of
from sweeps.stats.design.undrawn import marked
from sweeps.stats.intervals import Estimate, Floats, Ints, Mask, mean_of_samples, means
from sweeps.status import Status
from sweeps.study import INDEX


@dataclass(frozen=True)
class Samples:
    """A metric in groups. Runs that are not independent of each other are averaged into one sample."""

    data: Data
    metric: Metric
    design: Design
    values: Values

    def __len__(self) -> int:
        return len(self.points)

    @property
    def points(self) -> pd.DataFrame:
        """Return the values that define each group."""
        return self.design.points

    @property
    def run_group(self) -> Ints:
        return self.design.group

    @cached_property
    def shown(self) -> pd.DataFrame:
        grid = self.data.grid
        return (
            shown_points(self.data, list(self.points.columns)) if grid.tuned or grid.undrawn else self.points
        )

    @cached_property
    def estimate(self) -> Estimate:
        """Return each group's mean."""
        group, key, value, _ = self.values
        return mean_of_samples(value, group, key, len(self), self.design.margins)

    @cached_property
    def ignores_seed(self) -> bool:
        """Tell whether the samples are searches, and every point that ran on several seeds gave one value on all.

        The samples then differ only by the points that were found, and tell nothing of a run's noise.
        """
        runs, grid, column = self.data.searched, self.data.grid, self.metric.column
        if runs is None or column not in runs or self.design.unit != "search" or self.design.margins:
            return False
        runs = runs[runs["status"].isin([Status.OK]).to_numpy() & np.isfinite(numbers(runs[column]))]
        keys = [*grid.factors, *grid.tuned]
        runs = runs.iloc[first_rows(group_ids(runs, [*keys, *grid.random]))]
        point = group_ids(runs, keys)
        each = means(numbers(runs[column]), point, point.max(initial=-1) + 1)
        is_flat = each.is_flat[each.samples > 1]
        return len(is_flat) > 0 and bool(is_flat.all()) and not (self.metric.is_exact or self.metric.binary)

    def count(self, runs: Mask) -> Ints:
        return np.bincount(self.run_group[runs], minlength=len(self))

    @cached_property
    def chances(self) -> Floats:
        """Return each group's chances to look good: the points it was chosen from, times `until_clear`'s looks."""
        until, choices = self.data.grid.intent.until_clear, self.data.choices
        chances = np.full(len(self), float(len(until["looks"]) if until else 1))
        if choices is not None:
            arms = first_rows(joint_ids(self.run_group, choices["arm"].to_numpy()))
            logs = np.bincount(self.run_group[arms], np.log(choices["tried"].to_numpy()[arms]))
            chances *= np.exp(np.minimum(logs, 300)).round()
        return chances


def take_samples(data: Data, metric: Metric, by: Sequence[str], across_tasks: bool = False) -> Samples:
    """Group the runs by these columns. Tasks are kept apart too, unless a comparison asks to go across them."""
    design = design_of(data, metric, by if across_tasks else with_tasks(data, by))
    runs = np.flatnonzero(~np.isnan(metric.values))
    return Samples(data, metric, design, design.average(runs, design.group[runs], metric.values[runs]))


def with_tasks(data: Data, by: Sequence[str]) -> list[str]:
    """Return these columns, and those of any tasks that they would mix."""
    return [*by, *data.splitting(by, data.grid.tasks)]


def shown_points(data: Data, by: Sequence[str]) -> pd.DataFrame:
    """Return the values that define each group, and what tuning chose for it: of several searches, their range."""
    searches = [INDEX] if data.is_of_searches and INDEX not in by else []
    chosen = [key for key in data.grid.tuned if key not in by and not data.splitting([*by, *searches], [key])]
    values = marked(data, [*by, *chosen])
    chosen = [key for key in chosen if not is_absent(values[key]).all()]
    group, firsts = group_ids(data.runs, by), first_rows(group_ids(data.runs, [*by, *searches, *chosen]))
    shown = values[[*dict.fromkeys([*by, *chosen])]].iloc[first_rows(group)].reset_index(drop=True)
    for key in data.splitting(by, chosen):
        shown[key] = [agreement(own) for _, own in values[key].iloc[firsts].groupby(group[firsts])]
    return shown


def agreement(winners: "pd.Series", spell: Callable[[Any], str] = word) -> Any:
    """Say how far several searches' winners agree: "0.02 to 0.071", or "relu (4 of 5)". `ABSENT` if none has it."""
    lacks, total = is_absent(winners), len(winners)
    if lacks.all():
        return ABSENT
    winners = winners[~lacks].infer_objects()
    some = f" ({len(winners)} of {total})" * bool(lacks.any())
    (commonest, count), *others = Counter(map(spell, winners)).most_common()
    if not others:
        return commonest + some
    if is_number(winners) and winners.notna().all():
        ends = (winners.min(), winners.max())
        short = [f"{end:.3g}" if end % 1 else f"{int(end)}" for end in ends]
        return " to ".join(short if short[0] != short[1] else map(spell, ends)) + some
    return f"{commonest} ({count} of {total})"
