"""Checks a search's `space`, `space_when` and `start`, and gives each arm its share of them."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

from sweeps.expressions import Expression
from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import matches, params_at, runs_at
from sweeps.spec.grid.grid_keys import check_name
from sweeps.spec.grid.roles import is_pooled
from sweeps.spec.lint.habits import warn_of_text_values
from sweeps.spec.model import Grid, Plan, Search
from sweeps.spec.parameter_names import is_surely_seed
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.spec.search.arm_space import ArmSpace, Range
from sweeps.spec.search.space import Outside, read_dimension
from sweeps.values import as_text, canonical
from sweeps.wording import suggest

_TRIES = 200  # random completions of an entry of `start`


def read_ranges(keys: Params, plan: Plan, known: list[str], problems: Problems) -> list[Range]:
    """Return the ranges of `space` and then of `space_when`, in the order written."""
    ranges = list(_ranges(("search", "space"), keys.get("space", {}), None, plan.grid, known, problems))
    for text, written in keys.get("space_when", {}).items():
        key: Key = ("search", "space_when", text)
        try:
            when = Expression(str(text))
        except ValueError as error:
            problems.error(key, str(error))
            ranges += _ranges(
                key, written, None, plan.grid, known, problems
            )  # later conditions may name them
            continue
        for name in sorted(when.names):
            if flaw := _flaw_in_condition(name, ranges, written, plan, known):
                problems.error(key, flaw)
        ranges += _ranges(key, written, when, plan.grid, known, problems)
    for index, each in enumerate(ranges if not problems.errors else ()):
        for key in {one.key[:3] for one in ranges[:index] if one.when and each.name in one.when.names}:
            problems.error(key, f"'{each.name}' is also drawn below. Put this after all its ranges.")
    return ranges


def _flaw_in_condition(
    name: str, above: list[Range], own: Params, plan: Plan, known: list[str]
) -> str | None:
    grid = plan.grid
    if name in own:
        return f"this is circular: it needs '{name}' to decide whether to draw '{name}'."
    if name in grid.drawn and not any(each.name == name for each in above):
        return f"'{name}' is drawn only below. Move it up, unless each needs the other, which is circular."
    if name in grid.derive:
        return f"'{name}' is derived after the draw. Name the parameters that it comes from."
    if any(name in (*axis.keys, *axis.sets) and is_pooled(axis, plan.roles) for axis in grid.axes):
        return f"a trial has every value of '{name}', so its space cannot depend on one."
    return None if name in known else f"unknown parameter '{name}'. Text needs quotes. {suggest(name, known)}"


def _ranges(
    place: Key, written: Params, when: Expression | None, grid: Grid, known: list[str], problems: Problems
) -> Iterator[Range]:
    owners = {name: axis.name for axis in grid.axes for name in (*axis.keys, *axis.sets)}
    for name, definition in written.items():
        check_name(key := (*place, name), name, problems)
        warn_of_text_values(key, definition, known, problems)
        if is_surely_seed(name):
            problems.warn(key, "a seed that is searched only finds lucky runs. Make it an axis of `grid`.")
        if name in owners or name in grid.derive:
            setter = f"the axis '{owners[name]}'" if name in owners else "`derive`"
            problems.error(key, f"{setter} sets this parameter too. Keep one of the two.")
        try:
            yield Range(name, read_dimension(name, definition), key, when)
        except ValueError as error:
            problems.error(key, str(error))


def spaces_of(
    ranges: list[Range], arms: list[Params], sample: Params, grid: Grid, problems: Problems
) -> dict[str, ArmSpace]:
    """Return each arm's space, by the arm's `canonical`. Arms that no condition tells apart share one."""
    named = sorted({name for each in ranges if each.when for name in each.when.names})
    shared: dict[str, ArmSpace] = {}
    spaces = {}
    for arm in arms:
        params = params_at(grid, arm | sample) if named else {}
        given = {name: params[name] for name in named if name in params}
        absent = {name: None for name in named if name not in given and name not in grid.drawn}
        if (identity := canonical(given)) not in shared:
            shared[identity] = ArmSpace(ranges, absent | given)
        spaces[canonical(arm)] = shared[identity]
    used = {each for space in shared.values() for case in space.cases for each in case}
    for key in dict.fromkeys(each.key[:3] for each in ranges if each not in used):
        problems.warn(key, "this holds for no arm or point that was tried, so its parameters are not tuned.")
    return spaces


def starts_of(written: list[Params], search: Search, plan: Plan) -> dict[str, list[Params]]:
    """Return the values to try first, by the `canonical` of each arm that can take them. Raises BadValue."""
    starts: dict[str, list[Params]] = {}
    for index, start in enumerate(written):
        key, names = ("search", "start", index), [*search.arms[0], *search.space]
        if unknown := next((name for name in start if name not in names), None):
            raise BadValue(
                (*key, unknown), f"this is neither tuned nor an arm's axis. {suggest(unknown, names)}"
            )
        pattern = {name: value for name, value in start.items() if name not in search.space}
        values = {name: value for name, value in start.items() if name in search.space}
        arms = [arm for arm in search.arms if matches(plan.grid, arm, pattern)]
        fitting = [arm for arm in arms if _can_take(search, plan, arm, values)]
        if not (values and fitting):
            alone = (
                name
                for name in values
                if not any(_can_take(search, plan, a, {name: values[name]}) for a in arms)
            )
            what = next((f"{name}={as_text(values[name])}" for name in alone), "this combination")
            cause = (
                "no arm has these values"
                if not arms
                else (
                    f"{what} is in no such arm's space, or `where` or `exclude` drops it. "
                    "Check its range, and any condition above it in `space_when`"
                )
            )
            raise BadValue(key, f"{cause if values else 'this names no parameter that is tuned'}.")
        for arm in fitting:
            starts.setdefault(canonical(arm), []).append(values)
    return starts


def _can_take(search: Search, plan: Plan, arm: Params, values: Params) -> bool:
    """Tell whether some point of an arm's space has these values, and passes `where` and `exclude`."""
    space, share = search.space_of(arm), random.Random(0).random

    def fits(case: dict[Range, Any]) -> bool:
        def value_of(each: Range) -> Any:
            if each.name in values:
                return each.dimension.adopt(values[each.name])
            return case[each] if each in case else each.dimension.at(share())

        point = space.point(value_of)
        choices = (arm | point | sample for sample in search.samples)
        return point.keys() >= values.keys() and any(
            runs_at(plan.grid, plan.name, each, [0]) for each in choices
        )

    if not all(any(each.name == name for each in space.ranges) for name in values):
        return False
    for case in (*space.cases, *[{}] * _TRIES):
        with contextlib.suppress(Outside):
            if fits(case):
                return True
    return False
