"""Keeps a spec's searches apart: each has seeds of its own, or else repeat numbers of its own."""

import itertools
from collections.abc import Collection, Iterable
from typing import Any

from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import params_at, runs_at
from sweeps.spec.model import Plan, Run, Search, SeedShift
from sweeps.spec.parameter_names import is_seed, is_surely_seed
from sweeps.spec.problems import Problems
from sweeps.spec.schema import MOST_SEARCHES
from sweeps.values import as_text

_STRIDE = 1000


def runs_in_search(
    plan: Plan, index: int, choice: Params, repeats: Iterable[int], *, filtered: bool = True
) -> list[Run]:
    """Return a point's runs in the search `index`. Filters see the seeds as written. Raises BadValue."""
    assert plan.search
    grid, (names, stride) = plan.grid, plan.search.shift
    if index:
        if filtered and not runs_at(grid, plan.name, choice, [0]):
            return []
        params, offset = params_at(grid, choice), index * stride
        seeds = {name: params[name] + offset for name in names if type(params.get(name)) is int}
        choice, repeats = choice | seeds, repeats if seeds else [repeat + offset for repeat in repeats]
    runs = runs_at(grid, plan.name, choice, repeats, filtered=filtered and not index)
    return [run._replace(search_index=index) for run in runs]


def seed_shift(plan: Plan, search: Search) -> SeedShift:
    """Choose the least stride of 1,000, 10,000, ... at which no search has a seed or repeat number of another."""
    seeds, confirm = _seed_values(plan, search), search.confirm
    numbers = [{value for value in values if type(value) is int} for values in seeds.values()]
    repeats = plan.grid.repeats + (confirm.repeats if confirm else 0)
    stride = _STRIDE
    while stride < repeats or any(_collide(values, stride) for values in numbers):
        stride *= 10
    return SeedShift(tuple(seeds), stride)


def warn_of_shared_seeds(plan: Plan, search: Search, problems: Problems) -> None:
    for name, values in _seed_values(plan, search).items():
        if odd := [value for value in values if value is not None and type(value) is not int]:
            problems.warn(
                ("search", "searches"),
                f"all searches share {name}={as_text(odd[0])[:60]}, as only an integer can be counted on from. "
                "The interval then leaves out that seed's luck. Use integers.",
            )


def _collide(seeds: Collection[int], stride: int) -> bool:
    """Tell whether two searches could share a seed, however many there are: adding some must not change the stride."""
    ordered = sorted(seeds, key=lambda seed: (seed % stride, seed))
    gaps = (later - earlier for earlier, later in itertools.pairwise(ordered))
    return any(gap % stride == 0 and gap < stride * MOST_SEARCHES for gap in gaps)


def _seed_values(plan: Plan, search: Search) -> dict[str, list[Any]]:
    """Return the seeds that a search shifts, each with all its values in the trials and the confirmation."""
    grid, written, confirm = plan.grid, plan.document.get("roles") or {}, search.confirm
    names = [name for name, role in plan.roles.items() if role == "seed" and name not in grid.labels]
    for axis in grid.axes:
        # Beside a seed in a `zip`, a size or a path only goes along with it.
        if plain := {key for key in axis.keys if is_seed(key) or key in written}:
            names = [name for name in names if name in plain or name not in axis.keys]
        is_seed_axis = plan.roles[axis.keys[0]] == "seed"
        names += filter(is_seed if is_seed_axis else is_surely_seed, axis.sets)
    labelled = [values for axis in grid.axes for values in axis.labels.values()]
    places = [*search.samples, *labelled]
    found = {}
    for name in (name for name in names if name not in search.space):
        default = [] if name in search.samples[0] else [grid.implied | grid.params]
        found[name] = [place[name] for place in (*default, *places) if name in place]
        found[name] += confirm.lists.get(name, []) if confirm else []
    return found
