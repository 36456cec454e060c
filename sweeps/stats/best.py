"""The best point, and whether it is clearly so."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sweeps.errors import SweepError
from sweeps.stats import names
from sweeps.stats.comparison import judge
from sweeps.stats.data import Data, Metric
from sweeps.stats.findings import Finding
from sweeps.stats.grid import describe, row_of
from sweeps.stats.intervals import Ints, means
from sweeps.stats.samples import Samples, take_samples
from sweeps.stats.summary import summarize_samples
from sweeps.status import Status
from sweeps.wording import and_more, counted

# Every point is weighed against the winner, so these findings concern it wherever they are.
_ANYWHERE = ("stale", "hardware", "text", "waited", "paused")


@dataclass(frozen=True)
class Ranking:
    order: Ints  # the groups that can win, best first
    close: Ints  # the groups that are not clearly worse, best first
    spoiled: int  # how many groups have a failed run or a non-finite value
    waiting: int  # how many others have no finished run

    @property
    def winner(self) -> int | None:
        return int(self.order[0]) if len(self.order) else None


def rank(samples: Samples, mode: str) -> Ranking:
    """Order the groups by their means. One that diverged on two seeds of three must not win by the third."""
    scores = means(samples.value, samples.group, len(samples)).center * (1 if mode == "min" else -1)
    ended = samples.metric.counted | samples.data.statuses.isin(
        [Status.FAILED, Status.TIMEOUT]
    ).to_numpy().any(axis=1)
    spoiled = samples.count(ended & np.isnan(samples.metric.values)) > 0
    waiting = np.isnan(scores) & ~spoiled
    order = np.argsort(scores, kind="stable")
    order = order[~(spoiled | waiting)[order]]
    if not len(order):
        return Ranking(order, order, int(spoiled.sum()), int(waiting.sum()))
    verdicts = judge(samples, order[1:], np.full(len(order) - 1, order[0]))["verdict"]
    close = order[1:][verdicts != ("higher" if mode == "min" else "lower")]
    return Ranking(order, close, int(spoiled.sum()), int(waiting.sum()))


def best(data: Data, metric: Metric, mode: str | None) -> tuple[dict[str, Any], list[str]]:
    """The best point's row of the summary, with its first run; and warnings."""
    mode, name = mode or names.better(metric.name), metric.column
    if mode not in ("min", "max"):
        raise SweepError(f"mode: say which is better for '{name}', with mode='min' or mode='max'.")
    samples = take_samples(data, metric, data.grid.factors)
    ranking = rank(samples, mode)
    if (winner := ranking.winner) is None:
        raise SweepError(
            f"best: no point has a finite '{name}' in all its finished runs. See summary('{name}')."
        )
    table = summarize_samples(samples)
    own = [Finding(f.kind, {winner: f.notes[winner]}) for f in table.findings if winner in f.notes]
    messages = replace(table, findings=own).warnings()
    messages |= {kind: text for kind, text in table.warnings().items() if kind in _ANYWHERE}
    if ranking.spoiled:
        points = counted(ranking.spoiled, "point")
        messages["spoiled"] = f"{name}: passed over {points} with a failed run or without a finite value."
    if ranking.waiting:
        points = counted(ranking.waiting, "point")
        messages["waiting"] = f"{name}: no run has finished at {points}, so the best may yet change."
    if len(close := ranking.close):
        rivals = describe(row_of(samples.points, close[0])) + and_more(len(close) - 1)
        messages["close"] = (
            f"{name}: the best is not clearly better than {rivals}. More seeds or repeats would tell."
        )
    run = np.flatnonzero((samples.run_group == winner) & ~np.isnan(metric.values))[0]
    row = row_of(table.rows, winner) | row_of(data.runs[["run", "run_id"]], run)
    return row, list(messages.values())
