"""Keeps secrets out of an attempt's folder, while its stage still gets them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from sweeps.credentials import is_named_private
from sweeps.metrics.own_files import hidden_file
from sweeps.node.attempt import AttemptRequest, substituted
from sweeps.node.hooks import wandb_hook
from sweeps.node.own_names import PARAMS_FILE, REAL_PARAMS_FILE
from sweeps.node.process import stage_setup
from sweeps.redaction import Secrets, known, secrets_in

_SETTING = re.compile(r"""([\w.-]+)["']? *[=:] *["']?([^\s"',]+)""")
_MOST_READ = 1 << 16


def secrets_for(request: AttemptRequest) -> dict[str, str]:
    """Return the secrets that a stage may come to print, with their marks."""
    given = {name: value for name, value in request.env.items() if not name.startswith("SWEEPS_")}
    in_files = _in_private_files(request.project, request.depth, request.since)
    return known().marks | in_files | secrets_in(given) | dict(request.secrets)


@functools.lru_cache(1)
def _in_private_files(project: str, depth: int, _launch: float) -> dict[str, str]:
    """Return the secrets in files such as `.env`, in the project and the folders up to its root."""
    found = {}
    for folder in (project + "/.." * up for up in range(depth + 1)):
        for name in filter(is_named_private, os.listdir(folder) if os.access(folder, os.R_OK) else ()):
            if not os.path.isfile(path := os.path.join(folder, name)):
                continue
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                found.update(secrets_in(dict(_SETTING.findall(file.read(_MOST_READ)))))
    return found


@contextlib.contextmanager
def set_apart(request: AttemptRequest, scratch: str) -> Iterator[AttemptRequest]:
    """Yield the request with marks in place of secret parameters, whose real values are in `scratch` meanwhile."""
    secrets = Secrets(request.secrets, _keys_in(request.params)) if request.secrets else None
    if not secrets or secrets.hide(request.params) == request.params:
        yield request
        return
    folder = tempfile.mkdtemp(prefix="params-", dir=scratch)
    try:
        names = (wandb_hook.CONFIG_FILE, wandb_hook.ARGUMENTS_FILE)
        moves = {f"{request.dir}/{name}": f"{folder}/{name}" for name in names}
        moves[hidden_file(request.dir, PARAMS_FILE)] = f"{folder}/{PARAMS_FILE}"
        file_params = substituted(request.file_params, moves)
        files = {PARAMS_FILE: file_params, REAL_PARAMS_FILE: substituted(request.params, moves)}
        files |= wandb_hook.files_for(file_params) if wandb_hook.VARIABLE in request.env else {}
        for name, body in files.items():
            with open(f"{folder}/{name}", "wb") as file:
                file.write(stage_setup.params_json(body))
        yield request._replace(
            params=secrets.hide(request.params),
            file_params=secrets.hide(request.file_params),
            command=substituted(request.command, moves),
            env=substituted(request.env, moves) | {"SWEEPS_PARAMS": f"{folder}/{PARAMS_FILE}"},
        )
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def as_in_its_folder(request: AttemptRequest, words: list[str]) -> list[str]:
    """Return a command's words as they were before `set_apart`, whose files must not count among its inputs."""
    folder = os.path.dirname(request.env.get("SWEEPS_PARAMS", ""))
    return [word.replace(folder, request.dir) for word in words] if folder else words


def _keys_in(value: Any) -> Iterator[str]:
    yield from value if isinstance(value, dict) else ()
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys_in(item)
