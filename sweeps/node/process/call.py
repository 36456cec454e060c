"""Calls a stage's function with the parameters that it names, and leaves word of how that went."""

from __future__ import annotations

import faulthandler
import importlib
import inspect
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import sweeps
from sweeps.errors import SweepError
from sweeps.metrics.rows import as_row
from sweeps.node.own_names import CONTEXT_FILE, RETURN_FILE
from sweeps.node.process.real_params import real_params
from sweeps.wording import suggest

_CALL_VARIABLE = "SWEEPS_CALL"
_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "call_again.py")


def load_function(target: str, code_root: str) -> Callable[..., Any]:
    unshadow(code_root)
    sys.path.insert(0, code_root)
    module_name, _, name = target.partition(":")
    found: Any = importlib.import_module(module_name)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [name for name in dir(found) if name[0] != "_"]
            raise SweepError(f"{module_name} has no function '{name}'. {suggest(part, public)}")
        found = getattr(found, part)
    function: Callable[..., Any] = found
    return function


def unshadow(code_root: str) -> None:
    """Forget loaded modules that have the name of one of the user's, so that the user's `profile.py` wins."""
    for entry in os.listdir(code_root):
        name = entry.removesuffix(".py")
        if name not in sys.modules or name in ("sweeps", "__main__", *sys.builtin_module_names):
            continue
        if entry != name or os.path.exists(os.path.join(code_root, entry, "__init__.py")):
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]


def _converted(value: Any, annotation: Any) -> Any:
    text = annotation.__name__ if annotation in (int, float) else str(annotation)
    wanted = text.replace("typing.", "").removeprefix("Optional[").removesuffix("]").removesuffix(" | None")
    if wanted == "int" and isinstance(value, float) and value.is_integer():
        return int(value)
    if wanted == "float" and type(value) is int and abs(value) < 1e308 and float(value) == value:
        return float(value)
    return value


def arguments_for(function: Callable[..., Any], params: dict[str, Any]) -> dict[str, Any]:
    declared = inspect.signature(function).parameters.values()
    named = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in declared)
    return {
        name: _converted(value, named[name].annotation) if name in named else value
        for name, value in params.items()
        if takes_all or name in named
    }


def _invoke(target: str, code_root: str, params: dict[str, Any]) -> dict[str, Any]:
    function = load_function(target, code_root)
    returned = function(**arguments_for(function, params))
    if inspect.iscoroutine(returned):
        import asyncio

        returned = asyncio.run(returned)
    if inspect.isgenerator(returned):
        raise SweepError(f"{target} is a generator, so none of it ran. Use `sweeps.current().log` for rows.")
    if hasattr(returned, "items"):
        return {"metrics": as_row(returned)}
    if returned is None:
        return {}
    kind = type(returned).__name__
    return {"warning": f"{target} returned a {kind}, which is not recorded: return a mapping of metrics"}


def _traceback_of(error: BaseException) -> str:
    """Format a traceback as the user would see it without us: our own frames are left out."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("sweeps.node", "importlib")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _context() -> dict[str, Any]:
    with open(os.path.join(os.environ["SWEEPS_DIR"], CONTEXT_FILE), "rb") as file:
        return dict(json.load(file))


def call_again() -> None:
    """Call the stage's function in a further process that a library has started. Its metrics are dropped."""
    target, code_root = json.loads(os.environ[_CALL_VARIABLE])
    sweeps.current()._metrics_fd = os.open(os.devnull, os.O_WRONLY)
    _invoke(target, code_root, real_params(_context()["params"]))


def exit_code_of(request: SystemExit) -> int:
    """Return the code that an interpreter would end with, after printing any message as it would."""
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) & 0xFF
    print(request.code, file=sys.stderr)
    return 1


def run_call(target: str, code_root: str) -> int:
    """Call the stage's function, record how that went, and return the exit code that an interpreter would end with."""
    folder, pid, code = os.environ["SWEEPS_DIR"], os.getpid(), 0
    faulthandler.enable()
    sys.argv, os.environ[_CALL_VARIABLE], context = [_SCRIPT], json.dumps([target, code_root]), _context()
    on_gpu = sweeps.current() if context["device"] != "cpu" else None
    try:
        report = _invoke(target, code_root, real_params(context["params"]))
    except SystemExit as request:
        return exit_code_of(request)
    except BaseException as error:
        report, code = {"error": _traceback_of(error), "failed_at": time.time()}, 1
        sys.stderr.write(report["error"])
    if on_gpu and str(on_gpu.device) == "cpu":  # the function has said that it does without
        report["on_cpu"] = True
    if os.getpid() == pid:  # a process that the function forked may return here as well
        with open(os.path.join(folder, RETURN_FILE), "w") as file:
            file.write(json.dumps(report))
    return code


def main() -> None:
    """Run a `call` in a fresh interpreter, whose arguments are `target code_root`."""
    sys.exit(run_call(sys.argv[1], sys.argv[2]))
