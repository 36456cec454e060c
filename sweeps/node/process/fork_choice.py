"""Decides whether an attempt is forked, and remembers for a node's supervisors which scripts cannot be."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys

from sweeps.node.attempt import AttemptRequest, script_in
from sweeps.node.hooks import wandb_hook
from sweeps.node.hooks.reproducing import live_folders
from sweeps.node.process import command, forked


def can_fork(request: AttemptRequest, python: str | None) -> bool:
    """Tell whether this process, which was started for the stages' `python`, may be forked for the request."""
    if request.fresh or request.python != python:
        return False
    if wandb_hook.VARIABLE in request.env and "wandb" in sys.modules:  # it is adapted at its import
        return False
    return not any(map(forked.has_loaded, [request.project, *live_folders(request.env)]))


def has_script(request: AttemptRequest, argv: list[str]) -> bool:
    """Tell whether the command's script is there. If not, the interpreter itself is to say so."""
    words = script_in(argv)
    return len(words) == 2 or any(
        os.path.isfile(os.path.join(command.working_folder(request), w)) for w in words
    )


def refusal_of(request: AttemptRequest, scratch: str) -> str | None:
    """Return what an earlier fork of this script did that needs a new interpreter."""
    with contextlib.suppress(FileNotFoundError), open(_note_of(request, scratch)) as note:
        return note.read()
    return None


def refuse(request: AttemptRequest, scratch: str, reason: str) -> None:
    with open(_note_of(request, scratch), "w") as note:
        note.write(reason)


def _note_of(request: AttemptRequest, scratch: str) -> str:
    script = repr((request.python, script_in(request.command or [])))
    return os.path.join(scratch, "code", f"unforkable-{hashlib.sha256(script.encode()).hexdigest()}")
