"""Runs a plan's `RunSource` against a function, with a journal's state and no process."""

import dataclasses
import json
from collections import deque

from sweeps.engine.prepare.launch_lines import runs_event
from sweeps.plan.jobs import build_jobs
from sweeps.plan.source import RunSource, with_drawn
from sweeps.plan.trials import Result, score_of
from sweeps.store.journal.state import State


class Searched:
    """A launch of `plan` on `state`, which may hold earlier ones. `function` gets a trial's point."""

    def __init__(self, plan, function=lambda _: 0, state=None):
        self.plan, self.function, self.state = plan, function, state or State()
        self.plan = with_drawn(plan, self.state)
        self._record("runs", self.plan.runs)
        self.source = RunSource(self.plan, self.state)
        for trial in (trial for arm in self.source.arms for trial in arm.trials):
            self.tell(trial)

    def tell(self, trial):
        trial.result = Result(score_of(self.function(trial.point), "min"))
        trial.mean = trial.result.score if trial.result.score < float("inf") else None

    def apply(self, change):
        self._record("draw", change.added, dropped=[run.id for run in change.dropped])
        return change

    def finish(self):
        """Search every arm to its end, and confirm the winners."""
        for trial in (trial for arm in self.source.arms for trial in arm.trials if not trial.result):
            self.tell(trial)
        self.apply(self.search().source.confirm(self.source.arms))
        return self

    def search(self, at_once=1, most=None):
        """Draw up to `most` trials in each arm, with that many under way."""
        for arm in self.source.arms:
            under_way = deque()
            while (
                self.source.has_budget(arm) and len(arm.trials) != most and (point := self.source.draw(arm))
            ):
                self.apply(self.source.add_trial(arm, point))
                under_way.append(arm.trials[-1])
                if len(under_way) == at_once:
                    self.tell(under_way.popleft())
            for trial in under_way:
                self.tell(trial)
        return self

    @property
    def points(self):
        return [trial.point for arm in self.source.arms for trial in arm.trials]

    def _record(self, kind, runs, **more):
        part = dataclasses.replace(self.plan, runs=runs, order=[run._replace(reference=None) for run in runs])
        event = {**runs_event(part, build_jobs(part)[1]), "event": kind, **more}
        self.state.apply(json.loads(json.dumps(event)))
