"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that have reached it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sweeps.metrics.rows import Row
from sweeps.plan.trials import Trial
from sweeps.spec.model import Halving

_ROUNDING = 1e-9


def mark_of(halving: Halving, rung: int) -> float:
    """Return the value of `by` at a rung. No run reaches one that has yet to be placed."""
    return math.inf if halving.after is None else halving.after * halving.factor**rung


def first_rung(counts: Sequence[float]) -> float:
    """Return the default `after`, given the values of `by` at which a finished run logged its metric.

    It is the first of them that is a third of the way, both by the counter and by the number of rows: a counter
    that begins at 10,000 is past a third of its end from the start.
    """
    ordered = sorted(counts)
    later = ordered[math.ceil(len(ordered) / 3) - 1 :]
    return next((count for count in later if count >= ordered[-1] / 3 * (1 - _ROUNDING)), ordered[-1])


@dataclass
class Curve:
    """Follows one run's rows. The counter and the metric may be logged on different ones."""

    halving: Halving
    key: str  # the metric's, in the rows
    score: Callable[[Sequence[Row]], float | None]  # of the rows so far; None while the metric has no value
    rows: list[Row] = field(default_factory=list)
    count: float | None = None  # the latest value of `by`
    has_metric: bool = False
    counts: list[float] = field(default_factory=list)  # the value of `by` at each row with the metric
    _next: int = 0

    def extend(self, rows: Iterable[Row]) -> Iterator[tuple[int, float]]:
        """Yields each rung that these rows reach, with the score there. Of several on one row, only the last."""
        for row in rows:
            self.rows.append(row)
            count = row.get(self.halving.by) if self.halving.by else (self.count or 0) + (self.key in row)
            if isinstance(count, int | float) and not isinstance(count, bool) and math.isfinite(count):
                self.count = count
            if row.get(self.key) is None:
                continue
            self.has_metric = True
            self.counts += [] if self.count is None else [self.count]
            if self._has_reached(self._next) and (score := self.score(self.rows)) is not None:
                while self._has_reached(self._next):
                    self._next += 1
                yield self._next - 1, score

    def _has_reached(self, rung: int) -> bool:
        return self.count is not None and self.count >= mark_of(self.halving, rung) * (1 - _ROUNDING)


@dataclass
class Rungs:
    """One arm's scores at each rung."""

    halving: Halving
    length: float = 0  # the furthest that `by` has gone in a run that finished; 0 if none has
    _scores: dict[int, dict[Trial, float]] = field(default_factory=dict)

    def goes_on(self, trial: Trial, rung: int, score: float) -> bool:
        """Note the score, and judge it. A tie goes on, and so does a trial at its last step."""
        scores = self._scores.setdefault(rung, {})
        scores[trial] = score
        if 0 < self.length * (1 - _ROUNDING) <= mark_of(self.halving, rung):
            return True
        return sum(other < score for other in scores.values()) < max(len(scores) // self.halving.factor, 1)

    def standing(self, rung: int, score: float) -> tuple[int, int]:
        """The place of a score, from 1, and how many have reached that rung."""
        scores = self._scores[rung].values()
        return 1 + sum(other < score for other in scores), len(scores)

    def forget(self, trial: Trial) -> None:
        for scores in self._scores.values():
            scores.pop(trial, None)
