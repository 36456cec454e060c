"""From a grid to its runs: their parameters, ids, names, references and order."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sweeps.spec import templates
from sweeps.spec.axes import Params
from sweeps.spec.expressions import Expression
from sweeps.spec.floats import keep_among_fractions
from sweeps.spec.lint import warn_of_none_as_text
from sweeps.spec.model import Grid, Run
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.values import as_text, as_word, canonical, digest, plain

MOST_RUNS = 1_000_000


class Point(NamedTuple):
    choice: Params  # its values on the axes
    params: Params
    id: str  # of repeat 0


def without_implied(params: Params, implied: Params) -> Params:
    if not implied:
        return params
    return {k: v for k, v in params.items() if k not in implied or canonical(v) != canonical(implied[k])}


def run_id(grid: Grid, params: Params, repeat: int) -> str:
    """The hash of a run's parameters and repeat. Results folders are keyed by it, so it can never change."""
    if grid.derive:
        params = {key: value for key, value in params.items() if key not in grid.derive}
    return digest([without_implied(params, grid.implied), repeat])


def describe(params: Params) -> str:
    return ",".join(f"{key}={as_text(value)}" for key, value in params.items())


def matches(grid: Grid, params: Mapping[str, Any], pattern: Params) -> bool:
    """Whether each value of the pattern is the parameter's value, or a list that holds it."""
    for key, wanted in pattern.items():
        same = as_word if key in grid.labels else canonical
        options = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        if key not in params or same(params[key]) not in map(same, options):
            return False
    return True


def expand(grid: Grid, sweep_name: str, problems: Problems) -> tuple[list[Run], list[Run]]:
    """The runs as listed and in launch order; none if a problem was found."""
    count = (math.prod(axis.size for axis in grid.axes) + len(grid.include)) * grid.repeats
    if count > MOST_RUNS:
        sizes = " x ".join(
            f"{size:,}" for size in (*(axis.size for axis in grid.axes), grid.repeats) if size > 1
        )
        shown = f"{count:,} runs ({sizes})" if count < 10**100 else "over 1e100 runs"
        problems.error(("grid",), f"this makes {shown}, before any filter; the limit is {MOST_RUNS:,}.")
        return [], []
    try:
        points, runs = points_of(grid, problems), []
        for point in points.values():
            reference = _reference(grid, point.choice)
            if reference and reference not in points:
                raise BadValue(("reference",), _no_reference(grid, point.choice))
            runs += _runs_of(grid, point, reference, sweep_name, range(grid.repeats))
        runs = _with_unique_names(grid, runs)
        return runs, _ordered(grid, runs)
    except BadValue as error:
        problems.error(error.key, str(error))
        return [], []


def runs_at(
    grid: Grid, sweep_name: str, choice: Params, repeats: Iterable[int], *, filtered: bool = True
) -> list[Run]:
    """The runs of a point that is added to the grid; none if it is filtered out. Raises BadValue."""
    params = _derived(grid, choice)
    if filtered and (_excluded_by(grid, params) or not _is_kept(grid, params, choice)):
        return []
    point = Point(choice, params, run_id(grid, params, 0))
    return _runs_of(grid, point, None if grid.drawn else _reference(grid, choice), sweep_name, repeats)


def named_apart(runs: list[Run], names: set[str]) -> list[Run]:
    """Added runs, with its id after each name that is taken. `names` gains theirs."""
    named = []
    for run in runs:
        named.append(run._replace(name=f"{run.name}-{run.id}") if run.name in names else run)
        names.add(named[-1].name)
    return named


def id_at(grid: Grid, choice: Params, repeat: int) -> str:
    return run_id(grid, _base(grid, choice), repeat)


def _base(grid: Grid, choice: Params) -> Params:
    params = grid.implied | grid.params
    for name, axis in grid.labels.items():
        params.update(axis.labels[choice[name]])
    params.update(choice)
    return params


def _evaluate(expression: Expression, key: Key, params: Params, choice: Params) -> Any:
    try:
        return expression(params)
    except ValueError as error:
        raise BadValue(
            key, f"cannot be computed{' for ' if choice else ''}{describe(choice)[:300]}: {error}."
        ) from None


def _derived(grid: Grid, choice: Params) -> Params:
    params = _base(grid, choice)
    for name, expression in grid.derive.items():
        params[name] = plain(_evaluate(expression, ("derive", name), params, choice))
    return params


def choices_of(grid: Grid, problems: Problems) -> Iterator[Params]:
    columns = []
    for axis in grid.axes:
        try:
            columns.append(axis.points())
        except ValueError as error:
            problems.error(("grid", axis.name), str(error))
            columns.append([axis.point(0)])
    labelled = (values for axis in grid.axes for values in axis.labels.values())
    written = [grid.params, grid.implied, *grid.include, *labelled, *itertools.chain(*columns)]
    keep_among_fractions(written)
    warn_of_none_as_text(grid, written, problems)
    for parts in itertools.product(*columns):
        yield {key: value for part in parts for key, value in part.items()}


def _excluded_by(grid: Grid, params: Params) -> set[int]:
    return {index for index, pattern in enumerate(grid.exclude) if matches(grid, params, pattern)}


def _is_kept(grid: Grid, params: Params, choice: Params) -> bool:
    kept = _evaluate(grid.where, ("where",), params, choice) if grid.where else True
    if not isinstance(kept, int):
        raise BadValue(("where",), f"this gives {as_text(kept)}, not true or false. Write a comparison.")
    return bool(kept)


def points_of(grid: Grid, problems: Problems) -> dict[str, Point]:
    points: dict[str, Point] = {}
    unused = set(range(len(grid.exclude)))
    for choice in choices_of(grid, problems):
        params = _derived(grid, choice)
        unused -= (excluded := _excluded_by(grid, params))
        if _is_kept(grid, params, choice) and not excluded:
            point = Point(choice, params, run_id(grid, params, 0))
            points[point.id] = point
    for index in unused:
        problems.warn(("exclude", index), "this matches no point of the grid.")
    for choice in grid.include:
        params = _derived(grid, choice)
        point = Point(choice, params, run_id(grid, params, 0))
        points.setdefault(point.id, point)
    if not points:
        raise BadValue(("where" if grid.where else "exclude",), "no run is left after `where` and `exclude`.")
    return points


def _reference(grid: Grid, choice: Params) -> str | None:
    return id_at(grid, choice | grid.reference, 0) if grid.reference else None


def _no_reference(grid: Grid, choice: Params) -> str:
    return (
        f"the reference of {describe(choice)} would be {describe(choice | (grid.reference or {}))}, which is "
        "not in the grid. Add it with `include`, or change `reference`."
    )


def _runs_of(
    grid: Grid, point: Point, reference: str | None, sweep_name: str, repeats: Iterable[int]
) -> list[Run]:
    runs = []
    for repeat in repeats:
        identity = run_id(grid, point.params, repeat) if repeat else point.id
        runs.append(
            Run(identity, _name(grid, point, identity, repeat, sweep_name), repeat, point.params, reference)
        )
    return runs


def _name(grid: Grid, point: Point, identity: str, repeat: int, sweep_name: str) -> str:
    suffix = f"-rep{repeat}" if grid.repeats > 1 or repeat else ""
    if grid.run_name is None:
        return (describe(point.choice) or sweep_name) + suffix
    if any(field.name == "run.repeat" for field in templates.fields_in(grid.run_name)):
        suffix = ""
    try:
        scope = point.params | {"run.id": identity, "run.repeat": repeat}
        return as_word(templates.render(grid.run_name, scope)) + suffix
    except KeyError as error:
        raise BadValue(
            ("run_name",), f"{describe(point.choice)} has no {error}. Give it a value in `params`."
        ) from None
    except ValueError as error:
        raise BadValue(("run_name",), str(error)) from None


def _with_unique_names(grid: Grid, runs: list[Run]) -> list[Run]:
    named: dict[str, Run] = {}
    for run in runs:
        if (other := named.setdefault(run.name, run)) is run:
            continue
        if grid.run_name is None:  # values that hold commas can spell another run's name
            named[f"{run.name}-{run.id}"] = run._replace(name=f"{run.name}-{run.id}")
            continue
        keys = [*(key for axis in grid.axes for key in axis.keys), *run.params, *other.params]
        differing = next(
            (
                key
                for key in keys
                if canonical(run.params.get(key, [])) != canonical(other.params.get(key, []))
            ),
            "run.id",
        )
        in_name = any(field.name == differing for field in templates.fields_in(grid.run_name))
        fix = f"Show more of {differing}, or add {{run.id}}" if in_name else f"Add {{{differing}}}"
        raise BadValue(("run_name",), f"two runs would be named '{run.name}'. {fix}.")
    return list(named.values())


def _ordered(grid: Grid, runs: list[Run]) -> list[Run]:
    if grid.order == "rotated":
        rounds = [runs[repeat :: grid.repeats] for repeat in range(grid.repeats)]
        return [run for k, row in enumerate(rounds) for run in row[k % len(row) :] + row[: k % len(row)]]
    if grid.order == "shuffled":
        return sorted(runs, key=lambda run: run.id)  # a hash: random, and the same at every launch
    if grid.order == "longest_first":
        return sorted(runs, key=lambda run: -_cost(grid, run))
    return runs


def _cost(grid: Grid, run: Run) -> float:
    assert grid.cost
    cost = _evaluate(grid.cost, ("cost",), run.params, run.params)
    if not isinstance(cost, int | float) or cost != cost:
        raise BadValue(("cost",), f"this gives {as_text(cost)} for {run.name}, which is not a number.")
    return cost
