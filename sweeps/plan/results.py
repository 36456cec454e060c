"""What the journal says of a trial's metric."""

import math
from typing import Any

from sweeps.metrics.declared import Declared
from sweeps.plan.trials import Trial, score_of
from sweeps.spec.model import Plan, Run
from sweeps.status import Status
from sweeps.store.declared import value_of
from sweeps.store.state import State, job_key
from sweeps.values import as_text
from sweeps.wording import suggest


def own_keys(plan: Plan, runs: list[Run]) -> list[str]:
    """The jobs of these runs that they share with no others."""
    return [job_key(run.id, stage.name) for run in runs for stage in plan.stages if stage.per is None]


def mean_score(plan: Plan, state: State, trial: Trial) -> float | None:
    """None unless all its runs are ok, with finite values."""
    metric = plan.search and plan.search.metric
    if not metric or any(state.outcome(key)[0] != Status.OK for key in own_keys(plan, trial.runs)):
        return None
    scores = [score_of(_value(plan, state, run, metric), metric.goal) for run in trial.runs]
    mean = sum(score / len(scores) for score in scores)
    return mean if math.isfinite(mean) else None


def missing_metric(plan: Plan, state: State, run: Run) -> str | None:
    """Why a run that is ok has no number for the search. Of a declared metric, the launch says so anyway."""
    metric = plan.search and plan.search.metric
    if not metric or _is_declared(plan, metric):
        return None
    attempt = state.last(job_key(run.id, metric.stage))
    given = (attempt and attempt.metrics) or {}
    if metric.key not in given:
        return f"the stage '{metric.stage}' gave no '{metric.key}'. {suggest(metric.key, given)}"
    is_number = isinstance(given[metric.key], int | float)
    return (
        None if is_number else f"'{metric.key}' is {as_text(given[metric.key])[:60]}, which is not a number."
    )


def _is_declared(plan: Plan, metric: Declared) -> bool:
    return any(declared.name == metric.name for declared in plan.metrics)


def _value(plan: Plan, state: State, run: Run, metric: Declared) -> Any:
    attempt = state.last(job_key(run.id, metric.stage))
    if _is_declared(plan, metric):
        return value_of(attempt, metric.identity).value
    return ((attempt and attempt.metrics) or {}).get(metric.key)
