"""The files and environment that a stage finds when it starts."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import socket
import sys
from typing import Any

import sweeps
from sweeps.bundle import PACKAGE
from sweeps.metrics.own_files import HIDDEN, hidden_file
from sweeps.metrics.rows import METRICS_FILE
from sweeps.node import interfaces, interpreter
from sweeps.node.attempt import THREAD_VARIABLES, AttemptRequest
from sweeps.node.hooks import wandb_hook
from sweeps.node.hooks.reproducing import live_folders
from sweeps.node.own_names import CLAIMS_FOLDER, CONTEXT_FILE, ENVIRONMENT_FILE, PARAMS_FILE
from sweeps.node.process import command
from sweeps.node.tracing.dependencies import BUNDLED
from sweeps.node.tracing.trace import SETTINGS_VARIABLE, TRACE_FILE

_NCCL_ERRORS = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
_real = functools.cache(os.path.realpath)
_BARE_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\d.])(\d+)(e[-+]\d+)')


def params_json(params: dict[str, Any]) -> bytes:
    """Return JSON that PyYAML reads alike: it takes `1e-05` for text, and `1.0e-05` for a number."""
    text = json.dumps(params, ensure_ascii=False, indent=1)
    text = _BARE_EXPONENT.sub(lambda match: f"{match[1]}.0{match[2]}" if match[1] else match[0], text)
    return text.encode("utf-8", "backslashreplace")


def device_of(request: AttemptRequest) -> str:
    if not request.gpus:
        return "cpu"
    return "mps" if sys.platform == "darwin" else f"cuda:{request.visible_gpus.index(request.gpus[0])}"


def write_files(request: AttemptRequest) -> None:
    """Write the files that a stage finds at its start. Raises ValueError if its `cwd` or `python` is not there."""
    os.makedirs(request.checkpoint_dir, exist_ok=True)
    if request.cwd and not os.path.isdir(cwd := command.working_folder(request)):
        if not cwd.startswith((request.dir + "/", request.checkpoint_dir + "/")):
            raise ValueError(f"its `cwd`, {cwd}, is not a folder on {socket.gethostname()}")
        os.makedirs(cwd, exist_ok=True)
    context = {
        "checkpoint_dir": request.checkpoint_dir,
        "params": request.params,
        "device": device_of(request),
        "rank": request.rank,
        "world_size": len(request.weights),
        "weights": request.weights,
        "_earlier": request.earlier,
    }
    contents = {
        HIDDEN + PARAMS_FILE: params_json(request.file_params),
        CONTEXT_FILE: json.dumps(context).encode(),
    }
    if wandb_hook.VARIABLE in request.env:
        for name, body in wandb_hook.files_for(request.file_params).items():
            contents[name] = params_json(body)
    if request.python:
        versions = interpreter.describe(interpreter.locate(request.python))
        contents[HIDDEN + ENVIRONMENT_FILE] = json.dumps(versions, indent=1).encode()
    for name, content in contents.items():
        with open(os.path.join(request.dir, name), "wb") as file:
            file.write(content)


def environment(request: AttemptRequest, scratch: str) -> dict[str, str]:
    """Return the variables that the stage gets on top of the user's own environment."""
    folder, project = request.dir, request.project
    roots: dict[str, str | None] = {}
    for up in range(1, request.depth + 1):
        roots |= {os.path.normpath(base + "/.." * up): "../" * up for base in (project, _real(project))}
    roots |= {request.bundle: BUNDLED} if request.bundled else {}
    # What a reproduced run reads from the live project all the same goes by its absolute name.
    roots |= {live: live + "/" for live in live_folders(request.env)}
    roots |= {project: "", _real(project): ""}
    for ours in (request.results, scratch, os.path.dirname(sweeps.__file__)):
        roots |= dict.fromkeys((ours, _real(ours)))
    trace = {
        "file": os.path.join(folder, TRACE_FILE),
        "roots": [(root.rstrip("/") + "/", prefix) for root, prefix in roots.items()],
        "cache": os.path.join(scratch, "code"),
        "claims": [f"{request.results}/{CLAIMS_FOLDER}/{request.since}", request.token.rpartition(".")[0]],
    }
    added = {
        **dict.fromkeys(THREAD_VARIABLES, str(math.ceil(request.cpus))),
        "CUDA_VISIBLE_DEVICES": ",".join(request.visible_gpus),
        "PYTHONUNBUFFERED": "1",
        "PWD": command.working_folder(request),
        "SWEEPS_DIR": folder,
        "SWEEPS_CHECKPOINT_DIR": request.checkpoint_dir,
        "SWEEPS_PARAMS": hidden_file(folder, PARAMS_FILE),
        "SWEEPS_METRICS": hidden_file(folder, METRICS_FILE),
        SETTINGS_VARIABLE: json.dumps(trace),
        **request.env,
    }
    if request.python:
        added |= interpreter.activation(request.python, os.environ | added)
    if "TORCHELASTIC_RUN_ID" in added:  # as torchrun does: a collective that fails ends the process
        added.setdefault(_NCCL_ERRORS, os.environ.get(_NCCL_ERRORS, "1"))
    if interfaces.ADDRESS_VARIABLE in added:
        added |= interfaces.interface_variables(os.environ | added)
    folders = [os.path.join(scratch, "lib"), added.get("PYTHONPATH", os.environ.get("PYTHONPATH"))]
    folders += [project] if request.cwd and command.needs_project_on_path(request) else []
    added["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return added


def make_library(scratch: str) -> None:
    """Make a folder for `PYTHONPATH` that gives any interpreter `import sweeps` and the trace, and no more."""
    for name in ("lib", "code", "stop"):
        os.mkdir(os.path.join(scratch, name))
    os.symlink(PACKAGE, os.path.join(scratch, "lib", "sweeps"))
    os.symlink(PACKAGE / "node" / "hooks" / "site_hook.py", os.path.join(scratch, "lib", "sitecustomize.py"))
