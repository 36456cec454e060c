"""The words that start an attempt's process, and the folder that it starts in."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Mapping

from sweeps.bundle import python_command
from sweeps.metrics.own_files import LOG_FILES, hidden_file
from sweeps.node import interpreter
from sweeps.node.attempt import AttemptRequest
from sweeps.node.hooks.frozen import FrozenCode
from sweeps.node.tracing.code_files import SCRIPT_SUFFIXES
from sweeps.node.tracing.dependencies import Paths, read_trace, shell_script
from sweeps.node.tracing.trace import TRACE_FILE

_READ_BY_PYTHON = re.compile(r".*\.(py|ya?ml|toml|ini|cfg|conf|gin|json|jinja2?|j2|txt)")
_SHELL = r"(?:\S*/)?((?:ba|da|z)?sh)"
_OWN_PATH = re.compile(r"\$\{BASH_SOURCE(?:\[0\])?(?::-\$0)?\}|\$BASH_SOURCE\b")
_LONGEST_SCRIPT = 30_000  # characters; Linux allows a word 128 KB
_MISSING = re.compile(r"no such file|not found|not exist|NotFound|can(no|')t (open|find)", re.IGNORECASE)


def working_folder(request: AttemptRequest) -> str:
    return os.path.normpath(os.path.join(request.project, request.cwd)) if request.cwd else request.project


def words_of(request: AttemptRequest, env: Mapping[str, str]) -> list[str]:
    """Return the words to execute in the working folder; for `call`, a fresh interpreter. Raises ValueError."""
    python = interpreter.locate(request.python) if request.python else sys.executable
    if request.call:
        return python_command("sweeps.node.process.call", request.call, request.code_root, python=python)
    name, *arguments = request.command or []
    for index, word in enumerate(arguments if request.cwd else ()):
        if word.lower().endswith(SCRIPT_SUFFIXES):
            arguments[index] = _found(word, request)
            break
    return [python if name == "python" else _program(name, request, env), *arguments]


def from_kept_code(
    request: AttemptRequest, words: list[str], code: FrozenCode
) -> tuple[list[str], dict[str, str]]:
    """Return a frozen stage's command, in which its shell script is given as text, and not as a file.

    A shell reads a file as it goes, so even an edit after the start would reach it. Also returns the edited files that
    the command names and no Python will read, each with its fingerprint.
    """
    paths, script = Paths(request.project, request.bundle, request.results), None
    at = int(bool(re.fullmatch(_SHELL, words[0])))
    path = os.path.join(working_folder(request), *words[at : at + 1])
    if paths.name_of(path) in code.files and (as_text := _as_text(code.source_of(path), words[:at])):
        words, script = [*as_text, *words[at:]], paths.name_of(path)
        if sha := code.kept_hash(path):
            with open(os.path.join(request.dir, TRACE_FILE), "a") as trace:
                trace.write(json.dumps(["served", script, sha]) + "\n")
    named = read_trace(request.dir, None)[0].keys() - {script}
    edited = (name for name in named if code.kept_hash(paths.path_of(name)))
    unserved = [name for name in edited if not _is_for_python(paths, name)]
    return words, {name: found for name in unserved if (found := paths.fingerprint(name))}


def _as_text(path: str, shell: list[str]) -> list[str] | None:
    """Return the words that run a shell script's text, up to its name. Without a `shell`, its first line names one."""
    with open(path, "rb") as file:
        text = _OWN_PATH.sub("${0}", os.fsdecode(file.read()))
    first = re.match(rf"#! *(?:\S*env +)?({_SHELL}(?: +-[eux]+)?) *\n", text)
    shell = shell or (first[1].split() if first else [])
    can_be_given = shell and "BASH_SOURCE" not in text and "\0" not in text and len(text) < _LONGEST_SCRIPT
    # Without the `exit`, the shell would give its place to the last command.
    return [*shell, "-c", f"{text}\nexit"] if can_be_given else None


def _is_for_python(paths: Paths, name: str) -> bool:
    with open(paths.path_of(name), "rb") as file:
        return bool(_READ_BY_PYTHON.fullmatch(name) or re.match(rb"#!.*python", file.readline(200)))


def hide_named_logs(request: AttemptRequest, words: list[str]) -> None:
    """Create a log under its hidden name if the command or its shell script uses the plain one, as `tee` might."""
    scripts = (shell_script(os.path.join(working_folder(request), word)) or "" for word in words[:2])
    text = " ".join([*words, *scripts])
    for name in (name for name in LOG_FILES if name in text):
        open(hidden_file(request.dir, name), "ab").close()


def needs_project_on_path(request: AttemptRequest) -> bool:
    """Tell whether the command is a `python -m` that would find its module only if it started in the project."""
    words = request.command or []
    modules = [word.partition(".")[0] for option, word in zip(words, words[1:]) if option == "-m"]
    return any(_only_in_project(name + suffix, request) for name in modules[:1] for suffix in ("", ".py"))


def advice(request: AttemptRequest, error: str) -> list[str]:
    """Return advice for a stage that failed on a file of the project because it started elsewhere."""
    lines = filter(_MISSING.search, error.splitlines() if request.cwd else ())
    names = (name for line in lines for name in re.findall(r"[\w./+-]*\w", line)[::-1])
    if name := next((name for name in names if _only_in_project(name, request)), None):
        return [f"{name} is in the project, not in the stage's `cwd`. Pass it as {{project.dir}}/{name}"]
    return []


def _program(name: str, request: AttemptRequest, env: Mapping[str, str]) -> str:
    here = working_folder(request)
    if "/" in name:
        path = _found(name, request)
        frozen, whole = FrozenCode.of(request.env), os.path.join(here, path)
        program = (shutil.which(whole) or (frozen and frozen.kept_hash(whole))) and path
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
    frozen, places = FrozenCode.of(request.env), (request.project, working_folder(request))
    paths = (os.path.join(place, path) for place in places)
    return [os.path.exists(frozen.source_of(each) if frozen else each) for each in paths] == [True, False]
