"""From a grid to its runs: their parameters, ids, names, references and order."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sweeps.expressions import Expression
from sweeps.spec import templates
from sweeps.spec.floats import keep_among_fractions
from sweeps.spec.grid.axes import Params
from sweeps.spec.lint.habits import warn_of_none_as_text
from sweeps.spec.model import Grid, Run
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.values import SCALARS, as_text, as_word, canonical, digest_of_canonical, plain

MOST_RUNS = 1_000_000


class Point(NamedTuple):
    choice: Params  # its values on the axes
    params: Params
    identity: str  # see `_identity`


def _remembering(spell: Callable[[Any], str]) -> Callable[[Any], str]:
    """Return a quicker `spell`: a grid has the same few values many times over, or a long range of integers."""
    cached = functools.lru_cache(maxsize=4096, typed=True)(spell)
    return lambda v: str(v) if type(v) is int else cached(v) if type(v) in SCALARS else spell(v)


_canonical, _as_text, _as_word = map(_remembering, (canonical, as_text, as_word))


def without_implied(params: Params, implied: Params) -> Params:
    if not implied:
        return params
    return {k: v for k, v in params.items() if k not in implied or _canonical(v) != _canonical(implied[k])}


def _identity(grid: Grid, params: Params) -> str:
    """Return `canonical` of the parameters that enter a run's id."""
    own = without_implied(params, grid.implied)
    entries = [f"{_canonical(key)}:{_canonical(own[key])}" for key in sorted(own) if key not in grid.derive]
    return f"{{{','.join(entries)}}}"


def _run_id(identity: str, repeat: int) -> str:
    """Return `digest([parameters, repeat])`. Results folders are keyed by it, so it can never change."""
    return digest_of_canonical(f"[{identity},{repeat}]")


def id_at(grid: Grid, choice: Params, repeat: int) -> str:
    return _run_id(_identity(grid, params_at(grid, choice)), repeat)


def describe(params: Params) -> str:
    return ",".join([f"{key}={_as_text(value)}" for key, value in params.items()])


def matches(grid: Grid, params: Mapping[str, Any], pattern: Params) -> bool:
    """Tell whether, for every key of `pattern`, the parameter equals its value or, for a list, any item of it."""
    for key, wanted in pattern.items():
        same = _as_word if key in grid.labels else _canonical
        options = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        if key not in params or same(params[key]) not in map(same, options):
            return False
    return True


def expand(grid: Grid, sweep_name: str, problems: Problems) -> tuple[list[Run], list[Run]]:
    """Return the runs as listed and in launch order. Errors go to `problems`; after most, both lists are empty."""
    count = (math.prod(axis.size for axis in grid.axes) + len(grid.include)) * grid.repeats
    if count > MOST_RUNS:
        factors = [*(axis.size for axis in grid.axes), grid.repeats]
        sizes = " x ".join(f"{size:,}" for size in factors if size > 1)
        shown = f"{count:,} runs ({sizes})" if count < 10**100 else "over 1e100 runs"
        problems.error(("grid",), f"this makes {shown}, before any filter; the limit is {MOST_RUNS:,}.")
        return [], []
    try:
        runs, repeats = list[Run](), range(grid.repeats)
        for point in points_of(grid, problems):
            runs += _runs_of(grid, point, _reference(grid, point.choice), sweep_name, repeats)
        if grid.reference:
            _check_references(grid, runs, problems)
        runs = _with_unique_names(grid, runs)
        return runs, _ordered(grid, runs)
    except BadValue as error:
        problems.error(error.key, str(error))
        return [], []


def runs_at(
    grid: Grid, sweep_name: str, choice: Params, repeats: Iterable[int], *, filtered: bool = True
) -> list[Run]:
    """Return the runs of a point that is added to the grid; none if it is filtered out. Raises BadValue."""
    point = _point(grid, choice)
    if filtered and (_excluded_by(grid, point) or not _is_kept(grid, point)):
        return []
    return _runs_of(grid, point, None if grid.drawn else _reference(grid, choice), sweep_name, repeats)


def named_apart(runs: list[Run], names: set[str]) -> list[Run]:
    """Return the runs, with its id after the name of each whose name is in `names`. Their names are added to that."""
    named = []
    for run in runs:
        named.append(run._replace(name=f"{run.name}-{run.id}") if run.name in names else run)
        names.add(named[-1].name)
    return named


def params_at(grid: Grid, choice: Params) -> Params:
    """Return a point's parameters, without the derived ones."""
    params = grid.implied | grid.params
    for name, axis in grid.labels.items():
        params.update(axis.labels[choice[name]])
    params.update(choice)
    return params


def _evaluate(
    grid: Grid, expression: Expression, key: Key, params: Params, choice: Params, default: Any = None
) -> Any:
    """Evaluate an expression at a point. Return `default` if it needs a parameter that was not drawn there."""
    try:
        return (
            expression.or_else(default, params, [*grid.drawn, *grid.derive])
            if grid.drawn
            else expression(params)
        )
    except ValueError as error:
        where = f" for {describe(choice)[:300]}" if choice else ""
        raise BadValue(key, f"cannot be computed{where}: {error}.") from None


def _point(grid: Grid, choice: Params) -> Point:
    params = params_at(grid, choice)
    for name, expression in grid.derive.items():
        value = plain(_evaluate(grid, expression, ("derive", name), params, choice))
        if value is not None or expression.names <= params.keys():
            params[name] = value
    return Point(choice, params, _identity(grid, params))


def choices_of(grid: Grid, problems: Problems) -> Iterator[Params]:
    columns = []
    for axis in grid.axes:
        try:
            columns.append(axis.points())
        except ValueError as error:
            problems.error(("grid", axis.name), str(error))
            columns.append([axis.point(0)])
    labelled = (values for axis in grid.axes for values in axis.labels.values())
    telling = (column[:1] if axis.counts else column for axis, column in zip(grid.axes, columns, strict=True))
    written = [grid.params, grid.implied, *grid.include, *labelled, *itertools.chain(*telling)]
    keep_among_fractions(written)
    warn_of_none_as_text(grid, written, problems)
    for parts in itertools.product(*columns):
        choice: Params = {}
        for part in parts:
            choice |= part
        yield choice


def _excluded_by(grid: Grid, point: Point) -> set[int]:
    return {index for index, pattern in enumerate(grid.exclude) if matches(grid, point.params, pattern)}


def _is_kept(grid: Grid, point: Point) -> bool:
    kept = _evaluate(grid, grid.where, ("where",), point.params, point.choice, True) if grid.where else True
    if not isinstance(kept, int):
        raise BadValue(("where",), f"this gives {as_text(kept)}, not true or false. Write a comparison.")
    return bool(kept)


def points_of(grid: Grid, problems: Problems) -> Iterator[Point]:
    """Yield the points that `where` and `exclude` leave, then those of `include`. Raises BadValue if there are none."""
    unused, seen = set(range(len(grid.exclude))), set()
    for choice in choices_of(grid, problems):
        point = _point(grid, choice)
        if excluded := grid.exclude and _excluded_by(grid, point):
            unused -= excluded
        if _is_kept(grid, point) and not excluded:
            seen.add(point.identity)
            yield point
    for index in unused:
        problems.warn(("exclude", index), "this matches no point of the grid.")
    for point in (_point(grid, choice) for choice in grid.include):
        if point.identity not in seen:
            seen.add(point.identity)
            yield point
    if not seen:
        raise BadValue(("where" if grid.where else "exclude",), "no run is left after `where` and `exclude`.")


def _reference(grid: Grid, choice: Params) -> str | None:
    return id_at(grid, choice | grid.reference, 0) if grid.reference else None


def _check_references(grid: Grid, runs: list[Run], problems: Problems) -> None:
    if missing := {run.reference for run in runs}.difference(run.id for run in runs):
        choice = next(p.choice for p in points_of(grid, problems) if _reference(grid, p.choice) in missing)
        raise BadValue(
            ("reference",),
            f"the reference of {describe(choice)} would be {describe(choice | (grid.reference or {}))}, which is "
            "not in the grid. Add it with `include`, or change `reference`.",
        )


def _runs_of(
    grid: Grid, point: Point, reference: str | None, sweep_name: str, repeats: Iterable[int]
) -> list[Run]:
    runs = []
    plain_name = (
        None if grid.run_name is not None else describe(grid.secrets.hide_in_name(point.choice)) or sweep_name
    )
    for repeat in repeats:
        run_id = _run_id(point.identity, repeat)
        name = plain_name if plain_name is not None else _templated_name(grid, point, run_id, repeat)
        if (grid.repeats > 1 or repeat) and "run.repeat" not in grid.in_run_name:
            name += f"-rep{repeat}"
        runs.append(Run(run_id, name, repeat, point.params, reference))
    return runs


def _templated_name(grid: Grid, point: Point, run_id: str, repeat: int) -> str:
    try:
        scope = grid.secrets.hide_in_name(point.params) | {"run.id": run_id, "run.repeat": repeat}
        return _as_word(templates.render(grid.run_name, scope, _as_word))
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
        unlike = (k for k in keys if canonical(run.params.get(k, [])) != canonical(other.params.get(k, [])))
        differing = next(unlike, "run.id")
        in_name = differing in grid.in_run_name
        fix = f"Show more of {differing}, or add {{run.id}}" if in_name else f"Add {{{differing}}}"
        raise BadValue(("run_name",), f"two runs would be named '{run.name}'. {fix}.")
    return list(named.values())


def rotated(rounds: Iterable[list[Run]]) -> list[Run]:
    """Join rounds of runs, starting each one place further along than the one before."""
    return [run for k, row in enumerate(rounds) for run in row[k % len(row) :] + row[: k % len(row)]]


def _ordered(grid: Grid, runs: list[Run]) -> list[Run]:
    if grid.order == "rotated":
        return rotated(runs[repeat :: grid.repeats] for repeat in range(grid.repeats))
    if grid.order == "shuffled":
        return sorted(runs, key=lambda run: run.id)  # a hash: random, and the same at every launch
    if grid.order == "longest_first":
        return sorted(runs, key=lambda run: -_cost(grid, run))
    return runs


def _cost(grid: Grid, run: Run) -> float:
    assert grid.cost
    cost = _evaluate(grid, grid.cost, ("cost",), run.params, run.params)
    if not isinstance(cost, int | float) or cost != cost:
        raise BadValue(("cost",), f"this gives {as_text(cost)} for {run.name}, which is not a number.")
    return cost
