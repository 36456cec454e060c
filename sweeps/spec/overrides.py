"""`--set`, `--repeats` and `--only`: what the command line changes in a spec, and which runs it picks."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sweeps.errors import SweepError
from sweeps.spec import yaml_reader
from sweeps.spec.grid.axes import Params, read_axis
from sweeps.spec.grid.expand import matches
from sweeps.spec.model import Plan, Run
from sweeps.spec.problems import Problems
from sweeps.spec.schema import AXIS_KINDS, SEARCH_KEYS
from sweeps.study import INDEX, PHASE, TRIAL
from sweeps.values import as_text, as_word
from sweeps.wording import suggest


def parse_pairs(option: str, pairs: Iterable[str]) -> list[tuple[str, Any]]:
    parsed = []
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise SweepError(f"{option} {pair}: write KEY=VALUE, such as {option} width=64.")
        if re.fullmatch(r"[-+.\deE]+(,\s*[-+.\deE]+)+", text):
            raise SweepError(f"{option} {pair}: write several values as a list: {option} '{key}=[{text}]'.")
        problems = Problems(f"{option} {pair}")
        # Only brackets and quotes call for YAML's parser, to which "a #b" or "a: b" would mean more than text.
        try:
            is_yaml = text.startswith(("[", "{", '"', "'"))
            value = yaml_reader.read_text(text, problems) if is_yaml else yaml_reader.scalar(text)
        except ValueError as error:
            problems.error((), str(error))
        if problems.errors:
            raise problems.failure()
        parsed.append((key, value))
    return parsed


def apply_sets(document: dict[str, Any], sets: Mapping[str, Any], problems: Problems) -> list[str]:
    """Apply `sets` in place to a `document` that has passed the schema. Return the parameters that became axes."""
    params, grid = dict(document.get("params") or {}), dict(document.get("grid") or {})
    defaults = params | (document.get("implied") or {})
    owners = {name: axis for axis, body in grid.items() for name in names_set_by(axis, body)}
    new_axes, search = [], copy.deepcopy(document.get("search", {}))
    for key, value in sets.items():
        is_search_key = key.startswith("search.") and key.removeprefix("search.") in SEARCH_KEYS
        if search and (is_search_key or key in search.get("space", ())):
            _set_in_search(search, key, value, problems)
            continue
        if any(key in block for block in search.get("space_when", {}).values()):
            problems.origins["params", key] = f"--set {key}"
            problems.error(("params", key), "this has its ranges under `space_when`. Edit it there.")
            continue
        is_axis = isinstance(value, list) or (isinstance(value, dict) and value.keys() & AXIS_KINDS.keys())
        section = "grid" if key in grid or is_axis else "params"
        problems.origins[section, key] = f"--set {key}"
        if key in grid and isinstance(grid[key], dict) and grid[key].keys() & {"cases", "ladder"}:
            grid[key] = value if isinstance(value, dict) else _picked(key, grid[key], value, problems)
        elif key in grid and (owners.get(key) == key or isinstance(value, dict)):
            grid[key] = value if is_axis else [value]
        elif key in owners or key in grid:
            axis = owners.get(key, key)
            problems.error(
                (section, key), f"the axis '{axis}' sets several parameters. Pick its points with --only."
            )
        elif key in (document.get("derive") or {}):
            problems.error((section, key), "this parameter is derived. Set those that it is computed from.")
        elif key not in defaults:
            problems.error((section, key), f"unknown parameter. {suggest(key, defaults | grid)}")
        elif is_axis:
            grid[key] = value
            new_axes.append(key)
        else:
            params[key] = value
    parts = {"params": params, "grid": grid, "search": search}
    document.update({name: part for name, part in parts.items() if part})
    return new_axes


def _set_in_search(search: Params, key: str, value: Any, problems: Problems) -> None:
    """Apply one `--set` to a search. `key` is a parameter of the space, or a key such as `search.trials`."""
    if key in search.get("space", ()):
        problems.origins["search", "space", key] = f"--set {key}"
        search["space"][key] = value if isinstance(value, list | dict) else [value]
    else:
        problems.origins["search", key.removeprefix("search.")] = f"--set {key}"
        search[key.removeprefix("search.")] = value


def names_set_by(axis: str, body: Any) -> list[str]:
    """Return the parameters that an axis sets, even a malformed one: they should not be reported as unknown too."""
    if not isinstance(body, dict):
        return [axis]
    names = [] if body.keys() & {"zip", "one_at_a_time"} else [axis]
    for kind, inner in body.items():
        for key, values in inner.items() if isinstance(inner, dict) else ():
            if kind in ("zip", "one_at_a_time"):
                names.append(key)
            elif isinstance(values, dict):
                names += values
    return names


def _picked(name: str, body: Params, value: Any, problems: Problems) -> Params:
    """Return some labels of a `cases` or `ladder` axis, each with all the values that it had."""
    try:
        axis = read_axis(name, body)
    except ValueError:
        return body
    labels = [as_word(label) for label in (value if isinstance(value, list) else [value])]
    for label in labels:
        if label not in axis.labels:
            problems.error(("grid", name), f"there is no label '{label}'. {suggest(label, axis.labels)}")
            return body
    in_order = labels == [label for label in axis.labels if label in labels]
    return {axis.kind if in_order else "cases": {label: axis.labels[label] for label in labels}}


def select(plan: Plan, only: Iterable[tuple[str, Any]], references: bool = True) -> list[Run]:
    """Return the runs that match `only` (any value of each key), and references, in launch order. Raises SweepError."""
    if not (wanted := _by_key(only)):
        return plan.order
    # An arm or a search can be picked before it has any run.
    searches = _searches_as_views(plan) if _picks_arms(plan, wanted) else []
    if not plan.runs and not searches:
        raise SweepError(
            f"--only {next(iter(wanted))}: the search has drawn no run yet. Only an arm can be picked, "
            f"or a {INDEX}."
        )
    views = {str(n): view for n, view in enumerate(searches)} | {run.id: _view(run) for run in plan.runs}
    chosen = set(views)
    for key, values in wanted.items():
        present = dict.fromkeys(as_text(view[key]) for view in views.values() if key in view)
        if not present:
            known = dict.fromkeys(name for view in views.values() for name in view)
            raise SweepError(f"--only {key}: unknown parameter. {suggest(key, known)}")
        chosen = {i for i in chosen if any(matches(plan.grid, views[i], {key: value}) for value in values)}
        if not chosen:
            asked = ", ".join(map(as_text, values))
            hint = " Give each KEY=VALUE an --only of its own." if "=" in asked and key != "run" else ""
            raise SweepError(
                f"--only {key}={asked} leaves no run. Values of {key}: {', '.join(list(present)[:20])}.{hint}"
            )
    chosen |= {run.reference for run in plan.runs if references and run.id in chosen and run.reference}
    return [run for run in plan.order if run.id in chosen]


def picks_search(plan: Plan, only: Iterable[tuple[str, Any]], arm: Params, index: int) -> bool:
    """Tell whether that search of that arm goes on drawing: none does, if `only` picks runs by anything else."""
    wanted, view = _by_key(only), arm | {INDEX: index}
    return _picks_arms(plan, wanted) and all(
        any(matches(plan.grid, view, {key: value}) for value in values) for key, values in wanted.items()
    )


def _picks_arms(plan: Plan, wanted: dict[str, list[Any]]) -> bool:
    return plan.search is not None and wanted.keys() <= {*plan.search.arms[0], INDEX}


def _searches_as_views(plan: Plan) -> list[Params]:
    assert plan.search
    return [arm | {INDEX: index} for index in range(plan.search.searches) for arm in plan.search.arms]


def _by_key(only: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    wanted: dict[str, list[Any]] = {}
    for key, value in only:
        wanted.setdefault(key, []).append(value)
    return wanted


def _view(run: Run) -> Params:
    """Return what `--only` can pick a run by."""
    searched = {INDEX: run.search_index, TRIAL: run.trial, PHASE: run.phase} if run.phase else {}
    return {"run": run.name, "run_id": run.id, "repeat": run.repeat} | searched | run.params
