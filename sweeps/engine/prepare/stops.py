"""Finds the trials that were stopped early under another rule, and that today's rule would not have stopped."""

import contextlib
from pathlib import Path

from sweeps.metrics.rows import Row
from sweeps.plan.description import stopping_rule, stopping_rule_of
from sweeps.plan.source import Arm, RunSource
from sweeps.plan.stopping import Stopper
from sweeps.plan.trial_results import finished_in_order, judged_job, misses_requirement, own_keys
from sweeps.plan.trials import Trial
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.store.rows.logged import RowsMissing, job_rows


def lifted_stops(plan: Plan, state: State, folder: Path) -> set[str]:
    """Return the stopped jobs that are to run again.

    A launch resets them as it records its rule, so all stops that stand hold under the latest launch's.
    """
    known = [launch for launch in state.launches if launch["spec"]["stages"]]
    if not known or stopping_rule_of(known[-1]["grid"], known[-1]["spec"]) == stopping_rule(plan):
        return set()
    stopped = {key for key in state.jobs if state.outcome(key)[0] == Status.STOPPED}
    if stopped and plan.search and plan.search.stop_early:
        for arm in RunSource(plan, state).arms:
            for trial in _losers(plan, state, folder, arm):
                stopped.difference_update(own_keys(plan, trial.runs))
    return stopped


def _losers(plan: Plan, state: State, folder: Path, arm: Arm) -> list[Trial]:
    """Return the stopped trials that lose by the plan's rule too, when the arm's rows are replayed in turn."""
    assert plan.search and plan.search.stop_early and plan.search.metric

    def rows_of(trial: Trial) -> list[Row]:
        with contextlib.suppress(RowsMissing, OSError):
            return list(job_rows(folder, state, judged_job(plan, trial)))
        return []

    stopper, losers = Stopper(plan.search.stop_early, plan.search.metric, in_turn=True), []
    for trial in finished_in_order(plan, state, arm.trials):
        if not stopper.has_rungs:
            stopper.place_rungs(rows_of(trial))
    for trial in arm.trials:
        status = state.outcome(judged_job(plan, trial))[0]
        if status == Status.OK:
            stopper.end(
                trial, rows_of(trial), was_stopped=False, is_ok=not misses_requirement(plan, state, trial)
            )
        elif status == Status.STOPPED and stopper.see(trial, 1, rows_of(trial)):
            losers.append(trial)
    return losers
