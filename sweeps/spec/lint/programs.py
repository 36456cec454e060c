"""Checks that the functions and programs that a spec names exist. It parses them: importing could take seconds."""

import ast
import importlib.machinery
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sweeps.bundle import bundle_root, comes_from_bundle
from sweeps.spec.model import Run, StageSpec
from sweeps.spec.problems import Key, Problems
from sweeps.wording import suggest

Report = Callable[[Key, str], None]


class Signature(NamedTuple):
    names: list[str]
    required: list[str]
    takes_all: bool
    source: str


def find_function(
    target: str, project: Path, key: Key, problems: Problems, report_missing: Report | None
) -> Signature | None:
    """Return the signature of `module:function`; None where parsing cannot tell, as for a decorated or imported one.

    `report_missing` is None if another interpreter runs it, whose modules and syntax may not be ours.
    """
    module, _, name = target.partition(":")
    root = bundle_root() if comes_from_bundle(target, project) else project
    stem = root.joinpath(*module.split("."))
    path = next((p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file()), None)
    if path is None:
        if report_missing:
            _check_elsewhere(module, stem, key, report_missing)
        return None
    try:
        source = path.read_bytes()
        tree = ast.parse(source, str(path))
    except (SyntaxError, ValueError, OSError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) else ""
        if report_missing or not line:
            problems.error(key, f"{path}{line} cannot be imported: {getattr(error, 'msg', error)}.")
        return None
    functions = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    bound = _bound_names(tree)
    if name.partition(".")[0] not in bound and not {"*", "__getattr__", "globals"} & set(bound):
        problems.error(key, f"{path} has no function '{name}'. {suggest(name, functions)}")
    if name not in functions or functions[name].decorator_list or bound.count(name) > 1:
        return None
    args = functions[name].args
    positional = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    required = positional[: len(positional) - len(args.defaults)]
    required += [
        arg.arg for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True) if default is None
    ]
    names = [arg.arg for arg in (*args.args, *args.kwonlyargs)]
    return Signature(names, required, args.kwarg is not None, source.decode(errors="replace"))


def _bound_names(tree: ast.Module) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.alias):
            names.append((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Store) or node.id == "globals"):
            names.append(node.id)
    return names


def _check_elsewhere(module: str, stem: Path, key: Key, report_missing: Report) -> None:
    top = module.partition(".")[0]
    if top in sys.modules or any(stem.parent.glob(f"{stem.name}.*so")):
        return
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    if any(isinstance(spec, importlib.machinery.ModuleSpec) for spec in specs):
        return
    if module.endswith(".py"):
        hint = f"Leave out the ending: {module.removesuffix('.py')}."
    else:
        nearby = [path.stem for path in stem.parent.glob("*.py")]
        hint = suggest(stem.name, nearby) if nearby else "Is `project` the folder with the code?"
    report_missing(
        key, f"there is no module '{module}': {stem}.py does not exist, and it is not installed. {hint}"
    )


def check_python(python: str, project: Path, key: Key, report_missing: Report) -> None:
    path = project / os.path.expanduser(python)
    if os.path.isdir(path):
        if not os.path.isfile(path / "bin/python"):
            report_missing(
                key, f"{path} has no bin/python. Name an interpreter, or a venv or conda environment."
            )
    elif not os.path.isfile(path):
        found = shutil.which(python)
        hint = f"Did you mean {found}?" if found else "Give a path; `conda env list` shows those of conda."
        report_missing(key, f"{path} does not exist. {hint}")
    elif not os.access(path, os.X_OK):
        report_missing(key, f"{path} is not executable. Name an interpreter, or a venv or conda environment.")


def check_command(
    words: list[str], project: Path, key: Key, report_missing: Report, own_python: bool
) -> None:
    """Report a missing or non-executable program, or a missing script. One with a placeholder is passed over."""
    program, script = [*words, ""][:2]
    if "{" in program:
        return
    if "/" in program:
        if not (project / program).is_file():
            report_missing(key, f"the program {project / program} does not exist.")
        elif not os.access(project / program, os.X_OK):
            report_missing(
                key, f"{program} is not executable. Run `chmod +x` on it, or name its interpreter first."
            )
    elif program != "python" and not own_python and not shutil.which(program):
        here = f" Did you mean ./{program}, or python {program}?" if (project / program).is_file() else ""
        report_missing(key, f"there is no program '{program}' on the PATH.{here}")
    if re.fullmatch(r"[^{-][^{]*\.(py|sh)", script) and program.startswith(("python", "sh", "bash")):
        path = project / script
        if not path.is_file():
            nearby = [other.name for other in path.parent.glob(f"*{path.suffix}")]
            hint = f" {suggest(path.name, nearby)}" if nearby else ""
            report_missing(key, f"the script {path} does not exist.{hint}")


def check_arguments(
    stage: StageSpec, signature: Signature, samples: list[Run], known: list[str], problems: Problems
) -> None:
    accounted_for = (*(stage.per or ()), *stage.keys.get("params", ()), *signature.required)
    for name in signature.names if stage.per is not None else ():
        if name in known and name not in accounted_for:
            message = f"the function takes '{name}', but gets its own default: add it to `per` to pass it."
            problems.warn(("stages", stage.name, "per"), message)
    for unit in samples:
        given = [*unit.params, *stage.keys.get("params", ())]
        for name in signature.required:
            if name not in given:
                spare = [other for other in given if other not in signature.names]
                near = suggest(name, spare)
                section = "params" if stage.per is None else "per"
                fix = near if near.startswith("Did") else f"Add it to `{section}`."
                key = ("stages", stage.name, "call")
                problems.error(key, f"the function needs '{name}', which no parameter supplies. {fix}")
