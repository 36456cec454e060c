"""Checks `search`, and works out its arms."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweeps.metrics.declared import Declared
from sweeps.spec.axes import Axis, Params, read_axis
from sweeps.spec.expand import MOST_RUNS, choices_of, runs_at
from sweeps.spec.floats import keep_among_fractions
from sweeps.spec.grid import check_name
from sweeps.spec.lint import warn_of_text_values
from sweeps.spec.model import Confirm, Grid, Halving, Plan, Run, Search
from sweeps.spec.names import is_seed
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.spec.space import Choice, Space, nth_point, read_dimension, size_of
from sweeps.values import as_text, canonical
from sweeps.wording import suggest

_TRIES = 2000  # an arm in which `where` and `exclude` leave none of this many points is left out


def read_search(plan: Plan, known: list[str], problems: Problems) -> Search | None:
    """For a plan that has no runs yet. None if a problem was found."""
    keys, grid, errors_before = plan.document["search"], plan.grid, len(problems.errors)
    method = keys.get("method", "tpe")
    space = _space(keys.get("space", {}), grid, known, problems)
    confirm = _confirm(keys["confirm"], grid, space, problems) if "confirm" in keys else None
    metric = _objective(keys, method, plan, problems)
    _check_method(keys, method, space, problems)
    _check_the_rest(plan, method, problems)
    if len(problems.errors) > errors_before:
        return None

    varied = confirm.lists if confirm else {}
    pooled = [a for a in grid.axes if a.name in varied or all(map(is_seed, a.keys))]
    others = [axis for axis in grid.axes if axis not in pooled]
    arm_axes, listed = (others, []) if space else ([], others)
    size = size_of(space) if space else math.prod(axis.size for axis in listed)
    trials = min(int(keys.get("trials", size)), size or MOST_RUNS + 1)
    count = trials * math.prod(axis.size for axis in (*arm_axes, *pooled)) * grid.repeats
    if max(count, size or 0 if method == "grid" else 0) > MOST_RUNS:
        problems.error(("search",), f"this makes more runs or grid points than the limit of {MOST_RUNS:,}.")
        return None
    points = list(choices_of(replace(grid, axes=listed), problems)) if listed else None
    search = Search(
        space=space or _values_in(points or []),
        points=points,
        arms=list(choices_of(replace(grid, axes=arm_axes), problems)),
        samples=list(choices_of(replace(grid, axes=pooled), problems)),
        metric=metric,
        method=method,
        trials=trials,
        seed=int(keys.get("seed", 0)),
        stop_early=_halving(keys["stop_early"]) if "stop_early" in keys else None,
        confirm=confirm,
    )
    if not search.space:
        problems.error(("search",), "there is nothing to search. Add a `space`, or axes to the `grid`.")
        return None
    try:
        return _with_probes(search, plan, problems)
    except BadValue as error:
        problems.error(error.key, str(error))
        return None


def _space(written: Params, grid: Grid, known: list[str], problems: Problems) -> Space:
    space = {}
    owners = {name: axis.name for axis in grid.axes for name in (*axis.keys, *axis.sets)}
    for name, definition in written.items():
        check_name(key := ("search", "space", name), name, problems)
        warn_of_text_values(key, definition, known, problems)
        if is_seed(name):
            problems.warn(key, "a seed that is searched only finds lucky runs. Make it an axis of `grid`.")
        if name in owners or name in grid.derive:
            setter = f"the axis '{owners[name]}'" if name in owners else "`derive`"
            problems.error(key, f"{setter} sets this parameter too. Keep one of the two.")
        try:
            space[name] = read_dimension(name, definition)
        except ValueError as error:
            problems.error(key, str(error))
    return space


def _values_in(points: list[Params]) -> Space:
    """For each parameter of these points, the values that it has."""
    found = {name: {canonical(p[name]): p[name] for p in points} for name in next(iter(points), ())}
    return {name: Choice(list(values.values()), [1] * len(values)) for name, values in found.items()}


def _halving(keys: Params) -> Halving:
    keep = keys.get("keep", 1 / 3)
    factor = round(1 / keep) if abs(round(1 / keep) * keep - 1) < 0.025 else 1 / keep  # 0.33 means a third
    return Halving(keys.get("by"), keys.get("after", 1), factor)


def _confirm(written: Params, grid: Grid, space: Space, problems: Problems) -> Confirm:
    lists, fixed = {}, {}
    for name, value in written.items():
        if name == "repeats":
            continue
        key, axis = ("search", "confirm", name), next((a for a in grid.axes if name in a.keys), None)
        is_list = isinstance(value, list) or is_seed(name)
        if name in space or name in grid.derive:
            problems.error(key, "the winner has its own value for this. Remove it here.")
        elif axis and (axis.labels or axis.keys != [axis.name] or not is_list):
            problems.error(key, f"this would change the axis '{axis.name}'. List fresh seeds here.")
        elif not axis and name not in grid.constants and not is_seed(name):
            problems.error(key, f"unknown parameter. {suggest(name, [*grid.constants, 'seed', 'repeats'])}")
        elif is_list:
            lists[name] = _fresh(key, value, axis, grid, problems)
        else:
            fixed[name] = value
    if not lists and "repeats" not in written and not any(k[:1] == ("search",) for k in problems.faulty):
        problems.error(
            ("search", "confirm"), "give fresh seeds, as in {seed: [100, 101, 102]}, or `repeats`."
        )
    elif not any(map(is_seed, written)) and not any(k[:1] == ("search",) for k in problems.faulty):
        _check_without_fresh_seeds(lists, grid, problems)
    confirm = Confirm(lists, fixed, int(written.get("repeats", grid.repeats)))
    if confirm.size > MOST_RUNS:
        problems.error(
            ("search", "confirm"), f"this makes {confirm.size:,} runs; the limit is {MOST_RUNS:,}."
        )
    return confirm


def _check_without_fresh_seeds(lists: Params, grid: Grid, problems: Problems) -> None:
    """Under the seeds that it won with, a winner is as lucky as it was."""
    key, fix = ("search", "confirm"), "Add fresh ones, as in {}: [100, 101, 102]."
    if axes := [name for axis in grid.axes for name in axis.keys if is_seed(name)]:
        problems.error(key, f"this would use the search's own seeds again. {fix.format(axes[0])}")
    elif seeds := sorted(filter(is_seed, grid.constants)):
        problems.warn(
            key, f"this keeps the search's seed, which confirms only a time. {fix.format(seeds[0])}"
        )
    elif lists:
        problems.warn(key, f"the values of '{next(iter(lists))}' are pooled as if they were fresh seeds.")


def _fresh(key: Key, written: Any, axis: Axis | None, grid: Grid, problems: Problems) -> list[Any]:
    """The values of one parameter for the confirmation. The search must not have seen any."""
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


def _objective(keys: Params, method: str, plan: Plan, problems: Problems) -> Declared | None:
    if "metric" not in keys:
        users = [f"`{key}`" for key in ("stop_early", "confirm", "goal") if key in keys]
        if users := users + [f"the method {method}"] * (method in ("tpe", "gp")):
            problems.error(("search",), f"{users[0]} needs a `metric`, such as `metric: train.val_loss`.")
        return None
    if not (metric := metric_named(key := ("search", "metric"), keys["metric"], plan, problems)):
        return None
    if any(stage.name == metric.stage and stage.per is not None for stage in plan.stages):
        problems.error(key, f"runs share the stage '{metric.stage}', so it cannot rank them.")
    if not metric.goal and "goal" not in keys:
        problems.error(key, "say which way is better: add `goal: min` or `goal: max` beside it.")
    elif metric.goal and keys.get("goal", metric.goal) != metric.goal:
        problems.error(
            ("search", "goal"), f"'{metric.name}' is declared with the goal {metric.goal}. Keep one."
        )
    return metric._replace(goal=metric.goal or keys.get("goal"))


def metric_named(key: Key, name: str, plan: Plan, problems: Problems) -> Declared | None:
    """A declared metric, or `<stage>.<metric>` as if it had been declared under that name."""
    declared, stages = {metric.name: metric for metric in plan.metrics}, [s.name for s in plan.stages]
    stage, _, rest = name.partition(".")
    if name in declared or (stage in stages and rest):
        return declared.get(name) or Declared(name, stage, rest)
    if name not in (plan.document.get("metrics") or ()):  # else what is wrong with it has been said
        names = [*declared, *(f"{other}.{rest or name}" for other in stages)]
        problems.error(key, f"this is neither a declared metric nor <stage>.<metric>. {suggest(name, names)}")
    return None


def _check_method(keys: Params, method: str, space: Space, problems: Problems) -> None:
    if method == "grid":
        for name in (name for name, dimension in space.items() if not dimension.size):
            problems.error(
                ("search", "space", name), "the method grid needs a list, or a range with a `step`."
            )
        return
    if "space" not in keys:
        problems.error(("search",), "`space` is missing. To try the points of `grid`, write `method: grid`.")
    if "trials" not in keys:
        problems.error(("search",), "`trials` is missing: how many points to try in each arm.")


def _check_the_rest(plan: Plan, method: str, problems: Problems) -> None:
    """The keys of a spec that make no sense for runs that are drawn as the sweep goes."""
    document = plan.document
    if document.get("include"):
        problems.error(("include",), "a search draws its own points. Remove `include`.")
    orders = ("listed", "shuffled") if method == "grid" else ()
    if "cost" in document or ("order" in document and document["order"] not in orders):
        problems.error(
            ("cost" if "cost" in document else "order",),
            "trials run as they are drawn. Only the method grid takes an `order`: listed or shuffled.",
        )
    check_sharing(plan, problems)
    for stage in plan.stages:
        if ("stages", stage.name) not in problems.faulty and any(
            name.startswith("reference.") for name in stage.placeholders
        ):
            problems.error(
                ("stages", stage.name),
                "in a search `reference` names the baseline arm, so no run has a reference's folder.",
            )


def check_sharing(plan: Plan, problems: Problems) -> None:
    for earlier, stage in itertools.pairwise(plan.stages):
        if earlier.per is None and stage.per is not None:
            problems.error(
                ("stages", stage.name, "per"),
                "this would wait for runs that are yet to be drawn. Put shared stages first, or use `summary`.",
            )


def _with_probes(search: Search, plan: Plan, problems: Problems) -> Search:
    """The search without the arms that are wholly excluded, and with a few runs of each of the others."""

    def runs_of(arm: Params, points: Iterator[Params]) -> Iterator[Run]:
        choices = (arm | point | sample for point in points for sample in search.samples)
        return (run for choice in choices for run in runs_at(plan.grid, plan.name, choice, [0]))

    arms, probes = [], []
    for arm in search.arms:
        if found := list(runs_of(arm, _extremes(search))) or list(
            itertools.islice(runs_of(arm, _any(search)), 1)
        ):
            arms.append(arm)
            probes += found
    if not arms:
        raise BadValue(("where" if plan.grid.where else "exclude",), "this leaves no point of the search.")
    reference = plan.grid.reference or {}
    if reference and not any(
        all(canonical(a.get(k)) == canonical(v) for k, v in reference.items()) for a in arms
    ):
        problems.error(
            ("reference",), "in a search this names the baseline arm, but no arm has these values."
        )
    return replace(search, arms=arms, probes=probes)


def _extremes(search: Search) -> Iterator[Params]:
    if search.points:
        yield from search.points
        return
    yield (usual := {name: dimension.extremes()[0] for name, dimension in search.space.items()})
    for name, dimension in search.space.items():
        yield from (usual | {name: value} for value in dimension.extremes()[1:])


def _any(search: Search) -> Iterator[Params]:
    size, share = size_of(search.space), random.Random(0).random
    if search.points:
        return iter(())
    if size and (size <= _TRIES or search.method == "grid"):
        return (nth_point(search.space, index) for index in range(size))
    return ({name: d.at(share()) for name, d in search.space.items()} for _ in range(_TRIES))


def for_checks(plan: Plan, problems: Problems) -> Plan:
    """The plan as a grid of its probes, in which all that a search varies is an axis."""
    assert plan.search
    confirm, axes = plan.search.confirm, list(plan.grid.axes)
    for section, names in (("space", plan.search.space), ("confirm", confirm.lists if confirm else {})):
        for name in (name for name in names if not any(name in axis.keys for axis in axes)):
            axes.append(read_axis(name, [0, 1]))
            problems.aliases["grid", name] = ("search", section, name)
    return replace(plan, runs=plan.search.probes, grid=replace(plan.grid, axes=axes))
