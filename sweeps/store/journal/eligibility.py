"""Which of a search's trials may win: those that meet `require`, and that began within `time`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sweeps.expressions import parsed
from sweeps.store.journal.declared_values import is_metric, value_named
from sweeps.store.journal.state import RunRow, State
from sweeps.study import SEARCH, MetricRecord, Study
from sweeps.values import canonical

TrialRun = tuple[
    Mapping[str, Any], Callable[[str], str]
]  # its parameters, and the key of its job for a stage


def meets(state: State, require: str, metrics: Mapping[str, MetricRecord], runs: Sequence[TrialRun]) -> bool:
    """Tell whether `require` holds for the metrics' means over these runs. A missing or NaN value makes it False."""
    condition, values = parsed(require), dict(runs[0][0])
    for name in condition.names - values.keys():
        if is_metric(state, metrics, name):
            taken = (value_named(state, metrics, name, *run) for run in runs)
            found = [math.nan if diverged else value for value, diverged in taken]
            if not all(isinstance(value, int | float) and not math.isnan(value) for value in found):
                return False
            values[name] = sum(found) / len(found)
    try:
        return bool(condition.or_else(True, values, condition.names))
    except ValueError:
        return False


def seconds_spent(state: State, jobs: Iterable[str]) -> float:
    """Return the seconds of the attempts that these jobs' present results rest on."""
    histories = (state.jobs[key] for key in set(jobs) if key in state.jobs)
    return math.fsum(
        a.seconds or 0 for history in histories for a in history.attempts[history.superseded() :]
    )


def in_time(seconds: Iterable[float], budget: float | None) -> int:
    """Return how many of a search's trials would have begun within the budget, had they run one after another."""
    count, spent = 0, 0.0
    for each in seconds:
        if budget is not None and spent >= budget:
            break
        count, spent = count + 1, spent + each
    return count


def eligible_runs(state: State, study: Study, runs: list[RunRow]) -> list[bool | None]:
    """Return for each run whether its trial is within `time` and meets `require`; None if in no trial of the grid."""
    search, metrics = study["search"], {each["name"]: each for each in study.get("metrics", ())}
    searches: dict[tuple[str, int], dict[int, list[RunRow]]] = {}
    for run in (run for run in state.grid if run.phase == SEARCH):
        trials = searches.setdefault(
            (canonical([*map(run.params.get, search["arms"])]), run.search_index), {}
        )
        trials.setdefault(run.trial or 0, []).append(run)
    found: dict[str, bool] = {}
    for trials in searches.values():
        ordered = [trials[number] for number in sorted(trials)]
        jobs = ([run.key(stage) for run in trial for stage in search["stages"]] for trial in ordered)
        count = in_time((seconds_spent(state, keys) for keys in jobs), search["time"])
        for place, trial in enumerate(ordered):
            own, require = [(run.params, run.key) for run in trial], search["require"]
            may_win = place < count and (not require or meets(state, require, metrics, own))
            found |= {run.id: may_win for run in trial}
    return [found.get(run.id) for run in runs]
