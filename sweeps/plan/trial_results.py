"""What the journal says of a trial."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sweeps.metrics.declared import Declared
from sweeps.plan.draws import STARTUP
from sweeps.plan.jobs import build_jobs
from sweeps.plan.trials import FAILED, Result, Trial, score_of
from sweeps.spec.model import Plan, Run
from sweeps.status import Status
from sweeps.store.journal.declared_values import value_of
from sweeps.store.journal.state import RunRow, State, job_key
from sweeps.study import CONFIRM
from sweeps.values import as_text, canonical
from sweeps.wording import suggest

_FEWEST_SEARCHES = 3  # for an interval


def own_keys(plan: Plan, runs: list[Run]) -> list[str]:
    """Return the keys of the jobs that these runs share with no others."""
    return [job_key(run.id, stage.name) for run in runs for stage in plan.stages if stage.per is None]


def judged_job(plan: Plan, trial: Trial) -> str:
    """Return the job by whose rows a trial is stopped early."""
    assert plan.search and plan.search.metric
    return job_key(trial.runs[0].id, plan.search.metric.stage)


def finished_in_order(plan: Plan, state: State, trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials whose judged job is ok, in the order in which the journal saw those end."""
    attempts = ((trial, state.last(judged_job(plan, trial))) for trial in trials)
    places = {trial: last.end_place for trial, last in attempts if last and last.status == Status.OK}
    return sorted(places, key=places.__getitem__)


def statuses_of(plan: Plan, state: State, trial: Trial) -> set[Status]:
    return {state.outcome(key)[0] for key in own_keys(plan, trial.runs)}


def result_of(plan: Plan, state: State, trial: Trial) -> Result | None:
    """Return the result of a trial that was not stopped early, once its `mean` is set. A cancelled one has none."""
    if trial.mean is not None:
        return Result(trial.mean)
    is_open = statuses_of(plan, state, trial) & {Status.PENDING, Status.CANCELLED}
    return None if is_open and not _has_failed(plan, state, trial) else FAILED


def obstacle(plan: Plan, state: State, trials: list[Trial], latest: Trial) -> str | None:
    """Say why an arm with these trials would only waste its budget by drawing more."""
    assert plan.search
    if latest.result != FAILED:
        return None
    varying = {*plan.search.space, *plan.grid.derive}
    for job in build_jobs(replace(plan, order=latest.runs))[0]:
        is_common = job.stage.per is not None and varying.isdisjoint(job.stage.per)
        if is_common and state.outcome(job.key)[0].is_failure:
            return f"its trials need {job.name}."
    # They are run again once the program is mended, and by then the whole budget would have been drawn blindly.
    learns = plan.search.method in ("tpe", "gp") and STARTUP <= len(trials) < plan.search.trials
    if learns and all(_has_failed(plan, state, trial) for trial in trials if trial.result):
        ended = sum(trial.result is not None for trial in trials)
        advice = "Fix the cause, or narrow the space, and launch again."
        return f"all its {ended} trials so far have failed. {advice}" if ended >= STARTUP else None
    return None


def _has_failed(plan: Plan, state: State, trial: Trial) -> bool:
    return any(status.is_failure for status in statuses_of(plan, state, trial))


def mean_score(plan: Plan, state: State, trial: Trial) -> float | None:
    """Return a trial's mean score; None unless all its runs are ok, with finite values, and none has diverged since."""
    metric = plan.search and plan.search.metric
    if not metric or statuses_of(plan, state, trial) != {Status.OK}:
        return None
    scores = [score_of(_value(plan, state, run, metric), metric.goal) for run in trial.runs]
    mean = sum(score / len(scores) for score in scores)
    return mean if math.isfinite(mean) else None


def missing_metric(plan: Plan, state: State, run: Run) -> str | None:
    """Say why an ok run has no number for the search. None for a declared metric: the launch reports that anyway."""
    metric = plan.search and plan.search.metric
    if not metric or _is_declared(plan, metric):
        return None
    attempt = state.last(job_key(run.id, metric.stage))
    given = (attempt and attempt.metrics) or {}
    if metric.key not in given:
        return f"the stage '{metric.stage}' gave no '{metric.key}'. {suggest(metric.key, given)}"
    if isinstance(value := given[metric.key], int | float):
        return None
    return f"'{metric.key}' is {as_text(value)[:60]}, which is not a number."


def _is_declared(plan: Plan, metric: Declared) -> bool:
    return any(declared.name == metric.name for declared in plan.metrics)


def _value(plan: Plan, state: State, run: Run, metric: Declared) -> Any:
    attempt = state.last(job_key(run.id, metric.stage))
    if _is_declared(plan, metric):
        taken = value_of(attempt, metric.identity)
        return math.nan if taken.diverged else taken.value
    return ((attempt and attempt.metrics) or {}).get(metric.key)


def reuses_seeds(plan: Plan, state: State, runs: list[Run]) -> bool:
    """Tell whether a former winner has been confirmed on the seeds of these confirmation runs."""
    assert plan.search and plan.search.confirm
    names = [*plan.search.arms[0], *plan.search.confirm.lists]

    def sample(run: Run | RunRow) -> str:
        return canonical([run.search_index, run.repeat, *map(run.params.get, names)])

    former = (row for row in state.former.values() if row.phase == CONFIRM)
    used = {sample(row) for row in former if state.run_outcome(row)[0] == Status.OK}
    return any(sample(run) in used for run in runs)


def first_verdict(plan: Plan, state: State) -> dict[str, int]:
    """Return the `trials` and `searches` with which the folder first had a verdict; nothing if it has had none.

    `until_clear` allows for added searches, so those are then left out.
    """
    last = next((each["grid"]["search"] for each in state.launches[::-1] if "search" in each["grid"]), None)
    if not last or not plan.search:
        return {}
    budget = last.get("first_verdict") or {"trials": last["trials"], "searches": last.get("searches", 1)}
    confirmed = (row for row in state.grid if row.phase == CONFIRM and state.run_outcome(row)[0] == Status.OK)
    searches = {
        (canonical([*map(row.params.get, plan.search.arms[0])]), row.search_index) for row in confirmed
    }
    enough = min(_FEWEST_SEARCHES, last.get("searches", 1))
    judged = [count for count in Counter(arm for arm, _ in searches).values() if count >= enough]
    if "first_verdict" not in last and len(judged) < 2:
        return {}
    return {key: count for key, count in budget.items() if not (key == "searches" and plan.until_clear)}


def adds_searches_by_hand(plan: Plan, state: State) -> bool:
    """Tell whether this launch raises `searches` after a verdict could be seen."""
    earlier = (each["grid"].get("search", {}).get("searches", 1) for each in state.launches)
    return bool(
        plan.search and "searches" in first_verdict(plan, state) and plan.search.searches > max(earlier)
    )
