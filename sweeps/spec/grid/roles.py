"""Checks `roles`, and gives each axis its role: a seed, a fold, a task or a factor."""

from collections.abc import Collection
from typing import Any

from sweeps.spec.grid.axes import Axis
from sweeps.spec.model import Grid, Plan
from sweeps.spec.parameter_names import Role, default_role, is_surely_seed, words
from sweeps.spec.problems import Problems
from sweeps.wording import suggest

POOLED = {"seed", "fold"}

_TASK_WORDS = {"task", "dataset", "env", "environment", "benchmark", "game", "corpus"}
_NAME_WORDS = {"name", "id"}  # as in `env_id`


def read_roles(plan: Plan, factors: Collection[str], problems: Problems) -> dict[str, Role]:
    """Return the role of each key of each axis, and of any other parameter that serves as a seed.

    `factors` stay factors whatever their names, unless the spec has `roles`.
    """
    grid, written = plan.grid, plan.document.get("roles") or {}
    sampled = _sampled(plan.document, grid)
    _check_names(written, grid, sampled, problems)
    kept: dict[str, Role] = {} if "roles" in plan.document else dict.fromkeys(factors, "factor")
    roles: dict[str, Role] = {}
    for axis in grid.axes:
        roles |= _roles_on(axis, written, kept | sampled, problems)
    seeds: dict[str, Role] = {n: "seed" for n in grid.params if n in grid.constants and is_surely_seed(n)}
    on_axes = {*roles, *(axis.name for axis in grid.axes)}
    for name, role in (seeds | sampled | written).items():
        is_varied = name in sampled or any(name in point for point in grid.include)
        if name not in on_axes and (role == "seed" or is_varied):
            roles[name] = role
    _check_uses(plan, roles, sampled, problems)
    return roles


def is_pooled(axis: Axis, roles: dict[str, Role]) -> bool:
    return all(roles[key] in POOLED for key in axis.keys)


def _sampled(document: dict[str, Any], grid: Grid) -> dict[str, Role]:
    """Return the parameters to which `confirm` or `until_clear` gives fresh values, with their default roles."""
    confirm = document.get("search", {}).get("confirm", {})
    listed = (name for name, values in confirm.items() if isinstance(values, list))
    roles: dict[str, Role] = {name: "fold" if default_role(name) == "fold" else "seed" for name in listed}
    if "until_clear" in document and "search" not in document:
        over = document["until_clear"].get("over", "seed")
        if over in grid.constants or any(axis.keys == [over] for axis in grid.axes):
            roles[over] = "seed"
    return roles


def _roles_on(
    axis: Axis, written: dict[str, Role], defaults: dict[str, Role], problems: Problems
) -> dict[str, Role]:
    """Return the roles of an axis's keys. They vary together, so all are pooled or none is."""
    given = {name: written[name] for name in (axis.name, *axis.keys) if name in written}
    roles = {
        key: given.get(key) or given.get(axis.name) or defaults.get(key) or default_role(key)
        for key in axis.keys
    }
    if set(roles.values()) <= POOLED:
        return roles
    if len(set(given.values())) > 1:
        found = ", ".join(f"{name} is a {role}" for name, role in given.items())
        problems.error(
            ("roles", list(given)[-1]), f"the axis '{axis.name}' has one role, but here {found}. Keep one."
        )
    by_name = "factor" if defaults.keys() & set(axis.keys) else default_role(axis.name)
    return dict.fromkeys(axis.keys, next(iter(given.values()), by_name))


def _check_names(written: dict[str, Role], grid: Grid, sampled: Collection[str], problems: Problems) -> None:
    setters = {name: axis.name for axis in grid.axes for name in axis.sets}
    known = [name for axis in grid.axes for name in (axis.name, *axis.keys)]
    known += [*grid.params, *sampled, *(name for point in grid.include for name in point)]
    for name, role in written.items():
        if name in grid.drawn:
            problems.error(("roles", name), "the search tunes this parameter, so it has no role. Remove it.")
        elif name in grid.derive:
            problems.error(("roles", name), "this parameter is derived. Name the axis that it comes from.")
        elif name in setters:
            fix = f"Give the role to that, as in {{{setters[name]}: {role}}}."
            problems.error(("roles", name), f"the axis '{setters[name]}' sets this parameter. {fix}")
        elif name not in known:
            problems.error(("roles", name), f"unknown axis. {suggest(name, dict.fromkeys(known))}")


def _check_uses(plan: Plan, roles: dict[str, Role], sampled: Collection[str], problems: Problems) -> None:
    user, allowed = ("confirm", POOLED) if "search" in plan.document else ("until_clear", {"seed"})
    for name in sampled:
        if roles.get(name, "seed") not in allowed:
            problems.error(
                ("roles", name),
                f"`{user}` gives this fresh values, so it cannot be a {roles[name]}. Make it a seed.",
            )
    for name in plan.grid.reference or ():
        if roles.get(name) == "task":
            problems.error(
                ("reference", name),
                f"'{name}' is a task, and no task is the baseline of another. Name only factors here.",
            )


def roles_text(plan: Plan) -> str | None:
    """Say in one line which varied axes are no plain factors, and which may hold tasks. None if there are none."""
    roles, varied = plan.roles, {key for axis in plan.grid.axes if axis.size > 1 for key in axis.keys}
    shown = varied.union(plan.search.confirm.lists if plan.search and plan.search.confirm else ())
    taken = [
        f"{name}: {role}"
        for name, role in roles.items()
        if name in shown and (role != "factor" or default_role(name) != "factor")
    ]
    written = plan.document.get("roles") or {}
    unnamed = (axis for axis in plan.grid.axes if written.keys().isdisjoint((axis.name, *axis.keys)))
    factors = (key for axis in unnamed for key in axis.keys if key in varied and roles[key] == "factor")
    parts = [f"roles: {{{', '.join(taken)}}}"] if taken else []
    if task := next(filter(_suggests_tasks, factors), None):
        parts.append(f"{task} is taken for a factor; if it holds tasks, add `roles: {{{task}: task}}`")
    return "; ".join(parts) or None


def _suggests_tasks(name: str) -> bool:
    """Tell whether a name suggests tasks: `dataset` and `env_id` do; `dataset_size` and `num_envs` do not."""
    telling = [word for word in words(name) if word not in _NAME_WORDS]
    return bool(telling) and (telling[-1] in _TASK_WORDS or "".join(telling)[:-1] in _TASK_WORDS)
