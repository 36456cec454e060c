"""From a file or a mapping to a `Plan`, or to an error that lists all that is wrong with it."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeps.spec import code, reader, resolve, templates
from sweeps.spec.expand import expand
from sweeps.spec.grid import parameter_names, read_grid
from sweeps.spec.model import Grid, Plan, Run, StageSpec
from sweeps.spec.overrides import apply_sets
from sweeps.spec.problems import Problems
from sweeps.spec.schema import SCHEMA
from sweeps.spec.stages import read_stages
from sweeps.spec.structure import violations

Source = str | os.PathLike[str] | dict[str, Any]

_GRID_KEYS = {"params", "grid", "derive", "where", "exclude", "include", "implied", "cost", "order"}


def load_plan(
    source: Source,
    sets: Mapping[str, Any] | None = None,
    repeats: int | None = None,
    *,
    on_cluster: bool = False,
) -> Plan:
    """`on_cluster`: other nodes may have programs and modules that this one lacks."""
    if isinstance(source, dict):
        problems, home, name = Problems("spec"), Path.cwd(), "sweep"
        written = copy.deepcopy(source)
    else:
        path = Path(source).expanduser()
        problems, home, name = Problems(str(source)), path.absolute().parent, path.stem
        written = reader.read_file(path, problems)
    if not isinstance(written, dict):
        problems.error(
            (), "a spec is a mapping with at least the key `stages`; `sweeps init DIR` writes one."
        )
        raise problems.failure()
    known = parameter_names(written)
    if repeats is not None:
        written["repeats"], problems.origins["repeats",] = repeats, "--repeats"
    _check_kinds(written, problems)
    document, dropped = _well_formed(written, problems)
    new_axes = apply_sets(document, sets, problems) if sets and not dropped & {"grid", "params"} else []
    if sets:
        document, also_dropped = _well_formed(document, problems)
        dropped |= also_dropped
        known = parameter_names(document) + known

    errors_before = len(problems.errors)
    grid = read_grid(document, known, new_axes, problems)
    name = str(document.get("name", name))
    expandable = len(problems.errors) == errors_before and not dropped & _GRID_KEYS
    runs, order = expand(grid, name, problems) if expandable else ([], [])

    project = Path(os.path.normpath(home / Path(document.get("project", ".")).expanduser()))
    if not project.is_dir():
        problems.error(("project",), f"{project} is not a folder. The path is relative to the spec.")
    if "name" in document and (
        name in (".", "..") or "/" in name or "\0" in name or len(name.encode()) > 200
    ):
        problems.error(("name",), "this names the results folder, so it holds no '/' and at most 200 bytes.")
    stages = read_stages(document, grid, known, problems)
    _check_against_code(document, grid, stages, runs, project, known, on_cluster, problems)
    if problems.errors:
        raise problems.failure()
    most = document.get("max_parallel")
    return Plan(
        name,
        project,
        document,
        grid,
        stages,
        runs,
        order,
        most and int(most),
        document.get("summary"),
        problems.warnings,
    )


def _check_kinds(document: dict[str, Any], problems: Problems) -> None:
    stages = document.get("stages")
    for name, keys in stages.items() if isinstance(stages, dict) else ():
        if isinstance(keys, dict) and ("call" in keys) == ("command" in keys):
            problems.error(("stages", name), "a stage has either `call: module:function` or `command: ...`.")


def _well_formed(document: dict[str, Any], problems: Problems) -> tuple[dict[str, Any], set[str]]:
    """The spec without the parts that break the schema, so that the rest can still be checked."""
    found = list(violations(document, SCHEMA))
    document = copy.deepcopy(document) if found else document
    for key, message in found:
        problems.error(key, message)
        depth = min(len(key), {"stages": 3, "grid": 2}.get(str(key[0]), 1)) if key else 0
        parent: Any = document
        for part in key[: max(depth - 1, 0)]:
            parent = parent.get(part, {})
        if depth:
            parent.pop(key[depth - 1], None)
    return document, {str(key[0]) for key, _ in found if key}


def _check_against_code(
    document: dict[str, Any],
    grid: Grid,
    stages: list[StageSpec],
    runs: list[Run],
    project: Path,
    known: list[str],
    on_cluster: bool,
    problems: Problems,
) -> None:
    absent = problems.warn if on_cluster else problems.error
    reached: set[str] = set()
    points = [run for run in runs if run.repeat == 0]
    for stage in stages:
        key = ("stages", stage.name)
        samples = _check_values(grid, stage, points, known, problems) if key not in problems.faulty else []
        targets = {setup.call for setup in stage.setups.values()} or {stage.keys.get("call")}
        signatures = []
        if not project.is_dir():
            continue
        for target in (target for target in targets if target and "{" not in target):
            signatures.append(
                signature := code.find_function(target, project, (*key, "call"), problems, absent)
            )
            if signature and len(targets) == 1:
                code.check_arguments(stage, signature, samples, known, problems)
        if stage.keys.get("command") and "PATH" not in stage.keys.get("env", ()):
            # An earlier, shared stage may yet build it.
            built = "/" in stage.keys["command"][0] and any(
                s.per is not None for s in stages[: stages.index(stage)]
            )
            report = problems.warn if built else absent
            code.check_command(stage.keys["command"], project, (*key, "command"), report)
        if not problems.errors:
            reached |= code.reached_by(stage, signatures, project, known)
    if "summary" in document and project.is_dir():
        code.find_function(document["summary"], project, ("summary",), problems, problems.error)
    if not problems.errors:
        code.warn_of_idle_axes(grid, reached, problems)


def _check_values(
    grid: Grid, stage: StageSpec, points: list[Run], known: list[str], problems: Problems
) -> list[Run]:
    """Try the stage with each point's values. Returns one unit for each set of parameter names."""
    key = ("stages", stage.name)
    samples = {tuple(run.params): run for run in reversed(points)}
    if not samples:
        return []
    own = stage.keys.get("params", {})
    fields = {
        (name, field)
        for name, value in stage.keys.items()
        if name not in ("parse", "per")
        for field in templates.fields_in(value)
        if field.name in known and (name == "params" or field.name not in own)
    }
    run = points[0]
    try:
        for name, field in sorted(fields):
            for run in points if field.format and field.name != "args" else samples.values():
                if field.name not in run.params:
                    raise resolve.BadValue(name, f"{field} has no value. Give it a default in `params`.")
                try:
                    templates.formatted(field, run.params[field.name])
                except ValueError as error:
                    raise resolve.BadValue(name, str(error)) from None
        for run in points if stage.setup_params else points[:1]:
            resolve.setup_of(stage, run.params)
        resolve.invocation_of(grid, stage, run, resolve.stand_ins(stage))
    except ValueError as error:
        where = (*key, error.key) if isinstance(error, resolve.BadValue) and error.key else key
        problems.error(where, f"in the run {run.name[:200]}, {error}" if fields else str(error))
    return [resolve.unit_of(grid, stage, run) for run in samples.values()]
