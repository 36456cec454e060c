"""Checks the keys of a spec that decide which runs there are."""

import re
from collections.abc import Collection
from typing import Any

from sweeps.expressions import Expression
from sweeps.spec import templates
from sweeps.spec.grid.axes import Axis, Params, read_axis
from sweeps.spec.lint.habits import warn_of_text_values
from sweeps.spec.model import Grid
from sweeps.spec.overrides import names_set_by
from sweeps.spec.parameter_names import is_seed
from sweeps.spec.problems import Key, Problems
from sweeps.spec.yaml_reader import Unquoted
from sweeps.values import as_word
from sweeps.wording import suggest

_NAME = re.compile(r"[\w+][\w.+/@-]*")


def parameter_names(document: dict[str, Any]) -> list[str]:
    """Return every parameter that the spec mentions, whether or not the mention is well formed."""

    def section(name: str, kind: type) -> Any:
        return document[name] if isinstance(document.get(name), kind) else kind()

    names = [*section("params", dict), *section("derive", dict)]
    names += (name for axis, body in section("grid", dict).items() for name in names_set_by(axis, body))
    names += (name for point in section("include", list) if isinstance(point, dict) for name in point)
    names += _drawn(document)
    names += filter(is_seed, _searched(document, "confirm"))
    return list(dict.fromkeys(names))


def _drawn(document: dict[str, Any]) -> list[str]:
    blocks = (document["search"]["space_when"][text] for text in _searched(document, "space_when"))
    conditional = (name for block in blocks if isinstance(block, dict) for name in block)
    return list(dict.fromkeys([*_searched(document, "space"), *conditional]))


def _searched(document: dict[str, Any], key: str) -> list[str]:
    search = document.get("search")
    return list(search[key]) if isinstance(search, dict) and isinstance(search.get(key), dict) else []


def check_name(key: Key, name: str, problems: Problems) -> None:
    if not _NAME.fullmatch(name):
        fix = "Write `key: value`, with a space after the colon." if ":" in name or "=" in name else ""
        problems.error(key, f"a parameter's name holds letters, digits and _ . - / + only. {fix}".strip())


def read_grid(document: dict[str, Any], known: list[str], new_axes: list[str], problems: Problems) -> Grid:
    for section in ("params", "grid", "include", "exclude", "implied", "reference"):
        for key, value in templates.leaves(document.get(section), (section,)):
            if isinstance(value, Unquoted):
                fix = "Placeholders are for stages; use `derive` here, or quotes for text, or `{key: value}`."
                problems.error(key, f"{value} is neither a value nor a mapping. {fix}")
    for section in ("params", "grid", "include"):
        warn_of_text_values((section,), document.get(section), known, problems)
    params, implied = document.get("params") or {}, document.get("implied") or {}
    for name in params:
        check_name(("params", name), name, problems)
    axes = _axes(document.get("grid") or {}, problems)
    derived = document.get("derive") or {}
    given = {*params, *(name for axis in axes for name in (*axis.keys, *axis.sets))}
    derive = {}
    for index, (name, text) in enumerate(derived.items()):
        check_name(("derive", name), name, problems)
        if name in given:
            problems.error(("derive", name), "this parameter has a value already. Remove one of the two.")
        visible = [other for other in known if other not in list(derived)[index:]]
        if expression := _expression(("derive", name), text, visible, problems):
            derive[name] = expression

    settable = [name for name in known if name not in derived]
    _check_known(("implied",), implied, settable, problems)
    repeats = int(document.get("repeats", 1))
    if document.get("until_clear", {}).get("over") == "repeats" and "search" not in document:
        repeats = max(repeats, 3)  # what the first interval takes
    cost = _expression(("cost",), document["cost"], known, problems) if "cost" in document else None
    order = document.get("order") or ("rotated" if repeats > 1 else "longest_first" if cost else "listed")
    if order == "longest_first" and "cost" not in document:
        problems.error(("order",), "longest_first needs a `cost`, such as `cost: width * depth`.")
    for index, pattern in enumerate(document.get("exclude") or []):
        _check_known(("exclude", index), pattern, known, problems)
    include = []
    for index, point in enumerate(document.get("include") or []):
        choice = _choice(("include", index), point, axes, settable, problems)
        include.append(_completed(("include", index), choice, axes, params | implied, problems))
    return Grid(
        params=params,
        axes=axes,
        derive=derive,
        where=_expression(("where",), document["where"], known, problems) if "where" in document else None,
        exclude=document.get("exclude") or [],
        include=include,
        implied=implied,
        repeats=repeats,
        run_name=_run_name(document.get("run_name"), known, new_axes, problems),
        reference=_choice(("reference",), document.get("reference") or {}, axes, settable, problems) or None,
        order=order,
        cost=cost,
        drawn=_drawn(document),
    )


def _axes(grid: dict[str, Any], problems: Problems) -> list[Axis]:
    axes = []
    owners: dict[str, str] = {}
    for name, definition in grid.items():
        try:
            axis = read_axis(name, definition)
        except ValueError as error:
            problems.error(("grid", name), str(error))
            continue
        for parameter in (*axis.keys, *axis.sets):
            check_name(("grid", name), parameter, problems)
            if owners.setdefault(parameter, name) != name:
                problems.error(
                    ("grid", name), f"the axis '{owners[parameter]}' sets '{parameter}' too. Keep one."
                )
        axes.append(axis)
    return axes


def _expression(key: Key, text: Any, known: Collection[str], problems: Problems) -> Expression | None:
    try:
        expression = Expression(as_word(text))
    except ValueError as error:
        problems.error(key, str(error))
        return None
    for name in sorted(expression.names.difference(known)):
        problems.error(key, f"unknown parameter '{name}' (text needs quotes). {suggest(name, known)}")
    return expression


def _check_known(key: Key, values: Params, known: Collection[str], problems: Problems) -> None:
    for name in values:
        if name not in known:
            problems.error((*key, name), f"unknown parameter, or a derived one. {suggest(name, known)}")


def _choice(key: Key, values: Params, axes: list[Axis], known: list[str], problems: Problems) -> Params:
    _check_known(key, values, known, problems)
    choice = dict(values)
    for axis in axes:
        if axis.labels and axis.name in choice:
            label = choice[axis.name] = as_word(choice[axis.name])
            if label not in axis.labels:
                problems.error(
                    (*key, axis.name), f"there is no label '{label}'. {suggest(label, axis.labels)}"
                )
    return choice


def _completed(key: Key, choice: Params, axes: list[Axis], defaults: Params, problems: Problems) -> Params:
    """Return an included point, with the default filled in for each axis that it leaves out."""
    complete = {}
    for axis in axes:
        fallback = defaults | (axis.point(0) if axis.size == 1 else {})
        for name in axis.keys:
            has_default = name in fallback and (not axis.labels or as_word(fallback[name]) in axis.labels)
            if name in choice or has_default:
                complete[name] = choice.get(name, fallback.get(name))
            else:
                problems.error(key, f"this point has no value for the axis '{name}'. Add one.")
    return complete | choice


def _run_name(template: str | None, known: list[str], new_axes: list[str], problems: Problems) -> str | None:
    if template is None:
        return None
    try:
        used = [field.name for field in templates.fields_in(template)]
    except ValueError as error:
        problems.error(("run_name",), str(error))
        return None
    for name in used:
        if name not in (*known, "run.id", "run.repeat"):
            problems.error(("run_name",), f"unknown parameter '{name}'. {suggest(name, known)}")
    # The spec's author could not foresee an axis that is added on the command line.
    return template + "".join(f"-{name}={{{name}}}" for name in new_axes if name not in used)
