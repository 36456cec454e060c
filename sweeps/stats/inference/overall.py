"""Sums methods up across tasks: their mean, their mean rank, and how far each is from the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import describe, first_rows, group_ids, row_of
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.inference.ranking import standing
from sweeps.stats.inference.summary import estimate_with_bounds
from sweeps.stats.intervals import ROUNDING, Floats, Ints, Mask, means


@dataclass(frozen=True)
class MethodsByTasks:
    """Each method's mean on each task. A matrix has a row a method, in the order of `across`, and a column a task."""

    cells: Samples  # a group for each method and task
    across: Samples  # a group for each method
    method: Ints  # this and the next have an entry a cell
    task: Ints

    def _matrix(self, by_cell: Floats) -> Floats:
        matrix = np.full((len(self.across), self.task.max() + 1), np.nan)
        matrix[self.method, self.task] = by_cell
        return matrix

    @cached_property
    def complete(self) -> Mask:
        """Return the methods that have a mean on every task."""
        return np.asarray(~np.isnan(self._matrix(self.cells.estimate.center)).any(axis=1))

    @cached_property
    def rankable(self) -> Floats:
        """Return the matrix of means, with NaN for a cell that is absent, or cannot win for a failed or stopped run."""
        return self._matrix(np.where(standing(self.cells, "min").whole, self.cells.estimate.center, np.nan))

    def mean(self) -> tuple[Floats, Floats, Floats]:
        """Return each method's mean across the tasks, as `compare` has it, and the bounds on these tasks."""
        estimate, low, high = estimate_with_bounds(self.across)
        center, design = estimate.center, self.across.design
        if design.unit == "setting":  # the spread is then that of the tasks' sizes, and no noise
            low = high = np.full(len(center), np.nan)
            if design.geometric:
                center = np.exp(means(self.across.values.log, self.across.values.group, len(center)).center)
        center, low, high = np.where(self.complete, [center, low, high], np.nan)
        return center, low, high

    def mean_rank(self, goal: str) -> Floats:
        """Return each method's mean rank, from 1, among the methods that can be ranked on every task."""
        ranked = ~np.isnan(self.rankable).any(axis=1)
        scores = self.rankable[ranked] * (1 if goal == "min" else -1)
        order = np.argsort(scores, axis=0, kind="stable")
        rising = np.take_along_axis(scores, order, axis=0)
        is_new = np.diff(rising, axis=0, prepend=-np.inf) > ROUNDING * np.abs(rising)
        shared = pd.DataFrame(is_new.cumsum(axis=0)).rank().to_numpy()
        np.put_along_axis(scores, order, shared, axis=0)
        found = np.full(len(self.across), np.nan)
        found[ranked] = scores.mean(axis=1)
        return found

    def factors(self, goal: str) -> Floats:
        """Return the matrix of how many times worse than the task's best each mean is; infinite where it has none."""
        if len(bad := np.flatnonzero(self.cells.estimate.center <= 0)):
            raise SweepError(
                f"metric: a factor takes positive values, and '{self.cells.metric.column}' is "
                f"{self.cells.estimate.center[bad[0]]:.4g} at {describe(row_of(self.cells.points, bad[0]))}. "
                "Leave that task out with `where`, declare a positive metric with `expr`, "
                "or rank the methods in a table with overall='rank'."
            )
        costs = np.nan_to_num(self.rankable if goal == "min" else 1 / self.rankable, nan=np.inf)
        with np.errstate(invalid="ignore"):
            factors = np.where(np.isinf(costs), np.inf, costs / costs.min(axis=0))
        return np.where(factors <= 1 + ROUNDING, 1, factors)


def methods_by_tasks(data: Data, metric: Metric, methods: Sequence[str], argument: str) -> MethodsByTasks:
    """Take the samples of the methods that these columns tell apart. `argument` opens an error's message."""
    if not (tasks := data.varying(data.grid.tasks)):
        raise SweepError(
            f"{argument}: it takes two tasks or more. Say which axis holds them in the spec, as in "
            "`roles: {dataset: task}`, and keep several in `where`."
        )
    cells = take_samples(data, metric, [*methods, *tasks])
    across = take_samples(data, metric, methods, across_tasks=True)
    firsts = first_rows(cells.run_group)
    return MethodsByTasks(cells, across, across.run_group[firsts], group_ids(cells.points, tasks))


def unbeaten(x: Floats, y: Floats) -> Mask:
    """Return the points for which no other is as low in both and lower in one. One with a NaN is not among them."""
    found, best = np.zeros(len(x), dtype=bool), (np.inf, np.inf)
    for point in np.lexsort([y, x]):
        if not np.isnan(x[point]) and (y[point] < best[1] or (x[point], y[point]) == best):
            found[point], best = True, (x[point], y[point])
    return found
