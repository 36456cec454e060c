"""Checks `search`, and works out its arms."""

import itertools
import math
from dataclasses import replace

from sweeps.metrics.declared import Declared
from sweeps.spec.grid.axes import Params, read_axis
from sweeps.spec.grid.expand import MOST_RUNS, choices_of
from sweeps.spec.grid.grid_keys import check_name
from sweeps.spec.grid.roles import is_pooled
from sweeps.spec.inherited import Inherited
from sweeps.spec.lint.habits import warn_of_text_values
from sweeps.spec.model import Grid, Halving, Plan, Search
from sweeps.spec.parameter_names import is_surely_seed
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.spec.search.arms import with_probes
from sweeps.spec.search.confirm import read_confirm
from sweeps.spec.search.seeds import seed_shift, warn_of_shared_seeds
from sweeps.spec.search.space import Choice, Space, read_dimension, size_of
from sweeps.study import SEARCHES
from sweeps.values import canonical
from sweeps.wording import suggest

DEFAULT_SEARCHES = 5  # where arms are compared


def read_search(plan: Plan, known: list[str], inherited: Inherited, problems: Problems) -> Search | None:
    """Check and return the search of a plan that has no runs yet; None if a problem was found."""
    keys, grid, errors_before = plan.document["search"], plan.grid, len(problems.errors)
    method = keys.get("method", "tpe")
    space = _space(keys.get("space", {}), grid, known, problems)
    confirm = read_confirm(keys["confirm"], plan, space, problems) if "confirm" in keys else None
    metric = _objective(keys, method, plan, problems)
    _check_method(keys, method, space, problems)
    _check_the_rest(plan, method, problems)
    if len(problems.errors) > errors_before:
        return None

    pooled = [axis for axis in grid.axes if is_pooled(axis, plan.roles)]
    listed = [] if space else [axis for axis in grid.axes if plan.roles[axis.keys[0]] == "factor"]
    arm_axes = [axis for axis in grid.axes if axis not in (*pooled, *listed)]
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
        stop_early=_halving(keys["stop_early"], inherited.after) if "stop_early" in keys else None,
        confirm=confirm,
    )
    if not search.space:
        problems.error(("search",), "there is nothing to search. Add a `space`, or axes to the `grid`.")
        return None
    try:
        return _with_searches(with_probes(search, plan, problems), plan, inherited, problems)
    except BadValue as error:
        problems.error(error.key, str(error))
        return None


def _with_searches(search: Search, plan: Plan, inherited: Inherited, problems: Problems) -> Search:
    """Settle how many searches each arm gets, and how their seeds differ. Raises BadValue."""
    adds_searches = plan.document.get("until_clear", {}).get("over") == SEARCHES
    default = DEFAULT_SEARCHES if search.confirm and len(search.arms) > 1 else 1
    default = 1 if inherited.one_search and not adds_searches else default
    count = int(plan.document["search"].get("searches", default))
    search = replace(search, searches=count, shift=seed_shift(plan, search))
    if (total := count * search.runs_in_each(plan.grid)) > MOST_RUNS:
        fix = "Lower `searches` or `trials`" if count > 1 else "Lower `trials`, or confirm on fewer seeds"
        raise BadValue(("search",), f"this makes {total:,} runs; the limit is {MOST_RUNS:,}. {fix}.")
    if count > 1 or adds_searches:
        warn_of_shared_seeds(plan, search, problems)
    return search


def _space(written: Params, grid: Grid, known: list[str], problems: Problems) -> Space:
    space = {}
    owners = {name: axis.name for axis in grid.axes for name in (*axis.keys, *axis.sets)}
    for name, definition in written.items():
        check_name(key := ("search", "space", name), name, problems)
        warn_of_text_values(key, definition, known, problems)
        if is_surely_seed(name):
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
    """Return a space with the values that each parameter has in these points."""
    found = {name: {canonical(p[name]): p[name] for p in points} for name in next(iter(points), ())}
    return {name: Choice(list(values.values()), [1] * len(values)) for name, values in found.items()}


def _halving(keys: Params, default_after: float | None) -> Halving:
    keep = keys.get("keep", 1 / 3)
    factor = round(1 / keep) if abs(round(1 / keep) * keep - 1) < 0.025 else 1 / keep  # 0.33 means a third
    return Halving(keys.get("by"), keys.get("after", default_after), factor)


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
    """Return the declared metric of that name, or `<stage>.<metric>` as if it had been declared under that name."""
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
    """Report the keys of a spec that make no sense for runs that are drawn as the sweep goes."""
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
        key = ("stages", stage.name)
        if key not in problems.faulty and any(name.startswith("reference.") for name in stage.placeholders):
            message = "in a search `reference` names the baseline arm, so no run has a reference's folder."
            problems.error(key, message)


def check_sharing(plan: Plan, problems: Problems) -> None:
    for earlier, stage in itertools.pairwise(plan.stages):
        if earlier.per is None and stage.per is not None:
            problems.error(
                ("stages", stage.name, "per"),
                "this would wait for runs that are yet to be drawn. Put shared stages first, or use `summary`.",
            )


def for_checks(plan: Plan, problems: Problems) -> Plan:
    """Return the plan as a grid of its probes, in which all that a search varies is an axis."""
    assert plan.search
    confirm, axes = plan.search.confirm, list(plan.grid.axes)
    for section, names in (("space", plan.search.space), ("confirm", confirm.lists if confirm else {})):
        for name in (name for name in names if not any(name in axis.keys for axis in axes)):
            axes.append(read_axis(name, [0, 1]))
            problems.aliases["grid", name] = ("search", section, name)
    return replace(plan, runs=plan.search.probes, grid=replace(plan.grid, axes=axes))
