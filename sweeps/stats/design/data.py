"""The table of runs that is being analysed, and its metrics as arrays of the values that count."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweeps.errors import SweepError
from sweeps.stats.design import metric_names
from sweeps.stats.design.conditions import FAILURES
from sweeps.stats.design.grid_columns import SWEEP, GridColumns, group_ids, select
from sweeps.stats.intervals import Floats, Ints, Mask
from sweeps.status import Status
from sweeps.study import (
    CONFIRM,
    ELIGIBLE,
    INDEX,
    PHASE,
    RUN_COLUMNS,
    SEARCH_COLUMNS,
    STAGE_FACTS,
    Goal,
    Scale,
)
from sweeps.wording import counted, duration, suggest

DIVERGED = ".diverged"  # after a declared metric's column


@dataclass(frozen=True, eq=False)
class Metric:
    """One column of the runs, as numbers."""

    column: str
    stage: str | None  # None for a column that the user added
    name: str  # without the stage; it tells the metric's kind
    label: str
    goal: Goal | None
    counted: Mask  # by run: whether its stages have come far enough for this metric to count
    failed: Mask  # by run: whether it failed, or ended without a finite value
    values: Floats  # by run: NaN unless it counts and is finite, or `if_failed` stands in
    binary: bool
    scale: Scale
    if_failed: float | None

    @property
    def kind(self) -> metric_names.Kind:
        return metric_names.kind_of(self.name)

    @property
    def is_exact(self) -> bool:
        return metric_names.is_exact(self.name)

    @property
    def is_cost(self) -> bool:
        """Tell whether the metric is a time or a size, which repeats measure anew even under one seed."""
        return self.kind == "time" or self.is_exact


@dataclass(frozen=True)
class Data:
    """The runs that a question is about, with the grid that they came from."""

    runs: pd.DataFrame
    grid: GridColumns
    statuses: pd.DataFrame  # see `stage_statuses`
    # By stage, or None for all: a row for each run that finished it. See `conditions`.
    conditions: Callable[[str | None], pd.DataFrame]
    budgets: pd.DataFrame | None = None  # see `budgets_of`
    # After `tuning.tuned`: by run, its `arm`, how many points that `tried` and `passed` over, and words on an `edge`.
    choices: pd.DataFrame | None = None
    selected_by: str = ""
    searched: pd.DataFrame | None = None  # after `tuning.confirmed`: all runs, the trials too
    passed_over_stale: bool = False  # whether any run that these were chosen over is stale

    def where(self, values: Mapping[str, Any] | None) -> "Data":
        if not values:
            return self
        data, intent = self.subset(select(self.runs, self.grid, values, "where")), self.grid.intent
        if intent.search and INDEX in values:
            intent = replace(intent, search=replace(intent.search, searches=data.count([INDEX])))
        return replace(data, grid=replace(data.grid, intent=intent))

    def subset(self, chosen: Mask | Ints) -> "Data":
        runs = self.runs.iloc[chosen].reset_index(drop=True)
        budgets = None if self.budgets is None else self.budgets.iloc[chosen]
        choices = None if self.choices is None else self.choices.iloc[chosen]
        return replace(self, runs=runs, statuses=self.statuses.iloc[chosen], budgets=budgets, choices=choices)

    def chosen(self, kept: Ints) -> "Data":
        """Return the runs that tuning has chosen, and remember whether it went by others that are stale."""
        others = np.delete(self.stale, kept)
        return replace(self.subset(kept), passed_over_stale=self.passed_over_stale or bool(others.any()))

    @property
    def stale(self) -> Mask:
        return self.runs["stale"].to_numpy(dtype=bool, na_value=False)

    @property
    def unconfirmed(self) -> Mask:
        """The trials that were chosen in place of confirmation runs, which the spec asks for."""
        search = self.grid.intent.search
        if self.choices is None or not search or not search.confirms or PHASE not in self.runs:
            return np.zeros(len(self.runs), dtype=bool)
        is_trial = ~self.runs[PHASE].isin([CONFIRM]).to_numpy() & (self.choices["tried"].to_numpy() > 1)
        return np.asarray(is_trial & self.counted[None] & ~self.ineligible)

    def has_status(self, *statuses: Status) -> Mask:
        """Return the runs in which any stage has one of these statuses."""
        return np.asarray(self.statuses.isin(statuses).to_numpy().any(axis=1))

    @property
    def ineligible(self) -> Mask:
        """The runs that have ended ok in a trial that cannot win, as it missed `require` or came after `time`."""
        if not self.grid.intent.search or ELIGIBLE not in self.runs:
            return np.zeros(len(self.runs), dtype=bool)
        return np.asarray(self.runs[ELIGIBLE].isin([False]).to_numpy() & self.counted[None])

    @property
    def stand_ins(self) -> Mask:
        """The `ineligible` runs that stand in for a search's missing winner. Their values do not count."""
        search = self.grid.intent.search
        is_chosen = self.choices is not None and search and {*search.space}.isdisjoint(self.grid.keys)
        return self.ineligible & bool(is_chosen)

    @cached_property
    def has_searches(self) -> bool:
        """Tell whether each arm is searched several times."""
        search = self.grid.intent.search
        return bool(search and INDEX in self.runs and max(search.searches, self.runs[INDEX].nunique()) > 1)

    @property
    def is_of_searches(self) -> bool:
        """Tell whether these are the winners of several searches, each of which is then one sample."""
        return self.choices is not None and self.has_searches

    def varying(self, columns: Sequence[str]) -> list[str]:
        return self.splitting([], columns)

    def splitting(self, by: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Return those of the columns that still vary where the `by` columns are held still."""
        groups = self.count(by)
        return [column for column in columns if column not in by and self.count([*by, column]) > groups]

    def count(self, columns: Sequence[str]) -> int:
        """Return how many combinations of these columns there are."""
        return int(group_ids(self.runs, columns).max(initial=-1)) + 1

    @cached_property
    def counted(self) -> dict[str | None, Mask]:
        """Map each stage to the runs whose metrics of it count: it is ok, and no other stage has failed.

        A column that the user added may come from any stage, so under None are the runs that are wholly ok.
        """
        ok = self.statuses.isin([Status.OK]).to_numpy()
        sound = ~self.has_status(*FAILURES)
        return {None: np.asarray(ok.all(axis=1)), **dict(zip(self.grid.stages, ok.T & sound, strict=True))}

    @property
    def choice(self) -> str:
        """Return words on how these runs were chosen from the sweep's, if they were."""
        is_lost = self.stand_ins | self.has_status(Status.STOPPED, *FAILURES)
        phases = set(self.runs[PHASE][~is_lost | is_lost.all()]) if PHASE in self.runs else set()
        tuned = ", ".join(self.grid.tuned)
        chosen = tuned and f"each at its best {tuned} by {self.selected_by}"
        chosen = "on the confirmation runs" if phases == {CONFIRM} else chosen
        if not chosen or not self.budget:
            return chosen
        if self.is_about_methods:
            return f"{chosen}, when each is tuned with {self.budget}"
        return f"{chosen}, for the configurations that one search found with {self.budget}"

    @property
    def budget(self) -> str:
        """Return words on what each search was given, such as "20 trials and early stopping"."""
        search = self.grid.intent.search
        if not search or self.budgets is None or not (trials := sorted({*self.budgets["trials"]} - {0})):
            return ""
        fewest = f"{trials[0]:,} to " * (len(trials) > 1)
        budget = f"{fewest}{counted(int(trials[-1]), 'trial')}"
        if search.time:
            most = f" or {search.most_trials:,} trials" * (trials[-1] >= search.most_trials)
            budget = f"{duration(search.time)}{most} ({budget})"
        return (
            budget
            + " and early stopping" * search.stops_early
            + f", subject to {search.require}" * bool(search.require)
        )

    @property
    def is_about_methods(self) -> bool:
        """Tell whether no search's luck is left out of the intervals: there were several, or all values were tried."""
        return self.is_of_searches or self.budgets is None or bool(self.budgets["all_values"].all())

    @property
    def had_second_chance(self) -> bool:
        """Tell whether the search got more trials or searches after it had given a verdict."""
        return bool(self.grid.intent.search and self.grid.intent.search.was_raised)

    @property
    def choice_sentence(self) -> str:
        return self.choice and f"{self.choice[0].upper()}{self.choice[1:]}."

    @property
    def has_results(self) -> bool:
        return any(runs.any() for runs in self.counted.values())

    @cached_property
    def metric_columns(self) -> list[str]:
        taken = {*RUN_COLUMNS, *SEARCH_COLUMNS, ELIGIBLE, SWEEP, *self.grid.columns.values()}
        taken |= {f"{stage}.{name}" for stage in self.grid.stages for name in STAGE_FACTS}
        taken |= {column + DIVERGED for column in self.grid.intent.declared}
        return [column for column in self.runs.columns if column not in taken]

    def split(self, column: str) -> tuple[str | None, str]:
        """Return a metric's stage, and the rest of its name."""
        if declared := self.grid.intent.declared.get(column):
            return declared["stage"], column
        stage = max((s for s in self.grid.stages if column.startswith(f"{s}.")), key=len, default=None)
        return stage, column if stage is None else column[len(stage) + 1 :]

    def metric(self, name: str, argument: str = "metric") -> Metric:
        """Return the metric in the column of this name. The stage can be left out where only one has it."""
        known = self.metric_columns
        found = [name] if name in known else [c for c in known if self.split(c)[1] == name]
        if len(found) > 1:
            raise SweepError(f"{argument}: several stages have '{name}'. Name one: {', '.join(found)}.")
        if not found:
            names = known if "." in name else dict.fromkeys(self.split(c)[1] for c in known)
            hint = suggest(name, names) if self.has_results else "No run has finished ok."
            raise SweepError(f"{argument}: no run has a metric '{name}'. {hint}")
        column = self.runs[found[0]]
        values = numbers(column)
        if not is_numeric_dtype(column) and column.notna().any() and np.isnan(values).all():
            raise SweepError(
                f"{argument}: '{found[0]}' holds no numbers; its first value is {column.dropna().iloc[0]!r}."
            )
        return self.metric_of(found[0], values, is_bool_dtype(column))

    def metric_of(self, column: str, values: Floats, binary: bool = False) -> Metric:
        """Return the metric that has these values, one a run, with what the spec or its name says of it."""
        stage, (name, label, goal) = self.split(column)[0], self._meaning(column)
        declared, counts = self.grid.intent.declared.get(column), self.counted[stage]
        failed = (counts & ~np.isfinite(values)) | self.has_status(Status.FAILED, Status.TIMEOUT)
        values = np.where(counts & ~failed & ~self.stand_ins, values, np.nan)
        if_failed = declared.get("if_failed") if declared else None
        if if_failed is not None:
            failed |= self.diverged(column) & counts
            values[failed], binary = if_failed, binary and if_failed in (0, 1)
        scale = (declared.get("scale") if declared else None) or metric_names.scale_of(name)
        return Metric(column, stage, name, label, goal, counts, failed, values, binary, scale, if_failed)

    def diverged(self, column: str) -> Mask:
        """Return the runs in which a declared metric is finite, though what it was taken from was not always."""
        flags = self.runs.get(column + DIVERGED)
        return np.zeros(len(self.runs), bool) if flags is None else flags.to_numpy(dtype=bool, na_value=False)

    def _meaning(self, column: str) -> tuple[str, str, Goal | None]:
        """Return a metric's name, label and goal. What the spec says of it replaces any guess."""
        intent, name = self.grid.intent, self.split(column)[1]
        label, goal = column, metric_names.better(name)
        if declared := intent.declared.get(column):
            name = name if metric_names.kind_of(declared["key"]) == "other" else declared["key"]
            label, goal = declared["label"] or column, declared["goal"]
        return name, label, intent.search.goal if intent.search and intent.search.metric == column else goal


def numbers(column: "pd.Series") -> Floats:
    """Return the column as floats. One run that reports "diverged" makes it text; the others' numbers still count."""
    if is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    codes, texts = pd.factorize(column)
    return np.array([*map(_number, texts), None], dtype=float)[codes]


def text_among_numbers(column: "pd.Series") -> Mask:
    """Return the rows that hold something else than a number, if any other row holds one."""
    if is_numeric_dtype(column):
        return np.zeros(len(column), dtype=bool)
    codes, texts = pd.factorize(column)
    is_text = [_number(text) is None for text in texts]
    return np.asarray(np.array([*is_text, False])[codes] & (not all(is_text)))


def _number(text: object) -> float | None:
    try:
        value = json.loads(text) if isinstance(text, str) else text
        return float(value) if type(value) in (int, float) else None  # type: ignore[arg-type]
    except (ValueError, OverflowError, RecursionError):
        return None
