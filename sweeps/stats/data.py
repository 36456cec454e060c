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
from sweeps.stats import names
from sweeps.stats.conditions import FAILURES
from sweeps.stats.grid import SWEEP, Grid, group_ids, select
from sweeps.stats.intent import CONFIRM, PHASE, TRIAL
from sweeps.stats.intervals import Floats, Ints, Mask
from sweeps.status import Status
from sweeps.wording import suggest

BOOKKEEPING = ("returncode", "node", "device")
_NOT_METRICS = {"run", "run_id", "repeat", "status", "reference_run_id", "stale", "error"}
DIVERGED = ".diverged"  # after a declared metric's column


@dataclass(frozen=True, eq=False)
class Metric:
    """One column of the runs, as numbers."""

    column: str
    stage: str | None  # None for a column that the user added
    name: str  # without the stage; it tells the metric's kind
    label: str
    goal: names.Mode | None
    counted: Mask  # by run: whether its stages have come far enough for this metric to count
    values: Floats  # by run: NaN unless it counts and is finite
    binary: bool

    @property
    def kind(self) -> names.Kind:
        return names.kind_of(self.name)


@dataclass(frozen=True)
class Data:
    """The runs that a question is about, with the grid that they came from."""

    runs: pd.DataFrame
    grid: Grid
    statuses: pd.DataFrame  # see `stage_statuses`
    # By stage, or None for all: a row for each run that finished it. See `conditions`.
    conditions: Callable[[str | None], pd.DataFrame]
    # After `tuning.tuned`: by run, its `arm`, how many points that `tried` and `passed` over, and words on an `edge`.
    choices: pd.DataFrame | None = None
    selected_by: str = ""

    def where(self, values: Mapping[str, Any] | None) -> "Data":
        return self.subset(select(self.runs, self.grid, values, "where")) if values else self

    def subset(self, chosen: Mask | Ints) -> "Data":
        runs = self.runs.iloc[chosen].reset_index(drop=True)
        choices = None if self.choices is None else self.choices.iloc[chosen]
        return replace(self, runs=runs, statuses=self.statuses.iloc[chosen], choices=choices)

    def varying(self, columns: Sequence[str]) -> list[str]:
        return self.splitting([], columns)

    def splitting(self, by: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Those of the columns that still vary where the `by` columns are held still."""
        groups = self.count(by)
        return [column for column in columns if column not in by and self.count([*by, column]) > groups]

    def count(self, columns: Sequence[str]) -> int:
        """How many combinations of these columns there are."""
        return int(group_ids(self.runs, columns).max(initial=-1)) + 1

    @cached_property
    def counted(self) -> dict[str | None, Mask]:
        """By stage, the runs whose metrics of it count: it is ok, and no other stage has failed.

        A column that the user added may come from any stage, so under None are the runs that are wholly ok.
        """
        ok = self.statuses.isin([Status.OK]).to_numpy()
        sound = ~self.statuses.isin(FAILURES).to_numpy().any(axis=1)
        return {None: np.asarray(ok.all(axis=1)), **dict(zip(self.grid.stages, ok.T & sound, strict=True))}

    @property
    def choice(self) -> str:
        """Words on how these runs were chosen from the sweep's, if they were."""
        phases = set(self.runs[PHASE]) if PHASE in self.runs else set()
        if phases == {CONFIRM}:
            return "on the confirmation runs"
        tuned = ", ".join(self.grid.tuned)
        return tuned and f"each at its best {tuned} by {self.selected_by}"

    @property
    def choice_sentence(self) -> str:
        return self.choice and f"{self.choice[0].upper()}{self.choice[1:]}."

    @property
    def has_results(self) -> bool:
        return any(runs.any() for runs in self.counted.values())

    @cached_property
    def metric_columns(self) -> list[str]:
        taken = {*_NOT_METRICS, SWEEP, TRIAL, PHASE, *self.grid.columns.values()}
        taken |= {f"{stage}.{name}" for stage in self.grid.stages for name in BOOKKEEPING}
        taken |= {column + DIVERGED for column in self.grid.intent.declared}
        return [column for column in self.runs.columns if column not in taken]

    def split(self, column: str) -> tuple[str | None, str]:
        """A metric's stage, and the rest of its name."""
        if declared := self.grid.intent.declared.get(column):
            return declared.stage, column
        stage = max((s for s in self.grid.stages if column.startswith(f"{s}.")), key=len, default=None)
        return stage, column if stage is None else column[len(stage) + 1 :]

    def metric(self, name: str, argument: str = "metric") -> Metric:
        """The metric in the column of this name. The stage can be left out where only one has it."""
        known = self.metric_columns
        found = [name] if name in known else [c for c in known if self.split(c)[1] == name]
        if len(found) > 1:
            raise SweepError(f"{argument}: several stages have '{name}'. Name one: {', '.join(found)}.")
        if not found:
            hint = (
                suggest(name, known if "." in name else dict.fromkeys(self.split(c)[1] for c in known))
                if self.has_results
                else "No run has finished ok."
            )
            raise SweepError(f"{argument}: no run has a metric '{name}'. {hint}")
        column = self.runs[found[0]]
        values = numbers(column)
        if not is_numeric_dtype(column) and column.notna().any() and np.isnan(values).all():
            raise SweepError(
                f"{argument}: '{found[0]}' holds no numbers; its first value is {column.dropna().iloc[0]!r}."
            )
        stage = self.split(found[0])[0]
        values = np.where(self.counted[stage] & np.isfinite(values), values, np.nan)
        return Metric(
            found[0], stage, *self._meaning(found[0]), self.counted[stage], values, is_bool_dtype(column)
        )

    def _meaning(self, column: str) -> tuple[str, str, names.Mode | None]:
        """A metric's name, label and goal. What the spec says of it replaces any guess."""
        intent, name = self.grid.intent, self.split(column)[1]
        label, goal = column, names.better(name)
        if declared := intent.declared.get(column):
            name = name if names.kind_of(declared.key) == "other" else declared.key
            label, goal = declared.label or column, declared.goal
        return name, label, intent.search.goal if intent.search and intent.search.metric == column else goal


def numbers(column: "pd.Series") -> Floats:
    """The column as floats. One run that reports "diverged" makes it text; the others' numbers still count."""
    if is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    codes, texts = pd.factorize(column)
    return np.array([*map(_number, texts), None], dtype=float)[codes]


def text_among_numbers(column: "pd.Series") -> Mask:
    """The rows that hold something else than a number, if any other row holds one."""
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
