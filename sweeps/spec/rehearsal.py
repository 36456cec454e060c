"""Tries each stage with the runs' values and against its code, so that mistakes show before anything starts."""

import os

from sweeps.spec import code, reach, resolve, templates
from sweeps.spec.model import Grid, Plan, Run, StageSpec
from sweeps.spec.problems import Problems


def rehearse(plan: Plan, known: list[str], on_cluster: bool, problems: Problems) -> None:
    absent = problems.warn if on_cluster else problems.error
    reached: set[str] = set()
    unfilled: list[str] = []
    points = [run for run in plan.runs if run.repeat == 0]
    for index, stage in enumerate(plan.stages):
        key = ("stages", stage.name)
        samples = [] if key in problems.faulty else _check_values(plan.grid, stage, points, known, problems)
        if not plan.project.is_dir():
            continue
        targets = {setup.call for setup in stage.setups.values()} or {stage.keys.get("call")}
        own_python = "python" in stage.keys
        for python in {setup.python for setup in stage.setups.values()}:
            if python:
                code.check_python(python, plan.project, (*key, "python"), absent)
        for name in (name for setup in stage.setups.values() for name in setup.pass_env):
            if name not in os.environ and key not in problems.faulty:
                problems.warn(
                    (*key, "pass_env"), f"{name} is not set here, so it cannot be passed. Export it."
                )
        signatures = []
        for target in (target for target in targets if target and "{" not in target):
            signature = code.find_function(
                target, plan.project, (*key, "call"), problems, None if own_python else absent
            )
            signatures.append(signature)
            if signature and len(targets) == 1:
                code.check_arguments(stage, signature, samples, known, problems)
        if (words := stage.keys.get("command")) and "PATH" not in stage.keys.get("env", ()):
            may_be_built = "/" in words[0] and any(earlier.per is not None for earlier in plan.stages[:index])
            code.check_command(
                words, plan.project, (*key, "command"), problems.warn if may_be_built else absent, own_python
            )
        if not problems.errors:
            reached |= reach.reached_by(stage, signatures, plan.project, known)
            unfilled += (name for s in signatures if s for name in s.names if name not in known)
            passed = [name for name in known if name not in plan.grid.labels]
            reach.warn_of_dropped_args(stage, plan.project, passed, problems)
    if plan.summary and plan.project.is_dir():
        code.find_function(plan.summary, plan.project, ("summary",), problems, problems.error)
    if not problems.errors:
        reach.warn_of_idle_parameters(plan.grid, reached, unfilled, problems)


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
