"""The words that start an attempt's process, and the folder that it starts in."""

from __future__ import annotations

import os
import re
import shutil
import socket
import sys
from collections.abc import Mapping

from sweeps.bundle import python_command
from sweeps.node import interpreter
from sweeps.node.attempt import AttemptRequest

_SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".js")
_MISSING = re.compile(r"no such file|not found|not exist|NotFound|can(no|')t (open|find)", re.IGNORECASE)


def working_folder(request: AttemptRequest) -> str:
    return os.path.normpath(os.path.join(request.project, request.cwd)) if request.cwd else request.project


def words_of(request: AttemptRequest, env: Mapping[str, str]) -> list[str]:
    """What to execute in the working folder; for `call`, a fresh interpreter. Raises ValueError."""
    python = interpreter.locate(request.python) if request.python else sys.executable
    if request.call:
        return python_command("sweeps.node.call", request.call, request.code_root, python=python)
    name, *arguments = request.command or []
    for index, word in enumerate(arguments if request.cwd else ()):
        if word.lower().endswith(_SCRIPT_SUFFIXES):
            arguments[index] = _found(word, request)
            break
    return [python if name == "python" else _program(name, request, env), *arguments]


def needs_project_on_path(request: AttemptRequest) -> bool:
    """Whether the command is a `python -m` that would find its module only if it started in the project."""
    words = request.command or []
    modules = [word.partition(".")[0] for option, word in zip(words, words[1:]) if option == "-m"]
    return any(_only_in_project(name + suffix, request) for name in modules[:1] for suffix in ("", ".py"))


def advice(request: AttemptRequest, error: str) -> list[str]:
    """For a stage that failed on a file of the project because it started elsewhere."""
    lines = filter(_MISSING.search, error.splitlines() if request.cwd else ())
    names = (name for line in lines for name in re.findall(r"[\w./+-]*\w", line)[::-1])
    name = next((name for name in names if _only_in_project(name, request)), None)
    return (
        [f"{name} is in the project, not in the stage's `cwd`. Pass it as {{project.dir}}/{name}"]
        if name
        else []
    )


def _program(name: str, request: AttemptRequest, env: Mapping[str, str]) -> str:
    here = working_folder(request)
    if "/" in name:
        path = _found(name, request)
        program = shutil.which(os.path.join(here, path)) and path
    else:
        path, folders = name, os.get_exec_path(env if "PATH" in env else None)
        program = shutil.which(name, path=os.pathsep.join(os.path.join(here, folder) for folder in folders))
    if not program:
        reason = "is not executable" if os.path.exists(os.path.join(here, path)) else "was not found"
        raise ValueError(f"the program '{name}' {reason} on {socket.gethostname()}")
    return program


def _found(path: str, request: AttemptRequest) -> str:
    return os.path.normpath(os.path.join(request.project, path)) if _only_in_project(path, request) else path


def _only_in_project(path: str, request: AttemptRequest) -> bool:
    places = (request.project, working_folder(request))
    return [os.path.exists(os.path.join(place, path)) for place in places] == [True, False]
