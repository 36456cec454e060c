"""Narrows the runs to each arm's best point: by `tune`, or as a search found and confirmed it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import Names, equals, first_rows, group_ids, is_number, word
from sweeps.stats.design.samples import take_samples
from sweeps.stats.inference.ranking import goal_of, standing
from sweeps.stats.intervals import Ints, Mask
from sweeps.status import Status
from sweeps.study import CONFIRM, INDEX, PHASE, TRIAL

EDGE = 0.05  # of a continuous range, at either end


def search_columns(data: Data) -> list[str]:
    """Return the columns that tell one search from another: the arm's, and its number if there are several."""
    return [*data.grid.arms, *([INDEX] if data.has_searches else [])]


def is_confirmation(data: Data) -> Mask:
    if PHASE not in data.runs:
        return np.zeros(len(data.runs), dtype=bool)
    return data.runs[PHASE].isin([CONFIRM]).to_numpy()


def trials(data: Data) -> Data:
    """Return the data without a search's confirmation runs, unless there are no others."""
    confirming = is_confirmation(data)
    return data.subset(~confirming) if confirming.any() and not confirming.all() else data


def confirmed(data: Data) -> Data:
    """Return each arm's confirmation runs once one has ended, and until then its trials.

    A search in which every trial failed has nothing to confirm. Its trials stay, as it must not go unseen.
    """
    data = _in_spec_order(data)
    search, confirming = data.grid.intent.search, is_confirmation(data)
    if not search or not confirming.any() or confirming.all():
        return data
    arm, status = group_ids(data.runs, data.grid.arms), data.runs["status"]
    ready = np.isin(arm, arm[confirming & ~status.isin([Status.PENDING, Status.RUNNING]).to_numpy()])
    # Where `confirm` trains for longer, say, a confirmation must not be weighed against a trial.
    if search.overrides and (status.isin([Status.OK]).to_numpy() & ~ready).any():
        ready[:] = False
    own = group_ids(data.runs, search_columns(data))
    in_vain = ~np.isin(own, own[confirming | ~_ended_without_value(data)])
    return replace(data.chosen(_by_arm((confirming == ready) | in_vain, arm)), searched=data.runs)


def _in_spec_order(data: Data) -> Data:
    """Put the arms in the spec's order, so that the default baseline does not depend on which was launched first."""
    order = data.grid.intent.search.order if data.grid.intent.search and not data.grid.joined else {}
    arm = group_ids(data.runs, [*order])
    arms = data.runs.iloc[first_rows(arm)]
    places = [
        np.argmax([equals(arms[key], value) for value in values], axis=0) for key, values in order.items()
    ]
    ranks = np.lexsort(places[::-1]).argsort() if places else arm[:0]
    return data.subset(np.argsort(ranks[arm], kind="stable")) if (np.diff(ranks) < 0).any() else data


def _ended_without_value(data: Data) -> Mask:
    """Return the runs of the trials that cannot win."""
    search = data.grid.intent.search
    assert search
    lost = data.has_status(Status.STOPPED, Status.FAILED, Status.TIMEOUT) | data.ineligible
    if search.metric and search.metric in data.runs:
        lost = lost | data.metric(search.metric).failed | data.diverged(search.metric)
    trial = group_ids(data.runs, [*search_columns(data), TRIAL])
    return np.isin(trial, trial[lost])


def reported(data: Data, named: Sequence[str] = ()) -> Data:
    """Return the runs that `summary` and `best` go by: `confirmed`, and of several searches their winners."""
    search, data = data.grid.intent.search, confirmed(data)
    if search and search.metric and data.has_searches and is_confirmation(data).any():
        return tuned(data, search.metric, named=named)
    return data


def _by_arm(kept: Mask, arm: Ints) -> Ints:
    """Return the kept runs in arm order, so that the first arm, the default baseline, is not up to the results."""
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
    """Return the runs of each arm's best point. The tuned columns are then no longer axes.

    An arm is a combination of the other axes. A search's own parameters are tuned unasked, but for those that
    the question has `named`. `mode` is `metric`'s, and serves for `select` if that has no goal of its own.
    """
    data, search = confirmed(data), data.grid.intent.search
    columns = _tuned_columns(data, [] if tune is None else tune, named)
    is_repeated = data.has_searches and bool(is_confirmation(data).any() or data.varying(data.grid.arms))
    if search and (columns or named or is_repeated or data.varying(data.grid.arms)):
        searched = [key for key in data.grid.factors if key in search.columns]
        columns += [key for key in searched if key not in (*named, *columns)]
        select = select or search.metric
    if not columns and not is_repeated:
        if select and not search:
            raise SweepError("select: it chooses among the values of `tune`. Name those, as in tune=['lr'].")
        return data
    by = data.metric(select, "select") if select else data.metric(metric)
    is_own = metric in (by.column, data.split(by.column)[1])
    arms = [key for key in data.grid.factors if key not in columns]
    searches = [*arms, *([INDEX] if data.has_searches else [])]
    samples = take_samples(data, by, [*searches, *columns])
    found = standing(samples, goal_of(by, mode if is_own else by.goal or mode))
    arm, own = (group_ids(samples.points, keys) for keys in (arms, searches))
    winners = found.leaders(own)  # an arm with no whole point still gets its row, with notes on what it lacks
    passed = found.spoiled & ~np.isin(np.arange(len(samples)), winners)
    # A search whose leader gives no value has chosen nothing, so nothing is flattered.
    chosen = winners[(samples.count(data.ineligible) == 0)[winners] & ~np.isnan(found.scores[winners])]
    rivals = np.where(np.isin(np.arange(own.max() + 1), own[chosen]), np.bincount(own), 1)
    tried = pd.Series(rivals).groupby(arm[first_rows(own)]).max()
    choices = pd.DataFrame({"arm": np.arange(arm.max() + 1), "tried": tried})
    choices["passed"] = np.bincount(arm, passed).astype(int)
    choices["edge"] = _edges(data, samples.points, columns, arm, chosen)
    kept = _by_arm(np.isin(samples.run_group, winners), arm[samples.run_group])
    choices = choices.iloc[arm[samples.run_group[kept]]].reset_index(drop=True)
    end = "" if is_own or by.goal else "the lowest " if mode == "min" else "the highest "
    grid = data.grid.without(columns)
    return replace(data.chosen(kept), grid=grid, selected_by=end + by.label, choices=choices)


def to_draw(
    data: Data,
    of_winners: bool,
    named: Sequence[str],
    metric: str,
    tune: Names | None = None,
    select: str | None = None,
    mode: str | None = None,
) -> Data:
    """Return the runs to plot: as `tuned`, but a search's trials if its space is `named`, or not `of_winners`."""
    search = data.grid.intent.search
    if search and (not of_winners or set(named) & set(search.space)):
        data = trials(data)
        if not (tune or select):
            return data
    return tuned(data, metric, tune, select, mode, named)


def _tuned_columns(data: Data, tune: Names, named: Sequence[str]) -> list[str]:
    """Return the axes' columns that `tune` stands for. What is zipped with one goes along, if it follows from it."""
    grid, asked = data.grid, data.grid.resolve(tune, "tune")
    if loose := data.varying([column for column in asked if not grid.axis_of(column)]):
        raise SweepError(f"tune: '{loose[0]}' is derived. Name the axes that it comes from.")
    columns = [key for key in grid.moving_with(asked) if key in asked or not data.splitting([key], asked)]
    if others := [column for column in columns if grid.role(column) != "factor"]:
        role = grid.role(others[0])
        why = "easiest" if role == "task" else "luckiest"
        raise SweepError(
            f"tune: '{others[0]}' is a {role}, and the best {role} is only the {why}. Leave it out."
        )
    if both := [column for column in columns if column in named]:
        raise SweepError(
            f"tune: '{both[0]}' cannot be both tuned and shown or held fixed. Drop one of the two."
        )
    if asked and not columns and data.varying(asked):
        raise SweepError(f"tune: '{asked[0]}' is set by the axis '{grid.moving_with(asked)[0]}'. Tune that.")
    return columns or asked


def _edges(data: Data, points: pd.DataFrame, columns: list[str], arm: Ints, winners: Ints) -> list[str]:
    """Return words for each arm on the values that lie at an end of their range, in most of its searches."""
    search = data.grid.intent.search
    said: list[list[str]] = [[] for _ in range(arm.max() + 1)]
    spans: dict[int, Mapping[str, Any]] = {winner: {} for winner in winners}
    for choice, ranges in search.ranges if search else ():
        fits = [
            equals(points[column].iloc[winners], value)
            for column, value in choice.items()
            if column in points
        ]
        spans |= dict.fromkeys(winners[np.all([np.ones(len(winners), dtype=bool), *fits], axis=0)], ranges)
    for column in (column for column in columns if is_number(points[column])):
        values = numbers(points[column])
        for index, own in pd.Series(winners).groupby(arm[winners]):
            span = search.space.get(column, {}) if search else {"values": values[arm == index]}
            span = spans[own.iloc[0]].get(column, {}) if search and search.ranges else span
            ends = [end_of(span, value) for value in values[own]]
            ((end, count),) = Counter(ends).most_common(1)
            if end and 2 * count > len(own):
                value = word(points[column].iloc[own.iloc[ends.index(end)]])
                said[arm[own.iloc[0]]].append(f"{column}={value} is at the {end} end of its range")
    return ["; ".join(words) for words in said]


def end_of(span: Mapping[str, Any], value: float) -> str:
    """Return `low` or `high` in the outer 5% of a range, or at an end of three listed numbers or more; else ""."""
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
