"""Checks `until_clear`, and fixes the sample sizes at which it looks at the verdicts."""

from dataclasses import replace
from typing import Any

from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import MOST_RUNS, named_apart, points_of, runs_at
from sweeps.spec.model import Plan, Run, UntilClear
from sweeps.spec.problems import BadValue, Problems
from sweeps.spec.schema import MOST_SEARCHES
from sweeps.spec.search.search_keys import check_sharing, metric_named
from sweeps.study import REPEATS, SEARCHES
from sweeps.values import canonical
from sweeps.wording import suggest

FEWEST = 3  # an interval takes this many samples


def looks_between(first: int, most: int) -> list[int]:
    """Return sample sizes from `first`, doubling while within 2/3 of `most`, and then `most`: 3, 6, 12, 30."""
    looks = [first]
    while looks[-1] * 3 <= most:
        looks.append(looks[-1] * 2)
    return looks if looks[-1] == most else [*looks, most]


def read_until_clear(plan: Plan, problems: Problems) -> UntilClear | None:
    """Check and return `until_clear`, for a plan that has its runs or its search; None if a problem was found."""
    keys, errors_before = plan.document["until_clear"], len(problems.errors)
    searches = plan.search.searches if plan.search else 1
    over = keys.get("over", SEARCHES if searches > 1 else "seed")
    adds_searches = bool(plan.search) and over == SEARCHES
    most = int(keys.get("max", max(20, searches) if adds_searches else 30))
    metric_named(("until_clear", "metric"), keys["metric"], plan, problems)
    check_sharing(plan, problems)
    try:
        points, values, taken = _of_search(plan, over) if plan.search else _of_grid(plan, over, problems)
    except ValueError as error:
        problems.error(("until_clear",), str(error))
        return None
    if not all(type(value) is int for value in values):
        problems.error(
            ("until_clear", "over"), f"the values of '{over}' must be integers, to go on counting."
        )
    elif most < (first := max(len(values), FEWEST)):
        problems.error(("until_clear", "max"), f"there are {first} from the start. Allow at least that many.")
    elif adds_searches and most > MOST_SEARCHES:
        problems.error(("until_clear", "max"), f"this counts searches; the limit is {MOST_SEARCHES:,}.")
    elif (count := most * _runs_in_a_sample(plan, over, points)) > MOST_RUNS:
        problems.error(("until_clear", "max"), f"this may make {count:,} runs; the limit is {MOST_RUNS:,}.")
    if len(problems.errors) > errors_before:
        return None
    start = max(value for value in (*values, *taken) if type(value) is int) + 1
    values = [*values, *range(start, start + most - len(values))]
    return UntilClear(keys["metric"], over, keys.get("margin"), looks_between(first, most), values, points)


def _runs_in_a_sample(plan: Plan, over: str, points: list[Params]) -> int:
    if plan.search and over == SEARCHES:
        return plan.search.runs_in_each(plan.grid)
    return len(points) * (1 if over == REPEATS else plan.grid.repeats)


def _of_search(plan: Plan, over: str) -> tuple[list[Params], list[Any], list[Any]]:
    """Return the points that are compared, the values of `over` that they begin with, and others in use."""
    assert plan.search
    search, confirm = plan.search, plan.search.confirm
    if not confirm:
        raise ValueError("in a search this adds to the confirmation runs. Add `confirm` to `search`.")
    if len(search.arms) < 2:
        raise ValueError("there is only one arm, and so nothing to compare. Add an axis to the `grid`.")
    if over == SEARCHES:
        return search.arms, list(range(search.searches)), []
    if search.searches > 1:
        raise ValueError(
            f"each arm has {search.searches} searches, so a sample is a whole search, and `over: {over}` adds none. "
            "Write `over: searches`, with `max` counting searches; or `searches: 1` under `search`, for a verdict "
            "on the winners alone."
        )
    if over == REPEATS and (confirm.lists or len(search.samples) > 1):
        raise ValueError(
            "the samples are seeds, and repeats add none. List them in `confirm`, and name them in `over`."
        )
    if over == REPEATS:
        return search.arms, list(confirm.repeat_numbers(plan.grid)), []
    if over not in confirm.lists:
        raise ValueError(f"`confirm` has no list for '{over}'. {suggest(over, confirm.lists or [REPEATS])}")
    return search.arms, confirm.lists[over], [run.get(over) for run in (*search.samples, plan.grid.params)]


def _of_grid(plan: Plan, over: str, problems: Problems) -> tuple[list[Params], list[Any], list[Any]]:
    grid = plan.grid
    axes = {axis.name: axis for axis in grid.axes if axis.keys == [axis.name] and not axis.labels}
    if over == SEARCHES and over not in (*axes, *grid.constants):
        raise ValueError("`over: searches` needs a `search`. In a grid, name a seed, or `repeats`.")
    if over != REPEATS and over not in (*axes, *grid.constants):
        known = suggest(over, [*axes, *grid.constants, REPEATS])
        raise ValueError(
            f"`over` names an axis or a parameter, or is `repeats`, and '{over}' is none. {known}"
        )
    if over in (grid.reference or {}):
        raise ValueError(f"`reference` names '{over}', but a point and its baseline must share its values.")
    seeds = [axis.name for axis in grid.axes if axis.size > 1 and plan.roles[axis.keys[0]] == "seed"]
    if over == REPEATS and seeds:
        raise ValueError(
            f"the samples are the values of '{seeds[0]}', and repeats add none. Put that in `over`."
        )
    whole = list(points_of(grid, problems))
    choices = ({name: value for name, value in point.choice.items() if name != over} for point in whole)
    points = list({canonical(choice): choice for choice in choices}.values())
    if len(points) < 2:
        raise ValueError("there is only one point, and so nothing to compare. Add an axis to the `grid`.")
    if over == REPEATS:
        return points, list(range(grid.repeats)), []
    return points, list({canonical(p.params[over]): p.params[over] for p in whole}.values()), []


def runs_up_to(plan: Plan, point: Params, count: int) -> list[Run]:
    """Return the runs of a grid's point once it has that many samples. Raises BadValue."""
    assert plan.until_clear
    grid, over, values = plan.grid, plan.until_clear.over, plan.until_clear.values[:count]
    filtered = not any(canonical(c | {over: 0}) == canonical(point | {over: 0}) for c in grid.include)
    if over == REPEATS:
        return runs_at(grid, plan.name, point, values, filtered=filtered)
    places = dict.fromkeys(key for axis in grid.axes for key in axis.keys)  # names list the axes in order
    choices = (places | point | {over: value} for value in values)
    return [
        run for c in choices for run in runs_at(grid, plan.name, c, range(grid.repeats), filtered=filtered)
    ]


def with_first_look(plan: Plan, problems: Problems) -> Plan:
    """Return the plan with the runs, or the searches, that its first verdicts take."""
    assert plan.until_clear
    known, until = {run.id for run in plan.runs}, plan.until_clear
    if plan.search:
        searches = until.looks[0] if until.over == SEARCHES else plan.search.searches
        return replace(plan, search=replace(plan.search, searches=searches))
    try:
        wanted = [run for point in until.points for run in runs_up_to(plan, point, until.looks[0])]
    except BadValue as error:
        problems.error(error.key, str(error))
        return plan
    more = named_apart([run for run in wanted if run.id not in known], {run.name for run in plan.runs})
    known.update(run.id for run in more)
    more = [run for run in more if run.reference is None or run.reference in known]
    return replace(plan, runs=plan.runs + more, order=plan.order + more)
