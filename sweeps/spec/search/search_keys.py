"""Checks `search`, and works out its arms."""

import contextlib
import itertools
import math
from dataclasses import replace

from sweeps.metrics.declared import Declared
from sweeps.spec.grid.axes import Params, read_axis
from sweeps.spec.grid.expand import MOST_RUNS, choices_of
from sweeps.spec.grid.roles import is_pooled
from sweeps.spec.inherited import Inherited
from sweeps.spec.metric_keys import read_formula
from sweeps.spec.model import ENDLESS, Halving, Plan, Search
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.spec.search.arm_space import MOST_LISTED, Range
from sweeps.spec.search.arms import with_probes
from sweeps.spec.search.confirm import read_confirm
from sweeps.spec.search.ranges import read_ranges, spaces_of, starts_of
from sweeps.spec.search.seeds import seed_shift, warn_of_shared_seeds
from sweeps.spec.search.space import Choice, Space
from sweeps.spec.stages.resolve import seconds_of
from sweeps.study import SEARCHES
from sweeps.values import canonical
from sweeps.wording import suggest

DEFAULT_SEARCHES = 5  # where arms are compared

_TOO_LARGE = f"this makes more runs or grid points than the limit of {MOST_RUNS:,}."


def read_search(plan: Plan, known: list[str], inherited: Inherited, problems: Problems) -> Search | None:
    """Check and return the search of a plan that has no runs yet; None if a problem was found."""
    keys, grid, errors_before = plan.document["search"], plan.grid, len(problems.errors)
    method = keys.get("method", "tpe")
    ranges = read_ranges(keys, plan, known, problems)
    space = {each.name: next(one.dimension for one in ranges if one.name == each.name) for each in ranges}
    confirm = read_confirm(keys["confirm"], plan, space, problems) if "confirm" in keys else None
    metric = _objective(keys, method, plan, problems)
    require = (
        read_formula(("search", "require"), keys["require"], plan.metrics, plan.stages, known, problems)
        if "require" in keys
        else None
    )
    if require and not require[0].is_comparison:
        problems.error(
            ("search", "require"), "this must be true or false. Write a comparison, as in latency <= 20."
        )
    _check_method(keys, method, ranges, problems)
    _check_the_rest(plan, method, problems)
    if len(problems.errors) > errors_before:
        return None

    # An axis that the ranking stage does not see makes no other trial, so each trial has all its values.
    per = next((stage.per for stage in plan.stages if metric and stage.name == metric.stage), None)
    pooled = [
        axis
        for axis in grid.axes
        if is_pooled(axis, plan.roles) or (per is not None and not {*axis.keys} & {*per})
    ]
    listed = (
        []
        if space
        else [axis for axis in grid.axes if axis not in pooled and plan.roles[axis.keys[0]] == "factor"]
    )
    arm_axes = [axis for axis in grid.axes if axis not in (*pooled, *listed)]
    if math.prod(axis.size for axis in grid.axes) * grid.repeats > MOST_RUNS:
        problems.error(("search",), _TOO_LARGE)
        return None
    points = list(choices_of(replace(grid, axes=listed), problems)) if listed else None
    space = space or _values_in(points or [])
    if not space:
        problems.error(("search",), "there is nothing to search. Add a `space`, or axes to the `grid`.")
        return None
    arms, samples = (list(choices_of(replace(grid, axes=axes), problems)) for axes in (arm_axes, pooled))
    ranges = ranges or [Range(name, dimension, ("grid", name)) for name, dimension in space.items()]
    try:
        spaces = spaces_of(ranges, arms, samples[0], grid, problems)
        search = Search(
            space=space,
            points=points,
            arms=arms,
            samples=samples,
            metric=metric,
            method=method,
            trials=_trials(keys, [len(points)] if points else [each.size for each in spaces.values()]),
            seed=int(keys.get("seed", 0)),
            stop_early=_halving(keys["stop_early"], inherited.after) if "stop_early" in keys else None,
            confirm=confirm,
            spaces=spaces,
            require=require[0] if require else None,
            time=_seconds(keys["time"]) if "time" in keys else None,
        )
        if not search.time and search.trials * len(arms) * len(samples) * grid.repeats > MOST_RUNS:
            raise BadValue(("search",), _TOO_LARGE)
        search = _with_searches(with_probes(search, plan, problems), plan, inherited, problems)
        return replace(
            search, starts=starts_of(keys.get("start") or [], search, plan), stages=_own_stages(search, plan)
        )
    except BadValue as error:
        problems.error(error.key, str(error))
        return None


def _seconds(time: float | str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if 0 < (seconds := seconds_of(time)) < math.inf:
            return seconds
    raise BadValue(("search", "time"), "this must be a time above 0, such as 30m or 2h.")


def _trials(keys: Params, sizes: list[int | None]) -> int:
    """Return the most trials that a search has, given the sizes of the arms' spaces. Raises BadValue."""
    size = max(size or math.inf for size in sizes)
    if keys.get("method") == "grid" and size > MOST_RUNS:
        raise BadValue(
            ("search",),
            _TOO_LARGE
            if all(sizes)
            else f"the method grid takes at most {MOST_LISTED:,} points where a parameter depends on another.",
        )
    return int(min(keys.get("trials", ENDLESS if "time" in keys else size), size, MOST_RUNS + 1))


def _own_stages(search: Search, plan: Plan) -> list[str]:
    """Return the stages whose jobs each serve one trial. Raises BadValue unless the search's metric is of one."""
    needed = [*search.space, *(name for name in search.arms[0] if len(search.arms) > 1)]
    # Another search, and a confirmation, must not get this trial's job.
    seeds = [*search.shift.names] if search.searches > 1 or "until_clear" in plan.document else None
    seeds = (
        [name for name in search.confirm.lists if seeds is None or name in seeds] if search.confirm else seeds
    )

    def lacking(per: list[str]) -> list[str]:
        has_seed = seeds is None or not set(per).isdisjoint(seeds)
        return [name for name in needed if name not in per] + ([] if has_seed else (seeds or ["a seed"])[:1])

    for stage in plan.stages:
        if (
            search.metric
            and stage.name == search.metric.stage
            and stage.per is not None
            and (names := lacking(stage.per))
        ):
            raise BadValue(
                ("search", "metric"),
                f"several trials' runs share the stage '{stage.name}', so it cannot rank them. "
                f"Add {', '.join(names)} to its `per`.",
            )
    return [stage.name for stage in plan.stages if stage.per is None or not lacking(stage.per)]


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
        users = [f"`{key}`" for key in ("stop_early", "confirm", "goal", "require") if key in keys]
        if users := users + [f"the method {method}"] * (method in ("tpe", "gp")):
            problems.error(("search",), f"{users[0]} needs a `metric`, such as `metric: train.val_loss`.")
        return None
    if not (metric := metric_named(key := ("search", "metric"), keys["metric"], plan, problems)):
        return None
    if "stop_early" in keys and len({leaf.stage for leaf in metric.leaves}) > 1:
        problems.error(
            ("search", "stop_early"),
            f"'{metric.name}' needs several stages, so no running stage has a value for it.",
        )
    if not metric.goal and "goal" not in keys:
        problems.error(key, "say which way is better: add `goal: min` or `goal: max` beside it.")
    elif metric.goal and keys.get("goal", metric.goal) != metric.goal:
        problems.error(
            ("search", "goal"), f"'{metric.name}' is declared with the goal {metric.goal}. Keep one."
        )
    return metric._replace(goal=metric.goal or keys.get("goal"))


def metric_named(key: Key, name: str, plan: Plan, problems: Problems) -> Declared | None:
    """Return the declared metric of that name, or one made for `<stage>.<metric>`; else None, with a problem noted."""
    declared, stages = {metric.name: metric for metric in plan.metrics}, [s.name for s in plan.stages]
    stage, _, rest = name.partition(".")
    if name in declared or (stage in stages and rest):
        return declared.get(name) or Declared(name, stage, rest)
    if name not in (plan.document.get("metrics") or ()):  # else what is wrong with it has been said
        names = [*declared, *(f"{other}.{rest or name}" for other in stages)]
        problems.error(key, f"this is neither a declared metric nor <stage>.<metric>. {suggest(name, names)}")
    return None


def _check_method(keys: Params, method: str, ranges: list[Range], problems: Problems) -> None:
    has_space = keys.keys() & {"space", "space_when"}
    if "start" in keys and not has_space:
        problems.error(("search", "start"), "this needs a `space`. The points of `grid` are tried as listed.")
    if method == "grid":
        for each in (each for each in ranges if not each.dimension.size):
            problems.error(each.key, "the method grid needs a list, or a range with a `step`.")
        return
    if not has_space:
        problems.error(("search",), "`space` is missing. To try the points of `grid`, write `method: grid`.")
    if not keys.keys() & {"trials", "time"}:
        problems.error(
            ("search",), "`trials` is missing: how many points to try in each arm. Or give a `time`."
        )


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
    """Return the plan with its probes as runs, and an axis [0, 1] for each value it varies. Sets `problems.aliases`."""
    assert plan.search
    confirm, axes = plan.search.confirm, list(plan.grid.axes)
    places = {
        each.name: each.key for space in plan.search.spaces.values() for each in space.ranges if each.when
    }
    for section, names in (("space", plan.search.space), ("confirm", confirm.lists if confirm else {})):
        for name in (name for name in names if not any(name in axis.keys for axis in axes)):
            axes.append(read_axis(name, [0, 1]))
            problems.aliases["grid", name] = places.get(name, ("search", section, name))
    return replace(plan, runs=plan.search.probes, grid=replace(plan.grid, axes=axes))
