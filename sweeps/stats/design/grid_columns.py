"""Which columns of the runs table tell one point of the grid from another."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweeps.errors import SweepError
from sweeps.stats.design.intent import Intent, read_intent
from sweeps.stats.intervals import Ints, Mask
from sweeps.study import INDEX, PHASE, REPEATS, TRIAL, Study
from sweeps.values import as_text, as_word, plain
from sweeps.wording import suggest

Names = str | Iterable[str]
SWEEP = "sweep"  # the column that tells joined sweeps apart


class Absence(Enum):
    ABSENT = "\N{EN DASH}"


ABSENT = Absence.ABSENT  # in a frame for making text: a parameter that a search did not draw


@dataclass(frozen=True)
class AxisColumns:
    name: str
    kind: str
    keys: tuple[str, ...]  # the columns that say which point of the axis a run is at
    sets: tuple[str, ...] = ()  # the columns that follow from those


@dataclass(frozen=True)
class GridColumns:
    """A sweep's axes and stages, in terms of the columns of its runs table."""

    axes: tuple[AxisColumns, ...]
    columns: dict[str, str]  # by parameter
    stages: tuple[str, ...]
    shared: dict[str, tuple[str, ...]]  # for a `per` stage, the columns that it sees
    rotated: bool  # whether repeats ran in rounds, by which they can be paired
    joined: bool  # whether there are several sweeps
    reference: dict[str, Any] | None
    intent: Intent
    tuned: tuple[str, ...] = ()  # columns that were axes, until each arm was narrowed to its best point
    undrawn: Mapping[str, frozenset[str]] = field(
        default_factory=dict
    )  # by searched column: runs that lack it

    @property
    def keys(self) -> list[str]:
        return [key for axis in self.axes for key in axis.keys]

    def role(self, column: str) -> str:
        """Return `seed`, `fold`, `task` or `factor`. A seed that is zipped with a factor moves with that."""
        axis = self.axis_of(column)
        roles = {self.intent.roles.get(key, "factor") for key in (axis.keys if axis else [column])}
        if axis and axis.keys == (SWEEP,) and self.joined:
            return self.intent.roles.get(column, "factor")
        return next(role for role in ("task", "factor", "fold", "seed") if role in roles)

    @property
    def random(self) -> list[str]:
        """Return the seeds and folds."""
        return [key for key in self.keys if self.role(key) in ("seed", "fold")]

    @property
    def tasks(self) -> list[str]:
        return [key for key in self.keys if self.role(key) == "task"]

    @property
    def factors(self) -> list[str]:
        """Return the axes that tell points apart: all but the seeds and folds, and so the tasks too."""
        return [key for key in self.keys if self.role(key) in ("factor", "task")]

    @property
    def arms(self) -> list[str]:
        """Return the axes that tell a search's arms apart."""
        search = self.intent.search
        return [key for key in self.factors if not search or key not in search.columns]

    @property
    def seeded(self) -> bool:
        return "seed" in self.intent.roles.values()

    def without(self, tuned: Sequence[str]) -> "GridColumns":
        axes = (replace(axis, keys=tuple(key for key in axis.keys if key not in tuned)) for axis in self.axes)
        return replace(self, axes=tuple(axis for axis in axes if axis.keys), tuned=tuple(tuned))

    def axis_of(self, column: str) -> AxisColumns | None:
        owners = [axis for axis in self.axes if column in axis.keys]
        return next(iter(owners + [axis for axis in self.axes if column in axis.sets]), None)

    def column(self, name: str, argument: str) -> str:
        if (self.joined and name == SWEEP) or (self.intent.search and name in (TRIAL, PHASE, INDEX)):
            return name
        if name in self.columns:
            return self.columns[name]
        if name in self.columns.values():
            return name
        known = [*self.keys, *self.columns]
        raise SweepError(f"{argument}: '{name}' is not a parameter. {suggest(name, dict.fromkeys(known))}")

    def resolve(self, names: Names, argument: str) -> list[str]:
        """Return the columns of parameters, or of whole axes such as a `zip`."""
        axes = {axis.name: axis.keys for axis in self.axes if axis.name not in self.columns}
        names = [names] if isinstance(names, str) else names
        columns = (column for name in names for column in axes.get(name) or [self.column(name, argument)])
        return list(dict.fromkeys(columns))

    def moving_with(self, columns: Iterable[str]) -> list[str]:
        """Return the keys that change when these columns do: a `zip` moves as one, and a label with what it sets."""
        moving: list[str] = []
        for column in columns:
            if axis := self.axis_of(column):
                moving += [column] if axis.kind == "one_at_a_time" else axis.keys
        return list(dict.fromkeys(moving))


def read_grid(headers: Sequence[Mapping[str, Any]], runs: pd.DataFrame) -> GridColumns:
    joined = len(headers) > 1
    axes = [AxisColumns(SWEEP, "cases", (SWEEP,))] if joined else []
    columns: dict[str, str] = {}
    shared: dict[str, tuple[str, ...]] = {}
    free: dict[str, None] = {}
    for header in headers:
        grid: Study = header["grid"]
        own = {name: f"params.{c}" if joined and c == SWEEP else c for name, c in grid["columns"].items()}
        own = {name: column for name, column in own.items() if column in runs}
        columns |= own
        free |= {column: None for name, column in own.items() if name not in grid["derived"]}
        for axis in grid["axes"]:
            taken = {key for earlier in axes for key in earlier.keys}
            if keys := tuple(own[key] for key in axis["keys"] if key in own and own[key] not in taken):
                sets = tuple(own[name] for name in axis["sets"] if name in own)
                axes.append(AxisColumns(axis["name"], axis["kind"], keys, sets))
        for name, stage in header["spec"]["stages"].items():
            if isinstance(per := stage.get("per"), list | str):
                seen = [per] if isinstance(per, str) else per
                shared[name] = tuple(own[key] for key in seen if key in own)
    references = [header["grid"]["reference"] for header in headers]
    intent = read_intent([header["grid"] for header in headers], columns)
    in_rounds = bool(intent.until_clear and intent.until_clear["over"] == REPEATS)
    return GridColumns(
        axes=tuple(_with_hidden_axes(axes, list(free), runs, joined)),
        columns=columns,
        stages=tuple(dict.fromkeys(stage for header in headers for stage in header["grid"]["stages"])),
        shared=shared,
        rotated=in_rounds or all(header["grid"]["order"] == "rotated" for header in headers),
        joined=joined,
        reference=references[0] if all(other == references[0] for other in references) else None,
        intent=intent,
    )


def _with_hidden_axes(
    axes: list[AxisColumns], columns: list[str], runs: pd.DataFrame, joined: bool
) -> list[AxisColumns]:
    """Return the axes, and one more for each parameter that varies by `include`, an earlier `--set`, or by sweep.

    Runs that differ in such a parameter must not pass for repeats of each other.
    """
    sweep = [SWEEP] if joined else []
    for column in columns:
        if any(column in axis.keys for axis in axes) or runs[column].nunique(dropna=False) < 2:
            continue
        setter = next((list(axis.keys) for axis in axes if column in axis.sets), [])
        if len(distinct(runs, [*sweep, *setter, column])) > len(distinct(runs, sweep + setter)):
            axes.append(AxisColumns(column, "list", (column,)))
        elif not setter:
            axes[0] = replace(axes[0], sets=(*axes[0].sets, column))
    return axes


def group_ids(frame: pd.DataFrame, columns: Sequence[str]) -> Ints:
    """Return a number for each row's combination of these columns, from 0 in order of first appearance."""
    ids = np.zeros(len(frame), dtype=np.intp)
    for column in columns:
        codes, values = pd.factorize(frame[column], use_na_sentinel=False)
        ids = pd.factorize(ids * len(values) + codes)[0]
    return ids


def joint_ids(first: Ints, *others: Ints) -> Ints:
    """Number each combination of these numbers, from 0 in order of first appearance."""
    for ids in others:
        first = pd.factorize(first * (ids.max(initial=0) + 1) + ids)[0]
    return first


def first_rows(ids: Ints) -> Ints:
    return np.unique(ids, return_index=True)[1]


def distinct(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    firsts = first_rows(group_ids(frame, columns))
    return frame[list(dict.fromkeys(columns))].iloc[firsts].reset_index(drop=True)


def is_number(column: "pd.Series") -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def equals(column: "pd.Series", value: Any) -> Mask:
    """Return a mask of the rows with this value, by the spec's rules: `1` is `1.0`, and is not `true`."""
    value = plain(value)
    if value is None:
        return column.isna().to_numpy()
    if is_numeric_dtype(column):
        fits = isinstance(value, int | float) and isinstance(value, bool) == is_bool_dtype(column)
        candidates = [value] if fits else []
    else:
        # A column of mixed kinds holds `as_text` of each value; a column of text alone holds the text.
        candidates = [as_text(value), *([value] if isinstance(value, str) else [])]
        if isinstance(value, dict):
            candidates += [text for text in column.dropna().unique() if _reads_as(text, value)]
    for candidate in candidates:
        found: Mask = (column == candidate).to_numpy(dtype=bool, na_value=False)
        if found.any():
            return found
    return np.zeros(len(column), dtype=bool)


def _reads_as(text: str, value: Any) -> bool:
    try:
        return bool(json.loads(text) == value)
    except ValueError:
        return False


def select(runs: pd.DataFrame, grid: GridColumns, values: Mapping[str, Any], argument: str) -> Mask:
    """Return a mask of the runs with all these values; raise if none has. A list that no run has gives alternatives."""
    if not isinstance(values, Mapping):
        raise SweepError(f"{argument}: expected a mapping such as {{'width': 64}}, not {values!r}.")
    chosen = np.ones(len(runs), dtype=bool)
    for name, value in values.items():
        chosen &= _having(runs[grid.column(name, argument)], name, value, argument)
    if not chosen.any():
        raise SweepError(f"{argument}: no run has all of {describe(values)}.")
    return chosen


def _having(column: "pd.Series", name: str, value: Any, argument: str) -> Mask:
    """Return the rows with this value. A list that is no run's value gives alternatives, as in `exclude`."""
    if (found := equals(column, value)).any():
        return found
    if isinstance(value, list | tuple) and value:
        return np.asarray(np.any([_having(column, name, item, argument) for item in value], axis=0))
    if isinstance(value, str) and not is_numeric_dtype(column):
        known = suggest(word(value), map(word, column.unique()[:1000]))
    else:
        text = "That is text, unlike its values. " * isinstance(value, str)
        known = f"{text}It takes: {', '.join(map(word, column.unique()[:20]))}."
    raise SweepError(f"{argument}: no run has {name}={as_text(plain(value))}. {known}")


def word(value: Any) -> str:
    """Return a parameter's value as people read it."""
    if value is ABSENT:
        return str(ABSENT.value)
    missing = value is None or value is pd.NA or (isinstance(value, float) and np.isnan(value))
    return "null" if missing else as_word(plain(value))


def describe(values: Mapping[Any, Any]) -> str:
    present = ((str(name), value) for name, value in values.items() if value is not ABSENT)
    return ", ".join(f"{name.removeprefix('params.')}={word(value)}" for name, value in present)


def is_absent(column: "pd.Series") -> Mask:
    if column.dtype != object:
        return np.zeros(len(column), dtype=bool)
    return np.array([value is ABSENT for value in column.tolist()], dtype=bool)


def without_absent(points: pd.DataFrame) -> pd.DataFrame:
    """Return the points without the columns in which every value is `ABSENT`."""
    return points[[key for key in points.columns if points.empty or not is_absent(points[key]).all()]]


def unmarked(points: pd.DataFrame) -> pd.DataFrame:
    """Return the points with null in place of `ABSENT`, and each column of its values' type."""
    points = points.copy()
    for key in [key for key in points.columns if is_absent(points[key]).any()]:
        values = [None if value is ABSENT or value is pd.NA else value for value in points[key].tolist()]
        has_floats = any(isinstance(value, float) for value in values)
        points[key] = pd.Series(values, points.index) if has_floats else pd.array(values)
    return points


def row_of(frame: pd.DataFrame, position: int) -> dict[str, Any]:
    """Return one row as a dict, with its types: `frame.iloc[position]` would make floats of integers beside a float."""
    return {column: frame[column].iloc[position] for column in frame.columns}
