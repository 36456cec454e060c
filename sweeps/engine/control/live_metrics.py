"""Keeps the live view's metrics current: each running stage's latest, and the best run so far."""

import math

from sweeps.engine.control.orders import Rows
from sweeps.engine.control.progress import Progress
from sweeps.metrics.declared import Declared
from sweeps.metrics.steps import COUNTERS
from sweeps.status import Status
from sweeps.store.journal.declared_values import value_of
from sweeps.store.journal.state import State

_MOST_SHOWN = 3


class LiveMetrics:
    """Ranks runs by the first declared metric that has a goal: a guess from a name has no place here."""

    def __init__(self, declared: list[Declared], state: State, progress: Progress) -> None:
        self._declared, self._state, self._progress = declared, state, progress
        self._leading = next((metric for metric in declared if metric.goal), None)
        self._lowest, progress.best = math.inf, None
        if self._leading:
            for run in state.grid:
                self._consider(run.key(self._leading.stage))

    def see(self, rows: Rows) -> None:
        names = [d.name for d in self._declared if d.name in rows.values] or list(rows.values)
        counter = [name for name in COUNTERS if name in rows.values][:1]
        names = counter + [name for name in names if name not in COUNTERS]
        self._progress.latest[rows.job] = {name: rows.values[name] for name in names[: _MOST_SHOWN + 1]}

    def end(self, job: str) -> None:
        self._progress.latest.pop(job, None)
        self._consider(job)

    def _consider(self, key: str) -> None:
        metric, attempt = self._leading, self._state.last(key)
        if metric and attempt and attempt.status == Status.OK:
            value, diverged = value_of(attempt, metric.identity)
            if type(value) not in (int, float):
                return
            if (score := value if metric.goal == "min" else -value) < self._lowest:
                self._lowest, later = score, " (it diverged later)" * diverged
                self._progress.best = f"{attempt.run}, {metric.name} {value:.4g}{later}"
