"""Checks a search's `confirm`."""

from typing import Any

from sweeps.spec.floats import keep_among_fractions
from sweeps.spec.grid.axes import Axis, Params, read_axis
from sweeps.spec.grid.expand import MOST_RUNS
from sweeps.spec.model import Confirm, Grid, Plan
from sweeps.spec.parameter_names import default_role, is_seed, is_surely_seed
from sweeps.spec.problems import Key, Problems
from sweeps.spec.search.space import Space
from sweeps.values import as_text, canonical
from sweeps.wording import suggest


def read_confirm(written: Params, plan: Plan, space: Space, problems: Problems) -> Confirm:
    key: Key
    grid, lists, fixed = plan.grid, {}, {}
    declared = plan.document.get("roles") or {}
    for name, value in written.items():
        if name == "repeats":
            continue
        key, axis = ("search", "confirm", name), next((a for a in grid.axes if name in a.keys), None)
        is_list = isinstance(value, list) or is_surely_seed(name) or plan.roles.get(name) == "seed"
        if name in space or name in grid.derive:
            problems.error(key, "the winner has its own value for this. Remove it here.")
        elif axis and (axis.labels or axis.keys != [axis.name] or not is_list):
            problems.error(key, f"this would change the axis '{axis.name}'. List fresh seeds here.")
        elif not axis and name not in grid.constants and not (is_list and is_seed(name)):
            problems.error(key, f"unknown parameter. {suggest(name, [*grid.constants, 'seed', 'repeats'])}")
        elif is_list:
            lists[name] = _fresh(key, value, axis, grid, problems)
        else:
            fixed[name] = value
    has_seeds = any(declared.get(name, default_role(name)) == "seed" for name in lists)
    key, is_sound = ("search", "confirm"), not any(k[:1] == ("search",) for k in problems.faulty)
    if is_sound and not lists and "repeats" not in written:
        problems.error(key, "give fresh seeds, as in {seed: [100, 101, 102]}, or `repeats`.")
    elif is_sound and not has_seeds:
        _check_without_fresh_seeds(lists, plan, problems)
    confirm = Confirm(lists, fixed, int(written.get("repeats", grid.repeats)))
    if confirm.size > MOST_RUNS:
        problems.error(key, f"this makes {confirm.size:,} runs; the limit is {MOST_RUNS:,}.")
    return confirm


def _check_without_fresh_seeds(lists: Params, plan: Plan, problems: Problems) -> None:
    """Report a `confirm` without fresh seeds: under the seeds that it won with, a winner is as lucky as it was."""
    key, fix = ("search", "confirm"), "Add fresh ones, as in {}: [100, 101, 102]."
    seeds = [name for name, role in plan.roles.items() if role == "seed" and name not in lists]
    if axes := [name for name in seeds if name not in plan.grid.constants]:
        problems.error(key, f"this would use the search's own seeds again. {fix.format(axes[0])}")
    elif seeds:
        problems.warn(
            key, f"this keeps the search's seed, which confirms only a time. {fix.format(seeds[0])}"
        )
    elif lists:
        problems.warn(key, f"the values of '{next(iter(lists))}' are pooled as if they were fresh seeds.")


def _fresh(key: Key, written: Any, axis: Axis | None, grid: Grid, problems: Problems) -> list[Any]:
    """Return the values of one parameter for the confirmation. The search must not have seen any."""
    name = str(key[-1])
    try:
        if not isinstance(written, list) or not written:
            raise ValueError("this must be a list of at least one value, such as [100, 101, 102].")
        keep_among_fractions(points := read_axis(name, written).points())
    except ValueError as error:
        problems.error(key, str(error))
        return []
    searched = map(axis.point, range(min(axis.size, MOST_RUNS))) if axis else [grid.implied | grid.params]
    seen = {canonical(point[name]) for point in searched if name in point}
    if again := [as_text(point[name]) for point in points if canonical(point[name]) in seen]:
        problems.error(
            key, f"the search uses {again[0]} too, and so its winner is lucky there. Take another."
        )
    return [point[name] for point in points]
