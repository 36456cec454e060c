"""The page's section on a search: each arm's winner, its progress, and the runs that were stopped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sweeps.report.formats import bounds, number
from sweeps.report.page.figures import embed
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import ABSENT, describe, row_of
from sweeps.stats.design.samples import agreement
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.findings import ADVICE
from sweeps.stats.inference.importance import importances
from sweeps.stats.inference.summary import summarize
from sweeps.stats.inference.trial_history import Trials, trials_of
from sweeps.stats.inference.tuning import is_confirmation, reported
from sweeps.status import Status

MOST_ARMS = 120
MOST_STOPPED = 300


@dataclass(frozen=True)
class SearchSection:
    rows: list[list[str]]  # the header, then a row an arm
    arms_left_out: int
    pictures: list[dict[str, str]]
    stopped: list[str]  # the first runs' names
    stopped_count: int
    doubts: list[str]
    mattered: list[list[str]]  # the header, then a row a method; empty with too few trials


def searched_metric(data: Data, shown: Sequence[Metric]) -> str | None:
    """Name the metric that picks a search's winners: its own, else the first with a goal. None until it has a value."""
    search = data.grid.intent.search
    name = search and (search.metric or next((metric.column for metric in shown if metric.goal), None))
    return name if name and name in data.runs and not np.isnan(data.metric(name).values).all() else None


def search_section(
    data: Data, metric: str, attempt: Callable[[str, Callable[[], Any]], Any]
) -> SearchSection:
    from sweeps.report.plots.search_plots import parameters, progress

    trials, confirmations = trials_of(data, metric), _confirmations(data, metric)
    winner = "winners" if data.has_searches else "winner"
    header = ["arm", winner, "in the search", "confirmed", "trials", "stopped", "failed"]
    points = marked_points(trials.data, list(trials.points.columns))
    rows = [
        header,
        *(_row(trials, points, arm, confirmations) for arm in range(len(trials.arms))[:MOST_ARMS]),
    ]
    doubts, search = [], data.grid.intent.search
    if any(trials.arms[arm] not in confirmations for arm in trials.arm[trials.winners]):
        unfinished = "Not every winner's confirmation runs have ended."
        advice = unfinished if search and search.confirms else ADVICE["flattered"]
        doubts.append(f"{trials.metric.column}: the best trial's value is flattered by selection. {advice}")
    pictures = [
        attempt("A plot of the search", partial(embed, partial(draw, trials)))
        for draw in (progress, parameters)
    ]
    stopped = data.runs["run"][data.runs["status"] == Status.STOPPED].tolist()
    return SearchSection(
        [row[len(trials.arms) == 1 :] for row in rows],
        len(trials.arms) + 1 - len(rows),
        list(filter(None, pictures)),
        stopped[:MOST_STOPPED],
        len(stopped),
        doubts,
        attempt("The parameters' importance", lambda: _mattered(trials)) or [],
    )


def _mattered(trials: Trials) -> list[list[str]]:
    if not (found := importances(trials)[:MOST_ARMS]):
        return []
    keys = list(dict.fromkeys(key for one in found for key in one.shares))
    rows = [["method", "trials", *(key.removeprefix("params.") for key in keys)]]
    for method, count, shares in found:
        rows.append(
            [method, f"{count:,}", *(f"{shares[k]:.0%}" if k in shares else ABSENT.value for k in keys)]
        )
    return [row[not found[0].method :] for row in rows]


def _confirmations(data: Data, metric: str) -> dict[str, str]:
    """Return the mean and interval of each arm's confirmation runs, by the arm's name."""
    keys = data.varying(data.grid.arms)
    if not (confirming := is_confirmation(data)).any():
        return {}
    data = reported(data.subset(confirming))
    table = summarize(data, data.metric(metric), keys)
    found = table.rows[["mean", "ci_low", "ci_high", "n", "n_missing"]].itertuples(index=False)
    return {
        describe(row_of(table.points[keys], row)): f"{number(mean)} {bounds(low, high)}"
        + f" ({n} of {n + missing} runs)" * bool(missing)
        for row, (mean, low, high, n, missing) in enumerate(found)
        if n
    }


def _row(trials: Trials, points: pd.DataFrame, arm: int, confirmations: dict[str, str]) -> list[str]:
    own, found = trials.arm == arm, trials.standing
    winner, rows = ["none", ""], trials.winners[own[trials.winners]]
    if len(rows):
        values = {key: agreement(points[key].iloc[rows]) for key in trials.space}
        winner = [describe(values), agreement(pd.Series(trials.reached[rows]), number)]
    counts = (own & ~found.waiting, own & found.stopped & ~found.spoiled, own & found.spoiled)
    name = trials.arms[arm]
    return [name, *winner, confirmations.get(name, ""), *(f"{mask.sum():,}" for mask in counts)]
