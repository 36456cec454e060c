"""Tries points of the space in each arm, to learn what `where` and `exclude` leave of it."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import runs_at
from sweeps.spec.model import Plan, Run, Search
from sweeps.spec.problems import BadValue, Problems
from sweeps.values import canonical

_TRIES = 100_000  # an arm in which `where` and `exclude` leave none of this many points is left out
_MOST_COUNTED = 20_000  # points that are put through the filters to count an arm's


def with_probes(search: Search, plan: Plan, problems: Problems) -> Search:
    """Return the search less its wholly excluded arms, with `probes` and `sizes`. Raises BadValue if no arm is left."""
    arms, probes = [], []
    for arm in search.arms:
        found = list(_runs_of(search, plan, arm, search.points or search.space_of(arm).extremes()))
        if found := found or list(itertools.islice(_runs_of(search, plan, arm, _any(search, plan, arm)), 1)):
            arms.append(arm)
            probes += found
    if not arms:
        rare = f", or fewer than one in {_TRIES:,}: tune differences or ratios, and `derive` the values"
        is_sampled = _tries(search, plan) == _TRIES and any(
            (space.size or math.inf) > _TRIES for space in search.spaces.values()
        )
        key = "where" if plan.grid.where else "exclude"
        raise BadValue((key,), f"this leaves no point of the search{rare * is_sampled}.")
    reference = plan.grid.reference or {}
    choices = (
        arm | sample
        for arm in arms
        for sample in search.samples[: 1 if reference.keys() <= arm.keys() else None]
    )
    is_baseline = (
        all(canonical(each.get(k)) == canonical(v) for k, v in reference.items()) for each in choices
    )
    if not any(is_baseline):
        problems.error(
            ("reference",), "in a search this names the baseline arm, but no arm has these values."
        )
    sizes = [(arm, size) for arm in arms if (size := _small_size(search, plan, arm))]
    return replace(search, arms=arms, probes=probes, sizes=sizes)


def _runs_of(search: Search, plan: Plan, arm: Params, points: Iterable[Params]) -> Iterator[Run]:
    choices = (arm | point | sample for point in points for sample in search.samples)
    return (run for choice in choices for run in runs_at(plan.grid, plan.name, choice, [0]))


def _small_size(search: Search, plan: Plan, arm: Params) -> int | None:
    """Return how many points the arm has, if it is known that its trials cover them all."""
    size = len(search.points) if search.points else search.space_of(arm).size
    if size and (plan.grid.where or plan.grid.exclude):
        if size > _MOST_COUNTED:
            return None
        points = search.points or map(search.space_of(arm).nth, range(size))
        allowed = (point for point in points if any(_runs_of(search, plan, arm, [point])))
        try:
            size = len(list(itertools.islice(allowed, search.trials + 1)))
        except BadValue:  # the launch says so if it draws that point
            return None
    return size if size and size <= search.trials else None


def _tries(search: Search, plan: Plan) -> int:
    """Return how many points to try in an arm. None are needed where the filters look only at its axes."""
    grid = plan.grid
    names = set(grid.where.names if grid.where else ()).union(*grid.exclude)
    return 0 if names.isdisjoint([*search.space, *grid.derive]) else _TRIES


def _any(search: Search, plan: Plan, arm: Params) -> Iterator[Params]:
    space, share = search.space_of(arm), random.Random(0).random
    if search.points or not _tries(search, plan):
        return iter(())
    if space.size and (space.size <= _TRIES or search.method == "grid"):
        return map(space.nth, range(space.size))
    return (space.point(lambda each: each.dimension.at(share())) for _ in range(_TRIES))
