"""Checks a spec's `metrics`, and gives them as `Declared`."""

import re
import sys
from collections.abc import Collection
from typing import Any

from sweeps.expressions import Expression
from sweeps.metrics.declared import Declared
from sweeps.metrics.rows import METRICS_FILE
from sweeps.metrics.steps import TIME
from sweeps.spec.lint.unused import script_text
from sweeps.spec.model import Plan, StageSpec
from sweeps.spec.problems import Key, Problems
from sweeps.spec.stages.stage_keys import sees
from sweeps.study import RUN_COLUMNS
from sweeps.wording import suggest

_LOGS = re.compile(r"(?i)sweeps|metrics\.jsonl")
_FORMULA = re.compile(r"^\w+\(.*\)|^[-(\d].*[.]|\s[-+*/]\s|\*")
_COLUMNS = (*RUN_COLUMNS, "sweep", "dir")


def read_metrics(
    document: dict[str, Any], stages: list[StageSpec], known: list[str], problems: Problems
) -> list[Declared]:
    """Return the spec's declared metrics, in the order written. `known` are the parameters' names."""
    written = document.get("metrics") or {}
    found: dict[str, Declared] = {}
    for name, keys in written.items():
        key = ("metrics", name)
        if not re.fullmatch(r"[^\W\d][\w/@-]*", name):
            problems.error(key, "a metric's name holds letters, digits and _ - / @ only. Give it a `label`.")
        elif name in known or name in _COLUMNS:
            what = "a parameter" if name in known else "a built-in column"
            problems.error(key, f"{what} has this name too. Choose another.")
        if ("of" in keys) == ("expr" in keys):
            problems.error(key, "a metric has either `of: <stage>.<metric>` or `expr: <a formula>`.")
        elif "expr" in keys:
            found |= _computed(key, keys, written, [*found.values()], stages, known, problems)
        elif declared := _declared(key, name, keys, stages, problems):
            found[name] = declared
    for name, declared in found.items():
        parts = tuple(found.get(part.name, part) for part in declared.parts)  # with their `at`
        found[name] = _anchored(declared._replace(parts=parts), written, found, stages, problems)
    return list(found.values())


def _declared(
    key: Key, name: str, keys: dict[str, Any], stages: list[StageSpec], problems: Problems
) -> Declared | None:
    names = [stage.name for stage in stages]
    stage, _, metric = keys["of"].partition(".")
    if _FORMULA.search(keys["of"] if stage not in names else ""):
        problems.error(
            (*key, "of"), f"this names one logged value. For a formula write `expr: {keys['of']}`."
        )
        return None
    if re.search(r" [*/+] |\*\*", metric):
        problems.warn(
            (*key, "of"), f"this is taken for one logged name. For a formula write `expr: {keys['of']}`."
        )
    if stage not in names or not metric:
        guess = [f"{other}.{metric}" for other in names if metric] + [f"{n}.{keys['of']}" for n in names]
        problems.error((*key, "of"), f"write <stage>.<metric>. {suggest(keys['of'], guess)}")
        return None
    if "at" in keys and (other := next((k for k in ("take", "last") if k in keys), None)):
        problems.error((*key, other), f"`at` picks the row already. Put `{other}` on {keys['at']}.")
    when = None
    try:
        when = Expression(keys["when"]) if "when" in keys else None
    except ValueError as error:
        problems.error((*key, "when"), str(error))
    for used in sorted(when.names if when else ()):
        if used.startswith(f"{stage}."):
            plain = used.removeprefix(f"{stage}.")
            problems.error((*key, "when"), f"`when` names a row's values without the stage: write {plain}.")
    if when and re.search(r"[^\W\d]\w*/[^\W\d]", re.sub(r"""(["']).*?\1""", "", when.text)):
        problems.warn((*key, "when"), "a / divides. For a name that holds one, write param('val/acc').")
    last = int(keys["last"]) if "last" in keys else None
    return Declared(
        name, stage, metric, keys.get("take", "last"), last, when, **_for_analysis(key, keys, problems)
    )


def _for_analysis(key: Key, keys: dict[str, Any], problems: Problems) -> dict[str, Any]:
    if not abs(keys.get("if_failed", 0)) <= sys.float_info.max:
        problems.error((*key, "if_failed"), "this must be a finite number, such as the score of guessing.")
    return {each: keys.get(each) for each in ("goal", "label", "scale", "if_failed")}


def _computed(
    key: Key,
    keys: dict[str, Any],
    written: dict[str, Any],
    above: list[Declared],
    stages: list[StageSpec],
    known: list[str],
    problems: Problems,
) -> dict[str, Declared]:
    """Return a metric with `expr` under its name; nothing if a problem was found."""
    name, others = str(key[-1]), written.keys() - {metric.name for metric in above}
    for other in keys.keys() & {"take", "last", "when", "at"}:
        problems.error(
            (*key, other), f"`expr` works on finished values. Put `{other}` on a metric that it uses."
        )
    if not (formula := read_formula((*key, "expr"), keys["expr"], above, stages, known, problems, others)):
        return {}
    expr, parts = formula
    if not parts:
        problems.error((*key, "expr"), "this uses no metric. For a formula of parameters, use `derive`.")
        return {}
    last = next(stage.name for stage in stages[::-1] if any(part.stage == stage.name for part in parts))
    return {
        name: Declared(
            name, last, name, "formula", expr=expr, parts=parts, **_for_analysis(key, keys, problems)
        )
    }


def read_formula(
    key: Key,
    text: str,
    metrics: list[Declared],
    stages: list[StageSpec],
    known: list[str],
    problems: Problems,
    later: Collection[str] = (),
) -> tuple[Expression, tuple[Declared, ...]] | None:
    """Return an expression of metrics and parameters, with the metrics that it names; None if a problem was found."""
    try:
        expr = Expression(text)
    except ValueError as error:
        problems.error(key, str(error))
        return None
    declared, parts, errors_before = {metric.name: metric for metric in metrics}, [], len(problems.errors)
    for name in sorted(expr.names.difference(known)):
        stage, _, rest = name.partition(".")
        if name in declared or (rest and any(each.name == stage for each in stages)):
            parts.append(declared.get(name) or Declared(name, stage, rest))
        elif name in later:
            problems.error(key, f"'{name}' must be a sound metric that is declared above this one.")
        else:
            problems.error(
                key, f"'{name}' is neither a metric nor a parameter. {suggest(name, [*declared, *known])}"
            )
    return (expr, tuple(parts)) if len(problems.errors) == errors_before else None


def check_names(plan: Plan, problems: Problems) -> None:
    """Report metrics that a script cannot give: one that knows nothing of us has only its patterns' names."""
    for stage in plan.stages:
        words, patterns = stage.keys.get("command"), stage.keys.get("parse", [])
        declared = [each for each in plan.taken_metrics if each.stage == stage.name]
        if not (declared and words) or isinstance(patterns, str) or stage.keys.keys() & {"read", "wandb"}:
            continue
        script = script_text(words, plan.project)
        if ("stages", stage.name) in problems.faulty or not script or _LOGS.search(script + " ".join(words)):
            continue
        groups = [name for pattern in patterns for name in re.compile(pattern).groupindex]
        for each in declared:
            in_when = sorted(each.when.names if each.when else ())
            for key, name in [("of", each.key), *(("when", name) for name in in_when)]:
                if name not in ("wall_seconds", "time", TIME, *groups):
                    fix = suggest(name, groups) if patterns else "Give the stage `parse` or `read`."
                    problems.error(
                        ("metrics", each.name, key),
                        f"{stage.name} gives no '{name}'. {fix} (If a module that it imports logs it, add "
                        f"`read: {METRICS_FILE}`.)",
                    )


def _anchored(
    declared: Declared,
    written: dict[str, Any],
    found: dict[str, Declared],
    stages: list[StageSpec],
    problems: Problems,
) -> Declared:
    if declared.expr or (name := written[declared.name].get("at")) is None:
        return declared
    key, anchor = ("metrics", declared.name, "at"), found.get(name)
    if anchor is None:
        if name not in written:
            others = [other for other in written if other != declared.name]
            problems.error(key, f"'{name}' is not a declared metric. {suggest(name, others)}")
        return declared
    order = [stage.name for stage in stages]
    own, other = order.index(declared.stage), order.index(anchor.stage)
    if "at" in written[name]:
        problems.error(key, f"'{name}' has an `at` itself. Name the metric that picks the row.")
    elif not anchor.picks_a_row:
        problems.error(key, f"'{name}' is a {anchor.take}, which is taken at no one row.")
    elif other > own or (other < own and not sees(stages[own], stages[other])):
        problems.error(
            key, f"'{name}' is of {anchor.stage}, which is not a stage that {declared.stage} can read."
        )
    return declared._replace(at=anchor)
