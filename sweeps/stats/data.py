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
from sweeps.stats.intervals import Floats, Mask
from sweeps.status import Status
from sweeps.wording import suggest

BOOKKEEPING = ("returncode", "node", "device")
_NOT_METRICS = {"run", "run_id", "repeat", "status", "reference_run_id", "stale", "error", SWEEP}


@dataclass(frozen=True, eq=False)
class Metric:
    """One column of the runs, as numbers."""

    column: str
    stage: str | None  # None for a column that the user added
    name: str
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

    def where(self, values: Mapping[str, Any] | None) -> "Data":
        return self.subset(select(self.runs, self.grid, values, "where")) if values else self

    def subset(self, chosen: Mask) -> "Data":
        return replace(self, runs=self.runs[chosen].reset_index(drop=True), statuses=self.statuses[chosen])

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
    def has_results(self) -> bool:
        return any(runs.any() for runs in self.counted.values())

    @cached_property
    def metric_columns(self) -> list[str]:
        taken = _NOT_METRICS | set(self.grid.columns.values())
        taken |= {f"{stage}.{name}" for stage in self.grid.stages for name in BOOKKEEPING}
        return [column for column in self.runs.columns if column not in taken]

    def split(self, column: str) -> tuple[str | None, str]:
        """A metric's stage, and the rest of its name."""
        stage = max((s for s in self.grid.stages if column.startswith(f"{s}.")), key=len, default=None)
        return stage, column if stage is None else column[len(stage) + 1 :]

    def metric(self, name: str) -> Metric:
        """The metric in the column of this name. The stage can be left out where only one has it."""
        known = self.metric_columns
        found = [name] if name in known else [c for c in known if self.split(c)[1] == name]
        if len(found) > 1:
            raise SweepError(f"metric: several stages have '{name}'. Name one: {', '.join(found)}.")
        if not found:
            hint = (
                suggest(name, known if "." in name else dict.fromkeys(self.split(c)[1] for c in known))
                if self.has_results
                else "No run has finished ok."
            )
            raise SweepError(f"metric: no run has a metric '{name}'. {hint}")
        column = self.runs[found[0]]
        values = numbers(column)
        if not is_numeric_dtype(column) and column.notna().any() and np.isnan(values).all():
            raise SweepError(
                f"metric: '{found[0]}' holds no numbers; its first value is {column.dropna().iloc[0]!r}."
            )
        stage, rest = self.split(found[0])
        values = np.where(self.counted[stage] & np.isfinite(values), values, np.nan)
        return Metric(found[0], stage, rest, self.counted[stage], values, is_bool_dtype(column))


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
