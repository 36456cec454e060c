"""From a file or a mapping to a `Plan`, or to an error that lists all that is wrong with it."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeps.bundle import comes_from_bundle
from sweeps.errors import SweepError
from sweeps.redaction import Secrets, remember, secrets_in, secrets_of
from sweeps.spec import floats, yaml_reader
from sweeps.spec.grid.expand import expand
from sweeps.spec.grid.grid_keys import parameter_names, read_grid
from sweeps.spec.grid.roles import read_roles
from sweeps.spec.inherited import Inherited, Launches, inherited_from
from sweeps.spec.lint.preflight import check_plan
from sweeps.spec.metric_keys import read_metrics
from sweeps.spec.model import Plan
from sweeps.spec.overrides import apply_sets
from sweeps.spec.problems import Problems
from sweeps.spec.schema import SCHEMA
from sweeps.spec.search.search_keys import for_checks, read_search
from sweeps.spec.search.until_clear_keys import read_until_clear, with_first_look
from sweeps.spec.stages.stage_keys import read_stages
from sweeps.spec.validation import violations
from sweeps.spec.wandb.wandb_file import convert, is_wandb_file

Source = str | os.PathLike[str] | dict[str, Any]

_GRID_KEYS = {"params", "grid", "derive", "where", "exclude", "include", "implied", "cost", "order"}


def load_plan(
    source: Source,
    sets: Mapping[str, Any] | None = None,
    repeats: int | None = None,
    *,
    program: str | None = None,
    on_cluster: bool = False,
    code: Callable[[Plan], AbstractContextManager[Path]] | None = None,
    kept: Iterable[Iterable[str | int]] | None = None,
    launches: Callable[[Path, str], Launches] = lambda project, name: (),
    checks_stages: bool = True,
) -> Plan:
    """Read and check a spec, and return its plan. Raises SweepError with all that is wrong with it.

    `program` is for a W&B file. `on_cluster`: other nodes may have programs and modules that this one lacks.
    `code` gives the folder to check the stages against, in place of the project. `kept` goes with a
    `Plan.document` that has been through JSON: it is what `floats.kept_places` said of it before.
    `launches` gives those that the sweep's results folder has had, since it keeps some defaults of theirs.
    Without `checks_stages`, it looks at none of the project's files, and starts no interpreter that the spec names.
    """

    def inherited_by(spec: Mapping[str, Any]) -> Inherited:
        return inherited_from(launches(_project(spec, home), str(spec.get("name", name))))

    if isinstance(source, dict):
        problems, home, name = Problems("spec"), Path.cwd(), "sweep"
        written = floats.from_python(source) if kept is None else floats.kept_at(source, kept)
    else:
        path = Path(source).expanduser()
        problems, home, name = Problems(str(source)), path.absolute().parent, path.stem
        written = yaml_reader.read_file(path, problems)
        written = yaml_reader.read_file(path, problems, yaml_1_1=True) if is_wandb_file(written) else written
    if program and not is_wandb_file(written):
        raise SweepError(f"--program is for a W&B sweep file. In {source}, each stage names its own.")
    if is_wandb_file(written):
        written |= {"program": program} if program else {}
        written = convert(written, home, problems, (sets or {}).get("search.trials"), inherited_by)
        sets = {key: value for key, value in (sets or {}).items() if key != "search.trials"}
    if not isinstance(written, dict):
        problems.error(
            (), "a spec is a mapping with at least the key `stages`; `sweeps init DIR` writes one."
        )
        raise problems.failure()
    remember(secrets := secrets_of(written))  # from here on, a message may quote one
    known = parameter_names(written)
    if repeats is not None:
        written["repeats"], problems.origins["repeats",] = repeats, "--repeats"
    _check_kinds(written, problems)
    document, dropped = _well_formed(written, problems)
    new_axes = (
        apply_sets(document, sets, problems) if sets and not dropped & {"grid", "params", "search"} else []
    )
    if sets:
        document, also_dropped = _well_formed(document, problems)
        dropped |= also_dropped
        known = parameter_names(document) + known
        remember(secrets_of({"params": dict(sets)}))
    if sets or dropped:
        remember(secrets := secrets_of(document))

    errors_before = len(problems.errors)
    grid = read_grid(document, known, new_axes, problems)
    grid.secrets = secrets
    name = str(document.get("name", name))
    expandable = len(problems.errors) == errors_before and not dropped & _GRID_KEYS
    runs, order = expand(grid, name, problems) if expandable and "search" not in written else ([], [])

    project = _project(document, home)
    if not project.is_dir():
        problems.error(("project",), f"{project} is not a folder. The path is relative to the spec.")
    names_no_folder = name in (".", "..") or "/" in name or "\0" in name or len(name.encode()) > 200
    if "name" in document and names_no_folder:
        problems.error(("name",), "this names the results folder, so it holds no '/' and at most 200 bytes.")
    plan = Plan(
        name=name,
        project=project,
        document=document,
        grid=grid,
        stages=read_stages(document, grid, known, problems),
        runs=runs,
        order=order,
        max_parallel=int(document["max_parallel"]) if "max_parallel" in document else None,
        summary=document.get("summary"),
        warnings=problems.warnings,
        freeze=document.get("freeze", False),
    )
    for stage in plan.stages:
        stage.is_bundled = "call" in stage.keys and comes_from_bundle(stage.keys["call"], project)
    plan.metrics = read_metrics(document, plan.stages, known, problems)
    grows = document.keys() & {"search", "until_clear"}
    inherited = inherited_by(document) if grows and ("name",) not in problems.faulty else Inherited()
    if expandable:
        plan.roles = read_roles(plan, inherited.factors, problems)
    if expandable and "search" in document and "roles" not in {key[0] for key in problems.faulty if key}:
        plan.search = read_search(plan, known, inherited, problems)
    if "until_clear" in document and (plan.runs or plan.search):
        plan.until_clear = read_until_clear(plan, problems)
        plan = with_first_look(plan, problems) if plan.until_clear else plan
    with code(plan) if code and not problems.errors else nullcontext(project) as folder:
        checked = for_checks(plan, problems) if plan.search else plan
        if checks_stages:
            check_plan(replace(checked, project=folder), known, on_cluster, problems)
    if problems.errors:
        raise problems.failure()
    passed = {name for stage in plan.stages for setup in stage.setups.values() for name in setup.pass_env}
    remember(Secrets(secrets_in({}, {name: os.environ[name] for name in passed & os.environ.keys()})))
    return plan


def _project(spec: Mapping[str, Any], home: Path) -> Path:
    return Path(os.path.normpath(home / Path(spec.get("project", ".")).expanduser()))


def _check_kinds(document: dict[str, Any], problems: Problems) -> None:
    stages = document.get("stages")
    for name, keys in stages.items() if isinstance(stages, dict) else ():
        if isinstance(keys, dict) and ("call" in keys) == ("command" in keys):
            problems.error(("stages", name), "a stage has either `call: module:function` or `command: ...`.")
        elif isinstance(keys, dict) and "call" in keys and keys.get("wandb"):
            problems.error(
                ("stages", name, "wandb"), "this is for a `command`. A function can use `current().log`."
            )


def _well_formed(document: dict[str, Any], problems: Problems) -> tuple[dict[str, Any], set[str]]:
    """Return the spec without the parts that break the schema, so that the rest can still be checked."""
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
