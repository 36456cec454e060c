"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that have reached it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sweeps.metrics.rows import Row
from sweeps.plan.trials import Trial
from sweeps.spec.model import Halving

_ROUNDING = 1e-9
_SAME_STEP = 0.02  # counts that differ by less than this share are taken for equal
_GROWTH = 1.1  # of the rows, between two tries for a score: each try goes through them all


def mark_of(halving: Halving, rung: int) -> float:
    """Return the value of `by` at a rung, counted from 0; infinity while the rungs have yet to be placed."""
    return math.inf if halving.after is None else halving.after * halving.factor**rung


def first_rung(counts: Sequence[float]) -> float:
    """Return the default `after`, given the values of `by` at which a finished run logged its metric.

    It is the first of them that is a third of the way, both by the counter and by the number of rows: a counter
    that begins at 10,000 is past a third of its end from the start.
    """
    ordered = sorted(counts)
    later = ordered[math.ceil(len(ordered) / 3) - 1 :]
    return next((count for count in later if count >= ordered[-1] / 3 * (1 - _ROUNDING)), ordered[-1])


class Reached(NamedTuple):
    """A trial's first score at a rung or past it."""

    rung: int
    score: float
    at: float  # the value of `by` there
    before: float | None  # its score short of the rung

    def score_by(self, count: float) -> float | None:
        """Return its score for comparing with one at this count: never one that had longer to get better."""
        return self.score if self.at <= count * (1 + _SAME_STEP) else self.before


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
    _short_of_rung: int = 0  # how many rows
    _scored_from: int = 0  # the number of rows at which it is next worth asking for a score

    def extend(self, rows: Iterable[Row]) -> Iterator[Reached]:
        """Yield each rung that these rows reach. Of several on one row, only the last."""
        for row in rows:
            self.rows.append(row)
            value = row.get(self.key)
            count = row.get(self.halving.by) if self.halving.by else (self.count or 0) + (value is not None)
            if isinstance(count, int | float) and not isinstance(count, bool) and math.isfinite(count):
                self.count = count
            # NaN before the first number, as for a mean reward before an episode has ended, is no value yet.
            if value is None or (value != value and not self.has_metric):
                continue
            self.has_metric = True
            self.counts += [] if self.count is None else [self.count]
            if not self._has_reached(self._next):
                self._short_of_rung = len(self.rows)
            elif len(self.rows) >= self._scored_from:
                yield from self._reach()

    def _reach(self) -> Iterator[Reached]:
        if (score := self.score(self.rows)) is None:
            self._scored_from = int(len(self.rows) * _GROWTH)
            return
        while self._has_reached(self._next):
            self._next += 1
        is_on_it = (self.count or 0) <= mark_of(self.halving, self._next - 1) * (1 + _SAME_STEP)
        before = None if is_on_it else self.score(self.rows[: self._short_of_rung])
        self._short_of_rung = len(self.rows)
        yield Reached(self._next - 1, score, self.count or 0, before)

    def _has_reached(self, rung: int) -> bool:
        return self.count is not None and self.count >= mark_of(self.halving, rung) * (1 - _ROUNDING)


@dataclass
class Rungs:
    """One arm's scores at each rung."""

    halving: Halving
    length: float = 0  # the furthest that `by` has gone in a run that finished; 0 if none has
    _reached: dict[int, dict[Trial, Reached]] = field(default_factory=dict)

    def goes_on(self, trial: Trial, reached: Reached) -> bool:
        """Note the score, and judge it. A tie goes on, and so does a trial at its last step."""
        self._reached.setdefault(reached.rung, {})[trial] = reached
        if 0 < self.length * (1 - _ROUNDING) <= mark_of(self.halving, reached.rung):
            return True
        place, count = self.standing(reached)
        return place - 1 < max(count // self.halving.factor, 1)

    def standing(self, reached: Reached) -> tuple[int, int]:
        """Return the place of a score, from 1, and how many trials it can be compared with, its own included."""
        scores = (other.score_by(reached.at) for other in self._reached[reached.rung].values())
        known = [score for score in scores if score is not None]
        return 1 + sum(score < reached.score for score in known), len(known)

    def forget(self, trial: Trial) -> None:
        for reached in self._reached.values():
            reached.pop(trial, None)
