"""Narrows the runs to each arm's best point: by `tune`, or as a search found and confirmed it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.data import Data, numbers
from sweeps.stats.grid import Names, group_ids, is_number, word
from sweeps.stats.intent import CONFIRM, PHASE
from sweeps.stats.intervals import Ints, Mask
from sweeps.stats.ranking import goal_of, standing
from sweeps.stats.samples import take_samples
from sweeps.status import Status

EDGE = 0.05  # of a continuous range, at either end


def arm_columns(data: Data) -> list[str]:
    """The axes that tell a search's arms apart."""
    search = data.grid.intent.search
    return [key for key in data.grid.factors if not search or key not in search.columns]


def is_confirmation(data: Data) -> Mask:
    if PHASE not in data.runs:
        return np.zeros(len(data.runs), dtype=bool)
    return data.runs[PHASE].isin([CONFIRM]).to_numpy()


def trials(data: Data) -> Data:
    """Without a search's confirmation runs, unless there are no others."""
    confirming = is_confirmation(data)
    return data.subset(~confirming) if confirming.any() and not confirming.all() else data


def confirmed(data: Data) -> Data:
    """Of each arm of a search, its confirmation runs once one has ended, and until then its trials."""
    search, confirming = data.grid.intent.search, is_confirmation(data)
    if not search or not confirming.any() or confirming.all():
        return data
    arm, status = group_ids(data.runs, arm_columns(data)), data.runs["status"]
    ready = np.isin(arm, arm[confirming & ~status.isin([Status.PENDING, Status.RUNNING]).to_numpy()])
    # Where `confirm` trains for longer, say, a confirmation must not be weighed against a trial.
    if search.overrides and (status.isin([Status.OK]).to_numpy() & ~ready).any():
        ready[:] = False
    return data.subset(_by_arm(confirming == ready, arm))


def _by_arm(kept: Mask, arm: Ints) -> Ints:
    """The kept runs in their arms' order, so that the first arm, the default baseline, is not up to the results."""
    runs = np.flatnonzero(kept)
    return runs[np.argsort(arm[runs], kind="stable")]


def tuned(
    data: Data,
    metric: str,
    tune: Names | None = None,
    select: str | None = None,
    mode: str | None = None,
    named: Sequence[str] = (),
) -> Data:
    """The runs of each arm's best point. The tuned columns are then no longer axes.

    An arm is a combination of the other axes. A search's own parameters are tuned unasked, but for those that
    the question has `named`. `mode` is `metric`'s, and serves for `select` if that has no goal of its own.
    """
    data, search = confirmed(data), data.grid.intent.search
    columns = _tuned_columns(data, [] if tune is None else tune, named)
    if search and (columns or named or data.varying(arm_columns(data))):
        columns += [
            key for key in data.grid.factors if key in search.columns and key not in (*named, *columns)
        ]
        select = select or search.metric
    if not columns:
        if select and not search:
            raise SweepError("select: it chooses among the values of `tune`. Name those, as in tune=['lr'].")
        return data
    by = data.metric(select, "select") if select else data.metric(metric)
    is_own = metric in (by.column, data.split(by.column)[1])
    arms = [key for key in data.grid.factors if key not in columns]
    samples = take_samples(data, by, [*arms, *columns])
    found = standing(samples, goal_of(by, mode if is_own else by.goal or mode))
    arm = group_ids(samples.points, arms)
    winners = found.leaders(arm)  # an arm with no whole point still gets its row, with notes on what it lacks
    passed = found.spoiled & ~np.isin(np.arange(len(samples)), winners)
    choices = pd.DataFrame(
        {
            "arm": np.arange(len(winners)),
            "tried": np.bincount(arm),
            "passed": np.bincount(arm, passed).astype(int),
            "edge": _edges(data, samples.points, columns, arm, winners),
        }
    )
    kept = _by_arm(np.isin(samples.run_group, winners), arm[samples.run_group])
    choices = choices.iloc[arm[samples.run_group[kept]]].reset_index(drop=True)
    end = "" if is_own or by.goal else "the lowest " if mode == "min" else "the highest "
    grid = data.grid.without(columns)
    return replace(data.subset(kept), grid=grid, selected_by=end + by.label, choices=choices)


def to_draw(
    data: Data,
    of_winners: bool,
    named: Sequence[str],
    metric: str,
    tune: Names | None = None,
    select: str | None = None,
    mode: str | None = None,
) -> Data:
    """As `tuned`, but a plot of a search shows the trials if it names a searched parameter, or no winners."""
    search = data.grid.intent.search
    if search and (not of_winners or set(named) & set(search.space)):
        data = trials(data)
        if not (tune or select):
            return data
    return tuned(data, metric, tune, select, mode, named)


def _tuned_columns(data: Data, tune: Names, named: Sequence[str]) -> list[str]:
    """The axes' columns that `tune` stands for. What is zipped with one goes along, if it follows from it."""
    grid, asked = data.grid, data.grid.resolve(tune, "tune")
    if loose := data.varying([column for column in asked if not grid.axis_of(column)]):
        raise SweepError(f"tune: '{loose[0]}' is derived. Name the axes that it comes from.")
    columns = [key for key in grid.moving_with(asked) if key in asked or not data.splitting([key], asked)]
    if seeds := [column for column in columns if column in grid.seeds]:
        raise SweepError(
            f"tune: '{seeds[0]}' is a seed, and the best seed is only the luckiest. Leave it out."
        )
    if both := [column for column in columns if column in named]:
        raise SweepError(
            f"tune: '{both[0]}' cannot be both tuned and shown or held fixed. Drop one of the two."
        )
    if asked and not columns and data.varying(asked):
        raise SweepError(f"tune: '{asked[0]}' is set by the axis '{grid.moving_with(asked)[0]}'. Tune that.")
    return columns or asked


def _edges(data: Data, points: pd.DataFrame, columns: list[str], arm: Ints, winners: Ints) -> list[str]:
    """For each arm, words on the winner's values that lie at an end of their range."""
    search = data.grid.intent.search
    said: list[list[str]] = [[] for _ in winners]
    for column in (column for column in columns if is_number(points[column])):
        values = numbers(points[column])
        for index, winner in enumerate(winners):
            span = search.space.get(column, {}) if search else {"values": values[arm == index]}
            if end := end_of(span, values[winner]):
                said[index].append(
                    f"{column}={word(points[column].iloc[winner])} is at the {end} end of its range"
                )
    return ["; ".join(words) for words in said]


def end_of(span: Mapping[str, Any], value: float) -> str:
    """`low` or `high` if the value lies at that end of a range, or of a list of three numbers or more."""
    if "from" in span:
        scale = np.log if span.get("log") else np.asarray
        share = float((scale(value) - scale(span["from"])) / ((scale(span["to"]) - scale(span["from"])) or 1))
        if span["to"] - span["from"] < 2 * (span.get("step") or 0):
            return ""
        return "low" if share <= EDGE else "high" if share >= 1 - EDGE else ""
    listed = {item for item in span.get("values", ()) if isinstance(item, int | float)}
    if len(listed) < 3:
        return ""
    return "low" if value <= min(listed) else "high" if value >= max(listed) else ""
