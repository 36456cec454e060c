"""Decides which trials stop early. A trial is judged by its first run, so that like is compared with like."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sweeps.metrics.declared import Declared, Reducer
from sweeps.metrics.rows import Row
from sweeps.plan.halving import Curve, Rungs, first_rung, mark_of
from sweeps.plan.trials import Result, Trial, score_of
from sweeps.spec.model import Halving
from sweeps.wording import counted, suggest


@dataclass
class Stopper:
    """Decides which trials stop early in one search of one arm.

    `in_turn`: trials run one at a time. Then one that lost at a rung counts as stopped there, however far it got
    before the signal reached it, so that timing has no part in what is drawn next.
    """

    halving: Halving
    metric: Declared
    in_turn: bool
    _curves: dict[Trial, tuple[int, Curve]] = field(default_factory=dict)  # with the number of the attempt
    _lost: dict[Trial, Result] = field(default_factory=dict)
    _unranked: dict[Trial, list[Row]] = field(default_factory=dict)  # ended ok before there were rungs

    def __post_init__(self) -> None:
        self._leaf = self.metric.leaves[0]
        self._rungs, self._is_automatic = Rungs(self.halving), not self.has_rungs

    @property
    def has_rungs(self) -> bool:
        return self.halving.after is not None

    def place_rungs(self, rows: Sequence[Row]) -> None:
        """Set the default `after` by a finished run's rows, unless it diverged or has no length.

        Trials that are past a rung by now take their places there, and are not stopped for it.
        """
        curve = self._whole_curve(rows)
        score = curve.score(rows)
        if score is None or not math.isfinite(score) or max(curve.counts, default=0) <= 0:
            return
        self.halving = self.halving._replace(after=first_rung(curve.counts))
        self._rungs = Rungs(self.halving, length=curve.count or 0)
        running = {trial: curve.rows for trial, (_, curve) in self._curves.items()}
        for trial, so_far in (self._unranked | running).items():
            for reached in (curve := self._curve(trial)).extend(so_far):
                self._rungs.goes_on(trial, reached)
            if trial in running:
                self._curves[trial] = self._curves[trial][0], curve
        self._unranked.clear()

    def see(
        self,
        trial: Trial,
        attempt: int,
        rows: Iterable[Row],
        is_taken_over: bool = False,
        are_all: bool = False,
    ) -> str | None:
        """Take in a running attempt's new rows. Returns why it should stop, the first time that it should.

        One that `is_taken_over` has passed the rungs in its first rows already: only the last can stop it now.
        `are_all`: these rows replace those before.
        """
        is_new = trial not in self._curves or self._curves[trial][0] != attempt
        if is_new := is_new or (are_all and trial not in self._lost):
            self._begin(trial, attempt)
        reached = [] if trial in self._lost else list(self._curves[trial][1].extend(rows))
        passed = reached[:-1] if is_new and is_taken_over and not self.in_turn else []
        for each in reached:
            if not self._rungs.goes_on(trial, each) and each not in passed:
                self._lost[trial] = Result(each.score, each.rung)
                place, count = self._rungs.standing(each)
                mark = f"{self.halving.unit} {mark_of(self.halving, each.rung):g}"
                return f"at {mark}, its {self.metric.name} had place {place} of {counted(count, 'trial')}"
        return None

    def end(self, trial: Trial, rows: Sequence[Row], *, was_stopped: bool, is_ok: bool) -> Result | None:
        """Take in all the rows of a trial that has ended. Returns its result if it counts as stopped."""
        if is_ok and not self.has_rungs:
            self._unranked[trial] = list(rows)
            self.place_rungs(rows)
        result = self._lost.get(trial) if was_stopped else None
        curve = None if result else self._begin(trial, 0)
        for reached in curve.extend(rows) if curve else ():
            has_lost = not self._rungs.goes_on(trial, reached) and self.in_turn
            result = Result(reached.score, reached.rung) if has_lost or was_stopped else None
            if has_lost:
                break
        if curve and is_ok and not result:
            self._rungs.length = max(self._rungs.length, curve.count or 0)
        elif not result and not was_stopped:  # it cannot win, so it must not crowd out those that can
            self._rungs.forget(trial)
        self._curves.pop(trial, None)
        self._lost.pop(trial, None)
        return result

    def flaw_in(self, rows: Sequence[Row]) -> str | None:
        """Say why a run that logged all these rows could never have been stopped; None if it could."""
        curve, by, after = self._whole_curve(rows), self.halving.unit, self.halving.after
        keys = dict.fromkeys(key for row in rows for key in row)
        for name, is_there in ((self._leaf.key, curve.has_metric), (by, curve.count is not None)):
            if not is_there:
                hint = suggest(name, keys.keys() - {name}) if keys else "It logged no rows at all."
                return f"the stage '{self.metric.stage}' logged no number as '{name}'. {hint}"
        if len(set(curve.counts)) == 1 and after in (None, curve.count) and self._is_automatic:
            return f"it logged '{self._leaf.key}' only at {by} {curve.counts[0]:g}. Log it as the run goes."
        if after is None or next(self._curve().extend(rows), None):
            return None
        return f"it ended at {by} {curve.count:g}, with no value from {by} {after:g} on."

    def _whole_curve(self, rows: Iterable[Row]) -> Curve:
        curve = self._curve()
        list(curve.extend(rows))
        return curve

    def _begin(self, trial: Trial, attempt: int) -> Curve:
        self._rungs.forget(trial)
        self._lost.pop(trial, None)
        self._curves[trial] = attempt, self._curve(trial)
        return self._curves[trial][1]

    def _curve(self, trial: Trial | None = None) -> Curve:
        """Return an empty curve. Without a trial's parameters, that of an `expr` metric is of its first part."""
        metric = self.metric if trial else self._leaf
        params, leaves = trial.runs[0].params if trial and metric.expr else {}, metric.leaves

        def score(rows: Sequence[Row]) -> float | None:
            value, diverged = metric.value(Reducer(leaves).add(rows).values(), params)
            return None if value is None else score_of(None if diverged else value, self.metric.goal)

        return Curve(self.halving, self._leaf.key, score)
