"""Warns of parameters that reach no stage, so that the user's code would run with its own default."""

import re
from pathlib import Path

from sweeps.spec import templates
from sweeps.spec.lint.programs import Signature
from sweeps.spec.model import Grid, StageSpec
from sweeps.spec.problems import Problems
from sweeps.wording import suggest

_HOW_TO_PASS = "Name it in a function's arguments, or in a command as a placeholder or through {args}."
_NAMES_OUTPUT = {"stage.dir", "stage.checkpoint_dir", "run.name", "run.id", "run.repeat"}


def script_text(words: list[str], project: Path) -> str:
    paths = (project / word for word in words[:3] if word.endswith((".py", ".sh")) and len(word) < 200)
    return "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())


def parameters_used_by(
    stage: StageSpec, signatures: list[Signature | None], project: Path, known: list[str], constants: set[str]
) -> set[str]:
    """Return the parameters that can affect this stage. It also sets the stage's `reads_params_file` and `shared`."""
    # What only `resume_args` names must not count among `shared`, whose values make a result stale.
    used = {field.name for key, field in stage.fields if key != "resume_args"}
    words = stage.keys.get("command", [])
    sources = [signature.source for signature in signatures if signature]
    passed = {name for signature in signatures if signature for name in signature.names}
    takes_all = any(signature is None or signature.takes_all for signature in signatures)
    if takes_all or used & {"args", "stage.params_file"} or stage.keys.get("wandb"):
        passed.update(known)
    sources += [script_text(words, project), " ".join(words)]
    stage.reads_params_file = "stage.params_file" in used or any("SWEEPS_PARAMS" in text for text in sources)
    for source in sources:
        holders = "|".join([r"current\(\)", "stage", *re.findall(r"(\w+) = [\w.]*current\(\)", source)])
        if "SWEEPS_PARAMS" in source or re.search(rf"({holders})\.params\b", source):
            passed.update(known)
    reached = used | passed.difference(stage.keys.get("params", ()))
    if stage.per is None:
        return (reached | stage.placeholders).intersection(known)
    stage.shared = sorted(reached.intersection(constants).difference(stage.per))
    return (reached | stage.placeholders).intersection([*stage.per, *constants])


def warn_of_dropped_args(stage: StageSpec, project: Path, names: list[str], problems: Problems) -> None:
    """Warn where `{args}` leaves out a parameter that is placed elsewhere, though that place is only a file's name."""
    words = stage.keys.get("command", [])
    if "args" not in stage.placeholders:
        return
    script = script_text(words, project)
    for name in names:
        places = [word for word in words if name in _names_in(word)]
        whole = rf"([\w.+/@-]+=)?\{{{re.escape(name)}(:[^{{}}]*)?\}}"
        if not places or any(re.fullmatch(whole, word) for word in places):
            continue
        spelled = re.sub(r"_|\\-", "[-_]", re.escape(name))
        is_option = re.search(rf"--{spelled}(?![\w-])", script)
        could_be = not script or re.search(rf"\b{spelled}\b", script)
        if is_option or (could_be and all(_names_in(word) & _NAMES_OUTPUT for word in places)):
            problems.warn(
                ("stages", stage.name, "command"),
                f"{{args}} leaves out '{name}', since '{places[0]}' holds it, so the program will use its own "
                f"default. Pass it yourself, as in --{name}={{{name}}}.",
            )


def _names_in(word: str) -> set[str]:
    return {field.name for field in templates.fields_in(word)}


def warn_of_unused_parameters(
    grid: Grid, reached: set[str], spare_arguments: list[str], problems: Problems
) -> None:
    """Warn of parameters that no stage gets. `spare_arguments` are the functions' arguments that none supplies."""

    def advice(name: str) -> str:
        near = suggest(name, spare_arguments)
        return near if near.startswith("Did") else _HOW_TO_PASS

    for name, expression in reversed(grid.derive.items()):
        if name in reached:
            reached |= expression.names
    for axis in grid.axes:
        idle = [name for name in (axis.sets or axis.keys) if name not in reached]
        if axis.size > 1 and idle and not (axis.labels and axis.name in reached and idle == axis.sets):
            names = ", ".join(f"'{name}'" for name in idle)
            problems.warn(
                ("grid", axis.name),
                f"no stage gets {names}, so runs that differ only in that will be the same. {advice(idle[0])}",
            )
    # A constant that no stage gets may still be there to shape the grid.
    expressions = filter(None, (grid.where, grid.cost, *grid.derive.values()))
    used = reached.union(*(e.names for e in expressions), *grid.exclude, grid.in_run_name)
    for name in (name for name in grid.params if name in grid.constants and name not in used):
        problems.warn(("params", name), f"no stage gets '{name}', so its value has no effect. {advice(name)}")
