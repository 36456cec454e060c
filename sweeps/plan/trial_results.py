"""What the journal says of a trial."""

import functools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from sweeps.plan.draws import STARTUP
from sweeps.plan.jobs import build_jobs
from sweeps.plan.trials import FAILED, Result, Trial, score_of
from sweeps.spec.model import Plan, Run
from sweeps.spec.stages.resolve import unit_of
from sweeps.status import Status
from sweeps.store.journal.declared_values import value_named
from sweeps.store.journal.eligibility import TrialRun, meets, seconds_spent
from sweeps.store.journal.state import RunRow, State, job_key
from sweeps.study import CONFIRM
from sweeps.values import as_text, canonical
from sweeps.wording import suggest

_FEWEST_SEARCHES = 3  # for an interval


def key_of(plan: Plan, run: Run, stage: str) -> str:
    found = next((each for each in plan.stages if each.name == stage), None)
    return job_key(unit_of(plan.grid, found, run).id if found else run.id, stage)


def own_keys(plan: Plan, runs: list[Run]) -> list[str]:
    """Return the keys of the jobs that these runs share with no other trial's."""
    stages = [s for s in plan.stages if s.per is None or (plan.search and s.name in plan.search.stages)]
    return list(dict.fromkeys(job_key(unit_of(plan.grid, s, run).id, s.name) for run in runs for s in stages))


def judged_job(plan: Plan, trial: Trial) -> str:
    """Return the job by whose rows a trial is stopped early."""
    assert plan.search and plan.search.metric
    return key_of(plan, trial.runs[0], plan.search.metric.stage)


def finished_in_order(plan: Plan, state: State, trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials whose judged job is ok, in the order in which the journal saw those end."""
    attempts = ((trial, state.last(judged_job(plan, trial))) for trial in trials)
    places = {trial: last.end_place for trial, last in attempts if last and last.status == Status.OK}
    return sorted(places, key=places.__getitem__)


def statuses_of(plan: Plan, state: State, trial: Trial) -> set[Status]:
    return {state.outcome(key)[0] for key in own_keys(plan, trial.runs)}


def result_of(plan: Plan, state: State, trial: Trial) -> Result | None:
    """Return a scored trial's result: `FAILED` if it cannot win, but None if it is merely pending or cancelled."""
    if trial.mean is not None:
        return Result(trial.mean)
    is_open = statuses_of(plan, state, trial) & {Status.PENDING, Status.CANCELLED}
    return None if is_open and not _has_failed(plan, state, trial) else FAILED


def obstacle(plan: Plan, state: State, trials: list[Trial], latest: Trial) -> str | None:
    """Say why, after `latest` has failed, an arm would waste its budget by drawing more; None if it would not."""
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


def score(plan: Plan, state: State, trial: Trial) -> None:
    """Set a trial's `seconds`, and its `mean` if it can win: its runs are ok and finite, and it meets `require`."""
    assert plan.search
    trial.seconds, trial.mean = seconds_spent(state, own_keys(plan, trial.runs)), None
    metric = plan.search.metric
    if (
        metric
        and statuses_of(plan, state, trial) == {Status.OK}
        and not misses_requirement(plan, state, trial)
    ):
        found = (
            value_named(state, plan.metric_records, metric.name, *run) for run in _as_recorded(plan, trial)
        )
        scores = [score_of(math.nan if diverged else value, metric.goal) for value, diverged in found]
        mean = sum(each / len(scores) for each in scores)
        trial.mean = mean if math.isfinite(mean) else None


def misses_requirement(plan: Plan, state: State, trial: Trial) -> bool:
    """Tell whether a trial has ended ok, and does not meet the search's `require`."""
    if not (plan.search and plan.search.require) or statuses_of(plan, state, trial) != {Status.OK}:
        return False
    return not meets(state, plan.search.require.text, plan.metric_records, _as_recorded(plan, trial))


def _as_recorded(plan: Plan, trial: Trial) -> list[TrialRun]:
    return [(run.params, functools.partial(key_of, plan, run)) for run in trial.runs]


def missing_metric(plan: Plan, state: State, run: Run) -> str | None:
    """Say why an ok run has no number for a <stage>.<metric> of the search or `require`; else None."""
    assert plan.search
    names = [leaf.name for leaf in plan.search.metric.leaves] if plan.search.metric else []
    names += sorted(plan.search.require.names) if plan.search.require else []
    for stage, _, key in (
        name.partition(".") for name in names if name not in {*run.params, *plan.grid.drawn}
    ):
        if not any(key and each.name == stage for each in plan.stages):
            continue
        attempt = state.last(key_of(plan, run, stage))
        given = {"wall_seconds": attempt.seconds, **(attempt.metrics or {})} if attempt else {}
        if key not in given:
            return f"the stage '{stage}' gave no '{key}'. {suggest(key, given.keys() - {'wall_seconds'})}"
        if not isinstance(given[key], int | float):
            return f"'{key}' is {as_text(given[key])[:60]}, which is not a number."
    return None


def reuses_seeds(plan: Plan, state: State, runs: list[Run]) -> bool:
    """Tell whether a former winner has an ok confirmation run on the seeds of any of these runs."""
    assert plan.search and plan.search.confirm
    names = [*plan.search.arms[0], *plan.search.confirm.lists]

    def sample(run: Run | RunRow) -> str:
        return canonical([run.search_index, run.repeat, *map(run.params.get, names)])

    former = (row for row in state.former.values() if row.phase == CONFIRM)
    used = {sample(row) for row in former if state.run_outcome(row)[0] == Status.OK}
    return any(sample(run) in used for run in runs)


def first_verdict(plan: Plan, state: State) -> dict[str, int]:
    """Return the `trials`, `searches` and any `time` of the folder's first verdict; empty if it has had none.

    `until_clear` allows for added searches, so those are then left out.
    """
    last = next((each["grid"]["search"] for each in state.launches[::-1] if "search" in each["grid"]), None)
    if not last or not plan.search:
        return {}
    budget = last.get("first_verdict") or {"trials": last["trials"], "searches": last.get("searches", 1)}
    if "first_verdict" not in last and (time := last.get("time")):
        budget["time"] = math.ceil(time)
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
