"""Tries each stage with the runs' values and against its code, so that mistakes show before anything starts."""

import os
from pathlib import Path

from sweeps.spec import metric_keys, templates
from sweeps.spec.lint import programs, unused
from sweeps.spec.model import Grid, Plan, Run, StageSpec
from sweeps.spec.problems import BadValue, Problems
from sweeps.spec.stages import resolve


def check_plan(plan: Plan, known: list[str], on_cluster: bool, problems: Problems) -> None:
    report_missing = problems.warn if on_cluster else problems.error
    reached: set[str] = set()
    spare_arguments: list[str] = []
    points = [run for run in plan.runs if run.repeat == 0]
    for index, stage in enumerate(plan.stages):
        key = ("stages", stage.name)
        samples = [] if key in problems.faulty else _check_values(plan.grid, stage, points, known, problems)
        if not plan.project.is_dir():
            continue
        targets = {setup.call for setup in stage.setups.values()} or {stage.keys.get("call")}
        if (cwd := _fixed_cwd(stage, plan.project)) and not cwd.is_dir():
            report_missing((*key, "cwd"), f"{cwd} is not a folder. The path is relative to the project.")
        _check_environment(stage, plan.project, problems, report_missing)
        own_python = "python" in stage.keys
        signatures = []
        for target in (target for target in targets if target and "{" not in target):
            signature = programs.find_function(
                target, plan.project, (*key, "call"), problems, None if own_python else report_missing
            )
            signatures.append(signature)
            if signature and len(targets) == 1:
                programs.check_arguments(stage, signature, samples, known, problems)
        if (words := stage.keys.get("command")) and "PATH" not in stage.keys.get("env", ()):
            may_be_built = "/" in words[0] and any(earlier.per is not None for earlier in plan.stages[:index])
            report = problems.warn if may_be_built else report_missing
            for folder in _script_folders(stage, plan.project):
                programs.check_command(words, folder, (*key, "command"), report, own_python)
        if not problems.errors:
            reached |= unused.parameters_used_by(stage, signatures, plan.project, known, plan.grid.constants)
            spare_arguments += (name for s in signatures if s for name in s.names if name not in known)
            passed = [name for name in known if name not in plan.grid.labels]
            unused.warn_of_dropped_args(stage, plan.project, passed, problems)
    if plan.summary and plan.project.is_dir():
        programs.find_function(plan.summary, plan.project, ("summary",), problems, problems.error)
    metric_keys.check_names(plan, problems)
    if not problems.errors:
        unused.warn_of_unused_parameters(plan.grid, reached, spare_arguments, problems)


def _fixed_cwd(stage: StageSpec, project: Path) -> Path | None:
    cwd = stage.keys.get("cwd", ".").replace("{project.dir}", ".")
    return None if "{" in cwd else project / cwd


def _script_folders(stage: StageSpec, project: Path) -> list[Path]:
    """Return where a stage's program must be: `cwd`, or else the project; nowhere if `cwd` is yet to be filled."""
    cwd = _fixed_cwd(stage, project)
    if cwd is None:
        return [project] if stage.keys["cwd"].startswith("{stage.") else []
    return [cwd if any(os.path.isfile(cwd / word) for word in stage.keys["command"][:2]) else project]


def _check_environment(
    stage: StageSpec, project: Path, problems: Problems, report_missing: programs.Report
) -> None:
    key = ("stages", stage.name)
    for python in {setup.python for setup in stage.setups.values() if setup.python}:
        programs.check_python(python, project, (*key, "python"), report_missing)
    passed = {name for setup in stage.setups.values() for name in setup.pass_env}
    for name in sorted(passed - os.environ.keys()):
        problems.warn((*key, "pass_env"), f"{name} is not set here. Export it before launching.")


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
        (name, f) for name, f in stage.fields if f.name in known and (name == "params" or f.name not in own)
    }
    run = points[0]
    try:
        for name, field in sorted(fields):
            for run in points if field.format and field.name != "args" else samples.values():
                if field.name not in run.params:
                    raise BadValue((name,), f"{field} has no value. Give it a default in `params`.")
                try:
                    templates.formatted(field, run.params[field.name])
                except ValueError as error:
                    raise BadValue((name,), str(error)) from None
        for run in points if stage.setup_params else points[:1]:
            resolve.setup_of(stage, run.params)
        resolve.invocation_of(grid, stage, run, resolve.stand_ins(stage))
    except ValueError as error:
        where = (*key, *error.key) if isinstance(error, BadValue) else key
        problems.error(where, f"in the run {run.name[:200]}, {error}" if fields else str(error))
    return [resolve.unit_of(grid, stage, run) for run in samples.values()]
