"""The runs of a search's trials and confirmations, and the trials that a journal has recorded."""

import itertools
from collections.abc import Collection

from sweeps.plan.trials import Trial
from sweeps.plan.unrecorded import by_old_mark
from sweeps.redaction import revealed
from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import id_at
from sweeps.spec.model import Plan, Run
from sweeps.spec.search.seeds import runs_in_search
from sweeps.spec.search.space import Outside
from sweeps.store.journal.state import RunRow, State
from sweeps.study import CONFIRM, REPEATS, SEARCH, SEARCHES
from sweeps.values import canonical


def trial_runs(plan: Plan, index: int, arm: Params, point: Params) -> list[Run]:
    """Return a point's runs in one search of an arm; none if it is filtered out."""
    assert plan.search
    choices, repeats = (arm | point | sample for sample in plan.search.samples), range(plan.grid.repeats)
    return [run for choice in choices for run in runs_in_search(plan, index, choice, repeats)]


def confirmation_runs(plan: Plan, index: int, arm: Params, trial: Trial, count: int) -> list[Run]:
    """Return a winner's runs. `count` is its number of samples, where `until_clear` adds to those."""
    assert plan.search and plan.search.confirm
    confirm, samples, until = plan.search.confirm, plan.search.samples, plan.until_clear
    lists = {REPEATS: list(confirm.repeat_numbers(plan.grid)), **confirm.lists}
    lists |= {until.over: until.values[:count]} if until and until.over != SEARCHES else {}
    repeats = lists.pop(REPEATS)
    fresh = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    pooled = {canonical(sample | seeds): sample | seeds for seeds in fresh for sample in samples}
    choices = (arm | trial.point | confirm.fixed | sample for sample in pooled.values())
    runs = (run for c in choices for run in runs_in_search(plan, index, c, repeats, filtered=False))
    return [run._replace(trial=trial.number, phase=CONFIRM) for run in runs]


def recorded_trials(plan: Plan, state: State) -> dict[tuple[int, str], list[tuple[int, Params]]]:
    """Return up to `trials` recorded (number, point) pairs that still fit the spec, by search and `canonical` arm."""
    search = plan.search
    assert search
    arms = {canonical(arm): arm for arm in search.arms}
    listed = set(map(canonical, search.points or ()))
    in_grid = {row.id for row in state.grid}
    rows = [row for row in (*state.grid, *state.former.values()) if row.phase == SEARCH]
    if by_mark := by_old_mark(plan.document) | {mark: text for text, mark in plan.grid.secrets.marks.items()}:
        rows = [row._replace(params=revealed(row.params, by_mark)) for row in rows]
    found: dict[tuple[int, str], dict[str, tuple[int, Params]]] = {}
    # Where the budget is too small for all, those that are in the grid stay there.
    for row in sorted(rows, key=lambda row: (row.id not in in_grid, row.trial)):
        params = plan.grid.implied | row.params
        arm = arms.get(canonical({name: params.get(name) for name in search.arms[0]}))
        if arm is not None and (point := _point_of(plan, arm, row, listed)) is not None:
            trials = found.setdefault((row.search_index, canonical(arm)), {})
            trials.setdefault(canonical(point), (row.trial or 0, point))
    return {
        key: sorted(list(trials.values())[: search.trials], key=lambda trial: trial[0])
        for key, trials in found.items()
    }


def _point_of(plan: Plan, arm: Params, row: RunRow, listed: Collection[str]) -> Params | None:
    """Return a recorded run's point, if it is in the space, and the run's other parameters are still the spec's."""
    search, params = plan.search, plan.grid.implied | row.params
    assert search
    try:
        point = search.space_of(arm).point(lambda each: each.dimension.adopt(params[each.name]))
        sample = {name: params[name] for name in search.samples[0]}
    except (KeyError, Outside):
        return None
    sample |= {name: params[name] for name in search.shift.names if row.search_index and name in params}
    is_listed = search.points is None or canonical(point) in listed
    is_same = is_listed and id_at(plan.grid, arm | point | sample, row.repeat) == row.id
    return point if is_same and trial_runs(plan, 0, arm, point) else None
